"""The figure of a study of samplers."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from metavmc.plots.parts import Picture
from metavmc.spec.sampler_studies import SamplerRow

_CHARTS = (
    ("energy", "energy per variable (dashed: the network's)"),
    ("entropy", "entropy per variable (dashed: the network's)"),
    ("acceptance", "acceptance (dashed: among its own draws)"),
    ("tau", "autocorrelation time, in sweeps"),
    ("ess_per_second", "effective samples a second, with training"),
)
_NETWORKS = {"energy": "network_energy", "entropy": "network_entropy", "acceptance": "own_acceptance"}


def _draw(axes: Axes, rows: Sequence[SamplerRow], name: str, color: str) -> None:
    """A hollow mark is a run that did not converge."""
    betas, converged = np.array([row.beta for row in rows]), np.array([row.converged for row in rows])
    for field in dict.fromkeys((name, _NETWORKS.get(name, name))):
        found = [getattr(row, field) for row in rows]
        values = np.array([getattr(each, "mean", each) for each in found], float)
        axes.plot(betas, values, "-" if field == name else "--", color=color, linewidth=1.2)
        if field == name:
            axes.scatter(
                betas, values, 22, np.where(converged, color, "white").tolist(), edgecolors=color, zorder=3
            )


def comparison(rows: Sequence[SamplerRow]) -> Picture:
    """Six charts for each ensemble."""
    ensembles = list(dict.fromkeys(row.ensemble for row in rows))
    colors = {
        sampler: f"C{index}" for index, sampler in enumerate(dict.fromkeys(row.sampler for row in rows))
    }
    figure = Picture(11, 6.2 * len(ensembles) + 0.4)
    for part, ensemble in zip(figure.subfigures(len(ensembles), squeeze=False).flat, ensembles, strict=True):
        part.suptitle(f"{ensemble} (hollow marks: not converged)")
        *charts, decay = part.subplots(2, 3).flat
        for sampler, color in colors.items():
            own = sorted(
                (row for row in rows if (row.ensemble, row.sampler) == (ensemble, sampler)),
                key=lambda row: row.beta,
            )
            for axes, (name, _) in zip(charts, _CHARTS, strict=True):
                _draw(axes, own, name, color)
            if curve := own[-1].time_correlation:
                decay.plot(curve.sweeps, curve.overlaps, ".-", color=color, linewidth=1.2)
        for axes, (name, title) in zip(charts, _CHARTS, strict=True):
            axes.set_title(title, fontsize=10)
            # A logarithmic axis needs a value, and there is none if no run converged.
            has_value = any(getattr(row, name) for row in rows if row.ensemble == ensemble)
            axes.set(xlabel="beta", yscale="log" if has_value and name not in _NETWORKS else "linear")
        charts[2].set_yscale("symlog", linthresh=1e-3, linscale=0.5)
        charts[2].set_ylim(-1e-4, 1.3)
        charts[2].set_visible(any(row.acceptance is not None for row in rows))
        decay.set_title(f"overlap with the past, at beta = {own[-1].beta:g}", fontsize=10)
        decay.set(xlabel="sweeps", xscale="log", ylim=(0, 1.03))
        for axes in (*charts, decay):
            axes.grid(alpha=0.3)
    figure.add_legend({sampler: Line2D([], [], color=color) for sampler, color in colors.items()}, 6)
    return figure

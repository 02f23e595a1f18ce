"""A sampling job: the verdict, thermal averages against beta, and how the chains forget their past."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from metavmc.errors import ConflictError
from metavmc.plots.parts import Picture, panels
from metavmc.spec.results import SampleResult

_AVERAGES = {
    "energy": "Energy",
    "specific_heat": "Specific heat per spin",
    "abs_magnetization": "|Magnetisation|",
    "overlap": "Overlap between chains",
}
_MOST_CURVES = 6


def temperatures(result: SampleResult) -> Picture:
    found = result.temperatures
    if not found:
        raise ConflictError("the job has nothing to plot yet")
    averages = [name for name in _AVERAGES if len(found) > 1 and np.isfinite(result.estimates(name)[0]).any()]
    details = {
        _draw_decay: any(each.time_correlation for each in found),
        _draw_overlaps: any(each.overlap_distribution for each in found),
    }
    drawn = [draw for draw, known in details.items() if known]
    averages = averages or ([] if drawn else ["energy"])
    figure, charts = panels(len(averages) + len(drawn))
    for name, axes in zip(averages, charts, strict=False):
        _draw_average(result, name, axes)
    for draw, axes in zip(drawn, charts[len(averages) :], strict=True):
        draw(result, axes)
    if drawn:
        lines, labels = charts[-1].get_legend_handles_labels()
        figure.add_legend(dict(zip(labels, lines, strict=True)), _MOST_CURVES)
    failed = sum(not each.converged for each in found)
    verdict = f"Not converged at {failed} of {len(found)} temperatures" if failed else "Converged"
    if len(result.problems) > 1:
        verdict += f", averaged over {len(result.problems)} problems"
    key = " (red crosses)" if failed and averages else ""
    figure.suptitle(verdict + key, color="C3" if failed else "black", fontweight="bold")
    return figure


def _draw_average(result: SampleResult, name: str, axes: Axes) -> None:
    order = np.argsort(result.betas)
    betas, (means, errors) = np.nan_to_num(result.betas[order]), np.array(result.estimates(name))[:, order]
    failed = np.array([not each.converged for each in result.temperatures])[order]
    axes.errorbar(betas, means, errors, fmt="o-", markersize=4, capsize=2, linewidth=1.2)
    axes.plot(betas[failed], means[failed], "x", color="C3", markersize=9, zorder=3)
    axes.set(title=_AVERAGES[name], xlabel="beta")


def _shown(result: SampleResult) -> list[tuple[int, dict[str, object]]]:
    """A few temperatures from hot to cold, each with its line's style."""
    order = np.argsort(result.betas)
    picks = np.linspace(0, len(order) - 1, min(len(order), _MOST_CURVES)).round().astype(int)
    return [
        (index, {"color": colormaps["plasma"](shade), "label": f"beta {beta:g}" if beta >= 0 else "psi"})
        for index, beta, shade in zip(
            order[picks], result.betas[order[picks]], np.linspace(0.1, 0.8, len(picks))[::-1], strict=True
        )
    ]


def _draw_decay(result: SampleResult, axes: Axes) -> None:
    for index, style in _shown(result):
        if curve := result.temperatures[index].time_correlation:
            axes.plot(curve.sweeps, curve.overlaps, ".-")[0].set(**style)
            if overlap := result.temperatures[index].overlap:
                axes.axhline(overlap.mean, color=style["color"], linestyle="--", linewidth=0.8)
    axes.set(title="Overlap with the past", xlabel="sweeps; dashed is between chains", xscale="log")
    axes.set_ylim(min(0, axes.get_ylim()[0]), 1.03)


def _draw_overlaps(result: SampleResult, axes: Axes) -> None:
    """As a density: the first bin of a modulus is narrower than the rest, and would look like a dip at 0."""
    for index, style in _shown(result):
        if histogram := result.temperatures[index].overlap_distribution:
            modulus = histogram.edges[0] > -1 and result.problems[0].type != "coloring"
            edges = np.maximum(histogram.edges, 0 if modulus else -np.inf)
            axes.stairs(histogram.probabilities / np.diff(edges), edges, linewidth=1.4).set(**style)
            axes.set_xlabel("|overlap|" if modulus else "overlap")
    axes.set(title="Distribution of the overlap", ylabel="probability density")

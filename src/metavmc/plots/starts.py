"""Starts side by side: a study's learning curves, and a match's ranking."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import ScalarFormatter, SymmetricalLogLocator
from numpy.typing import NDArray

from metavmc.plots.parts import Picture, draw_band, panels
from metavmc.spec.results import MatchResult, Reference

_AXIS_LABELS = {
    "best": "mean value / best value found",
    "sdp": "mean value / SDP bound",
    "none": "mean value",
}


@dataclass(frozen=True)
class Curve:
    panel: str
    label: str
    mean: NDArray[np.float64]
    error: NDArray[np.float64]


def learning_curves(curves: Sequence[Curve], reference: Reference) -> Picture:
    titles = list(dict.fromkeys(curve.panel for curve in curves))
    figure, charts = panels(len(titles))
    for axes, title in zip(charts, titles, strict=True):
        lines = {
            curve.label: draw_band(axes, np.arange(len(curve.mean)), curve.mean, curve.error)
            for curve in curves
            if curve.panel == title
        }
        axes.set_xscale("symlog", linthresh=10)
        axes.xaxis.set_major_formatter(ScalarFormatter())
        axes.xaxis.set_major_locator(SymmetricalLogLocator(base=10, linthresh=10, subs=(1, 2, 5)))
        axes.margins(x=0)
        axes.set(title=title, xlabel="VMC steps")
    figure.supylabel(_AXIS_LABELS[reference], fontsize="medium")
    figure.add_legend(lines)
    return figure


def ranking(result: MatchResult) -> Picture:
    tried = [(each.label, each.score) for each in result.candidates if each.score]
    figure, (axes,) = panels(1)
    figure.set_figheight(1.4 + 0.35 * len(tried))
    means, errors = [score.mean for _, score in tried], [score.error for _, score in tried]
    axes.errorbar(means, range(len(tried)), xerr=errors, fmt="o", capsize=3)
    axes.set_yticks(range(len(tried)), [label for label, _ in tried], parse_math=False)
    axes.set(title="Starts, best first", xlabel="mean value in the trial", ylim=(len(tried) - 0.5, -0.5))
    return figure

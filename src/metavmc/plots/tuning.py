"""Curves by step, and what a fine-tuning job found."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from metavmc.errors import ConflictError
from metavmc.plots.parts import Picture, draw_band, panels
from metavmc.spec.outputs import Curves
from metavmc.spec.results import FineTuneResult, ProblemResult

Chart = Callable[[Axes], None]

_STAGES = {"variational": "network", "refine": "annealing", "train": "training", "burn_in": "burn-in"}
_MOST_LABELLED = 64


def progress(curves: Curves) -> Picture:
    return _figure([partial(_draw_curves, curves, {})] if curves else [])


def answers(result: FineTuneResult) -> Picture:
    """The curves, and then the solution, or the value of each of several problems."""
    if np.isnan(result.values).all():
        return progress(result.curves)
    first, *others = result.problems
    levels: dict[str, float | None] = {}
    if others:
        found = partial(_draw_values, result)
    elif first.quantum:
        found, levels = partial(_draw_spins, first), {"exact": first.quantum.exact}
    else:
        found, levels = partial(_draw_solution, first), {"bound": first.bound}
    if not result.curves:
        return _figure([found])
    figure = _figure([partial(_draw_curves, result.curves, levels), found])
    if others:  # Problems take turns, and a job that workers share has the curves of its first part.
        figure.axes[0].set_xlabel("step; a mean that may cover only some problems")
    return figure


def _figure(charts: Sequence[Chart]) -> Picture:
    if not charts:
        raise ConflictError("the job has nothing to plot yet")
    figure, all_axes = panels(len(charts))
    for draw, axes in zip(charts, all_axes, strict=True):
        draw(axes)
    return figure


def _draw_curves(curves: Curves, levels: dict[str, float | None], axes: Axes) -> None:
    for stage, columns in curves.items():
        for name in (name for name in ("mean", "best", "validation") if name in columns):
            error = columns.get("error", 0.0) if name == "mean" else 0.0
            draw_band(axes, columns["step"], columns[name], error, f"{_STAGES.get(stage, stage)}: {name}")
    for label, level in levels.items():
        if level is not None:
            axes.axhline(level, label=label, color="0.3", linestyle="--", linewidth=1)
    low, high = axes.get_ylim()
    if high - low < (least := 1e-4 * abs(high)):  # Or the rounding of a flat curve would fill the chart.
        axes.set_ylim(low - 10 * least, high + 10 * least)
    axes.set(title="Value by step", xlabel="step")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.legend(frameon=False)


def _draw_values(result: FineTuneResult, axes: Axes) -> None:
    places, size = np.arange(len(result.problems)), 5 if len(result.problems) < 100 else 2
    axes.plot(places, result.values, "o", markersize=size, label="value")
    if np.isfinite(bounds := np.array([problem.bound for problem in result.problems], float)).any():
        axes.plot(places, bounds, "_", markersize=2 * size, color="0.3", label="bound")
    if means := [(g.value.mean, g.first - 0.4, g.first + g.count - 0.6) for g in result.groups if g.value]:
        axes.hlines(*np.transpose(means), color="C1", label="mean")
    axes.set(title="Each problem", xlabel="problem", ylabel="value", xlim=(-0.6, len(places) - 0.4))
    axes.locator_params(axis="x", integer=True)
    # Inside the chart, the legend's marks would pass for data.
    axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=3)


def _draw_solution(problem: ProblemResult, axes: Axes) -> None:
    """Row by row in a square, which is the lattice itself where the problem is a square one."""
    assert problem.solution is not None
    width = int(np.ceil(np.sqrt(problem.n)))
    cells = np.pad(problem.solution.astype(float), (0, -problem.n % width), constant_values=np.nan)
    if problem.type == "coloring":
        axes.imshow(cells.reshape(-1, width) % 20, "tab20", vmin=-0.5, vmax=19.5, interpolation="nearest")
    else:
        low = -1 if problem.type == "ising" else 0
        axes.imshow(cells.reshape(-1, width), "Blues", vmin=low - 0.3, vmax=1.3, interpolation="nearest")
    if problem.n <= _MOST_LABELLED:
        for place, (label, value) in enumerate(problem.assignment.items()):
            ink = "white" if value == 1 and problem.type != "coloring" else "black"
            row, column = divmod(place, width)
            axes.text(
                column,
                row,
                str(label)[: 48 // width],
                ha="center",
                va="center",
                color=ink,
                size=8,
                parse_math=False,
            )
    key = "" if problem.type == "coloring" else "; dark is 1"
    axes.set(title=f"Solution, value {problem.value:.8g}", xlabel=f"variables, row by row{key}")
    axes.set(xticks=[], yticks=[])


def _draw_spins(problem: ProblemResult, axes: Axes) -> None:
    assert problem.quantum
    for axis, sites in problem.quantum.site_magnetization.items():
        means, errors = np.array([(site.mean, site.error) for site in sites]).T
        draw_band(axes, np.arange(len(sites)), means, errors, axis)
    axes.set(title="Magnetisation", xlabel="site", ylim=(-1.05, 1.05))
    axes.locator_params(axis="x", integer=True)
    axes.legend(frameon=False)

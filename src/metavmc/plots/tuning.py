"""Curves by step, and what a fine-tuning job found."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from metavmc.errors import ConflictError
from metavmc.plots.parts import Picture, draw_band, panels
from metavmc.spec.outputs import Curves
from metavmc.spec.results import FineTuneResult, ProblemResult

Chart = Callable[[Axes], None]

_TITLES = {
    "variational": "Tuning the network",
    "refine": "Annealing",
    "train": "Training",
    "burn_in": "Burn-in",
    "sample": "Sampling",
}
_LINES = {"mean": "mean", "best": "best", "validation": "on unseen problems"}
_LEVEL = {"color": "0.3", "linestyle": "--", "linewidth": 1}


def progress(curves: Curves) -> Picture:
    """A panel for each stage."""
    return _figure(_stages(curves))


def answers(result: FineTuneResult) -> Picture:
    """The stages beside the bound, and then the solution, or the value of each of several problems."""
    solved = [problem for problem in result.problems if problem.value is not None]
    if len(result.problems) > 1:
        return _figure([*_stages(result.curves), partial(_draw_values, result)] if solved else [])
    charts = _stages(result.curves, solved[0]) if solved else []
    return _figure(charts + [partial(_draw_spins if p.quantum else _draw_solution, p) for p in solved])


def _figure(charts: Sequence[Chart]) -> Picture:
    if not charts:
        raise ConflictError("the job has nothing to plot yet")
    figure, all_axes = panels(len(charts))
    for draw, axes in zip(charts, all_axes, strict=True):
        draw(axes)
    return figure


def _stages(curves: Curves, problem: ProblemResult | None = None) -> list[Chart]:
    levels = {}
    if problem:
        levels = {"exact": problem.quantum.exact} if problem.quantum else {"bound": problem.bound}
    return [
        partial(_draw_stage, stage, columns, levels)
        for stage, columns in curves.items()
        if columns.keys() & _LINES
    ]


def _draw_stage(
    stage: str, columns: dict[str, NDArray[np.float64]], levels: dict[str, float | None], axes: Axes
) -> None:
    for name, label in _LINES.items():
        if name in columns:
            error = columns.get("error", 0.0) if name == "mean" else 0.0
            draw_band(axes, columns["step"], columns[name], error, label)
    for label, level in levels.items():
        if level is not None:
            axes.axhline(level, label=label, **_LEVEL)  # type: ignore[arg-type]
    axes.set(title=_TITLES.get(stage, stage), xlabel="step", ylabel="value")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.legend(frameon=False)


def _draw_values(result: FineTuneResult, axes: Axes) -> None:
    places, size = np.arange(len(result.problems)), 5 if len(result.problems) < 100 else 2
    axes.plot(places, result.values, "o", markersize=size, label="value")
    if np.isfinite(bounds := np.array([problem.bound for problem in result.problems], float)).any():
        axes.plot(places, bounds, "_", markersize=2 * size, color="0.3", label="bound")
    for number, group in enumerate(group for group in result.groups if group.value):
        assert group.value
        span = group.first - 0.4, group.first + group.count - 0.6
        axes.hlines(group.value.mean, *span, color="C1", label="" if number else "mean")
    axes.set(title="Each problem", xlabel="problem", ylabel="value")
    axes.locator_params(axis="x", integer=True)
    axes.legend(frameon=False)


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

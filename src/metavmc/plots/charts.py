"""A summary's chart, or its solution, on Matplotlib's axes."""

import textwrap
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import ScalarFormatter, SymmetricalLogLocator

from metavmc.summary.blocks import Chart, Series, Solution

_FORMATS = {"line": "-", "dashed": "--", "steps": "-", "joined": "o-", "points": "o"}
_MOST_DOTS = 30
_MOST_LABELLED = 64


def is_plain(chart: Chart) -> bool:
    """Whether its axis names its only series. It then needs no legend, and colour can mark failures."""
    return [series.name for series in chart.series] == [chart.y.title]


def draw_chart(axes: Axes, chart: Chart) -> dict[str, Artist]:
    """Gives the entries of its legend."""
    axes.grid(alpha=0.3)
    axes.set_axisbelow(True)
    axes.ticklabel_format(useOffset=False)
    if chart.x.names:
        _draw_ranking(axes, chart)
        return {}
    marks = [(series, _draw_series(axes, series, is_plain(chart))) for series in chart.series]
    for stage in chart.stages:
        axes.axvspan(stage.first, stage.last, color="0.92", zorder=0)
        place = stage.last, 0.02
        axes.annotate(stage.name, place, xycoords=axes.get_xaxis_transform(), ha="right", color="0.4", size=8)
    _scale(axes, chart)
    is_hollow = not is_plain(chart) and any(series.hollow for series in chart.series)
    footer = f"{chart.footer or ''}{' A hollow mark did not converge.' * is_hollow}".strip()
    axes.set(xlabel=chart.x.title, ylabel=chart.y.title)
    below: dict[str, Any] = {"xycoords": axes.xaxis.label, "ha": "center", "va": "top", "color": "0.35"}
    axes.annotate(textwrap.fill(footer, 56), (0.5, -0.3), size=8, **below)
    return {} if is_plain(chart) else {series.name: mark for series, mark in marks if not series.unlisted}


def _draw_series(axes: Axes, series: Series, has_crosses: bool) -> Artist:
    color: Any = "0.35" if series.color is None else f"C{series.color}"
    if series.coldness is not None:
        color = colormaps["plasma"](0.8 - 0.7 * series.coldness)
    look: dict[str, Any] = {"color": color, "label": series.name, "linewidth": 1.3}
    if series.level is not None:
        return axes.axhline(series.level, linestyle="--", **look | {"linewidth": 0.9})
    if series.edges:
        return axes.stairs(series.y, series.edges, **look)
    x, y, form = np.array(series.x), np.array(series.y), _FORMATS[series.style]
    has_marks = "o" in form
    if form == "-" and len(x) < _MOST_DOTS:
        form = ".-"
    elif form == "o" and series.color is None:  # A reference must show where a value lies on it.
        form, look = "_", look | {"zorder": 3}
    drawstyle = "steps-post" if series.style == "steps" else "default"
    size = (5 if len(x) < 100 else 2) * (2 if form == "_" else 1)
    (line,) = axes.plot(x, y, form, markersize=size, drawstyle=drawstyle, **look)
    if series.error and has_marks:
        axes.errorbar(x, y, series.error, fmt="none", ecolor=color, capsize=2, linewidth=1)
    elif series.error:
        axes.fill_between(x, y - series.error, y + series.error, color=color, alpha=0.25, linewidth=0)
    if failed := series.hollow:
        cross, hollow = {"marker": "x", "color": "C3", "ms": 9}, {"marker": "o", "mfc": "white", "mec": color}
        axes.plot(x[failed], y[failed], linestyle="", zorder=3, **(cross if has_crosses else hollow))
    return line


def _scale(axes: Axes, chart: Chart) -> None:
    if start := chart.x.log_above or (1 if chart.x.log else None):
        axes.set_xscale("symlog", linthresh=start, linscale=0.5 if chart.x.log else 1)
        axes.xaxis.set_major_formatter(ScalarFormatter())
        steps = (1,) if chart.x.log else (1, 2, 5)
        axes.xaxis.set_major_locator(SymmetricalLogLocator(base=10, linthresh=start, subs=steps))
        axes.margins(x=0)
    elif chart.x.whole:
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    if chart.y.log_above:
        axes.set_yscale("symlog", linthresh=chart.y.log_above, linscale=0.5)
    elif chart.y.log:
        axes.set_yscale("log")
    low, high = axes.get_ylim()
    if chart.y.range:
        axes.set_ylim(min(low, chart.y.range[0]), chart.y.range[1])
    elif high - low < (least := 1e-4 * abs(high)):  # Or the rounding of a flat curve would fill the chart.
        axes.set_ylim(low - 10 * least, high + 10 * least)


def _draw_ranking(axes: Axes, chart: Chart) -> None:
    """On its side, so that long names fit."""
    (series,), names = chart.series, chart.x.names or ()
    axes.errorbar(series.y, series.x, xerr=series.error, fmt="o", capsize=3)
    axes.set_yticks(series.x, names, parse_math=False)
    axes.set(xlabel=chart.y.title, ylabel=chart.x.title, ylim=(len(names) - 0.5, -0.5))


def draw_solution(axes: Axes, answer: Solution) -> None:
    """Row by row in a square, which is the lattice itself where the problem is a square one."""
    width, has_colors = int(np.ceil(np.sqrt(answer.n))), answer.type == "coloring"
    cells = np.pad(np.array(answer.solution, float), (0, -answer.n % width), constant_values=np.nan)
    if has_colors:
        axes.imshow(cells.reshape(-1, width) % 20, "tab20", vmin=-0.5, vmax=19.5, interpolation="nearest")
    else:
        low = -1 if answer.type == "ising" else 0
        axes.imshow(cells.reshape(-1, width), "Blues", vmin=low - 0.3, vmax=1.3, interpolation="nearest")
    look: dict[str, Any] = {"ha": "center", "va": "center", "size": 8, "parse_math": False}
    for place, label in enumerate(answer.labels or range(answer.n) if answer.n <= _MOST_LABELLED else ()):
        ink = "white" if answer.solution[place] == 1 and not has_colors else "black"
        axes.text(place % width, place // width, str(label)[: 48 // width], color=ink, **look)
    key = "" if has_colors else "; dark is 1"
    axes.set(title=f"Solution, value {answer.value:.8g}", xlabel=f"Variables, row by row{key}")
    axes.set(xticks=[], yticks=[])

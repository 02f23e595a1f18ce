"""A result's summary as a figure."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from metavmc.errors import ConflictError
from metavmc.plots.charts import draw_chart, draw_solution, is_plain
from metavmc.spec.outputs import Curves
from metavmc.spec.results import MatchResult, Result, SampleResult, StudyResult
from metavmc.summary.blocks import FIGURE, Blocks, Chart, Choice, Solution, Summary
from metavmc.summary.context import Context, Point
from metavmc.summary.results import flattened, summarize

_MOST_COLUMNS = 3
_BELOW: dict[str, Any] = {
    "loc": "upper center",
    "bbox_to_anchor": (0.5, -0.18),
    "ncols": 3,
    "columnspacing": 1,
}

Panel = Chart | Solution


class Picture(Figure):
    """A figure that a notebook shows without pyplot."""

    def png(self, dpi: int = 110) -> bytes:
        self.savefig(image := io.BytesIO(), format="png", dpi=dpi)
        return image.getvalue()

    _repr_png_ = png


def plot(result: Result) -> Picture:
    """A Matplotlib figure of the result. A notebook shows it, and `savefig` saves it."""
    curves = {} if isinstance(result, MatchResult | SampleResult | StudyResult) else result.curves
    return _figure(summarize(result, Context(FIGURE, points=_points(curves), is_split=True)))


def plot_curves(curves: Curves) -> Picture:
    """For a job that has no result yet."""
    return _figure(summarize(None, Context(FIGURE, points=_points(curves))))


def figure_png(result: Result, artifacts: Mapping[str, bytes]) -> bytes:
    """For the job that makes the result, and has its files in hand."""
    listed = result.model_copy(update={"artifacts": list(artifacts)})
    return plot(listed.with_outputs(artifacts.__getitem__, list)).png()


def _points(curves: Curves) -> list[Point]:
    points = (
        {"stage": stage} | {name: x for name, x in zip(columns, row, strict=True) if not math.isnan(x)}
        for stage, columns in curves.items()
        for row in zip(*(column.tolist() for column in columns.values()), strict=True)
    )
    return sorted(points, key=lambda point: point["step"])


def _panels(blocks: Blocks) -> list[Panel]:
    panels: list[Panel] = []
    for block in flattened(blocks):
        if isinstance(block, Choice):
            panels += _panels([part for option in block.options.values() for part in option])
        elif isinstance(block, Panel):
            panels.append(block)
    return panels


def _figure(summary: Summary) -> Picture:
    panels, sections = _panels(summary.blocks), dict[str, list[Panel]]()
    if not panels:
        raise ConflictError("the job has nothing to plot yet")
    for choice in (block for block in summary.blocks if isinstance(block, Choice)):
        sections = {title: _panels(blocks) for title, blocks in choice.options.items()}
    titles = list(sections) if len(sections) == len(panels) else []  # Sections of one chart share a grid.
    sections = sections if sections and not titles else {"": panels}
    most = max(map(len, sections.values()))
    columns = 2 if most == 4 else min(most, _MOST_COLUMNS)
    rows = math.ceil(most / columns)
    names = max(len(panel.x.names or ()) if isinstance(panel, Chart) else 0 for panel in panels)
    height = 1.6 + 0.35 * names if names else 3.6 * rows + 0.5
    figure = Picture((max(6.0, 4.2 * columns), height * len(sections)), layout="constrained")
    legends: dict[Axes, dict[str, Artist]] = {}
    for part, title in zip(figure.subfigures(len(sections), squeeze=False).flat, sections, strict=True):
        if title:
            part.suptitle(title, parse_math=False)
        legends |= _draw(part, sections[title], titles, rows, columns)
    _add_legends(figure, {axes: marks for axes, marks in legends.items() if marks}, len(panels))
    if summary.caption:
        crosses = any(isinstance(p, Chart) and is_plain(p) and p.series[0].hollow for p in panels)
        color = "C3" if summary.doubt else "black"
        figure.suptitle(summary.caption + " (red crosses)" * crosses, color=color, fontweight="bold")
    return figure


def _draw(
    part: FigureBase, panels: Sequence[Panel], titles: Sequence[str], rows: int, columns: int
) -> dict[Axes, dict[str, Artist]]:
    legends = {}
    for place, panel in enumerate(panels):
        axes = part.add_subplot(rows, columns, place + 1)
        if isinstance(panel, Solution):
            draw_solution(axes, panel)
        else:
            axes.set_title(titles[place] if titles else panel.title, parse_math=False)
            legends[axes] = draw_chart(axes, panel)
    return legends


def _add_legends(figure: Picture, legends: Mapping[Axes, Mapping[str, Artist]], panels: int) -> None:
    """Charts of the same series share one."""
    longest = max(legends.values(), key=len, default={})
    if len(legends) >= min(2, panels) and all(marks.keys() <= longest.keys() for marks in legends.values()):
        columns = min(len(longest), int(figure.get_figwidth() * 9 / (6 + max(map(len, longest)))) or 1)
        placed = [figure.legend(longest.values(), longest, loc="outside lower center", ncols=columns)]
    else:
        placed = []
        for axes, marks in legends.items():
            has_footer = axes.texts[-1].get_text()  # It takes the room below.
            placed.append(axes.legend(marks.values(), marks, fontsize=8.5, **{} if has_footer else _BELOW))
    for legend in placed:
        legend.set_frame_on(False)
        for text in legend.get_texts():
            text.set_parse_math(False)  # Labels are the user's text.

"""What all figures share."""

import io
from collections.abc import Mapping

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike, NDArray

_MOST_COLUMNS = 3


class Picture(Figure):
    """A figure that a notebook shows without pyplot."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def png(self, dpi: int = 110) -> bytes:
        self.savefig(image := io.BytesIO(), format="png", dpi=dpi)
        return image.getvalue()

    _repr_png_ = png

    def add_legend(self, marks: Mapping[str, Artist], columns: int = 5) -> None:
        legend = self.legend(marks.values(), marks, loc="outside lower center", ncols=columns, frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)  # Labels are the user's text.


def panels(count: int) -> tuple[Picture, list[Axes]]:
    columns = 2 if count == 4 else min(count, _MOST_COLUMNS)
    rows = -(-count // columns)
    figure = Picture(max(6.0, 4.2 * columns), 3.4 * rows + 0.5)
    charts = [figure.add_subplot(rows, columns, position + 1) for position in range(count)]
    for axes in charts:
        axes.grid(alpha=0.3)
        axes.set_axisbelow(True)
        axes.ticklabel_format(useOffset=False)
    return figure, charts


def draw_band(
    axes: Axes, steps: ArrayLike, mean: NDArray[np.float64], error: ArrayLike = 0.0, label: str = ""
) -> Line2D:
    """A curve with a band of one standard error. It passes over the steps that have no value."""
    known = np.isfinite(mean)
    steps, mean, error = (np.broadcast_to(part, known.shape)[known] for part in (steps, mean, error))
    (line,) = axes.plot(steps, mean, marker="." if len(mean) < 30 else "", label=label)
    axes.fill_between(steps, mean - error, mean + error, color=line.get_color(), alpha=0.25, linewidth=0)
    return line

"""The figures of studies."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_MOST_COLUMNS = 3


@dataclass(frozen=True)
class Curve:
    panel: str
    label: str
    mean: NDArray[np.float64]
    error: NDArray[np.float64]


def learning_curves(curves: Sequence[Curve], axis_label: str) -> bytes:
    """A PNG with a chart for each panel, and bands of one standard error."""
    from matplotlib.figure import Figure  # Slow to import, and only studies need it.
    from matplotlib.ticker import ScalarFormatter

    panels = list(dict.fromkeys(curve.panel for curve in curves))
    columns, rows = min(len(panels), _MOST_COLUMNS), -(-len(panels) // _MOST_COLUMNS)
    figure = Figure(figsize=(max(6.0, 4.2 * columns), 3.6 * rows + 0.5), layout="constrained")
    for position, panel in enumerate(panels):
        axes, lines = figure.add_subplot(rows, columns, position + 1), {}
        for curve in (curve for curve in curves if curve.panel == panel):
            steps = np.arange(len(curve.mean))
            (lines[curve.label],) = axes.plot(steps, curve.mean, marker="o" if len(steps) == 1 else "")
            band = curve.mean - curve.error, curve.mean + curve.error
            axes.fill_between(steps, *band, color=lines[curve.label].get_color(), alpha=0.25, linewidth=0)
        axes.set_xscale("symlog", linthresh=10)
        axes.xaxis.set_major_formatter(ScalarFormatter())
        axes.margins(x=0)
        axes.set(title=panel, xlabel="VMC steps", ylabel=axis_label if position % columns == 0 else "")
        axes.grid(alpha=0.3)
    legend = figure.legend(lines.values(), lines, loc="outside lower center", ncols=5, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)  # Labels are the user's text.
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
    return image.getvalue()

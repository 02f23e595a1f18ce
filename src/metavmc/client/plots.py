"""A job's curves as a figure."""

from collections.abc import Sequence

import numpy as np

from metavmc.errors import ConflictError, MetaVMCError
from metavmc.spec.records import Metric

try:
    from matplotlib.figure import Figure
except ModuleNotFoundError:
    raise MetaVMCError("plots need Matplotlib: pip install matplotlib") from None


def plot_metrics(metrics: Sequence[Metric]) -> Figure:
    """A panel for each stage, with the mean, a band of one standard error, and the best value."""
    stages: dict[str, list[Metric]] = {}
    for metric in metrics:
        if {"mean", "best"} & set(metric.model_extra or ()):
            stages.setdefault(metric.stage, []).append(metric)
    if not stages:
        raise ConflictError("the job has no curves to plot")
    figure = Figure(figsize=(5 * len(stages), 3.6), layout="constrained")
    for position, (stage, rows) in enumerate(stages.items(), 1):
        axes = figure.add_subplot(1, len(stages), position, title=stage, xlabel="step", ylabel="objective")
        steps, mean, error, best = (
            np.array([getattr(row, name, np.nan) for row in rows], float)
            for name in ("step", "mean", "error", "best")
        )
        axes.fill_between(steps, mean - error, mean + error, color="C0", alpha=0.25, linewidth=0)
        for label, curve, color in (("mean", mean, "C0"), ("best", best, "C1")):
            if (known := np.isfinite(curve)).any():
                marker = "." if known.sum() < 30 else ""
                axes.plot(steps[known], curve[known], label=label, color=color, marker=marker)
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.locator_params(axis="x", integer=True)
        axes.legend(frameon=False)
    return figure

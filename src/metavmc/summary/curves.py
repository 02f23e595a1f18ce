"""The chart of the curves that a job reports as it runs."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from metavmc.summary.blocks import Axis, Chart, Series, Stretch
from metavmc.summary.context import Context, Point
from metavmc.summary.values import words

_SHADED_STAGES = ("refine", "sample")
_MOST_STRETCHES = 6
_MOST_LINEAR_STEPS = 500


def curve_chart(
    context: Context,
    title: str,
    y: str,
    names: Mapping[str, str],
    *,
    x: str = "Step",
    levels: Sequence[Series] = (),
    about: str | None = None,
    footer: str = "",
) -> Chart:
    """`names` gives the legend's name for each metric to show."""
    points, progress = context.points, context.job.progress if context.job else None
    if len(points) < context.point_count:
        footer += f" {len(points):,} of {context.point_count:,} points; metrics.csv has them all."
    series = [_series(points, metric, Series(names[metric], color)) for color, metric in enumerate(names)]
    return Chart(
        title,
        Axis(x, whole=True),
        Axis(y),
        [*series, *levels],
        about,
        footer.strip() or None,
        _stretches(points),
        scale="log" if points and points[-1]["step"] > _MOST_LINEAR_STEPS else "linear",
        is_coming=context.is_live and not (progress and "child" in progress.stage),
    )


def _series(points: Sequence[Point], metric: str, series: Series) -> Series:
    known = [point for point in points if point.get(metric) is not None]
    series.x, series.y = [point["step"] for point in known], [point[metric] for point in known]
    series.style = "steps" if metric == "best" else "joined" if metric == "validation" else "line"
    if metric == "mean" and any("error" in point for point in known):
        series.error = [point.get("error", 0) for point in known]
    return series


def _stretches(points: Sequence[Point]) -> list[Stretch]:
    """Each begins at the last step of the stage before it. There are none if they would tell nothing."""
    runs = [(stage, [point["step"] for point in own]) for stage, own in groupby(points, lambda p: p["stage"])]
    found = [
        Stretch(words(stage), runs[place - 1][1][-1] if place else steps[0], steps[-1])
        for place, (stage, steps) in enumerate(runs)
        if stage in _SHADED_STAGES
    ]
    return found if len(runs) > 1 and len(found) <= _MOST_STRETCHES else []

"""The summary of a study: the learning curves of starts, or samplers side by side."""

import csv
import io
from collections.abc import Sequence

from metavmc.spec.results import StudyResult, StudyRow
from metavmc.spec.sampler_studies import SamplerRow
from metavmc.summary.blocks import (
    FIGURE,
    PAGE,
    TERMINAL,
    Axis,
    Blocks,
    Chart,
    Choice,
    Column,
    Lines,
    Row,
    Series,
    Summary,
    Table,
    notes,
)
from metavmc.summary.context import Context
from metavmc.summary.sampling import BETA, CORRELATION_AXES, correlation_points
from metavmc.summary.values import (
    Styled,
    convergence,
    estimate,
    fixed,
    percent,
    plural,
    rounded,
    start_link,
    words,
)

_DIVISORS = {"best": "best value found", "sdp": "SDP bound", "none": ""}
_DIRECTIONS = {"max": "higher", "min": "lower", None: None}
_MOST_LINEAR_STEPS = 100
_RATIO_DECIMALS = 6
"""Further ones would show the rounding of single precision."""


def summarize(result: StudyResult | None, context: Context) -> Summary:
    if result is None or not result.table:
        return Summary([notes(result.notes if result else ())])
    if samplers := [row for row in result.table if isinstance(row, SamplerRow)]:
        blocks, compared = _samplers(samplers, context), plural(len({r.sampler for r in samplers}), "sampler")
    else:
        starts = [row for row in result.table if isinstance(row, StudyRow)]
        blocks, compared = _starts(result, starts, context), plural(len({r.start for r in starts}), "start")
    return Summary([*blocks, notes(result.notes)], f"{compared} compared")


def _starts(result: StudyResult, rows: Sequence[StudyRow], context: Context) -> Blocks:
    divisor = _DIVISORS[result.reference]
    score = f"Mean value{divisor and ' / ' + divisor}"
    decimals = _RATIO_DECIMALS if divisor else None
    if context.medium is TERMINAL:
        opening = f"The network's mean value{divisor and ' over the ' + divisor}, on the test problems:"
        return [Lines([opening]), _score_table(rows, score, decimals)]
    curves, panels = list(zip(rows, _read_curves(result), strict=True)), dict[str, Blocks]()
    for ensemble in dict.fromkeys(row.ensemble for row in rows):
        own = [(row, curve) for row, curve in curves if row.ensemble == ensemble]
        series = [
            Series(row.start, color, x=list(range(len(means))), y=means, error=errors)
            for color, (row, (means, errors)) in enumerate(own)
        ]
        direction = _DIRECTIONS[own[0][0].sense]
        about = (
            f"Averaged over {plural(context.request.get('count', 0), 'problem')}, with one standard error."
        )
        about += f" {direction.capitalize()} is better." if direction else ""
        chart = Chart(
            "Learning curves", Axis("VMC step", whole=True, log_above=10), Axis(score), series, about
        )
        chart.scale = "log" if series[0].x[-1] > _MOST_LINEAR_STEPS else "linear"
        panels[ensemble] = [chart, _score_table([row for row, _ in own], score, decimals)]
    return [Choice("Ensemble", panels)]


def _read_curves(result: StudyResult) -> list[tuple[list[float], list[float]]]:
    """The means and the errors of each row of the table. The file keeps its order, and counts from 0."""
    curves: list[tuple[list[float], list[float]]] = []
    for line in csv.DictReader(io.StringIO(result.artifact("curves.csv").decode("utf-8-sig"), newline="")):
        if line["step"] == "0":
            curves.append(([], []))
        curves[-1][0].append(float(line["mean"]))
        curves[-1][1].append(float(line["error"]))
    return curves


def _score_table(rows: Sequence[StudyRow], score: str, decimals: int | None) -> Table:
    columns = [
        Column("Ensemble", [row.ensemble for row in rows], on=TERMINAL),
        Column("Start", [Styled(row.start, "strong") for row in rows]),
        Column("Stored as", [start_link(row.initialization) for row in rows], on=PAGE),
        *(
            Column(f"Step {step}", [estimate(r.scores[step], decimals) for r in rows])
            for step in rows[0].scores
        ),
        Column("Better", [_DIRECTIONS[row.sense] for row in rows], on=TERMINAL),
    ]
    return Table("Scores", columns, score)


def _samplers(rows: Sequence[SamplerRow], context: Context) -> Blocks:
    if context.medium is TERMINAL:
        return [_sampler_table(rows)]
    panels = dict[str, Blocks]()
    for ensemble in dict.fromkeys(row.ensemble for row in rows):
        own = [row for row in rows if row.ensemble == ensemble]
        panels[ensemble] = [_sampler_table(own), Row(_sampler_charts(own, context))]
    return [Choice("Ensemble", panels)]


def _sampler_table(rows: Sequence[SamplerRow]) -> Table:
    speed = "Effective samples a second, with training"
    faults = [
        Styled(", ".join(map(words, r.faults)), plain=" ".join(r.faults)) if r.faults else None for r in rows
    ]
    columns = [
        Column("Sampler", [Styled(row.sampler, "strong") for row in rows]),
        Column("β", [row.beta for row in rows], name="beta"),
        Column("Verdict", [convergence(r.converged, "\n".join(r.reasons)) for r in rows], name="converged"),
        Column("Energy / n", [estimate(row.energy) for row in rows]),
        Column("Accepted", [percent(row.acceptance) for row in rows], "Of neural moves"),
        Column("τ", [rounded(row.tau) for row in rows], "The autocorrelation time, in sweeps", on=PAGE),
        Column("ESS / s", [fixed(row.ess_per_second, 0) for row in rows], speed, "ESS / s"),
        Column("Seconds", [rounded(row.seconds) for row in rows], "For one problem", on=PAGE),
        Column("Faults", faults),
        Column("Ensemble", [row.ensemble for row in rows], on=TERMINAL),
    ]
    return Table("Samplers", columns, page_rows=24)


def _sampler_charts(rows: Sequence[SamplerRow], context: Context) -> Blocks:
    by_sampler: dict[str, list[SamplerRow]] = {row.sampler: [] for row in rows}
    for row in sorted(rows, key=lambda row: row.beta):
        by_sampler[row.sampler].append(row)

    def against_beta(title: str, field: str, y: Axis, about: str, dashed: str = "", key: str = "") -> Chart:
        """`dashed` is a second field, which `key` explains."""
        solid, broken = [], []
        for color, (name, own) in enumerate(by_sampler.items()):
            curve = Series(name, color, "joined").through((row.beta, getattr(row, field)) for row in own)
            solid.append(curve.marking({row.beta for row in own if not row.converged}))
            points = [(row.beta, getattr(row, dashed)) for row in own] if dashed else []
            broken.append(Series(name, color, "dashed", unlisted=True).through(points))
            broken[-1].error = None
        footer = f"Dashed: {key}." if any(series.x for series in broken) else None
        return Chart(title, Axis(BETA), y, solid + broken, about, footer)

    decays = [
        Series(name, color).through(correlation_points(own[-1].time_correlation))
        for color, (name, own) in enumerate(by_sampler.items())
    ]
    coldest = f"At β = {max(row.beta for row in rows):g}. A faster fall is faster mixing."
    agreement, networks = "Samplers that converge must agree.", "the network's own"
    share = Axis("Share accepted", log_above=1e-3, range=(-1e-4, 1.3) if context.medium is FIGURE else None)
    speed, sweeps = Axis("Effective samples a second", log=True), Axis("Sweeps", log=True)
    return [
        Chart("Time correlation", *CORRELATION_AXES, decays, footer=coldest),
        against_beta("Energy", "energy", Axis("Energy per variable"), agreement, "network_energy", networks),
        against_beta(
            "Entropy", "entropy", Axis("Entropy per variable"), agreement, "network_entropy", networks
        ),
        against_beta("Speed", "ess_per_second", speed, "With training and burn-in. Higher is better."),
        against_beta("Autocorrelation time", "tau", sweeps, "Of the slowest observable. Lower is better."),
        against_beta(
            "Acceptance",
            "acceptance",
            share,
            "Of the network's moves.",
            "own_acceptance",
            "among its own draws",
        ),
    ]

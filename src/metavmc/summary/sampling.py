"""The summary of a sampling job: the verdict, how the chains forgot their past, and the averages."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from metavmc.spec.problems import Source
from metavmc.spec.results import SampleResult
from metavmc.spec.sampling import SampledProblem, Temperature, TimeCorrelation
from metavmc.summary.blocks import (
    FIGURE,
    PAGE,
    TERMINAL,
    Axis,
    Blocks,
    Chart,
    Choice,
    Column,
    Draws,
    Export,
    Fact,
    Facts,
    Lines,
    Medium,
    Notice,
    Row,
    Series,
    Summary,
    Table,
    notes,
    verdict,
)
from metavmc.summary.context import Context
from metavmc.summary.curves import curve_chart
from metavmc.summary.problem_types import TYPES
from metavmc.summary.values import (
    Styled,
    Value,
    convergence,
    estimate,
    fixed,
    number_text,
    percent,
    plural,
    reading_text,
    rounded,
    start_link,
    words,
)

BETA = "Inverse temperature β"
CORRELATION_AXES = Axis("Sweeps", log=True, whole=True), Axis("Overlap with the past", range=(-0.03, 1.04))

_MOST_CURVES = 8
_MOST_REASONS = 5
_MOST_PICTURED = 1000


class _Quantity(NamedTuple):
    title: str
    tables: Medium = Medium(0)
    """The media whose table has it."""
    charts: Medium = PAGE
    name: str | None = None
    """In a terminal."""


_QUANTITIES = {
    "energy": _Quantity("Energy", TERMINAL | PAGE, PAGE | FIGURE),
    "specific_heat": _Quantity("Specific heat per spin", TERMINAL | PAGE, PAGE | FIGURE, "heat per spin"),
    "free_energy": _Quantity("Free energy", TERMINAL),
    "entropy": _Quantity("Entropy", TERMINAL | PAGE),
    "abs_magnetization": _Quantity("|Magnetisation|", TERMINAL | PAGE, PAGE | FIGURE, "abs magnetization"),
    "overlap": _Quantity("Overlap", TERMINAL | PAGE, PAGE | FIGURE),
    "binder": _Quantity("Binder ratio"),
    "overlap_binder": _Quantity("Overlap's Binder ratio"),
}

Temperatures = Sequence[Temperature]


def summarize(result: SampleResult | None, context: Context) -> Summary:
    whose = " It follows one problem at a time." if context.request.get("problems") else ""
    about = f"The chains' mean energy at the lowest temperature, with one standard error.{whose}"
    trace = curve_chart(
        context, "Course of the run", "Energy", {"mean": "Mean energy"}, x="Round", about=about
    )
    trace.on = PAGE
    if result is None:
        return Summary([trace])
    rows, failed = result.temperatures, [row for row in result.temperatures if not row.converged]
    betas = ", ".join(number_text(row.beta) for row in failed if row.beta is not None)
    warning = f"NOT converged{betas and ' at beta ' + betas}: do not trust those draws or averages."
    doubt = None if result.converged else warning
    opening = Lines([doubt or "Converged: every check passed.", ""])
    if not rows:
        return Summary([opening, notes(result.notes), trace], doubt=doubt)
    where = f" at {len(failed)} of {len(rows)} temperatures" if len(rows) > 1 else ""
    title = "Converged" if result.converged else f"Not converged{where}"
    blocks = [
        opening,
        _verdict(title, result.converged, failed),
        _tiles(result),
        Row(_charts(result)),
        _temperature_table(rows),
        Lines(["", *_lines(result)]),
        _network_table(rows),
        _problem_table(result.problems, context) if context.medium is PAGE else None,
        notes([*result.notes, *_reading(context)]),
        trace,
    ]
    extent = " at each temperature" if where and result.converged else where
    averaged = f", averaged over {len(result.problems)} problems" if len(result.problems) > 1 else ""
    return Summary(blocks, [convergence(result.converged), Styled(extent, "muted")], title + averaged, doubt)


def _beta_name(row: Temperature) -> str:
    return "|ψ|²" if row.beta is None else f"β = {row.beta:.4g}"


def _by_beta(rows: Temperatures) -> list[Temperature]:
    return sorted(rows, key=lambda row: row.beta or 0)


def _verdict(title: str, converged: bool, failed: Temperatures) -> Notice:
    if converged:
        return verdict(True, title, "Every check passed, and each had the power to fail.")
    # The first reason of every temperature comes before any second one.
    ranked = sorted((rank, place) for place, row in enumerate(failed) for rank in range(len(row.reasons)))
    reasons = [f"At {_beta_name(failed[place])}: {failed[place].reasons[rank]}" for rank, place in ranked]
    return verdict(False, title, "Do not rely on those samples, nor on their error bars.", reasons)


def _is_one_problem(result: SampleResult) -> bool:
    return any(group.identical and group.count == len(result.problems) for group in result.groups)


def _tiles(result: SampleResult) -> Facts:
    problems, rows, plan = result.problems, result.temperatures, result.problems[0].plan
    types = [TYPES[name] for name in dict.fromkeys(problem.type for problem in problems)]
    methods = ", ".join(map(words, dict.fromkeys(problem.plan.method for problem in problems)))
    averaged = plural(len(problems), "identical problem" if _is_one_problem(result) else "problem")
    interval = plural(plan.thin, "sweep") if plan.thin > 1 else "sweep"
    schedule = f"Burn-in {plan.burn_in:,}, then a draw every {interval}."
    sizes = [row.ess for row in rows if row.ess is not None]
    r_hats = [row.r_hat for row in rows if row.r_hat is not None]
    least_size = min(sizes) if len(sizes) == len(rows) else None
    worst_r_hat = max(r_hats) if len(r_hats) == len(rows) else None
    facts = [
        Fact("Model", ", ".join(type.title for type in types), " ".join(type.energy for type in types)),
        Fact("Method", methods, f"Averaged over {averaged}." if len(problems) > 1 else schedule),
        Fact("Effective samples", fixed(least_size, 0), "At the worst temperature."),
        Fact("R-hat", fixed(worst_r_hat, 3), "The worst. At 1 the chains agree."),
        Fact("Networks stored as", start_link(result.initialization)),
    ]
    return Facts(facts, on=PAGE)


def _lines(result: SampleResult) -> Iterator[Value]:
    if (count := len(result.problems)) == 1:
        plan = result.problems[0].plan
        ladder = f" on {len(plan.ladder)} rungs" if plan.ladder else ""
        yield f"Method {plan.method}{ladder}, burn-in {plan.burn_in}, thin {plan.thin}, draws {plan.draws}"
    else:
        yield f"Averages over {count} {'runs on one problem' if _is_one_problem(result) else 'problems'}"
    if result.initialization:
        yield f"Stored the networks as {result.initialization.label}"
    for row in result.temperatures:
        at = "" if row.beta is None else f"At beta {number_text(row.beta)}: "
        if network := row.network:
            bound = [", free energy ", estimate(network.free_energy)] if network.free_energy else None
            faults = "".join(f"; {words(fault).lower()}" for fault in network.faults)
            yield [f"{at}{network.network} accepted ", percent(_accepted(row) or 0), bound, faults]
        yield from (at + reason for reason in row.reasons[:_MOST_REASONS])
        if len(row.reasons) > _MOST_REASONS:
            yield f"{at}{len(row.reasons) - _MOST_REASONS} more, which --json gives"


def _reading(context: Context) -> list[str]:
    """How the first file was read, since that sets the sign and the scale of the energy."""
    entry = context.request.get("problem") or (context.request.get("problems") or [{}])[0]
    if context.medium is not PAGE or not entry.get("source"):
        return []
    source = Source.model_validate(entry["source"])
    return [f"The file {source.filename or 'of the problem'} was read as {reading_text(source)}"]


def _accepted(row: Temperature) -> float | None:
    return row.acceptance.get("global", row.acceptance.get("block"))


def _temperature_table(rows: Temperatures) -> Table:
    columns = [
        Column("β", [row.beta for row in rows], name="beta"),
        Column("Verdict", [convergence(row.converged) for row in rows], name="converged"),
        *(
            Column(
                each.title, [estimate(getattr(row, field)) for row in rows], name=each.name, on=each.tables
            )
            for field, each in _QUANTITIES.items()
        ),
        Column("ESS", [fixed(row.ess, 0) for row in rows], "Effective samples over all chains", "ESS"),
        Column("R-hat", [fixed(row.r_hat, 3) for row in rows], name="R-hat"),
        Column("τ", [rounded(row.tau) for row in rows], "The autocorrelation time, in draws", on=PAGE),
    ]
    paths = {"beta": "beta", "converged": "converged"}
    for field in _QUANTITIES:
        paths |= {field: f"{field}.mean", f"{field}_error": f"{field}.error"}
    export = Export("temperatures", paths | {"ess": "ess", "r_hat": "r_hat", "tau": "tau"})
    return Table("Temperatures", columns, "The energy and the entropy are of the whole system.", export)


def _network_table(temperatures: Temperatures) -> Table:
    rows = [row for row in temperatures if row.network]
    networks = [row.network for row in rows if row.network]
    faults = [Styled(", ".join(map(words, n.faults)) or "None", hint="\n".join(n.reasons)) for n in networks]
    columns = [
        Column("β", [row.beta for row in rows]),
        Column("Network", [network.network for network in networks]),
        Column("Steps", [network.steps for network in networks]),
        Column("Accepted", [percent(_accepted(row)) for row in rows], "Of its moves"),
        Column("Its energy", [estimate(network.energy) for network in networks]),
        Column(
            "Its free energy", [estimate(n.free_energy) for n in networks], "An upper bound on the true one"
        ),
        Column("Faults", faults),
    ]
    return Table("Networks", columns, "One was trained for each temperature.", on=PAGE)


def _problem_table(problems: Sequence[SampledProblem], context: Context) -> Table | None:
    if (count := len(problems)) == 1:
        return None
    problems = problems[: context.most_rows]
    indices = [problem.index or place for place, problem in enumerate(problems, context.first_problem)]
    plans, coldest, verdicts = [problem.plan for problem in problems], [], []
    for rows in (problem.temperatures for problem in problems):
        coldest.append(estimate(_by_beta(rows)[-1].energy))
        failures = sum(not row.converged for row in rows)
        verdicts.append(Styled(convergence(not failures), value=failures))
    columns = [
        Column("Problem", indices),
        Column("File", [problem.source.filename if problem.source else None for problem in problems]),
        Column("Variables", [problem.n for problem in problems]),
        Column("Method", [words(plan.method) for plan in plans]),
        Column("Burn-in", [plan.burn_in for plan in plans]),
        Column("Sweeps a draw", [plan.thin for plan in plans]),
        Column("Coldest energy", coldest),
        Column("Verdict", verdicts),
    ]
    return Table("Problems", columns, page_rows=10, is_cut=len(problems) < count)


def _charts(result: SampleResult) -> Blocks:
    rows, draws = result.temperatures, None
    if "samples.npz" in result.artifacts:
        pictured = result.problems[:_MOST_PICTURED]
        problems = [(p.type, p.n, [row.converged for row in p.temperatures]) for p in pictured]
        draws = Draws(problems, [_beta_name(row) for row in rows], on=PAGE)
    decay, overlaps = _time_correlation(rows), _overlap_distribution(result)
    averages = {field: _against_beta(result, field) for field in _QUANTITIES}
    energy = averages.pop("energy")
    if len(rows) == 1:
        energy.on = FIGURE  # One point is worth a chart only where the figure would have none.
        return [decay, draws, overlaps, None if decay.series or overlaps.series else energy]
    energy.title = "Energy against temperature"
    others = Choice("Quantity", {chart.title: [chart] for chart in averages.values()}, "Other quantities")
    return [decay, draws, energy, others, overlaps]


def _against_beta(result: SampleResult, field: str) -> Chart:
    quantity = _QUANTITIES[field]
    families = {f"Problems {g.first} to {g.first + g.count - 1}": g.temperatures for g in result.groups}
    families = families if len(families) > 1 else {quantity.title: result.temperatures}
    series = [
        Series(name, color, "joined")
        .through((row.beta or 0, getattr(row, field)) for row in _by_beta(rows))
        .marking({row.beta or 0 for row in rows if not row.converged})
        for color, (name, rows) in enumerate(families.items())
    ]
    x = Axis(BETA, inverse="Temperature T = 1 / β")
    return Chart(
        quantity.title, x, Axis(quantity.title), series, "With one standard error.", on=quantity.charts
    )


def _some_temperatures(rows: Temperatures) -> list[tuple[Temperature, float]]:
    """A few, evenly chosen from hot to cold, each with its coldness from 0 to 1."""
    count, ordered = min(len(rows), _MOST_CURVES), _by_beta(rows)
    shares = [place / (count - 1) if count > 1 else 1 for place in range(count)]
    return [(ordered[round(share * (len(rows) - 1))], share) for share in shares]


def correlation_points(curve: TimeCorrelation | None) -> list[tuple[int, float]]:
    """After no sweeps at all, a chain's overlap with itself is 1."""
    return [(0, 1), *zip(curve.sweeps, curve.overlaps, strict=True)] if curve else []


def _time_correlation(rows: Temperatures) -> Chart:
    series = []
    for row, coldness in _some_temperatures([row for row in rows if row.time_correlation]):
        series.append(
            Series(_beta_name(row), coldness=coldness).through(correlation_points(row.time_correlation))
        )
        if row.overlap:
            series.append(Series(_beta_name(row), coldness=coldness, unlisted=True, level=row.overlap.mean))
    footer = "A chain that mixes falls to the dashed overlap of independent chains."
    return Chart("Time correlation", *CORRELATION_AXES, series, footer=footer)


def _overlap_distribution(result: SampleResult) -> Chart:
    """As a density: the first bin of a modulus is narrower than the rest, and would look like a dip at 0."""
    series, is_modulus = [], False
    for row, coldness in _some_temperatures([row for row in result.temperatures if row.overlap_distribution]):
        histogram = row.overlap_distribution
        assert histogram
        is_modulus = histogram.edges[0] > -1 and result.problems[0].type != "coloring"
        edges = [max(edge, 0) if is_modulus else edge for edge in histogram.edges]
        x, widths = [(a + b) / 2 for a, b in pairwise(edges)], [b - a for a, b in pairwise(edges)]
        y, error = (
            [share / width for share, width in zip(shares, widths, strict=True)]
            for shares in (histogram.probabilities, histogram.errors)
        )
        series.append(Series(_beta_name(row), coldness=coldness, x=x, y=y, error=error, edges=edges))
    axes = Axis("Overlap |q|" if is_modulus else "Overlap q"), Axis("Probability density")
    return Chart("Overlap distribution", *axes, series, "Between independent chains.")

"""The summary of a fine-tuning job: one answer in full, or a table of several with their means."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from metavmc.spec.results import FineTuneResult, Group, ProblemResult
from metavmc.summary import answers
from metavmc.summary.blocks import (
    FIGURE,
    PAGE,
    TERMINAL,
    Axis,
    Blocks,
    Chart,
    Column,
    Export,
    Fact,
    Facts,
    Heading,
    Lines,
    Notice,
    Part,
    Row,
    Series,
    Summary,
    Table,
    notes,
)
from metavmc.summary.context import Context
from metavmc.summary.curves import curve_chart
from metavmc.summary.problem_types import TYPES
from metavmc.summary.quantum import mean_facts, quantum_columns, quantum_verdict
from metavmc.summary.values import (
    Styled,
    Value,
    convergence,
    estimate,
    number_text,
    percent,
    plural,
    start_link,
)

_MOST_PLOTTED = 2000
_MOST_ROWS = 200
_MOST_DRAWN_ROWS = 10
_MOST_NAMES = 5
_EXPORTED = ("type", "n", "sense", "value", "bound", "gap", "optimal", "found_by")
_EXPORTED_LAST = ("error", "stopped_by", "target_reached")

Problems = Sequence[ProblemResult]


def summarize(result: FineTuneResult | None, context: Context) -> Summary:
    if result is None or not result.problems:
        return Summary([notes(result.notes if result else ()), Row([_learning_curve([], "Value", context)])])
    problems, first = result.problems, context.first_problem
    files = context.names or [(problem.source and problem.source.filename) or "" for problem in problems]
    objectives = {TYPES[type].objective for type in {problem.type for problem in problems if problem.n}}
    objective = objectives.pop() if len(objectives) == 1 else "Value"
    states = [(files[k] or f"Problem {first + k}", p.quantum) for k, p in enumerate(problems) if p.quantum]
    unsettled = sum(not state.converged for _, state in states)
    missed = _missed_target(problems, context)
    upper_bound = f"NOT converged, so the energy is only an upper bound{_share(unsettled, problems)}"
    doubt = missed if context.request.get("target") is not None else upper_bound if unsettled else None
    curve = _learning_curve(problems, objective, context)
    if len(problems) == 1:
        tiles = answers.tiles(problems[0], files[0], context)
        body = [tiles, *answers.answer_blocks(problems[0], first, curve), answers.history(problems[0])]
    else:
        body = list(_several(result, files, objective, curve, context))
    blocks = [
        quantum_verdict(states, len(problems) == 1),
        Notice("warning", text=missed) if missed else None,
        notes(result.notes, PAGE),
        *body,
        Facts([Fact("Answers added to", link, name="updated start")])
        if (link := start_link(result.initialization))
        else None,
        Lines([doubt] if doubt else []),
        notes(result.notes, TERMINAL),
    ]
    if headline := _headline(result, objective):
        headline.append(Styled(" · target missed", "muted") if missed else None)
        headline.append([" ", convergence(False)] if unsettled else None)
    return Summary(blocks, headline, doubt=doubt)


def _missed_target(problems: Problems, context: Context) -> str | None:
    """Judged by the request, since older results have no `target_reached`."""
    if (target := context.request.get("target")) is None or context.is_live:
        return None
    if isinstance(target, list):
        count, name = [p.target_reached for p in problems].count(False), "The target"
    else:
        count, name = sum(not p.reaches(target) for p in problems), f"The target {number_text(target)}"
    return f"{name} was not reached{_share(count, problems)}" if count else None


def _share(count: int, problems: Problems) -> str:
    return f" in {count} of {len(problems)} problems." if len(problems) > 1 else "."


def _sole_group(result: FineTuneResult) -> Group | None:
    return next((group for group in result.groups if group.count == len(result.problems)), None)


def _answered(problems: Problems) -> int:
    return len(problems) - [problem.value for problem in problems].count(None)


def _headline(result: FineTuneResult, objective: str) -> list[Value] | None:
    problem, count, answered = result.problems[0], len(result.problems), _answered(result.problems)
    if count == 1:
        gap = None if problem.gap is None else [" · gap ", percent(problem.gap)]
        value = Styled(estimate(problem.variational) if problem.quantum else problem.value, "strong")
        proof = Styled(" · optimal" if problem.optimal else gap, "muted")
        return [f"{objective} ", value, proof] if answered else None
    group, share = _sole_group(result), f"{answered:,} of {count:,} answered"
    if not (group and group.value):
        return [share]
    remarks = f" · {share}" * (answered < count) + " · identical problems" * group.identical
    return ["Mean ", Styled(estimate(group.value), "strong"), Styled(remarks, "muted")]


def _learning_curve(problems: Problems, objective: str, context: Context) -> Chart:
    is_split = context.is_split and len(problems) != 1
    bounds, exact = [p.bound for p in problems], [p.quantum.exact if p.quantum else None for p in problems]
    levels = [
        Series(name if len(known) == 1 else f"Mean {name.lower()}", None, level=fmean(known))
        for name, values in {"Bound": bounds, "Exact energy": exact}.items()
        if not is_split and (known := [value for value in values if value is not None]) and known == values
    ]
    means = "Each point is a mean over the problems that were being solved at that step."
    first_part = " A job that workers share draws only its first part; each child job has its own curve."
    has_mean = any("mean" in point for point in context.points)
    return curve_chart(
        context,
        "Learning curve",
        objective,
        {"mean": "Network's mean", "best": "Best so far"},
        levels=levels,
        about="The band is one standard error." if has_mean else "The best value as the search goes on.",
        footer=means + first_part if is_split else means if len(problems) > 1 else "",
    )


def _several(
    result: FineTuneResult, files: Sequence[str], objective: str, curve: Chart, context: Context
) -> Blocks:
    charts = Row([curve, _each_problem(result, objective, context)])
    if context.medium is FIGURE:
        return [charts]
    problems, group = result.problems, _sole_group(result)
    if context.medium is TERMINAL:
        most = _MOST_ROWS if any(problem.id for problem in problems) else _MOST_DRAWN_ROWS
        more = [f"and {len(problems) - most} more, which --json and --output give"] * (len(problems) > most)
        table = _problem_table(problems, files, objective, replace(context, most_rows=most))
        means = [block for each in result.groups for block in _group_lines(each)]
        return [table, Lines([*more, *_remarks(problems, files)]), *means]
    place = min(context.chosen, len(problems) - 1)
    chosen, index = problems[place], context.first_problem + place
    averaged = "Means over runs on one problem" if group and group.identical else "Disorder averages"
    # Means matter for a family. For files, each one's own answer comes first.
    return [
        _overview(problems, group, objective),
        charts if result.groups else None,
        mean_facts(averaged, group.quantum) if group and group.quantum else None,
        _group_table(result.groups if group is None else []),
        _problem_table(problems, files, objective, context),
        Heading(files[place] or f"Problem {index}"),
        quantum_verdict([("", chosen.quantum)] if chosen.quantum else [], is_alone=True),
        answers.tiles(chosen, files[place], replace(context, points=())),
        *answers.answer_blocks(chosen, index, answers.history(chosen)),
        *([] if result.groups else [Heading("All problems"), charts]),
    ]


def _overview(problems: Problems, group: Group | None, objective: str) -> Facts:
    total, facts = f"of {plural(len(problems), 'problem')}", []
    if group:
        identical = "The problems are identical, so the error is over runs on one problem."
        error = identical if group.identical else "With its standard error over the problems."
        facts += [Fact(f"Mean {objective.lower()}", estimate(group.value), error)]
    facts += [Fact("Answered", _answered(problems), total)]
    if gaps := [gap for problem in problems if (gap := 0 if problem.optimal else problem.gap) is not None]:
        facts += [
            Fact("Proven optimal", sum(problem.optimal for problem in problems), total),
            Fact("Mean gap", percent(fmean(gaps)), ["The largest is ", percent(max(gaps)), "."]),
        ]
    if group and group.quantum:
        facts += [Fact("Mean exact energy", estimate(group.quantum.exact), "By diagonalisation.")]
    return Facts(facts)


def _each_problem(result: FineTuneResult, objective: str, context: Context) -> Chart:
    problems = result.problems if context.medium is FIGURE else result.problems[:_MOST_PLOTTED]
    numbered = list(enumerate(problems, context.first_problem))
    series = [
        Series("Bound", None, "points").through((k, p.bound) for k, p in numbered),
        Series("Exact energy", None, "points").through(
            (k, p.quantum.exact) for k, p in numbered if p.quantum
        ),
        Series(objective, 0, "points").through(
            (k, p.variational if p.quantum else p.value) for k, p in numbered
        ),
        *(
            Series(
                "Mean",
                1,
                "dashed",
                x=[g.first - 0.4, g.first + g.count - 0.6],
                y=[g.value.mean] * 2,
                on=FIGURE,
            )
            for g in result.groups
            if g.value
        ),
    ]
    footer = f"The first {_MOST_PLOTTED:,} problems." if len(problems) < len(result.problems) else None
    about = "Its answer, and how good one could be."
    return Chart("Each problem", Axis("Problem", whole=True), Axis(objective), series, about, footer)


def _problem_table(problems: Problems, files: Sequence[str], objective: str, context: Context) -> Table:
    count, problems, files = len(problems), problems[: context.most_rows], files[: context.most_rows]
    first, states = context.first_problem, [problem.quantum for problem in problems]
    is_page, is_quantum = context.medium is PAGE, any(states)
    # A terminal has the API's own words.
    types = {name: type.title if is_page else name for name, type in TYPES.items()}
    finders = {name: text.capitalize() if is_page else name for name, text in answers.FINDERS.items()}
    endings = {name: e.title if is_page else name.replace("_", " ") for name, e in answers.ENDINGS.items()}
    optimal = Styled("Optimal", badge="good", value=0) if is_page else "proven optimal"
    values = [
        estimate(p.variational) if state else p.value for p, state in zip(problems, states, strict=True)
    ]
    columns = [
        Column("#", list(range(len(problems))), on=TERMINAL),
        Column("File", [file or None for file in files], on=TERMINAL),
        Column("Problem", [file or f"Problem {k}" for k, file in enumerate(files, first)], on=PAGE),
        Column("Type", [types.get(p.type) for p in problems]),
        Column("Sense", [p.sense for p in problems], on=TERMINAL),
        Column("Variables", [p.n or None for p in problems], name="n"),
        Column(objective, values, name="value", aligned=True),
        Column("Bound", [p.bound for p in problems], aligned=True),
        Column("Gap", [optimal if p.optimal else percent(p.gap) for p in problems], numeric=True),
        Column("Found by", [finders[p.found_by] if p.found_by and not p.quantum else None for p in problems]),
        *(quantum_columns(states) if is_quantum else ()),
        Column("Stopped by", [endings[p.stopped_by] if p.stopped_by else None for p in problems]),
        Column("Target", [answers.TARGETS[p.target_reached] for p in problems]),
        Column("Remark", [_failure(p) if p.error else None for p in problems], on=PAGE),
    ]
    paths = {"problem": "index", "file": "source.filename"} | {name: name for name in _EXPORTED}
    paths |= {"converged": "quantum.converged"} if is_quantum else {}
    export = Export("problems", paths | {name: name for name in _EXPORTED_LAST})
    about = "Choose one to see it below."
    return Table("Problems", columns, about, export, page_rows=10, is_cut=len(problems) < count, chooses=True)


def _failure(problem: ProblemResult) -> Styled:
    if answers.is_begun(problem):
        return Styled(problem.error, "message")
    return Styled(Styled(problem.error, "sentence"), "muted")


def _remarks(problems: Problems, files: Sequence[str]) -> list[str]:
    """Each error and note once, with the problems that have it."""
    subjects = defaultdict[str, list[str]](list)
    for number, (problem, file) in enumerate(zip(problems, files, strict=True)):
        reading = problem.source.notes if problem.source else ()
        for remark in filter(None, (problem.error, *problem.notes, *reading)):
            subjects[remark].append(file or f"#{number}")
    lines = []
    for remark, names in subjects.items():
        more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        lines.append(
            f"{'All' if len(names) == len(files) else ', '.join(names[:_MOST_NAMES]) + more}: {remark}"
        )
    return lines


def _span(group: Group) -> str:
    return f"{group.first} to {group.first + group.count - 1}"


def _group_table(groups: Sequence[Group]) -> Table:
    columns = [
        Column("Problems", [Styled(_span(g) + ", identical" * g.identical, value=g.first) for g in groups]),
        Column("Answered", [group.answered for group in groups]),
        Column("Mean value", [estimate(group.value) for group in groups]),
        Column("The network alone", [estimate(group.variational) for group in groups]),
    ]
    return Table("Families", columns)


def _group_lines(group: Group) -> list[Part]:
    partly = f" (only {group.answered} have one)" if group.answered < group.count else ""
    alike = " (identical problems)" if group.identical else ""
    mean = Lines(
        ["", [f"Mean value of problems {_span(group)}{partly}: ", estimate(group.value) or "-", alike]]
    )
    if group.quantum is None:
        return [mean]
    converged = Fact("Converged", f"{group.quantum.converged} of {group.count}")
    return [mean, Facts([converged]), mean_facts("Disorder averages", group.quantum)]

"""A fine-tuning job: one answer in full, or a table of several."""

from collections.abc import Sequence

from metavmc.cli.summaries.values import estimate_text, reading_text
from metavmc.cli.terminal import say, say_fields, say_table, text_of
from metavmc.spec.quantum import DisorderAverage, QuantumResult
from metavmc.spec.results import FineTuneResult, Group, ProblemResult, StoppedBy

_MOST_ROWS = 200
_MOST_DRAWN_ROWS = 10
_MOST_VARIABLES = 40
_MOST_NAMES = 5
_ENDINGS: dict[StoppedBy | None, str] = {
    "proof": "a proof that nothing is better",
    "target": "the target",
    "agreement": "agreement of independent runs, which is no proof",
    "effort": "spent effort, with no agreement; --time-limit searches longer",
    "rounding": "the end of an exact search, whose rounding rules out a proof",
    "tuning": "the end of the network's steps",
    "time_limit": "the time limit",
    "cancelled": "a cancel",
}


def say_fine_tuning(result: FineTuneResult, names: Sequence[str]) -> None:
    problems = result.problems
    names = names or [(problem.source and problem.source.filename) or "" for problem in problems]
    if len(problems) == 1:
        _say_answer(problems[0], names[0])
        return
    named = list(zip(names, problems, strict=True))
    shown = named[: _MOST_ROWS if any(problem.id for problem in problems) else _MOST_DRAWN_ROWS]
    say_table([_row(number, *entry) for number, entry in enumerate(shown)], _HEADER)
    if len(shown) < len(named):
        say(f"and {len(named) - len(shown)} more, which --json and --output give")
    _say_remarks(named)
    for group in result.groups:
        _say_group(group)


_HEADER = (
    "#",
    "file",
    "type",
    "sense",
    "n",
    "value",
    "bound",
    "gap",
    "found by",
    "exact",
    "V-score",
    "converged",
    "stopped by",
    "target",
)


def _row(number: int, name: str, problem: ProblemResult) -> tuple[object, ...]:
    about = number, name or None, problem.type, problem.sense, problem.n
    ending = problem.stopped_by and problem.stopped_by.replace("_", " "), _target(problem)
    if found := problem.quantum:
        checks = found.exact, found.v_score and f"{found.v_score:.2g}", found.converged
        return *about, estimate_text(problem.variational), None, None, None, *checks, *ending
    return *about, problem.value, problem.bound, _gap(problem), problem.found_by, None, None, None, *ending


def _target(problem: ProblemResult) -> str | None:
    return None if problem.target_reached is None else "reached" if problem.target_reached else "missed"


def _say_group(group: Group) -> None:
    span = f"{group.first} to {group.first + group.count - 1}"
    partly = f" (only {group.answered} have one)" if group.answered < group.count else ""
    say()
    alike = " (identical problems)" if group.identical else ""
    say(f"Mean value of problems {span}{partly}: {estimate_text(group.value) or '-'}{alike}")
    if group.quantum:
        say_fields({"converged": f"{group.quantum.converged} of {group.count}"} | _means(group.quantum))


def _say_remarks(named: Sequence[tuple[str, ProblemResult]]) -> None:
    """Each remark once, with its problems."""
    subjects: dict[str, list[str]] = {}
    for number, (name, problem) in enumerate(named):
        reading = problem.source.notes if problem.source else ()
        for remark in filter(None, (problem.error, *problem.notes, *reading)):
            subjects.setdefault(remark, []).append(name or f"#{number}")
    for remark, names in subjects.items():
        more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        say(f"{'All' if len(names) == len(named) else ', '.join(names[:_MOST_NAMES]) + more}: {remark}")


def _say_answer(problem: ProblemResult, name: str) -> None:
    goal = "maximise" if problem.sense == "max" else "minimise"
    say_fields(
        {
            "problem": f"{name and name + ': '}{problem.type}, {problem.n} variables, {goal}",
            "read as": reading_text(problem.source),
            "value": problem.value,
            "bound": problem.bound,
            "gap": _gap(problem),
            "found by": problem.found_by,
            "stopped by": _ENDINGS.get(problem.stopped_by),
            "target": _target(problem),
            "network": _network(problem),
            "solution": _solution(problem),
            "next best": ", ".join(text_of(other.value) for other in (problem.solutions or [])[1:11]) or None,
            "notes": "; ".join(problem.notes) or None,
            "error": problem.error,
        }
        | _ground_state(problem)
    )


def _ground_state(problem: ProblemResult) -> dict[str, object]:
    if (found := problem.quantum) is None:
        return {}
    network, sector = found.network, found.sector
    fields: dict[str, object] = {
        "value": estimate_text(problem.variational),
        "network": f"{network.type}, {network.parameters} parameters, after {problem.steps} steps",
        "converged": found.converged,
        "exact": found.exact,
        "V-score": found.v_score and f"{found.v_score:.2g}",
        "R-hat": found.r_hat and f"{found.r_hat:.3f}",
        "sector": sector and f"{sector.conserved} {sector.value}",
    }
    return fields | _means(found)


def _means(means: QuantumResult | DisorderAverage) -> dict[str, object]:
    paulis = {f"mean {name}": mean for name, mean in (means.magnetization | means.correlations).items()}
    named = {"energy per spin": means.energy_per_spin} | paulis
    own = {f"observable {name}": mean for name, mean in means.observables.items()}
    return {name: estimate_text(mean) for name, mean in (named | own).items()}


def _network(problem: ProblemResult) -> str | None:
    if (network := problem.variational) is None:
        return None
    start = f" from the start {problem.start.label}" if problem.start else ""
    return f"mean {estimate_text(network)}, best {text_of(network.best)}, after {problem.steps} steps{start}"


def _solution(problem: ProblemResult) -> str | None:
    if problem.solution is None:
        return None
    shown = list(map(str, problem.solution[:_MOST_VARIABLES]))
    if problem.labels is not None:
        shown = [f"{label}={value}" for label, value in zip(problem.labels, shown[:12], strict=False)]
    return " ".join(shown) + (" ... (--output FILE.csv saves all)" if len(shown) < problem.n else "")


def _gap(problem: ProblemResult) -> str | None:
    if problem.optimal:
        return "proven optimal"
    return None if problem.gap is None else f"{100 * problem.gap:.3g}%"

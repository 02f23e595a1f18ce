"""The blocks for one problem of a fine-tuning job: its value and bound, its solution, and its history."""

from typing import NamedTuple

from metavmc.spec.results import ProblemResult, Stage, StoppedBy
from metavmc.spec.starts import Estimate
from metavmc.summary.blocks import (
    PAGE,
    TERMINAL,
    Blocks,
    Fact,
    Facts,
    Medium,
    Notice,
    Part,
    Row,
    Solution,
    notes,
)
from metavmc.summary.context import Context
from metavmc.summary.problem_types import TYPES
from metavmc.summary.quantum import energy_facts, state_blocks
from metavmc.summary.values import Styled, Value, estimate, percent, plural, reading_text, start_link

_MOST_VALUES = 40
_MOST_LABELS = 12
_MOST_NEXT_BEST = 10


class Ending(NamedTuple):
    title: str
    remark: str
    plain: str


ENDINGS: dict[StoppedBy, Ending] = {
    "proof": Ending("Proof", "No solution is better.", "a proof that nothing is better"),
    "target": Ending("Target", "A longer search may find better.", "the target"),
    "agreement": Ending(
        "Agreement",
        "Independent runs kept finding one value. That is no proof.",
        "agreement of independent runs, which is no proof",
    ),
    "effort": Ending(
        "Spent effort",
        "The runs had not agreed yet. A time limit searches longer.",
        "spent effort, with no agreement; --time-limit searches longer",
    ),
    "rounding": Ending(
        "Rounding",
        "Nothing was left to search, but rounding rules out a proof.",
        "the end of an exact search, whose rounding rules out a proof",
    ),
    "tuning": Ending("End of tuning", "The network was all that ran.", "the end of the network's steps"),
    "time_limit": Ending("Time limit", "More time may find better.", "the time limit"),
    "cancelled": Ending("Cancel", "Resume goes on from here.", "a cancel"),
}
FINDERS: dict[Stage, str] = {
    "initial": "your own solution",
    "exact": "exact search",
    "variational": "the network",
    "refine": "local search",
}
TARGETS = {None: None, True: Styled("Reached", plain="reached"), False: Styled("Missed", plain="missed")}


def is_begun(problem: ProblemResult) -> bool:
    """Until then a problem has no size, and its `error` only says so."""
    return problem.n > 0


def tiles(problem: ProblemResult, name: str, context: Context) -> Facts:
    goal = "maximise" if problem.sense == "max" else "minimise"
    described = f"{name and name + ': '}{problem.type}, {problem.n} variables, {goal}"
    facts = [
        Fact("Problem", described, on=TERMINAL),
        Fact("Read as", reading_text(problem.source), on=TERMINAL),
        *(energy_facts(problem, problem.quantum) if problem.quantum else _value_facts(problem, context)),
        Fact("Found by", problem.found_by, on=TERMINAL),
        _ending(problem, TERMINAL if problem.quantum else TERMINAL | PAGE),
        Fact("Target", TARGETS[problem.target_reached], on=TERMINAL),
        *([] if problem.quantum else _network_facts(problem, context)),
    ]
    return Facts(facts)


def _ending(problem: ProblemResult, media: Medium) -> Fact:
    if problem.stopped_by is None:
        return Fact("Stopped by", None)
    title, remark, plain = ENDINGS[problem.stopped_by]
    return Fact("Stopped by", Styled(title, plain=plain), remark, on=media)


def _value_facts(problem: ProblemResult, context: Context) -> list[Fact]:
    better, side = ("Higher", "Upper") if problem.sense == "max" else ("Lower", "Lower")
    title = (TYPES[problem.type].objective if is_begun(problem) else "Value") + " so far" * context.is_live
    finder = f" Found by {FINDERS[problem.found_by]}." if problem.found_by else ""
    return [
        Fact(title, problem.value, f"{better} is better.{finder}", "value"),
        Fact(f"{side} bound", problem.bound, "No solution can pass it.", "bound"),
        Fact("Gap", Styled("Optimal", "good", plain="proven optimal"), "Proven: no solution is better.")
        if problem.optimal
        else Fact("Gap", percent(problem.gap), "The most by which it can miss the optimum."),
    ]


def _network_facts(problem: ProblemResult, context: Context) -> list[Fact]:
    if (network := problem.variational) is None:
        return _latest_facts(context)
    mean, start = estimate(network), f" from the start {problem.start.label}" if problem.start else ""
    return [
        Fact("The network alone", mean, ["Its mean; its best is ", network.best, "."], on=PAGE),
        Fact(
            "Network",
            ["mean ", mean, ", best ", network.best, f", after {problem.steps} steps{start}"],
            on=TERMINAL,
        ),
    ]


def _latest_facts(context: Context) -> list[Fact]:
    """What a running job's curve says, until its result does."""
    point = next((each for each in reversed(context.points) if "mean" in each and "error" in each), None)
    if not (point and context.is_live):
        return []
    mean = estimate(Estimate(mean=point["mean"], error=point["error"]))
    return [
        Fact("The network's mean", mean, "At its latest step."),
        Fact("Steps", context.points[-1]["step"], "So far."),
    ]


def answer_blocks(problem: ProblemResult, index: int, beside: Part) -> Blocks:
    """`beside` shares a row with the picture."""
    state, picture, failure = problem.quantum, None, None
    if problem.solution is not None:
        values = problem.solution.tolist()
        picture = Solution(index, problem.type, problem.n, problem.value, values, problem.labels)
    if problem.error:
        failure = Notice("bad" if is_begun(problem) else "plain", "This problem has no answer", problem.error)
    reasons = state.reasons if state else []
    return [
        failure,
        Row([beside, picture, *(state_blocks(state) if state else ())]),
        notes([note for note in problem.notes if not any(reason in note for reason in reasons)], PAGE),
    ]


def history(problem: ProblemResult) -> Facts:
    origin = None
    if start := problem.start:
        origin = [start_link(start.initialization) or "random", Styled(f" · {start.reason}", "muted")]
    described = f"{TYPES[problem.type].title} with {plural(problem.n, 'variable')}" if problem.n else None
    counts = {"network step": problem.steps, "search sweep": problem.sweeps}
    work = ", ".join(plural(count, noun) for noun, count in counts.items() if count)
    others = [other.value for other in (problem.solutions or [])[1 : 1 + _MOST_NEXT_BEST]]
    separator = Styled(" · ", plain=", ")
    facts = [
        Fact("Problem", described, on=PAGE),
        Fact("Read as", reading_text(problem.source), on=PAGE),
        *([_ending(problem, PAGE)] if problem.quantum else []),
        Fact("Target", TARGETS[problem.target_reached], on=PAGE),
        Fact("Start", origin, on=PAGE),
        Fact("Learned search", _learned_search(problem)),
        Fact("Work", work or None, on=PAGE | TERMINAL if problem.quantum else PAGE),
        *(Fact(f"Best of {FINDERS[stage]}", best, on=PAGE) for stage, best in problem.stage_values.items()),
        Fact("Solution", _solution_text(problem), on=TERMINAL),
        Fact("Next best", [part for value in others for part in (separator, value)][1:] or None),
        Fact("Notes", "; ".join(problem.notes) or None, on=TERMINAL),
        Fact("Error", problem.error, on=TERMINAL),
    ]
    return Facts(facts, "How it was solved")


def _learned_search(problem: ProblemResult) -> Value:
    if (choice := problem.search) is None:
        return None
    link = start_link(choice.initialization)
    return (
        [link, Styled(f" · {choice.reason}", "muted", plain=f": {choice.reason}")] if link else choice.reason
    )


def _solution_text(problem: ProblemResult) -> Value:
    if problem.solution is None:
        return None
    shown = list(map(str, problem.solution[:_MOST_VALUES]))
    if problem.labels is not None:
        shown = [
            f"{label}={value}" for label, value in zip(problem.labels, shown[:_MOST_LABELS], strict=False)
        ]
    return " ".join(shown) + (" ... (--output FILE.csv saves all)" if len(shown) < problem.n else "")

"""Solutions that users give to a job, and how they line up with a problem's variables."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Discriminator, Field, Tag

from metavmc.spec.base import Request, Text
from metavmc.spec.problems import Coloring, Label, Problem

_NUMBER = re.compile(r"-?[0-9]+")


def _with_text_keys(given: Any) -> object:
    """JSON has only text for keys, so the label 7 is the key "7"."""
    if not hasattr(given, "items"):
        return given
    if len(by_text := {str(label): value for label, value in given.items()}) < len(given):
        raise ValueError("two labels read the same as text")
    return by_text


_Value = Annotated[int, Field(ge=-1, le=4095)]
_ByLabel = Annotated[dict[str, _Value], Field(min_length=1), BeforeValidator(_with_text_keys)]
FixedValues = Annotated[dict[str, _Value], BeforeValidator(_with_text_keys)]


class EarlierSolution(Request):
    """The best solution that a fine-tuning job found for one of its problems."""

    job_id: Text
    index: Annotated[int, Field(ge=0)] = 0
    assignment: _ByLabel | None = None
    """Copied from that job at submission, so that the job may then be deleted."""


def _form(given: Any) -> str:
    """A variable may be called `job_id` too, but its value is a number."""
    if hasattr(given, "items"):
        return "<earlier job>" if isinstance(given.get("job_id"), str) else "<by label>"
    return "<earlier job>" if isinstance(given, EarlierSolution) else "<by position>"


GivenSolution = Annotated[
    Annotated[list[_Value], Tag("<by position>")]
    | Annotated[_ByLabel, Tag("<by label>")]
    | Annotated[EarlierSolution, Tag("<earlier job>")],
    Discriminator(_form),
]
GivenSolutions = Annotated[
    list[GivenSolution],
    BeforeValidator(
        lambda given: given if _form(given) == "<by position>" else [given],
        json_schema_input_type=list[GivenSolution] | _ByLabel | EarlierSolution,
    ),
]
"""A list of solutions. A single object may stand for a list of one."""


class LinedUp(NamedTuple):
    """The values of some of a problem's variables."""

    variables: NDArray[np.intp]
    values: NDArray[np.int32]
    dropped: int = 0
    """How many of an earlier job's labels the problem lacks."""


def values_of(problem: Problem) -> Sequence[int]:
    return range(problem.colors) if isinstance(problem, Coloring) else problem.variable_values


def has_arbitrary_order(labels: Sequence[Label] | None) -> bool:
    """Readers sort numbers, but leave names in the order of the file's rows."""
    return any(isinstance(label, str) for label in labels or ())


def line_up(
    given: GivenSolution, n: int, labels: Sequence[Label] | None, allowed: Sequence[int]
) -> LinedUp | str:
    """The solution on a problem's variables, or why it does not fit them."""
    lined: LinedUp | str
    if isinstance(given, list):
        if len(given) != n:
            return f"the problem has {n} variables, not {len(given)}"
        lined = LinedUp(np.arange(n), np.array(given, np.int32))
    else:
        lined = _by_label(given, labels or range(n))
    if isinstance(lined, str) or np.isin(lined.values, allowed).all():
        return lined
    low, high = allowed[0], allowed[-1]
    return f"each entry must be {f'{low} or {high}' if len(allowed) == 2 else f'from {low} to {high}'}"


def _by_label(given: dict[str, int] | EarlierSolution, labels: Sequence[Label]) -> LinedUp | str:
    """An earlier problem may have had names that are gone. Other numbers may only count from elsewhere."""
    is_earlier = isinstance(given, EarlierSolution)
    assignment = (given.assignment or {}) if isinstance(given, EarlierSolution) else given
    if len(places := {str(label): place for place, label in enumerate(labels)}) < len(labels):
        return "two of the problem's labels read the same as text, so give a list in their order"
    known = {places[label]: value for label, value in assignment.items() if label in places}
    unknown = [label for label in assignment if label not in places]
    if refused := list(filter(_NUMBER.fullmatch, unknown)) if is_earlier and known else unknown:
        return f"the problem has no variable {refused[0][:100]!r}"
    return LinedUp(np.fromiter(known, np.intp), np.fromiter(known.values(), np.int32), len(unknown))


def fitting_solutions(
    field: str, given: Sequence[GivenSolution], problem: Problem
) -> tuple[list[LinedUp], list[str]]:
    """Those that fit the problem, and notes on how they were lined up."""
    fitting, notes = [], []
    is_arbitrary = bool(given) and has_arbitrary_order(problem.labels)
    for solution in given:
        lined = line_up(solution, problem.n, problem.labels, values_of(problem))
        if isinstance(lined, str):
            continue
        fitting.append(lined)
        if isinstance(solution, list) and is_arbitrary:
            notes.append(
                f"A list in `{field}` was read in the order of this problem's `labels`. "
                "If it comes from another file, give it by label."
            )
        if missing := problem.n - len(lined.variables):
            notes.append(f"`{field}` leaves out {missing} of the {problem.n} variables; the job chose those.")
        if lined.dropped:
            notes.append(f"This problem lacks {lined.dropped} of the variables in `{field}`.")
    if given and not fitting:
        notes.append(f"`{field}` was not used: none fits this problem.")
    return fitting, list(dict.fromkeys(notes))

"""What every reader gives, and the one set of rules that turns it into a problem."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from metavmc.errors import InvalidInputError
from metavmc.formats.colorings import as_coloring
from metavmc.spec.base import MAX_COEFFICIENT, parse
from metavmc.spec.limits import limits
from metavmc.spec.problems import PROBLEM, Label, Problem, Sense
from metavmc.spec.terms import Terms, sorted_pairs, within_bounds

ProblemType = Literal["maxcut", "qubo", "ising"]
Indices = NDArray[np.integer[Any]]
Floats = NDArray[np.float64]


@dataclass
class Reading:
    """What the user said about an input, and the notes on how it was read."""

    filename: str | None = None
    format: str | None = None
    sense: Sense | None = None
    index: int | None = None
    type: ProblemType | None = None
    colors: int | None = None
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.sense not in (None, "min", "max"):
            raise InvalidInputError("sense must be min or max")
        if self.type not in (None, "maxcut", "qubo", "ising"):
            raise InvalidInputError("type must be maxcut, qubo or ising; for a colouring, give colors")
        if self.colors is not None:
            if self.type or self.sense == "max":
                raise InvalidInputError("colors asks for the fewest conflicts, so leave out type and sense")
            self.type, self.sense = "maxcut", None  # It is read as a graph first.

    def named(self, *endings: str) -> bool:
        return (self.filename or "").lower().removesuffix(".gz").endswith(endings)

    def choose(self, count: int) -> int:
        """The position of the wanted problem in a file that holds `count`."""
        if (self.index is None and count != 1) or (self.index is not None and not 1 <= self.index <= count):
            held = "one problem" if count == 1 else f"{count} problems"
            raise InvalidInputError(f"the file holds {held}: give index, from 1 to {count}")
        position, self.index = (self.index or 1) - 1, None
        if count > 1:
            self.notes.append(f"Problem {position + 1} of {count}, counting from 1.")
        return position


@dataclass
class Entries:
    """Coefficients as they were listed, between the variables 0 to n - 1. `i, i` is a linear term."""

    n: int
    first: Indices
    second: Indices
    values: Floats
    """The problem may keep this array, so it is never the caller's own."""
    names: Sequence[Hashable] | None = None
    lines: Indices | None = None
    """The line of each entry, for messages."""
    type: ProblemType | None = None
    """Set where the format fixes it. Otherwise the user chooses, and the default is Max-Cut."""
    sense: Sense = "min"
    offset: float = 0.0
    repeats: Literal["add", "once"] | None = None
    """By default the terms of a QUBO add up, and an edge or a coupling counts once."""
    mirrored: bool = False
    """Whether the entries are one triangle of a symmetric matrix, so that `x'Qx` holds them twice."""
    matrix: bool = False
    """A matrix with a diagonal is more often a QUBO than a graph with loops, so it has no default type."""
    terms_like: bool = False
    """The same holds for a weighted list that says nowhere that it is a graph."""

    def place(self, entry: int) -> str:
        ends = (int(self.first[entry]), int(self.second[entry]))
        pair = ", ".join(quote(end if self.names is None else self.names[end]) for end in ends)
        return f"({pair})" if self.lines is None else f"line {self.lines[entry]} ({pair})"


def quote(value: object) -> str:
    """A piece of the user's input, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def check_size(n: float, terms: float = 0) -> None:
    limits().check_size(n, terms)


def refuse_first(wrong: NDArray[np.bool_] | np.bool_, message: Callable[[int], str]) -> None:
    if wrong.any():
        raise InvalidInputError(message(int(wrong.argmax())))


class _Ids(list[int]):
    """Distinct whole numbers in rising order, which need no check as labels."""


def whole_numbers(columns: Sequence[NDArray[Any]], lowest: int, highest: int) -> list[Indices] | None:
    """The columns as integers, if all their numbers are whole and in the range."""
    for column in columns:
        if len(column) and not lowest <= column.min().item() <= column.max().item() <= highest:
            return None
        if column.dtype.kind == "f" and (column != np.floor(column)).any():
            return None
    return [column.astype(np.int64) if column.dtype.kind == "f" else column for column in columns]


def from_ids(ids: Sequence[Indices], values: Floats, lines: Indices) -> Entries:
    """Entries between two columns of whole-number ids. The variables are the ids that occur."""
    names: Sequence[int]
    lowest, highest = int(min(map(np.min, ids))), int(max(map(np.max, ids)))
    if lowest >= 0 and highest < 8 * len(lines):  # Close ids need no sort.
        used = np.zeros(highest + 1, bool)
        used[ids[0]] = used[ids[1]] = True
        if used[lowest:].all():
            names, (first, second) = range(lowest, highest + 1), (column - lowest for column in ids)
        else:
            names = _Ids(np.flatnonzero(used).tolist())
            first, second = map((np.cumsum(used, dtype=np.int32) - 1).take, ids)
    else:
        distinct, ends = np.unique(np.concatenate(ids), return_inverse=True)
        names, (first, second) = _Ids(distinct.tolist()), ends.reshape(2, -1)
    check_size(len(names))
    return Entries(len(names), first, second, values, names, lines)


def as_asked(found: Entries | Problem, reading: Reading) -> Problem:
    """What a reader found, as the problem that the user asked for."""
    if isinstance(found, Entries):
        found = build(found, reading)
    else:
        _check_agreement(reading, found.type, "max" if found.maximise else "min")
    return as_coloring(found, reading.colors, reading.notes)


def build(entries: Entries, reading: Reading) -> Problem:
    check_size(entries.n, len(entries.values))
    if entries.n == 0:
        raise InvalidInputError("the problem has no variables")
    if not within_bounds(entries.values):
        place = entries.place(int((np.abs(entries.values) <= MAX_COEFFICIENT).argmin()))
        raise InvalidInputError(
            f"{place}: a coefficient must be finite and at most {MAX_COEFFICIENT:g} in size"
        )
    if reading.type is None and (entries.matrix or (entries.terms_like and (entries.values != 1).any())):
        refuse_first(
            (entries.first == entries.second) & (entries.values != 0),
            lambda k: (
                f"{'the matrix' if entries.matrix else 'the list'} has an entry on its diagonal, "
                f"at {entries.place(k)}, so it may be no graph: "
                "give type, qubo for x'Qx, ising for couplings and fields, or maxcut to drop the diagonal"
            ),
        )
    kind = entries.type or reading.type or "maxcut"
    sense = (reading.sense or entries.sense) if kind == "qubo" else "max" if kind == "maxcut" else "min"
    _check_agreement(reading, kind, sense, fixed=entries.type is not None)
    labels, positions = _labels(entries.names)
    first, second, values = entries.first, entries.second, entries.values
    if positions is not None:
        first, second = positions.take(first), positions.take(second)
    if kind == "maxcut" and (loops := np.count_nonzero(first == second)):
        reading.notes.append(f"Self loops, which no solution can change, were dropped: {loops:,}.")
        values = np.where(first == second, 0.0, values)
    canonical: Callable[[Any, Any, Any], Terms] = Terms.of
    if (entries.repeats or ("add" if kind == "qubo" else "once")) == "once":
        first, second, values = _each_pair_once(first, second, values, entries, reading)
        canonical = Terms.of_sorted
    if kind == "qubo" and entries.mirrored:
        values = np.where(first == second, values, 2 * values)
    terms = canonical(first, second, values)
    body: dict[str, object]
    if kind == "maxcut":
        objective, body = "Max-Cut: maximise the weight of the cut edges.", {"edges": terms}
    elif kind == "qubo":
        counted = "counts twice, as in x'Qx" if entries.mirrored else "counts once, and repeats add up"
        objective = f"QUBO: {sense}imise sum q x_i x_j. Each entry off the diagonal {counted}."
        body = {"terms": terms, "offset": entries.offset, "sense": sense}
    else:
        objective = "Ising: minimise sum J s_i s_j + sum h_i s_i. Entries on the diagonal are the fields h."
        linear = terms.rows == terms.cols
        fields = np.bincount(terms.rows[linear], terms.values[linear], entries.n)
        body = {"couplings": terms.without_diagonal(), "offset": entries.offset}
        body["fields"] = fields.tolist() if linear.any() else None
    reading.notes.insert(0, objective)
    body |= {"type": kind, "n": entries.n}
    if isinstance(labels, range | _Ids):
        return parse(PROBLEM, body).model_copy(update={"labels": list(labels)})
    return parse(PROBLEM, body | {"labels": labels})


def _check_agreement(reading: Reading, kind: str, sense: Sense, fixed: bool = True) -> None:
    """`fixed` is whether the input itself says what type it is."""
    if reading.colors is not None:
        return
    if reading.type not in (None, kind):
        raise InvalidInputError(f"type is {reading.type}, but this input holds a problem of type {kind}")
    if reading.sense not in (None, sense):
        advice = ", or change the problem's own field sense" if kind == "qubo" else ""
        advice = advice if fixed else ", or give type qubo to read the numbers as a QUBO"
        raise InvalidInputError(
            f"sense is {reading.sense}, but this problem of type {kind} is {sense}imised: "
            f"leave sense out{advice}"
        )


def _each_pair_once(
    first: Indices, second: Indices, values: Floats, entries: Entries, reading: Reading
) -> tuple[Indices, Indices, Floats]:
    """One entry for each pair, in sorted order. Entries of one pair must agree."""
    rows, cols, order, repeated = sorted_pairs(first, second, entries.n)
    weights = values if order is None else values.take(order)
    if not repeated.any():
        return rows, cols, weights

    def clash(k: int) -> str:
        early, late = (k, k + 1) if order is None else order[k : k + 2]
        return (
            f"{entries.place(late)} has the weight {values[late]}, but {entries.place(early)} "
            f"has {values[early]}: give each pair one weight"
        )

    refuse_first(repeated & (np.diff(weights) != 0), clash)
    reading.notes.append(f"A pair that is listed again counts once. Repeats dropped: {repeated.sum():,}.")
    kept = np.append(True, ~repeated)
    return rows[kept], cols[kept], weights[kept]


def _is_whole(name: object) -> bool:
    """A data frame with decimal weights turns its ids into floats too."""
    return isinstance(name, Integral) or (isinstance(name, float) and name.is_integer() and abs(name) < 2**53)


def _labels(names: Sequence[Any] | None) -> tuple[Sequence[Label] | None, Indices | None]:
    """The labels, and where each name went if they were reordered.

    Whole numbers are sorted, so that `solution[i]` belongs to the node i of a graph on 0 to n - 1.
    """
    if names is None:
        return None, None
    if isinstance(names, _Ids) or (isinstance(names, range) and names.step == 1):
        return (None if (names[0], names[-1]) == (0, len(names) - 1) else names), None
    labels, positions = list(names), None
    kinds = set(map(type, labels))
    if not kinds <= {int, str}:
        labels = [int(name) if _is_whole(name) else str(name) for name in names]
        if len(set(labels)) < len(labels):
            labels = list(map(repr, names))
        kinds = set(map(type, labels))
    if kinds != {int}:
        return labels, None
    if (ordered := sorted(labels)) != labels:
        positions = np.argsort(sorted(range(len(labels)), key=labels.__getitem__))
    return (None if (ordered[0], ordered[-1]) == (0, len(labels) - 1) else ordered), positions

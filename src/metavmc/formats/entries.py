"""What every reader gives, and the one set of rules that turns it into a problem."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from metavmc.errors import InvalidInputError
from metavmc.formats.packing import check_encoding
from metavmc.spec.base import MAX_COEFFICIENT, parse
from metavmc.spec.limits import limits
from metavmc.spec.problems import PROBLEM, Coloring, Label, MaxCut, Problem, Sense, Source
from metavmc.spec.terms import MAX_EXACT, Terms, add_repeats, sorted_pairs

ProblemType = Literal["maxcut", "qubo", "ising"]
Indices = NDArray[np.integer[Any]]
Floats = NDArray[np.float64]

_SOURCE = TypeAdapter(Source)


@dataclass
class Reading:
    """What the user said about an input, and the notes on how it was read."""

    filename: str | None = None
    format: str | None = None
    sense: Sense | None = None
    index: int | None = None
    type: ProblemType | None = None
    colors: int | None = None
    encoding: str | None = None
    notes: list[str] = field(default_factory=list)
    given: Iterable[object] | None = None
    """The input's text or its numbers, with the digits that a float may lose."""

    def __post_init__(self) -> None:
        if self.sense not in (None, "min", "max"):
            raise InvalidInputError("sense must be min or max")
        if self.type not in (None, "maxcut", "qubo", "ising"):
            raise InvalidInputError("type must be maxcut, qubo or ising; for a colouring, give colors")
        if self.encoding is not None:
            check_encoding(self.encoding)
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
    epsilon: float = 0.0
    """The precision of a computed matrix, whose two triangles agree only up to rounding."""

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


def ask_format(choices: str) -> NoReturn:
    raise InvalidInputError(f"the file can be read in more than one way: give format, {choices}")


def ask_type_of_diagonal(entries: Entries, reading: Reading, what: str) -> None:
    """Values on the diagonal are more often a QUBO's than a graph's loops, so they have no default type."""
    refuse_first(
        (entries.first == entries.second) & (entries.values != 0) & (reading.type is None),
        lambda k: (
            f"{what} has an entry on its diagonal, at {entries.place(k)}, so it may be no graph: "
            "give type, qubo for x'Qx, ising for couplings and fields, or maxcut to drop the diagonal"
        ),
    )


def add_parallel(entries: Entries, reading: Reading) -> Entries:
    """Add up the entries that join a pair in the same direction."""
    # The second ends are moved past all the first, so that no pair is turned round.
    first, second, order, repeated = sorted_pairs(entries.first, entries.second + entries.n, 2 * entries.n)
    if not repeated.any():
        return entries
    reading.notes.append(f"Parallel edges or entries add up. Added to an earlier one: {repeated.sum():,}.")
    values = add_repeats(entries.values if order is None else entries.values[order], repeated, reading.given)
    kept = np.append(True, ~repeated)
    return replace(entries, first=first[kept], second=second[kept] - entries.n, values=values)


def differ(values: Floats, others: Floats, epsilon: float) -> NDArray[np.bool_]:
    """Where two values differ by more than rounding, at their own size or at that of the largest."""
    largest = np.abs(values[np.isfinite(values)]).max(initial=0)
    close = np.isclose(values, others, rtol=epsilon ** (2 / 3), atol=epsilon**0.8 * largest, equal_nan=True)
    whole = (values == np.floor(values)) & (others == np.floor(others)) & (largest < MAX_EXACT)
    return np.where(whole, values != others, ~close)


def with_source(found: Entries | Problem, reading: Reading, format: str) -> Problem:
    problem = as_asked(found, reading)
    lines = len(found.values if isinstance(found, Entries) else found.pairs)
    source = {"filename": reading.filename, "format": format, "lines": lines, "notes": reading.notes}
    return problem.model_copy(update={"source": parse(_SOURCE, source)})


def as_asked(found: Entries | Problem, reading: Reading) -> Problem:
    """What a reader found, as the problem that the user asked for."""
    if isinstance(found, Entries):
        found = build(found, reading)
    else:
        _check_agreement(reading, found.type, "max" if found.maximise else "min")
    if reading.colors is None or (isinstance(found, Coloring) and found.colors == reading.colors):
        return found
    if not isinstance(found, MaxCut | Coloring):
        raise InvalidInputError(f"colors needs a graph, but this input holds a problem of type {found.type}")
    reading.notes[:1] = [f"Colouring: minimise the edges with one of {reading.colors} colours at both ends."]
    edges = found.edges
    if isinstance(found, MaxCut) and np.any(edges.values != 1):
        reading.notes.append("The weights were left out: each edge counts once.")
        edges = Terms.of(edges.rows, edges.cols)
    body = {"type": "coloring", "n": found.n, "labels": found.labels, "edges": edges}
    return parse(PROBLEM, body | {"colors": reading.colors})


def build(entries: Entries, reading: Reading) -> Problem:
    check_size(entries.n, len(entries.values))
    if entries.n == 0:
        raise InvalidInputError("the problem has no variables")
    refuse_first(
        ~(np.abs(entries.values) <= MAX_COEFFICIENT),
        lambda k: f"{entries.place(k)}: a coefficient must be finite and at most {MAX_COEFFICIENT:g} in size",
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
    if (entries.repeats or ("add" if kind == "qubo" else "once")) == "once":
        first, second, values = _each_pair_once(first, second, values, entries, reading)
    if kind == "qubo" and entries.mirrored:
        values = np.where(first == second, values, 2 * values)
    terms = Terms.of(first, second, values, reading.given)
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
    return parse(PROBLEM, body | {"type": kind, "n": entries.n, "labels": labels})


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

    refuse_first(repeated & differ(weights[1:], weights[:-1], entries.epsilon), clash)
    reading.notes.append(f"A pair that is listed again counts once. Repeats dropped: {repeated.sum():,}.")
    kept = np.append(True, ~repeated)
    return rows[kept], cols[kept], weights[kept]


def _is_whole(name: object) -> bool:
    """A data frame with decimal weights turns its ids into floats too."""
    exact = isinstance(name, float) and name.is_integer() and abs(name) < MAX_EXACT
    return exact or isinstance(name, Integral)


def _labels(names: Sequence[Any] | None) -> tuple[list[Label] | None, Indices | None]:
    """The labels, and where each name went if they were reordered.

    Whole numbers are sorted, so that `solution[i]` belongs to the node i of a graph on 0 to n - 1.
    """
    if names is None:
        return None, None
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
        positions = np.argsort(sorted(range(len(labels)), key=labels.__getitem__)).astype(np.int32)
    return (None if (ordered[0], ordered[-1]) == (0, len(labels) - 1) else ordered), positions

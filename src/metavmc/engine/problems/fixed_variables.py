"""A problem with some variables held at given values, as a smaller problem without them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from metavmc.errors import InvalidInputError, TooLargeError
from metavmc.spec.base import MAX_TERMS
from metavmc.spec.problems import Coloring, Ising, MaxCut, Pauli, Problem, Qubo
from metavmc.spec.solutions import LinedUp, line_up, values_of
from metavmc.spec.terms import Terms

_UNKNOWN = -2


@dataclass(frozen=True)
class FixedVariables:
    whole: Problem
    rest: Problem
    """The problem that is solved. Its first variables are the free ones, in their order."""
    held: LinedUp
    free: NDArray[np.intp]
    sources: NDArray[np.intp]
    """The variable of the whole that each one of the rest stands for."""

    @classmethod
    def of(cls, whole: Problem, fixed: dict[str, int]) -> "FixedVariables":
        if isinstance(held := line_up(fixed, whole.n, whole.labels, values_of(whole)), str):
            raise InvalidInputError(f"fixed: {held}")
        assert not isinstance(whole, Pauli)
        free = np.delete(np.arange(whole.n), held.variables)
        if isinstance(whole, Coloring):
            rest, sources = _with_anchors(whole, held, free)
            return cls(whole, rest, held, free, sources)
        sources = (
            free if len(free) else held.variables[:1]
        )  # A problem needs a variable, if only an idle one.
        return cls(whole, _substituted(whole, held, free, sources), held, free, sources)

    def expanded(self, solution: ArrayLike) -> NDArray[np.int32]:
        """From a solution of the rest to one of the whole."""
        values, whole = np.asarray(solution, np.int32), np.empty(self.whole.n, np.int32)
        whole[self.held.variables] = self.held.values
        if isinstance(self.whole, Coloring):  # Colours are renamed, so that the anchors get their own.
            names = np.arange(self.whole.colors, dtype=np.int32)
            for found, wanted in zip(
                values[len(self.free) :], whole[self.sources[len(self.free) :]], strict=True
            ):
                names[names == wanted], names[found] = names[found], wanted
            values = names[values]
        whole[self.free] = values[: len(self.free)]
        return whole

    def held_conflicts(self) -> float:
        """Of a colouring: those among the held vertices, which no solution avoids."""
        colors = -1 - np.arange(self.whole.n)
        colors[self.held.variables] = self.held.values
        return self.whole.value(colors)

    def restricted(self, given: LinedUp) -> LinedUp:
        """From values of the whole to those of the rest. The held values win."""
        values = np.full(self.whole.n, _UNKNOWN, np.int32)
        values[given.variables], values[self.held.variables] = given.values, self.held.values
        known = np.flatnonzero(values[self.sources] != _UNKNOWN)
        return LinedUp(known, values[self.sources[known]])


def _substituted(
    whole: MaxCut | Qubo | Ising, held: LinedUp, free: NDArray[np.intp], sources: NDArray[np.intp]
) -> Problem:
    """Terms with one held variable become linear, and those with two join the offset."""
    n, pairs, count = whole.n, whole.pairs, len(sources)
    rows, cols, values, linear = pairs.rows, pairs.cols, pairs.values, np.zeros(n)
    if isinstance(whole, MaxCut):  # An edge is cut by x + y - 2 x y.
        linear += np.bincount(rows, values, n) + np.bincount(cols, values, n)
        values = -2 * values
    elif isinstance(whole, Ising):
        linear += whole.fields or 0.0
    at, places = np.zeros(n), np.full(n, -1)
    at[held.variables], places[free] = held.values, np.arange(len(free))
    offset = getattr(whole, "offset", 0.0) + float(linear @ at + np.sum(values * at[rows] * at[cols]))
    linear = linear + np.bincount(rows, values * at[cols], n) + np.bincount(cols, values * at[rows], n)
    linear, kept = linear[sources] * bool(len(free)), (places[rows] >= 0) & (places[cols] >= 0)
    rows, cols, values = places[rows[kept]], places[cols[kept]], values[kept]
    labels = [whole.labels[k] for k in sources] if whole.labels else sources.tolist()
    if isinstance(whole, Ising):
        return Ising(
            n=count,
            labels=labels,
            couplings=Terms.of(rows, cols, values),
            fields=linear.tolist(),
            offset=offset,
        )
    terms = Terms.of(np.r_[rows, :count], np.r_[cols, :count], np.r_[values, linear])
    return Qubo(n=count, labels=labels, terms=terms, offset=offset, sense="max" if whole.maximise else "min")


def _with_anchors(
    whole: Coloring, held: LinedUp, free: NDArray[np.intp]
) -> tuple[Coloring, NDArray[np.intp]]:
    """The vertices of each held colour merge into an anchor. Heavy edges keep the anchors' colours apart."""
    colors, firsts, anchors = np.unique(held.values, return_index=True, return_inverse=True)
    places, n = np.empty(whole.n, np.intp), len(free) + len(colors)
    places[free], places[held.variables] = np.arange(len(free)), len(free) + anchors
    rows, cols = places[whole.edges.rows], places[whole.edges.cols]
    kept = np.minimum(rows, cols) < len(free)
    rows, cols, counts = rows[kept], cols[kept], whole.edges.values[kept]
    heavy = 1 + np.bincount(np.maximum(rows, cols), counts, n)[len(free) :].max()
    if heavy * len(colors) ** 2 / 2 + counts.sum() > MAX_TERMS:
        raise TooLargeError("fixed: too many different colours are held for a graph of this size")
    low, high = np.add(np.triu_indices(len(colors), 1), len(free))
    edges = Terms.of(np.r_[rows, low], np.r_[cols, high], np.r_[counts, np.full(len(low), heavy)])
    return Coloring(n=n, colors=whole.colors, edges=edges), np.r_[free, held.variables[firsts]]

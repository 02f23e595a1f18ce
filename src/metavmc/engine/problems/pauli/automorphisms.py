"""Every permutation of the sites that leaves a Hamiltonian as it is, in any numbering of the sites.

The terms colour the edges of a directed graph. Its automorphisms are found by individualisation and colour
refinement (McKay and Piperno, 2014): a few generators, whose products are the group.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.problems.pauli.operators import Operators
from metavmc.engine.problems.pauli.symmetry import Permutations, translations

LARGEST_GROUP = 1200
"""A network's time grows with its group. This holds that of a periodic 12 x 12 lattice."""
_MOST_VISITS = 10**8
"""Of edges, which takes about a second. A search that needs more gives a subgroup."""
_TRIES = 24

Colours = NDArray[np.uint64]
Permutation = NDArray[np.intp]


def symmetry_group(n: int, operators: Operators) -> Permutations:
    """The whole group, or a subgroup if it has over `LARGEST_GROUP` elements. The identity comes first."""
    generators = list(_Search(n, operators).generators())
    if (group := _closure(n, generators)) is not None:
        return group
    group, kept = np.arange(n + 1)[None], list[Permutation]()
    for element in [*translations(n, operators)[:LARGEST_GROUP], *_far_reaching(generators)]:
        if not (group == element).all(1).any() and (larger := _closure(n, [*kept, element])) is not None:
            group, kept = larger, [*kept, element]
        if 2 * len(group) > LARGEST_GROUP:
            break
    return group


def _closure(n: int, generators: Sequence[Permutation]) -> Permutations | None:
    """All their products, unless there are too many."""
    elements = [np.arange(n + 1)]
    seen = {elements[0].tobytes()}
    for element in elements:
        for generator in generators:
            if (key := (product := element[generator]).tobytes()) not in seen:
                seen.add(key)
                elements.append(product)
        if len(elements) > LARGEST_GROUP:
            return None
    return np.array(elements)


def _far_reaching(generators: Sequence[Permutation]) -> list[Permutation]:
    """Some random elements and their powers. Those that move the most sites come first."""
    rng, element, found = np.random.default_rng(0), generators[0], list(generators)
    for _ in range(_TRIES):
        for pick in rng.integers(len(generators), size=11):
            element = element[generators[pick]]
        square = element[element]
        found += [element, square, square[element], square[square][square]]
    return sorted(found, key=lambda own: np.count_nonzero(own == np.arange(len(own))))


def _mixed(values: Colours) -> Colours:
    """The hash of SplitMix64."""
    values = (values ^ values >> 30) * 0xBF58476D1CE4E5B9
    values = (values ^ values >> 27) * 0x94D049BB133111EB
    return np.asarray(values ^ values >> 31)


def _edges(operators: Operators) -> NDArray[Any]:
    """Rows `(tail, head, colour)`. Each term gives one in each direction; a field's other end is site 0."""
    first, second, relation, one, other = operators.entries[:, :5].T
    tails = np.where(first > 0, first, one)
    heads = np.where(first > 0, np.where(second > 0, second, one), other)
    single, amplitudes = operators.single_flips, operators.amplitudes
    kinds = np.concatenate([relation + 2 * single, relation + 3 * single])
    values = np.concatenate([amplitudes, np.where(relation < 0, amplitudes.conj(), amplitudes)]).round(9)
    numbers = np.unique(values, return_inverse=True)[1]
    return np.stack([np.append(tails, heads), np.append(heads, tails), 5 * numbers + kinds + 2], 1)


class _Search:
    def __init__(self, n: int, operators: Operators) -> None:
        self._n, self._visits = n, 0
        self._tails, self._heads, self._kinds = _edges(operators).T
        self._labels = _mixed(self._kinds.astype(np.uint64))
        self._sorted_edges = self._moved_edges(np.arange(n + 1))
        # Each next colouring singles out one more site.
        self._path = [self._refined(np.zeros(n + 1, np.uint64), 0)]

    def generators(self) -> Iterator[Permutation]:
        """For each site on the path, enough that hold the earlier ones and take it wherever it can go."""
        level, order = 0, 1
        while len(cell := _cell(colours := self._colours(level))) > 1 and order <= 64 * LARGEST_GROUP:
            orbit, found = {int(cell[0])}, list[Permutation]()
            for site in cell.tolist():
                if self._visits > _MOST_VISITS:
                    return
                if site not in orbit and (mapping := self._mapping(level, colours, site)) is not None:
                    yield mapping
                    found.append(mapping)
                    while images := {int(each[own]) for each in found for own in orbit} - orbit:
                        orbit |= images
            level, order = level + 1, order * len(orbit)

    def _colours(self, level: int) -> Colours:
        while len(self._path) <= level:
            self._path.append(self._refined(self._path[-1], _cell(self._path[-1])[0]))
        return self._path[level]

    def _refined(self, colours: Colours, site: int) -> Colours:
        """Give a site its own colour, and recolour all by their neighbours until no class splits."""
        colours, classes = colours + (np.arange(self._n + 1) == site), 0
        while (count := len(np.unique(colours))) > classes:
            classes, heard = count, _mixed(colours)
            np.add.at(heard, self._tails, _mixed(colours[self._heads] + self._labels))
            colours = _mixed(heard)
            self._visits += len(self._tails) + 5000
        return colours

    def _mapping(self, level: int, colours: Colours, site: int) -> Permutation | None:
        """An automorphism that takes the path's site at this level to `site`, by a depth-first search."""
        stack = [(level, colours, site)]
        while stack and self._visits <= _MOST_VISITS:
            level, colours, site = stack.pop()
            own, other = self._colours(level + 1), self._refined(colours, site)
            mapping = np.empty(self._n + 1, np.intp)
            mapping[np.argsort(own, stable=True)] = np.argsort(other, stable=True)
            if not np.array_equal(own, other[mapping]):
                continue
            if not mapping[0] and np.array_equal(self._moved_edges(mapping), self._sorted_edges):
                return mapping
            if len(cell := _cell(other)) > 1:
                stack += [(level + 1, other, each) for each in cell[::-1]]
        return None

    def _moved_edges(self, mapping: Permutation) -> NDArray[np.intp]:
        self._visits += len(self._tails)
        return np.sort(
            (self._kinds * len(mapping) + mapping[self._tails]) * len(mapping) + mapping[self._heads]
        )


def _cell(colours: Colours) -> NDArray[np.intp]:
    """The sites of the commonest colour."""
    values, counts = np.unique(colours, return_counts=True)
    return np.flatnonzero(colours == values[counts.argmax()])

"""The sectors of a group of permutations, each as a one-dimensional character of a subgroup.

A level of a larger representation has a member that some subgroup only multiplies by phases: for a momentum
other than 0, the translations and the rotations that keep it. Clifford's theory finds those subgroups.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.problems.pauli.symmetry import Permutations

Members = NDArray[np.intp]
"""The numbers of some elements, in order."""
Turns = NDArray[np.intp]
"""A character of a subgroup: each element's phase in units of `2 pi / order`, or -1 outside it."""


@dataclass(frozen=True, eq=False)
class Character:
    group: Permutations
    values: NDArray[np.complex128]
    """Of each element."""

    @classmethod
    def trivial(cls, group: Permutations) -> "Character":
        return cls(group, np.ones(len(group), complex))


def characters(group: Permutations) -> list[Character]:
    """Between them, they hold every level. Larger subgroups come first, and first of all the trivial one."""
    table, everything = _Table(group), np.arange(len(group))
    derived = table.generated(np.unique(table.commutators(everything)))
    whole = table.extensions(np.where(np.isin(everything, derived), 0, -1), everything)
    parts = table.induced(everything, np.where(everything == 0, 0, -1))
    found = whole + sorted((own for own in parts if own.min() < 0), key=lambda own: np.sum(own < 0))
    return [Character(group[own >= 0], np.exp(2j * np.pi * own[own >= 0] / len(group))) for own in found]


class _Table:
    """A group's multiplication table. Element 0 is the identity."""

    def __init__(self, group: Permutations) -> None:
        # The key of `a[b]` is a product of two matrices. Doubles hold it exactly, in any order of the sum.
        weights = np.random.default_rng(0).integers(2**52 // group.shape[1] ** 2, size=group.shape[1])
        keys = group.astype(float) @ weights[np.argsort(group, 1)].T.astype(float)
        order = np.argsort(keys[:, 0])
        self.product = order[np.searchsorted(keys[order, 0], keys)]
        self.inverse = self.product.argmin(1)

    def conjugates(self, members: Members, by: Members) -> NDArray[np.intp]:
        """Shaped (by, member)."""
        return np.asarray(self.product[self.product[np.ix_(by, members)], self.inverse[by, None]])

    def commutators(self, members: Members) -> NDArray[np.intp]:
        return np.asarray(self.product[self.conjugates(members, members), self.inverse[members]])

    def generated(self, members: Members) -> Members:
        inside = np.arange(len(self.product)) == 0
        for element in members:
            if not inside[element]:
                inside[element], size = True, 0
                while size < len(known := np.flatnonzero(inside)):
                    inside[self.product[np.ix_(known, known)]], size = True, len(known)
        return np.flatnonzero(inside)

    def extensions(self, turns: Turns, members: Members) -> list[Turns]:
        """Each way to extend a character over these elements, whose commutators must be in its kernel."""
        found, order = turns[None], len(turns)
        for element in members:
            if found[0, element] >= 0:
                continue
            known, powers = np.flatnonzero(found[0] >= 0), [element]
            while found[0, powers[-1]] < 0:
                powers.append(self.product[powers[-1], element])
            roots = (found[:, powers[-1], None] + order * np.arange(len(powers))) // len(powers)
            found = found.repeat(len(powers), 0)
            for exponent, power in enumerate(powers[:-1], 1):
                found[:, self.product[power, known]] = (
                    found[:, known] + exponent * roots.reshape(-1, 1)
                ) % order
        return list(found)

    def induced(self, members: Members, turns: Turns) -> Iterator[Turns]:
        """Characters that hold every level above `turns`, which conjugation by `members` must keep."""
        if not turns[self.commutators(members)].any():
            yield from self.extensions(turns, members)
            return
        classes, outside = self.conjugates(members, members), turns[members] < 0
        options = [np.unique(own) for own in classes.T[outside & (classes.min(0) == members)]]
        commuting = [own for own in options if not turns[self.commutators(own)].any()]
        if not commuting:
            # As in the icosahedron's group, only the powers of one element are left to tell levels apart.
            yield from max((self.extensions(turns, own[:1]) for own in options), key=len)
            return
        # Translations are the usual choice: they make a larger subgroup than a rotation by half a turn.
        normal = max(
            (self.generated(np.union1d(own, np.flatnonzero(turns >= 0))) for own in commuting), key=len
        )
        images, seen = self.conjugates(normal, members), set[bytes]()
        for extended in self.extensions(turns, normal):
            if extended[normal].tobytes() not in seen:
                moved = extended[images]
                seen |= {row.tobytes() for row in moved}
                yield from self.induced(members[(moved == extended[normal]).all(1)], extended)

"""The variables that one network draws, and the boundary that it is given."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from metavmc.engine.kernels.replica_numba import Reals, States
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.sampling.systems import SpinSystem, System

Values = NDArray[np.int8]
"""Shaped (state, variable). Each is a position in `System.values`."""


@dataclass(frozen=True, eq=False)
class Sites:
    """Site k is the problem's variable `variables[k]`. The first `given` sites are the boundary."""

    variables: NDArray[np.intp]
    given: int
    couplings: "scipy.sparse.csr_array[np.float64]"
    """Symmetric, and in the same `unit` as the fields. Colours pay a coupling where they are equal."""
    fields: Reals
    unit: float
    colors: int | None
    symmetric: bool

    @classmethod
    def of(cls, system: System) -> "Sites":
        variables = np.arange(system.n)
        if isinstance(system, SpinSystem):
            matrix = system.model.symmetric
            fields = matrix[[0]].toarray()[0, 1:]
            return cls(variables, 0, matrix[1:, 1:], fields, system.unit, None, system.symmetric)
        edges = system.problem.pairs.without_diagonal()
        upper = scipy.sparse.csr_array((edges.values, (edges.rows, edges.cols)), shape=(system.n,) * 2)
        return cls(variables, 0, (upper + upper.T).tocsr(), np.zeros(system.n), 1.0, len(system.values), True)

    @property
    def n(self) -> int:
        return len(self.variables)

    @property
    def channels(self) -> int:
        return self.colors or 1

    @cached_property
    def forward(self) -> "scipy.sparse.csr_array[np.float64]":
        """Row i holds the couplings of site i to later sites."""
        return scipy.sparse.csr_array(scipy.sparse.triu(self.couplings, 1))

    @cached_property
    def touched(self) -> NDArray[np.intp]:
        """For each site, the earliest one that is coupled to it, or else itself."""
        earliest, pairs = np.arange(self.n), self.forward.tocoo()
        np.minimum.at(earliest, pairs.col, pairs.row)
        return earliest

    @cached_property
    def frontier(self) -> int:
        """The most sites after any site that are coupled to one before it."""
        sites = np.flatnonzero(self.touched < np.arange(self.n))
        changes = np.bincount(self.touched[sites] + 1, minlength=self.n) - np.bincount(
            sites, minlength=self.n
        )
        return int(changes.cumsum().max())

    def neighbours(self, site: int) -> list[int]:
        row: list[int] = self.couplings.indices[
            self.couplings.indptr[site] : self.couplings.indptr[site + 1]
        ].tolist()
        return row

    def blocks(self, size: int | None) -> list["Sites"]:
        """A partition into blocks that are grown breadth first, each with its boundary."""
        if size is None:
            return [self]
        free, order, queue = np.ones(self.n, bool), list[int](), deque[int]()
        lowest = 0
        while len(order) < self.n:
            if not queue:
                while not free[lowest]:
                    lowest += 1
                queue.append(lowest)
            if free[site := queue.popleft()]:
                free[site] = False
                order.append(site)
                queue.extend(self.neighbours(site))
                if len(order) % size == 0:
                    queue.clear()
        return [self._block(np.sort(order[start : start + size])) for start in range(0, self.n, size)]

    def _block(self, inside: NDArray[np.intp]) -> "Sites":
        boundary = np.setdiff1d(self.couplings[inside].indices, inside)
        chosen = np.concatenate([boundary, inside])
        couplings = self.couplings[chosen][:, chosen]
        return Sites(
            chosen, len(boundary), couplings, self.fields[chosen], self.unit, self.colors, self.symmetric
        )


def values_of(system: System, states: States) -> Values:
    """From blocks of chains (..., site, lane)."""
    variables = states[..., 1 : system.n + 1, :].swapaxes(-1, -2).reshape(-1, system.n)
    return (variables < 0).view(np.int8) if isinstance(system, SpinSystem) else variables.copy()


def states_of(system: System, values: Values) -> States:
    """The inverse of `values_of`."""
    return system.states(1 - 2 * values if isinstance(system, SpinSystem) else values)


def energies_of(system: System, values: Values) -> Reals:
    padded = np.pad(values, ((0, -len(values) % LANES), (0, 0))) if len(values) % LANES else values
    return system.energies(states_of(system, padded)).ravel()[: len(values)]

"""The variables that one network draws, and the boundary that it is given."""

from collections import deque
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from metavmc.engine.kernels.arrays import Reals, States
from metavmc.engine.kernels.backends import Backend
from metavmc.engine.kernels.placing import Placed, put
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.mcmc.systems import SpinSystem, System
from metavmc.engine.problems.graph import paired

Values = Tensor
"""Int8, shaped (state, variable). Each is a position in `System.values`."""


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
    backend: Backend

    @classmethod
    def of(cls, system: System) -> "Sites":
        variables, backend = np.arange(system.n), system.backend
        if isinstance(system, SpinSystem):
            matrix = system.model.symmetric
            fields = matrix[[0]].toarray()[0, 1:]
            return cls(variables, 0, matrix[1:, 1:], fields, system.unit, None, system.symmetric, backend)
        edges = system.problem.pairs.without_diagonal()
        upper = scipy.sparse.csr_array((edges.values, (edges.rows, edges.cols)), shape=(system.n,) * 2)
        couplings = (upper + upper.T).tocsr()
        return cls(variables, 0, couplings, np.zeros(system.n), 1.0, len(system.values), True, backend)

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

    def tensor(self, array: ArrayLike, dtype: torch.dtype = torch.float32) -> Tensor:
        """A copy on the device."""
        return torch.tensor(np.ascontiguousarray(array), dtype=dtype).to(self.backend.device)

    @cached_property
    def rows(self) -> Tensor:
        """Where the sites are in a block of chains."""
        return self.tensor(self.variables + 1, torch.long)

    @cached_property
    def _bonds(self) -> tuple[Placed, Placed, float]:
        """The first arguments of the replica kernel's `energies`. A field is a bond to a spin that is up."""
        bonds, pulled = self.forward.tocoo(), np.flatnonzero(self.fields)
        rows, cols = np.append(bonds.row + 1, 0 * pulled), np.append(bonds.col, pulled) + 1
        weights, base = self.unit * np.append(bonds.data, self.fields[pulled]), 0.0
        if not self.colors:
            weights, base = 2 * weights, -float(weights.sum())
        pairs, padded = paired(rows.astype(np.int32), cols.astype(np.int32), weights)
        return put(pairs, self.backend), put(padded, self.backend), base

    def energies(self, values: Values) -> Tensor:
        """The energy of these sites' couplings and fields, in the user's units, without the offset."""
        count = values.shape[0]
        padded = torch.nn.functional.pad(values, (1, 0, 0, -count % LANES))
        states = padded.view(-1, LANES, self.n + 1).mT.contiguous()
        out = states.new_empty((states.shape[0], LANES), dtype=torch.float64)
        placed = (put(each, self.backend) for each in (states, out))
        self.backend.replica.energies(*self._bonds, *placed)
        return out.view(-1)[:count]

    def read(self, states: Tensor) -> Values:
        """These sites' values, from blocks of chains (group, site, lane)."""
        own = states.index_select(1, self.rows)
        return (own if self.colors else own.clamp_(max=0).neg_()).mT.contiguous().view(-1, self.n)

    def write(self, states: Tensor, values: Values) -> None:
        """The inverse of `read`."""
        coded = values if self.colors else torch.rsub(values, 1, alpha=2)
        states.index_copy_(1, self.rows, coded.view(-1, LANES, self.n).mT)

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
        return replace(
            self, variables=chosen, given=len(boundary), couplings=couplings, fields=self.fields[chosen]
        )


def states_of(system: System, values: Values) -> States:
    """Whole blocks of chains on the host."""
    own = values.cpu().numpy()
    return system.states(1 - 2 * own if isinstance(system, SpinSystem) else own)

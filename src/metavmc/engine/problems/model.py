"""Every problem type as one form: spins with normalised couplings, in which lower energy is better."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray

from metavmc.engine.kernels.host.spin_graph import assemble
from metavmc.spec.problems import Coloring, Ising, MaxCut, Pauli, Problem

Spins = NDArray[np.int8]


@dataclass(frozen=True, eq=False)
class SpinModel:
    """The energy `sum J_ij s_i s_j` over the spins 0 to n, with each pair listed once and `rows < cols`.

    Spin 0 is held at +1, so its couplings are the fields, and the user's variable i is spin i + 1.
    The couplings are scaled so that the root mean square local field of a random state is 1, which
    frees every default from the user's units. The user's objective is `offset + unit * energy`, where
    `unit` is negative for an objective that is maximised.
    """

    problem: Problem
    rows: NDArray[np.int32]
    cols: NDArray[np.int32]
    couplings: NDArray[np.float64]
    offset: float
    unit: float

    @classmethod
    def of(cls, problem: Problem) -> "SpinModel":
        if isinstance(problem, Coloring | Pauli):
            raise TypeError(f"a {problem.type} problem has no form in classical spins")
        pairs, fields = problem.pairs, np.zeros(problem.n)
        if isinstance(problem, MaxCut):
            couplings, offset = -pairs.values / 2, pairs.values.sum() / 2
        elif isinstance(problem, Ising):
            couplings, offset = pairs.values, problem.offset
            fields += problem.fields or 0.0
        else:
            # With x = (1 + s) / 2, a term q x_i x_j is q / 4 * (1 + s_i + s_j + s_i s_j), also for i = j.
            for ends in (pairs.rows, pairs.cols):
                fields += np.bincount(ends, pairs.values / 4, problem.n)
            offset = problem.offset + np.sum(pairs.values * np.where(pairs.rows == pairs.cols, 0.5, 0.25))
            pairs = pairs.without_diagonal()
            couplings = pairs.values / 4
        biased = np.flatnonzero(fields).astype(np.int32)
        rows = np.concatenate([np.zeros_like(biased), pairs.rows + 1])
        cols = np.concatenate([biased + 1, pairs.cols + 1])
        couplings = np.concatenate([fields[biased], couplings])
        # Dividing by the largest first keeps the squares from underflowing.
        largest = float(np.abs(couplings).max(initial=0.0)) or 1.0
        squares = np.square(couplings / largest)
        scale = largest * np.sqrt((2 * squares.sum() - squares[: len(biased)].sum()) / problem.n) or 1.0
        unit = float(-scale if problem.maximise else scale)
        return cls(problem, rows, cols, couplings / unit, float(offset), unit)

    @property
    def n(self) -> int:
        return self.problem.n

    @property
    def has_fields(self) -> bool:
        return len(self.rows) > 0 and bool(self.rows[0] == 0)

    @cached_property
    def upper(self) -> "scipy.sparse.csr_array[np.float64]":
        """The couplings as an upper triangular matrix of order n + 1."""
        starts = np.searchsorted(self.rows, np.arange(self.n + 2, dtype=np.int32)).astype(np.int32)
        return scipy.sparse.csr_array((self.couplings, self.cols, starts), shape=(self.n + 1, self.n + 1))

    @cached_property
    def adjacency(self) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.float64]]:
        """The row starts, columns and values of `symmetric`, which every stage shares."""
        edges = slice(None) if self.couplings.all() else self.couplings != 0
        return assemble(self.n + 1, self.rows[edges], self.cols[edges], self.couplings[edges])

    @cached_property
    def symmetric(self) -> "scipy.sparse.csr_array[np.float64]":
        """The matrix whose product with the spins gives the local fields."""
        return scipy.sparse.csr_array(self.adjacency[::-1], shape=(self.n + 1, self.n + 1))

    def energies(self, spins: Spins) -> NDArray[np.float64]:
        """The energy of each state. `spins` has the shape (state, n + 1)."""
        energies: NDArray[np.float64] = np.einsum("ik,ki->k", self.upper @ spins.T, spins)
        return energies

    def solution(self, spins: Spins) -> Spins:
        """States (..., n + 1) in the user's variables. A state and its mirror image give the same."""
        low, high = self.problem.variable_values
        return np.where(spins[..., 1:] == spins[..., :1], np.int8(high), np.int8(low))

    def spins(self, solution: ArrayLike) -> Spins:
        """The states (..., n + 1) of solutions (..., n) in the user's variables."""
        up = np.where(np.asarray(solution) == 1, np.int8(1), np.int8(-1))
        return np.concatenate([np.ones_like(up[..., :1]), up], axis=-1)

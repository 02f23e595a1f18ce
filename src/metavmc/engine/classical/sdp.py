"""The semidefinite relaxation: each spin becomes a unit vector.

For any d that makes `J + diag(d)` positive semidefinite, no state's energy lies below `-sum(d) / 2`.
A solver only proposes d. It is then raised until a check accepts it, so a solver's error can loosen the
bound but never break it.
"""

import math
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.classical.sdp_budget import PIECE, Budget, Matrix, Stopped, pass_work, row_pieces
from metavmc.engine.classical.sdp_cholesky import Cholesky
from metavmc.engine.classical.sdp_lanczos import FAILURE_PROBABILITY, eigenvalue_floor
from metavmc.engine.kernels.sdp import RANK, relax_rows
from metavmc.engine.problems.model import SpinModel

Solver = Literal["auto", "low_rank", "cvxpy"]

_LOOSE = 1e-4
"""A bound that may be further than this from the relaxation's value gets a note."""
_CVXPY_ORDER = 64
_MAX_SWEEPS = 4000
_WORK = 2e9
_FLOPS_PER_ENTRY = 50
_FLOPS_PER_SECOND = 2e10


@dataclass(frozen=True)
class Relaxation:
    energy: float | None
    """A lower bound on the energy of every state."""
    notes: tuple[str, ...] = ()


def solve_relaxation(model: SpinModel, budget: Budget, solver: Solver, iterations: int | None) -> Relaxation:
    if not len(model.couplings):
        return Relaxation(0.0)
    search = None
    with suppress(Stopped):
        budget.check()
        matrix = _coupled_part(model)
        budget.check()
        search = _Search(matrix, budget)
        if solver != "cvxpy":
            search.run_low_rank(iterations)
        unhurried = iterations is None and budget.seconds_left == math.inf
        if solver == "cvxpy" or (
            solver == "auto" and unhurried and search.gap > _LOOSE and matrix.shape[0] <= _CVXPY_ORDER
        ):
            search.run_cvxpy(iterations)
    if search is None or not (search.checked or search.gap <= _LOOSE):
        return Relaxation(
            None, ("There is no SDP bound: its solver was stopped before it had a certificate.",)
        )
    notes = []
    if _LOOSE < search.gap < math.inf:
        notes.append(
            f"The SDP bound is valid, but may lie {search.gap:.1e} (relative) from the SDP's optimum."
        )
    if search.randomised:
        notes.append(
            f"The SDP bound rests on a randomised check, which errs with a chance below {FAILURE_PROBABILITY:g}."
        )
    return Relaxation(-search.trace / 2, tuple(notes))


def _coupled_part(model: SpinModel) -> Matrix:
    """The symmetric couplings, without the spins that have none."""
    full = model.symmetric
    coupled = np.diff(full.indptr, append=np.int32(-1)) != 0
    numbers = np.cumsum(coupled, dtype=np.int32) - np.int32(1)
    order = int(numbers[-1])
    return Matrix((full.data, numbers[full.indices], full.indptr[coupled]), shape=(order, order))


class _Search:
    """Closes in on the relaxation's value, `-sum(d) / 2`, from both sides."""

    def __init__(self, matrix: Matrix, budget: Budget) -> None:
        self.matrix, self.budget = matrix, budget
        self.tolerance = 1e-6 if matrix.shape[0] <= 256 else 1e-5
        self.trace = float(np.abs(matrix.data).sum())
        """The least certified `sum(d)`. At first d is the row sums, which make the diagonal dominant."""
        self.reached = 0.0
        """What some unit vectors attain, so no `sum(d)` is lower."""
        self.checked = self.randomised = False
        self.cholesky = Cholesky(matrix)

    @property
    def gap(self) -> float:
        return 1 - self.reached / self.trace if self.reached else math.inf

    @property
    def can_factor(self) -> bool:
        return self.cholesky.flops < _FLOPS_PER_SECOND * self.budget.seconds_left / 2

    def run_low_rank(self, iterations: int | None) -> None:
        vectors, work = _Vectors(self.matrix, self.budget), pass_work(self.matrix)
        passes = min(_MAX_SWEEPS, max(200, int(_WORK / work)))
        sweeps = passes if iterations is None else iterations
        reserve = self.budget.seconds_left / 2
        next_try = 0.0
        while True:
            vectors.relax(min(sweeps - vectors.sweeps, max(24, vectors.sweeps // 4)), reserve)
            pulls, strain = vectors.measure()
            self.reached = float(pulls.sum()) - strain / 2
            if self.gap <= self.tolerance:
                return
            if vectors.sweeps >= sweeps or self.budget.seconds_left < reserve:
                break
            if math.sqrt(strain / pulls.sum()) <= 2 * self.tolerance and vectors.sweeps >= next_try:
                if not self.can_factor:
                    break
                if self._factor(pulls + self.tolerance * _padded(pulls, 1.0)):
                    return
                next_try = vectors.sweeps + self.cholesky.flops / (_FLOPS_PER_ENTRY * work)
        del vectors
        self._repair(pulls, passes)

    def run_cvxpy(self, iterations: int | None) -> None:
        import cvxpy  # It takes a second to load.

        self.budget.check()
        couplings = self.matrix.toarray()
        gram = cvxpy.Variable(couplings.shape, PSD=True)
        unit_length = cvxpy.diag(gram) == 1
        program = cvxpy.Problem(cvxpy.Minimize(cvxpy.sum(cvxpy.multiply(couplings, gram))), [unit_length])
        with warnings.catch_warnings(action="ignore"), suppress(cvxpy.SolverError):
            program.solve(cvxpy.SCS, eps=self.tolerance / 10, max_iters=iterations or 2500)
        if unit_length.dual_value is not None and 0 < np.abs(unit_length.dual_value).sum() < math.inf:
            self._repair(np.abs(unit_length.dual_value), _MAX_SWEEPS)

    def _factor(self, diagonal: NDArray[np.float64]) -> bool:
        trace = self.cholesky.certified_trace(diagonal, self.budget)
        if trace <= self.trace:
            self.trace, self.randomised = trace, False
        self.checked |= trace < math.inf
        return trace < math.inf

    def _repair(self, proposal: NDArray[np.float64], steps: int) -> None:
        """Scale a proposed d until it is feasible: Lanczos finds the factor, and Cholesky proves it."""
        diagonal = _padded(proposal, max(self.tolerance, min(self.gap, 1e-2)))
        floor = eigenvalue_floor(self.matrix, diagonal, steps, self.tolerance, self.budget)
        if floor == -math.inf:
            return
        diagonal *= -floor * (1 + 1e-9)
        earlier = self.trace, self.randomised
        self.checked = True
        if (trace := float(diagonal.sum())) < self.trace:
            self.trace, self.randomised = trace, True
            if self.can_factor:
                proved = self.cholesky.certified_trace(diagonal, self.budget)
                self.trace, self.randomised = min(earlier, (proved, False))


def _padded(diagonal: NDArray[np.float64], share: float) -> NDArray[np.float64]:
    """Move a share of the sum towards the mean, so that weakly coupled spins cannot hold up a check."""
    padded: NDArray[np.float64] = diagonal + share / 2 * (diagonal.mean() - diagonal)
    return padded


class _Vectors:
    """The low-rank method: unit vectors, improved one at a time with over-relaxation."""

    def __init__(self, matrix: Matrix, budget: Budget) -> None:
        self.matrix, self.budget, self.pieces = matrix, budget, row_pieces(matrix)
        self.sweeps = 0
        self.pulls = np.empty(matrix.shape[0])
        self.vectors = np.empty((matrix.shape[0], RANK), np.float32)
        self.couplings = np.empty(matrix.nnz, np.float32)
        random = np.random.default_rng(1)
        for first, last in self.pieces:
            budget.check()
            rows = random.random(out=self.vectors[first:last], dtype=np.float32)
            rows -= 0.5
            rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
            span = slice(matrix.indptr[first], matrix.indptr[last])
            # Subnormal numbers are slow, and couplings this weak do not move the bound.
            self.couplings[span] = np.where(np.abs(matrix.data[span]) > 1e-12, matrix.data[span], 0.0)

    def relax(self, sweeps: int, reserve: float) -> None:
        """Sweep until done, or until only `reserve` seconds are left."""
        end, batch = self.sweeps + sweeps, max(1, PIECE // pass_work(self.matrix))
        while self.sweeps < end and self.budget.seconds_left >= reserve:
            counts = np.arange(self.sweeps, min(end, self.sweeps + batch), dtype=np.float32)
            self._sweep(2 - 1 / (1 + counts / 16))
            self.sweeps += len(counts)

    def measure(self) -> tuple[NDArray[np.float64], float]:
        """The proposed d, and the strain, which is zero at the optimum."""
        return self.pulls, self._sweep(np.zeros(1, np.float32))

    def _sweep(self, rates: NDArray[np.float32]) -> float:
        strain, matrix = 0.0, self.matrix
        for first, last in self.pieces:
            self.budget.check()
            strain += relax_rows(
                matrix.indptr, matrix.indices, self.couplings, self.vectors, self.pulls, rates, first, last
            )
        return strain

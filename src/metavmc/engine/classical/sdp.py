"""The semidefinite relaxation: each spin becomes a unit vector.

For any d that makes `J + diag(d)` positive semidefinite, no state's energy lies below `-sum(d) / 2`.
A solver only proposes d. It is then raised until a check accepts it, so a solver's error can loosen the
bound but never break it.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.classical.sdp_cholesky import Cholesky
from metavmc.engine.classical.sdp_dense import by_cvxpy, interior_point
from metavmc.engine.classical.sdp_lanczos import FAILURE_PROBABILITY, eigenvalue_floor
from metavmc.engine.classical.sdp_low_rank import UnitVectors
from metavmc.engine.classical.sdp_pieces import PIECE, Deadline, Matrix, pass_work
from metavmc.engine.kernels.blas import one_blas_thread
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.runtime.budget import Stopped

Solver = Literal["auto", "low_rank", "interior_point", "cvxpy"]

_LOOSE = 1e-4
"""A bound that may be further than this from the relaxation's optimum gets a note."""
_FINEST = 1e-9
"""The least share of `sum(d)` that a solver is asked to resolve."""
_INTERIOR_POINT_ORDERS = {400: _LOOSE, 1024: 1e-2}
"""Up to each order, how loose a bound must be to be worth the interior point method's cubic cost."""
_CVXPY_ORDER = 48
_NEWTON_STEPS = 80
_WORK = 5e8
"""Matrix entries that the sweeps may visit, between the least and the most passes."""
_LEAST_PASSES, _MOST_PASSES = 50, 2000
_FLOPS_PER_ENTRY = 50
"""Converts a failed factorisation into the sweeps to make before the next."""
# These two matter only under a time limit: a slow core's Cholesky, and a fast core's fewest useful passes.
_FLOPS_PER_SECOND = 2e10
_LEAST_SECONDS_PER_ENTRY = 2.5e-8


@dataclass(frozen=True)
class SdpBound:
    energy: float | None
    """A lower bound on the energy of every state."""
    notes: tuple[str, ...] = ()


def solve_relaxation(
    model: SpinModel, deadline: Deadline, solver: Solver, iterations: int | None
) -> SdpBound:
    # Normalised couplings are this small only if there are none, or if their scale underflowed.
    if max(model.couplings.max(initial=0.0), -model.couplings.min(initial=0.0)) < 1e-300:
        return SdpBound(-float(np.abs(model.couplings).sum()))
    search = None
    with suppress(Stopped), one_blas_thread:
        deadline.check(needs=_LEAST_SECONDS_PER_ENTRY * 2 * len(model.couplings))
        search = _TraceSearch(model, deadline, iterations)
        if solver in ("auto", "low_rank"):
            search.run_low_rank()
        if solver == "interior_point" or (solver == "auto" and search.needs_interior_point):
            search.run_interior_point()
        if solver == "cvxpy" or (solver == "auto" and search.needs_cvxpy):
            search.run_cvxpy()
    if search is None or not search.is_useful:
        return SdpBound(None, ("There is no SDP bound: its solver stopped short of a useful certificate.",))
    notes = []
    if search.looseness > _LOOSE:
        distance = abs(model.unit) * (search.trace - search.reached) / 2
        notes.append(f"The SDP bound is valid, but may be up to {distance:.2g} from the SDP's optimum.")
    if search.randomised:
        notes.append(f"The SDP bound was checked by a random test with a risk below {FAILURE_PROBABILITY:g}.")
    return SdpBound(-search.trace / 2, tuple(notes))


def _coupled_part(model: SpinModel, deadline: Deadline) -> Matrix:
    """The symmetric couplings, without the spins that have none."""
    starts, neighbours, weights = model.adjacency
    coupled = np.append(starts[1:] > starts[:-1], True)
    numbers, columns = coupled.cumsum(dtype=np.int32) - np.int32(1), np.empty_like(neighbours)
    for first in range(0, len(columns), PIECE):
        deadline.check()
        columns[first : first + PIECE] = numbers[neighbours[first : first + PIECE]]
    return Matrix((weights, columns, starts[coupled]), shape=(int(numbers[-1]),) * 2)


class _TraceSearch:
    """Closes in on the least feasible `sum(d)` from both sides."""

    def __init__(self, model: SpinModel, deadline: Deadline, iterations: int | None) -> None:
        self.model, self.deadline, self.iterations = model, deadline, iterations
        self.matrix = _coupled_part(model, deadline)
        self.tolerance = 1e-6 if self.matrix.shape[0] <= 256 else 1e-5
        deadline.check()
        self.trace = self.dominant_trace = 2 * float(np.abs(model.couplings).sum())
        """The least certified `sum(d)`. At first d is the row sums, which make the diagonal dominant."""
        self.reached = 0.0
        """A lower bound on `sum(d)`: the best value that unit vectors have attained."""
        self.randomised = False
        deadline.check()
        self.cholesky = Cholesky(self.matrix, deadline)

    @property
    def is_useful(self) -> bool:
        """The row sums pass for the relaxation's optimum only where they are known to be close."""
        return self.trace < self.dominant_trace or self.reached > 0.99 * self.trace

    @property
    def looseness(self) -> float:
        """The most that the bound could still improve, relative to the energy or to the user's value.

        The second is far smaller where penalty terms cancel an offset, and it can be zero.
        """
        leverage = min(1.0, abs(2 * self.model.offset / self.model.unit / self.trace - 1))
        return (1 - self.reached / self.trace) / max(leverage, 10 * _FINEST / _LOOSE)

    @property
    def needs_interior_point(self) -> bool:
        order = self.matrix.shape[0]
        pays = any(order <= most and self.looseness > loose for most, loose in _INTERIOR_POINT_ORDERS.items())
        return pays and 100 * order**3 < _FLOPS_PER_SECOND * self.deadline.seconds_left

    @property
    def needs_cvxpy(self) -> bool:
        untimed = self.deadline.seconds_left == math.inf
        return untimed and self.matrix.shape[0] <= _CVXPY_ORDER and self.looseness > _LOOSE

    @property
    def _can_factor(self) -> bool:
        return self.cholesky.flops < _FLOPS_PER_SECOND * self.deadline.seconds_left / 2

    def run_low_rank(self) -> None:
        vectors, work = UnitVectors(self.matrix, self.deadline), pass_work(self.matrix)
        passes = int(min(_MOST_PASSES, max(_LEAST_PASSES, _WORK / work)))
        sweeps = self.iterations or passes
        reserve, next_try = self.deadline.seconds_left * 0.7, 0.0
        while True:
            vectors.relax(min(sweeps - vectors.sweeps, max(16, vectors.sweeps // 4)), reserve)
            pulls, shortfall = self._measure(vectors)
            if self.reached >= (1 - self.tolerance) * self.trace:
                return
            if vectors.sweeps >= sweeps or self.deadline.seconds_left < reserve:
                break
            if shortfall <= self.tolerance and vectors.sweeps >= next_try:
                if not self._can_factor:
                    break
                if self._prove(_raised(pulls, self.tolerance)):
                    return
                next_try = vectors.sweeps + self.cholesky.flops / (_FLOPS_PER_ENTRY * work)
        vectors.settle()
        pulls, shortfall = self._measure(vectors)
        del vectors
        self._repair(_raised(pulls, max(shortfall / 4, _FINEST)), self.tolerance, 3 * passes)

    def run_interior_point(self) -> None:
        steps = self.iterations or _NEWTON_STEPS
        self._accept(*interior_point(self.matrix.toarray(), _FINEST, steps, self.deadline))

    def run_cvxpy(self) -> None:
        self.deadline.check()
        if solved := by_cvxpy(self.matrix.toarray(), _FINEST, self.iterations or _NEWTON_STEPS):
            self._accept(*solved)

    def _measure(self, vectors: UnitVectors) -> tuple[NDArray[np.float64], float]:
        """The vectors' d, and a guess at the share by which it falls short of being feasible."""
        pulls, strain = vectors.measure()
        self.reached = float(pulls.sum()) - strain / 2
        # On most graphs that share is a 10th to a 40th of the vectors' typical error.
        return pulls, math.sqrt(strain / pulls.sum()) / 15

    def _accept(self, proposal: NDArray[np.float64], reached: float) -> None:
        self.reached = max(self.reached, reached)
        if not self._prove(diagonal := _raised(proposal, _FINEST)):
            self._repair(diagonal, _FINEST, _MOST_PASSES)

    def _prove(self, diagonal: NDArray[np.float64]) -> bool:
        trace = self.cholesky.certified_trace(diagonal, self.deadline)
        if trace < self.trace:
            self.trace, self.randomised = trace, False
        return trace < math.inf

    def _repair(self, diagonal: NDArray[np.float64], tolerance: float, steps: int) -> None:
        """Scale d until it is feasible: Lanczos finds the factor, and Cholesky proves it if it can."""
        floor = eigenvalue_floor(self.matrix, diagonal, steps, tolerance, self.deadline)
        diagonal = diagonal * (_FINEST - floor)
        if (trace := float(diagonal.sum())) < self.trace:
            earlier = self.trace, self.randomised
            self.trace, self.randomised = trace, True
            if self._can_factor:
                proved = self.cholesky.certified_trace(diagonal, self.deadline)
                self.trace, self.randomised = min(earlier, (proved, False))


def _raised(diagonal: NDArray[np.float64], share: float) -> NDArray[np.float64]:
    """Add a share of the sum, half of it evenly, so that weakly coupled spins cannot hold up a check."""
    raised: NDArray[np.float64] = diagonal + share / 2 * (diagonal + diagonal.mean())
    return raised

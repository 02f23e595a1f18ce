"""Accurate solvers for small relaxations that are too ill-conditioned for the low-rank method.

Both minimise `<J, X>` over positive semidefinite X with a unit diagonal. They return a proposed d, and
the `-<J, X>` that they reached.
"""

import warnings
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from metavmc.engine.classical.sdp_pieces import Deadline

Array = NDArray[np.float64]


def interior_point(couplings: Array, tolerance: float, steps: int, deadline: Deadline) -> tuple[Array, float]:
    """Follow the path `(J + diag(d)) X = mu I` by predictor-corrector steps, with both sides feasible."""
    order, reserve = len(couplings), deadline.seconds_left / 8
    gram, diagonal = np.eye(order), np.full(order, 1.1 * np.abs(couplings).sum(1).max())
    reached, length = 0.0, 1.0
    for _ in range(steps):
        gap = diagonal.sum() - reached
        if gap <= tolerance * reached or not length or deadline.seconds_left < reserve:
            break
        deadline.check()
        dual = couplings + np.diag(diagonal)
        inverse, _ = lapack.dpotri(lapack.dpotrf(dual)[0])
        inverse += np.triu(inverse, 1).T
        deadline.check()
        system, failed = lapack.dpotrf(inverse * gram)
        if failed:
            break
        # The predictor aims at mu = 0. The corrector allows for the product of the predictor's two moves.
        guess, _ = lapack.dpotrs(system, -np.ones(order))
        guessed_move = _symmetric(-gram - (inverse * guess) @ gram)
        mu = gap / order * max(0.1, (1 - length) ** 2)
        change, _ = lapack.dpotrs(system, mu * inverse.diagonal() - 1 - (inverse * guessed_move) @ guess)
        deadline.check()
        move = _symmetric(
            mu * inverse - gram - inverse @ (change[:, None] * gram + guess[:, None] * guessed_move)
        )
        lengths = _step_length(gram, move, deadline), _step_length(dual, np.diag(change), deadline)
        gram, diagonal, length = gram + lengths[0] * move, diagonal + lengths[1] * change, min(lengths)
        reached = _attained(couplings, gram)
    return diagonal, reached


def _symmetric(matrix: Array) -> Array:
    return (matrix + matrix.T) / 2


def _step_length(matrix: Array, direction: Array, deadline: Deadline) -> float:
    """How far to go in a direction and stay well inside the cone; 0 if there is no room."""
    for length in (0.7**retreats for retreats in range(30)):
        deadline.check()
        if not lapack.dpotrf((matrix + 1.1 * length * direction).T, clean=0, overwrite_a=1)[1]:
            return length
    return 0.0


def by_cvxpy(couplings: Array, tolerance: float, steps: int) -> tuple[Array, float] | None:
    """Solve with Clarabel, which cannot be interrupted. Gives None if it fails."""
    import cvxpy

    diagonal = cvxpy.Variable(len(couplings))
    cone = couplings + cvxpy.diag(diagonal) >> 0
    with warnings.catch_warnings(action="ignore"), suppress(cvxpy.SolverError):
        cvxpy.Problem(cvxpy.Minimize(cvxpy.sum(diagonal)), [cone]).solve(
            cvxpy.CLARABEL, max_iter=steps, tol_gap_rel=tolerance, tol_gap_abs=tolerance, max_threads=1
        )
    if diagonal.value is None or cone.dual_value is None or not 0 < abs(diagonal.value).sum() < np.inf:
        return None
    return abs(diagonal.value), _attained(couplings, cone.dual_value)


def _attained(couplings: Array, gram: Array) -> float:
    scales = gram.diagonal() ** -0.5
    return -float(scales @ (couplings * gram) @ scales)

"""A lower bound on a matrix's least eigenvalue that fails with a probability below 1e-20.

A Ritz value lies above the least eigenvalue, so it is no bound. This one follows from the recurrence:
k Lanczos steps give `M Q = Q T + beta q e_k' + F`, where each column of F is rounding error. Project that
on an eigenvector of M whose eigenvalue x lies below those of T, and put `z = (T - x)^-1 e_1`. Then

    |the start's share of that eigenvector| <= beta |z_k| + |F| sum |z_j|,

and the right side falls as x falls. A random start is almost never that close to orthogonal to a given
vector, which rules out every x below some point. Q need not stay orthogonal, and any k will do.
The start is eight Gaussian vectors, treated as one, so its squared share is chi-squared with 8 degrees.
"""

import math
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigvalsh_tridiagonal, lapack

from metavmc.engine.classical.sdp_pieces import Deadline, Matrix, row_pieces
from metavmc.engine.kernels.host.sdp import PROBES, lanczos_rows, subtract_multiple
from metavmc.engine.kernels.simd import aligned
from metavmc.engine.runtime.budget import Stopped

FAILURE_PROBABILITY = 1e-20
# P(chi-squared < t) <= (t / 2)^h / h!, with h half the degrees of freedom.
_LEAST_SHARE = math.sqrt(2 * (FAILURE_PROBABILITY * math.factorial(PROBES // 2)) ** (2 / PROBES))


def eigenvalue_floor(
    matrix: Matrix, diagonal: NDArray[np.float64], steps: int, tolerance: float, deadline: Deadline
) -> float:
    """A number x with `matrix - x diag(diagonal)` positive semidefinite. It may be minus infinity.

    Ends after `steps`, at the deadline, or once x is within `tolerance` of the best such number.
    """
    scales, pieces = diagonal**-0.5, row_pieces(matrix)
    entries, current = np.empty(matrix.nnz), aligned((len(scales), PROBES), np.float64)
    random, degrees = np.random.default_rng(0), np.diff(matrix.indptr)
    squares = norm = 0.0
    for first, last in pieces:
        deadline.check()
        span = slice(matrix.indptr[first], matrix.indptr[last])
        entries[span] = matrix.data[span] * np.repeat(scales[first:last], degrees[first:last])
        # The row sums of |matrix| / diagonal bound the norm of the scaled matrix's magnitudes.
        row_sums = np.add.reduceat(np.abs(entries[span]), matrix.indptr[first:last] - span.start)
        norm = max(norm, float((row_sums * scales[first:last]).max(initial=0.0)))
        entries[span] *= scales[matrix.indices[span]]
        squares += float(np.square(random.standard_normal(out=current[first:last])).sum())
    rounding = 2 * (int(degrees.max()) + 16) * float(np.finfo(np.float64).eps) * norm
    share = _LEAST_SHARE / math.sqrt(squares)
    # The vectors are kept at their lengths, and the lengths are folded into the next step's factors.
    previous, length, earlier_length = aligned((len(scales), PROBES), np.float64), math.sqrt(squares), 1.0
    alphas: list[float] = []
    betas: list[float] = []
    with suppress(Stopped):
        next_look = 32
        while len(alphas) < steps:
            dot = squares = 0.0
            for first, last in pieces:
                deadline.check()
                dot += lanczos_rows(
                    matrix.indptr, matrix.indices, entries, current, previous, 1 / length,
                    length / earlier_length if alphas else 0.0, first, last,
                )  # fmt: skip
            for first, last in pieces:
                deadline.check()
                squares += subtract_multiple(previous[first:last], current[first:last], dot / length**2)
            alphas.append(dot / length)
            betas.append(math.sqrt(squares))
            current, previous, length, earlier_length = previous, current, betas[-1], length
            if length <= rounding:
                break
            if len(alphas) >= next_look:
                next_look += next_look // 4
                ritz, floor = _enclose(np.array(alphas), np.array(betas), share, rounding)
                if ritz - floor <= max(tolerance, (-1 - ritz) / 4):
                    return floor
    return _enclose(np.array(alphas), np.array(betas), share, rounding)[1] if len(alphas) > 1 else -math.inf


def _enclose(
    alphas: NDArray[np.float64], betas: NDArray[np.float64], share: float, rounding: float
) -> tuple[float, float]:
    """The least Ritz value, and a point below which no eigenvalue has `share` of the start."""
    ritz = float(eigvalsh_tridiagonal(alphas, betas[:-1], select="i", select_range=(0, 0))[0])
    first = np.eye(len(alphas), 1)
    near, far = 1e-10, 1e6
    while far > 1.02 * near:
        distance = math.sqrt(near * far)
        *_, solution, failed = lapack.dptsv(alphas - (ritz - distance), betas[:-1], first)
        # The factor 1.1 covers the rounding of this solve and of the vectors' lengths.
        if (
            not failed
            and 1.1 * (betas[-1] * abs(solution[-1, 0]) + rounding * np.abs(solution).sum()) < share
        ):
            far = distance
        else:
            near = distance
    return ritz, ritz - far if far < 1e6 else -math.inf

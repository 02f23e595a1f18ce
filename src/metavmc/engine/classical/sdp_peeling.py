"""The first steps of a sparse Cholesky factorisation: rounds that eliminate uncoupled spins of low degree.

A random graph has no narrow band, but most of its spins go in this way, and a small dense core is left.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import eye_array

from metavmc.engine.classical.sdp_pieces import Deadline, Matrix

Mask = NDArray[np.bool_]

_LEAST_SHARE = 0.05
"""A round costs as much as the matrix is large, so it must take this share of the spins."""
_PICKS = 3


def plan_rounds(
    matrix: Matrix, least_order: int, most_entries: int, deadline: Deadline
) -> tuple[list[Mask], Matrix]:
    """The spins that go in each round, and a matrix with an entry wherever the core can have one."""
    rounds: list[Mask] = []
    pattern = Matrix((np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape)
    pattern = (pattern + eye_array(matrix.shape[0], dtype=bool)).tocsr()
    while pattern.shape[0] > least_order:
        deadline.check()
        going = _uncoupled(pattern)
        fill = np.square(np.diff(pattern.indptr)[going] - 1.0).sum()
        if going.mean() < _LEAST_SHARE or going.all() or pattern.nnz + fill > most_entries:
            break
        rest = pattern[~going]
        links = rest[:, going]
        pattern = rest[:, ~going] + links @ links.T
        rounds.append(going)
    return rounds, pattern


def _uncoupled(pattern: Matrix) -> Mask:
    """Among the half with the fewest neighbours, those with fewer than any neighbour that could still go."""
    degrees, starts = np.diff(pattern.indptr), pattern.indptr[:-1]
    ranks = degrees + np.random.default_rng(0).permutation(len(degrees)) / len(degrees)
    going, free = np.zeros(len(ranks), bool), degrees <= np.median(degrees)
    for _ in range(_PICKS):
        going |= ranks == np.minimum.reduceat(np.where(free, ranks, np.inf).take(pattern.indices), starts)
        free &= ~(pattern @ going)
    return going


def eliminate(matrix: Matrix, rounds: list[Mask], deadline: Deadline) -> Matrix | None:
    """The Schur complement on the core, or None if a pivot shows that the matrix is not positive definite."""
    for going in rounds:
        deadline.check()
        pivots = matrix.diagonal()[going]
        if not np.all((pivots > 0) & np.isfinite(pivots)):
            return None
        rest = matrix[~going]
        factor = rest[:, going]
        factor.data /= np.sqrt(pivots)[factor.indices]
        matrix = rest[:, ~going] - factor @ factor.T
    return matrix

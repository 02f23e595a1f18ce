"""When work on a bound must end, and how it is cut into pieces of a few milliseconds."""

import math
import time
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import scipy.sparse

from metavmc.engine.runtime.budget import Stopped

Matrix = scipy.sparse.csr_array

PIECE = 2**20
"""The work between two checks of the deadline, counted in matrix entries."""
_ROW_COST = 16


class Deadline:
    """Unlike a job's Budget, it also serves a caller who has no job."""

    def __init__(self, should_stop: Callable[[], bool] = lambda: False, seconds: float | None = None) -> None:
        self._should_stop = should_stop
        self._deadline = math.inf if seconds is None else time.perf_counter() + seconds

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.perf_counter()

    def check(self, needs: float = 0.0) -> None:
        """Raise Stopped if the caller says so, or if no more than `needs` seconds are left."""
        if self._should_stop() or self.seconds_left <= needs:
            raise Stopped


def pass_work(matrix: Matrix) -> int:
    """The cost of one pass over the matrix, counted in entries."""
    return int(matrix.nnz + _ROW_COST * matrix.shape[0])


def passes_per_piece(matrix: Matrix) -> int:
    return max(1, PIECE // pass_work(matrix))


def row_pieces(matrix: Matrix) -> list[tuple[int, int]]:
    """Ranges of rows that each hold about one piece of work."""
    order = matrix.shape[0]
    if pass_work(matrix) <= PIECE:
        return [(0, order)]
    work = matrix.indptr + _ROW_COST * np.arange(order + 1)
    return list(pairwise([*np.searchsorted(work, np.arange(0, work[-1], PIECE)).tolist(), order]))

"""Prove that a matrix is positive definite, by a Cholesky factorisation in tiles.

Reverse Cuthill-McKee gathers a sparse matrix into few tiles, and empty tiles cost nothing. A tile is
dropped once it is used, and the work can stop between any two tiles. Where the tiles would fill in,
spins of low degree are peeled off first.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, lapack
from scipy.sparse import diags_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from metavmc.engine.classical.sdp_peeling import Mask, eliminate, plan_rounds
from metavmc.engine.classical.sdp_pieces import Deadline, Matrix

_TILE = 128
_ONE_TILE = 512
"""A matrix up to this order is factored whole."""
_DENSE_ORDER = 4096
_SPARSE_ORDER = 100_000
_SPARSE_ENTRIES = 500_000
"""Reordering cannot be interrupted, so it is tried only up to this size."""
MAX_FLOPS = 5e10
_FLOPS_PER_ENTRY = 1e5
"""About what peeling costs, and the random test too."""
_CHEAP_FLOPS = 1e10
"""Past `_DENSE_ORDER`, a proof may cost this much, or as much as the random test."""


class Cholesky:
    """A plan to factor `matrix + diag(d)` for any d. `flops` is infinite if no plan is affordable."""

    def __init__(self, matrix: Matrix, deadline: Deadline) -> None:
        order, most = matrix.shape[0], MAX_FLOPS
        if order > _DENSE_ORDER:
            most = min(most, max(_CHEAP_FLOPS, _FLOPS_PER_ENTRY * matrix.nnz))
        self._matrix, self._tiling = matrix, _Tiling(matrix, most)
        self._rounds: list[Mask] = []
        if self.flops > _FLOPS_PER_ENTRY * matrix.nnz and matrix.nnz <= _SPARSE_ENTRIES / 2:
            rounds, core = plan_rounds(matrix, _ONE_TILE, _SPARSE_ENTRIES, deadline)
            if rounds and (tiling := _Tiling(core, most)).flops < min(self.flops, most):
                self._rounds, self._tiling = rounds, tiling

    @property
    def flops(self) -> float:
        return self._tiling.flops

    def certified_trace(self, diagonal: NDArray[np.float64], deadline: Deadline) -> float:
        """A number t with `s' matrix s >= -t` for all unit vectors s_i; infinite if the test fails.

        If the factorisation of A runs to its end, then A + E is positive semidefinite, with
        `|E_ij| <= g sqrt(A_ii A_jj)` and g about (n + 1) units of rounding, in any order of summation
        (Demmel's bound). So `s' E s <= g n trace(A)`. Twice that is allowed.
        """
        if self.flops == np.inf or not self._factors(diagonal, deadline):
            return np.inf
        return float(diagonal.sum() * (1 + (len(diagonal) + 8) ** 2 * np.finfo(np.float64).eps))

    def _factors(self, diagonal: NDArray[np.float64], deadline: Deadline) -> bool:
        if not self._rounds:
            return self._tiling.factors(self._matrix, diagonal, deadline)
        core = eliminate((self._matrix + diags_array(diagonal)).tocsr(), self._rounds, deadline)
        return core is not None and self._tiling.factors(core, np.zeros(core.shape[0]), deadline)


class _Tiling:
    """The tiles that the factor of any matrix with this pattern can fill."""

    def __init__(self, pattern: Matrix, most_flops: float) -> None:
        order = pattern.shape[0]
        self.flops = np.inf
        self._order: NDArray[np.int64] | None = None
        self._tile = order if order <= _ONE_TILE else _TILE
        self._below: list[set[int]] = [set() for _ in range(0, order, self._tile)]
        if order <= _ONE_TILE:
            self.flops = order**3 / 3
        elif order <= _SPARSE_ORDER and pattern.nnz <= _SPARSE_ENTRIES:
            self._order = _band_order(pattern)
            self.flops = self._plan_fill(pattern[self._order][:, self._order], most_flops)
        elif order <= _DENSE_ORDER:
            self._below = [set(range(tile + 1, len(self._below))) for tile in range(len(self._below))]
            self.flops = order**3 / 3

    def _plan_fill(self, pattern: Matrix, most_flops: float) -> float:
        flops = 0.0
        for tile, below in enumerate(self._below):
            start, end = pattern.indptr[tile * _TILE : (tile + 1) * _TILE + 1][[0, -1]]
            touched = np.flatnonzero(np.bincount(pattern.indices[start:end] // _TILE))
            below.update(touched[touched > tile].tolist())
            if below:
                self._below[min(below)] |= below - {min(below)}
            flops += (len(below) + 1) ** 2 * _TILE**3
            if flops > most_flops:
                return np.inf
        return flops

    def factors(self, matrix: Matrix, diagonal: NDArray[np.float64], deadline: Deadline) -> bool:
        """Whether the factorisation of `matrix + diag(diagonal)` runs to its end."""
        if self._order is not None:
            matrix, diagonal = matrix[self._order][:, self._order], diagonal[self._order]
        size = self._tile
        updates: dict[tuple[int, int], NDArray[np.float64]] = {}
        for tile, below in enumerate(self._below):
            deadline.check()
            rows, span = [tile, *sorted(below)], slice(tile * size, (tile + 1) * size)
            strip = matrix[span] if len(self._below) > 1 else matrix
            blocks = _blocks(strip, rows, size)
            for row, block in zip(rows, blocks, strict=True):
                block += updates.pop((row, tile), 0.0)
            np.fill_diagonal(blocks[0], blocks[0].diagonal() + diagonal[span])
            pivot, failed = lapack.dpotrf(blocks[0], lower=1, clean=0, overwrite_a=1)
            if failed or not np.isfinite(pivot.trace()):
                return False
            factors: dict[int, NDArray[np.float64]] = {}
            for row, block in zip(rows[1:], blocks[1:], strict=True):
                deadline.check()
                factors[row] = blas.dtrsm(1.0, pivot, block, side=1, lower=1, trans_a=1, overwrite_b=1)
                for column, factor in factors.items():
                    earlier = updates.get((row, column))
                    updates[row, column] = blas.dgemm(
                        -1.0, factors[row], factor, float(earlier is not None), earlier, 0, 1, 1
                    )
        return True


def _blocks(strip: Matrix, tiles: list[int], size: int) -> list[NDArray[np.float64]]:
    """The given tiles of a strip of rows, dense and transposed."""
    order = strip.shape[1]
    if size == order:
        return [strip.toarray().T]
    columns = (np.array(tiles)[:, None] * size + np.arange(size)).ravel()
    dense = strip[:, columns[columns < order]].toarray()
    return [dense[:, at : at + size].copy().T for at in range(0, dense.shape[1], size)]


def _band_order(matrix: Matrix) -> NDArray[np.int64]:
    """Hubs, such as the spin that carries the fields, would ruin the band. They go last."""
    degrees = np.diff(matrix.indptr)
    is_hub = degrees > max(32, 8 * degrees.mean())
    rest = np.flatnonzero(~is_hub)
    band = reverse_cuthill_mckee(matrix[rest][:, rest], symmetric_mode=True)
    return np.concatenate([rest[band], np.flatnonzero(is_hub)])

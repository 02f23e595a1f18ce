"""The kernels of stochastic reconfiguration for CPUs. See `sr_torch`.

`solve` builds the Gram matrix and its Cholesky factor `U' U` together, tile by tile, from one product
kernel. Matrices are held as panels of WIDE columns. One thread solves one task, in a fixed order.
"""

import math

import numpy as np
import torch
from numba import prange
from torch import Tensor

from metavmc.engine.kernels.rbm_numba import Array, aligned
from metavmc.engine.kernels.simd import (
    WIDE,
    Vector,
    any_lane,
    fma,
    inlined,
    item,
    kernel,
    load_wide,
    parallel_kernel,
    splat_like,
    store,
    total,
)
from metavmc.engine.kernels.sr_torch import PRECISION

_TILE = 8


@inlined
def _products(panels: Array, height: int, row: int, panel: int, depth: int) -> tuple[Vector, ...]:
    """The tile of `A' A` at these rows and this panel, from the first `depth` rows of A."""
    own, other = row // WIDE * height * WIDE + row % WIDE, panel * height * WIDE
    a = b = c = d = e = f = g = h = splat_like(0, load_wide(panels, 0))
    for offset in range(0, depth * WIDE, WIDE):
        vector, at = load_wide(panels, other + offset), own + offset
        a, b = fma(vector, item(panels, at), a), fma(vector, item(panels, at + 1), b)
        c, d = fma(vector, item(panels, at + 2), c), fma(vector, item(panels, at + 3), d)
        e, f = fma(vector, item(panels, at + 4), e), fma(vector, item(panels, at + 5), f)
        g, h = fma(vector, item(panels, at + 6), g), fma(vector, item(panels, at + 7), h)
    return a, b, c, d, e, f, g, h


@kernel
def _pack(matrix: Array, scales: Array, squares: Array) -> tuple[Array, int]:
    """The scaled rows that are not zero, as panels, and their number. `squares` gains their norms."""
    height, columns = matrix.shape
    panels, sums, depth = aligned(height * columns), np.zeros(columns, np.float32), 0
    for row in range(height):
        used = False
        for column in range(0, columns, WIDE):
            vector = load_wide(matrix, row * columns + column) * load_wide(scales, column)
            store(panels, column * height + depth * WIDE, vector)
            store(sums, column, fma(vector, vector, load_wide(sums, column)))
            used |= any_lane(vector != 0.0)
        depth += used
    for column in range(columns):
        squares[column] *= sums[column]
    return panels, depth


@kernel
def _solve_task(left: Array, right: Array, scales: Array, targets: Array, shift: float, x: Array) -> None:
    size, sides = len(x), len(targets)
    last, diagonal = size // WIDE, np.ones(size, np.float32)
    rows, row_depth = _pack(left, diagonal.copy(), diagonal)
    columns, column_depth = _pack(right, scales, diagonal)
    shift = max(shift, PRECISION * diagonal.sum())
    factor, inverse_pivots = aligned((last + 1) * size * WIDE), np.empty(size, np.float32)
    # The targets are one more panel, so the forward substitution comes with the factor.
    solved = factor[last * size * WIDE :]
    for row in range(size):
        store(solved, row * WIDE, splat_like(0, load_wide(x, 0)))
        for side in range(sides):
            solved[row * WIDE + side] = targets[side, row]
    for panel in range(last + 1):
        for row in range(0, min((panel + 1) * WIDE, size), _TILE):
            tile, own = (panel * size + row) * WIDE, (row // WIDE * size + row) * WIDE + row % WIDE
            if panel < last:
                for line, vector in enumerate(_products(rows, len(left), row, panel, row_depth)):
                    store(factor, tile + line * WIDE, vector)
                for line, vector in enumerate(_products(columns, len(right), row, panel, column_depth)):
                    store(factor, tile + line * WIDE, vector * load_wide(factor, tile + line * WIDE))
            for line, vector in enumerate(_products(factor, size, row, panel, row)):
                rest = load_wide(factor, tile + line * WIDE) - vector
                for above in range(line):
                    rest -= load_wide(factor, tile + above * WIDE) * item(factor, own + above * WIDE + line)
                if panel == row // WIDE:
                    store(factor, tile + line * WIDE, rest)
                    pivot = max(item(factor, own + line * WIDE + line), 0.0) + shift
                    inverse_pivots[row + line] = 1 / math.sqrt(pivot)
                store(factor, tile + line * WIDE, rest * item(inverse_pivots, row + line))
    for side in range(sides - 1, 0, -1):
        for other in range(side):
            square = overlap = 0.0
            for at in range(0, size * WIDE, WIDE):
                square += item(solved, at + side) ** 2
                overlap += item(solved, at + side) * item(solved, at + other)
            for at in range(0, size * WIDE, WIDE):
                solved[at + other] -= overlap / square * item(solved, at + side)
    for row in range(size - 1, -1, -1):
        known = splat_like(0, load_wide(x, 0))
        for panel in range(row // WIDE, last):
            known = fma(load_wide(factor, (panel * size + row) * WIDE), load_wide(x, panel * WIDE), known)
        x[row] = (solved[row * WIDE] - total(known)) * inverse_pivots[row]


@parallel_kernel
def _solve(left: Array, right: Array, scales: Array, targets: Array, shift: float, x: Array) -> None:
    for task in prange(len(x)):
        _solve_task(left[task], right[task], scales[task], targets[task], shift, x[task])


@kernel
def _add_derivatives(members: Array, spins: Array, features: Array, sums: Array) -> None:
    width, chains = features.shape
    for parameter in range(len(members)):
        for entry in members[parameter]:
            site, unit = divmod(entry, width)
            for chain in range(0, chains if entry >= 0 else 0, WIDE):
                spin, at = load_wide(spins, site * chains + chain), parameter * chains + chain
                store(sums, at, fma(spin, load_wide(features, unit * chains + chain), load_wide(sums, at)))


def solve(left: Tensor, right: Tensor, scales: Tensor, targets: Tensor, shift: float) -> Tensor:
    x = torch.zeros_like(scales)
    _solve(left.numpy(), right.numpy(), scales.numpy(), targets.numpy(), shift, x.numpy())
    return x


def derivatives(members: Tensor, spins: Tensor, features: Tensor) -> Tensor:
    sums = torch.zeros(*members.shape[:2], spins.shape[2])
    for arrays in zip(members.numpy(), spins.numpy(), features.numpy(), sums.numpy(), strict=True):
        _add_derivatives(*arrays)
    return sums

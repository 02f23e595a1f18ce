"""The kernels of stochastic reconfiguration for CPUs. See `reference`.

`solve` builds the Gram matrix and its Cholesky factor `U' U` together, tile by tile, from one product
kernel. Matrices are held as panels of WIDE columns. Each sum has a fixed order.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.kernels.parallel import in_threads
from metavmc.engine.kernels.rbm.cpu_inputs import Array, aligned
from metavmc.engine.kernels.simd import (
    LANES,
    WIDE,
    Vector,
    any_lane,
    fma,
    inlined,
    item,
    kernel,
    load_wide,
    splat_like,
    store,
    subroutine,
    total,
    transpose_tile,
)
from metavmc.engine.kernels.sr.cpu_dense import along, fit
from metavmc.engine.kernels.sr.reference import PRECISION
from metavmc.engine.kernels.threads import thread_count

__all__ = ["along", "derivatives", "fit", "solve"]

_TILE = 8
_WORTH_SPREADING = 256
_BAND = 2
"""The blocks of WIDE rows that are finished together, so that each panel is read from memory less often."""
Work = tuple[Array, int, int, Array, int, int, Array, Array, float]
"""Both packed matrices with their heights and depths; the factor; its inverse pivots; the shift."""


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


@subroutine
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


@subroutine
def _factor_block(work: Work, block: int, panel: int) -> None:
    """WIDE rows of one panel of the factor, from the rows above and from the block on the diagonal."""
    rows, row_height, row_depth, columns, column_height, column_depth, factor, inverse_pivots, shift = work
    size = len(inverse_pivots)
    for row in range(block * WIDE, (block + 1) * WIDE, _TILE):
        tile, own = (panel * size + row) * WIDE, (block * size + row) * WIDE + row % WIDE
        if panel * WIDE < size:
            for line, vector in enumerate(_products(rows, row_height, row, panel, row_depth)):
                store(factor, tile + line * WIDE, vector)
            for line, vector in enumerate(_products(columns, column_height, row, panel, column_depth)):
                store(factor, tile + line * WIDE, vector * load_wide(factor, tile + line * WIDE))
        for line, vector in enumerate(_products(factor, size, row, panel, row)):
            rest = load_wide(factor, tile + line * WIDE) - vector
            for above in range(line):
                rest -= load_wide(factor, tile + above * WIDE) * item(factor, own + above * WIDE + line)
            if panel == block:
                store(factor, tile + line * WIDE, rest)
                pivot = max(item(factor, own + line * WIDE + line), 0.0) + shift
                inverse_pivots[row + line] = 1 / math.sqrt(pivot)
            store(factor, tile + line * WIDE, rest * item(inverse_pivots, row + line))


@subroutine
def _factor_panel(job: int, work: Work, first: int, end: int) -> None:
    """The blocks from `first` to `end` of the panel `end + job`. The panels before `end` are complete."""
    for block in range(first, end):
        _factor_block(work, block, end + job)


@subroutine
def _solve_task(
    task: int,
    lefts: Array,
    rights: Array,
    scales: Array,
    all_targets: Array,
    shift: float,
    xs: Array,
    spread: bool,
) -> None:
    """If `spread`, the threads share the work of this one task. That changes no bit of the result."""
    left, right, targets, x = lefts[task], rights[task], all_targets[task], xs[task]
    size, sides = len(x), len(targets)
    last, diagonal = size // WIDE, np.ones(size, np.float32)
    rows, row_depth = _pack(left, diagonal.copy(), diagonal)
    columns, column_depth = _pack(right, scales[task], diagonal)
    shift = max(shift, PRECISION * diagonal.sum())
    factor, inverse_pivots = aligned((last + 1) * size * WIDE), np.empty(size, np.float32)
    # The targets are one more panel, so the forward substitution comes with the factor.
    solved = factor[last * size * WIDE :]
    for row in range(size):
        store(solved, row * WIDE, splat_like(0, load_wide(x, 0)))
        for side in range(sides):
            solved[row * WIDE + side] = targets[side, row]
    work = rows, len(left), row_depth, columns, len(right), column_depth, factor, inverse_pivots, shift
    for first in range(0, last, _BAND):
        end = min(first + _BAND, last)
        for panel in range(first, end):
            for block in range(first, panel + 1):
                _factor_block(work, block, panel)
        in_threads(_factor_panel, last + 1 - end, (work, first, end), spread)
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


@kernel
def _solve(tasks: int, *arguments: Any) -> None:
    in_threads(_solve_task, tasks, arguments, not arguments[-1])


@kernel
def _add_derivatives(members: Array, spins: Array, features: Array, sums: Array) -> None:
    width, chains = features.shape
    for parameter in range(len(members)):
        for entry in members[parameter]:
            site, unit = divmod(entry, width)
            for chain in range(0, chains if entry >= 0 else 0, WIDE):
                spin, at = load_wide(spins, site * chains + chain), parameter * chains + chain
                store(sums, at, fma(spin, load_wide(features, unit * chains + chain), load_wide(sums, at)))


@kernel
def _transpose(source: Array, target: Array) -> None:
    tasks, height, width = source.shape
    for task in range(tasks):
        for column in range(0, width, LANES):
            for row in range(0, height, LANES):
                at, to = (task * height + row) * width + column, (task * width + column) * height + row
                transpose_tile(source, at, width, target, to, height)


def _contiguous(matrices: Tensor) -> Tensor:
    """torch transposes a batch one element at a time."""
    if matrices.is_contiguous() or matrices.shape[1] % LANES:
        return matrices.contiguous()
    target = torch.empty(matrices.shape)
    _transpose(matrices.mT.contiguous().numpy(), target.numpy())
    return target


def solve(left: Tensor, right: Tensor, scales: Tensor, targets: Tensor, shift: float) -> Tensor:
    x, threads = torch.zeros_like(scales), thread_count()
    arrays = [tensor.numpy() for tensor in (left, _contiguous(right), scales, targets)]
    # Whole tasks go to the threads, and they share those that are left over.
    whole = len(x) - len(x) % threads * (x.shape[1] >= _WORTH_SPREADING and 2 * (len(x) % threads) <= threads)
    for tasks, spread in (slice(whole), False), (slice(whole, None), True):
        if len(own := x.numpy()[tasks]):
            _solve(len(own), *(array[tasks] for array in arrays), shift, own, spread)
    return x


def derivatives(members: Tensor, spins: Tensor, features: Tensor) -> Tensor:
    sums = torch.zeros(*members.shape[:2], spins.shape[2])
    for arrays in zip(members.numpy(), spins.numpy(), features.numpy(), sums.numpy(), strict=True):
        _add_derivatives(*arrays)
    return sums

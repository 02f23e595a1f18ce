"""Sums over series shaped (chain, draw). A job weighs hundreds, each too short for NumPy's calls to pay.

Callers bring the output arrays, since allocating in a kernel would double the time to compile it.
"""

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.kernels import simd
from metavmc.engine.kernels.arrays import Indices, Reals
from metavmc.engine.kernels.simd import item, kernel, load, subroutine

_LANES = 8


@subroutine
def _sum(values: Reals, first: int, count: int) -> float:
    """From a flat index on."""
    lanes, rest, whole = simd.splat(0, np.float64), 0.0, first + count - count % _LANES
    for place in range(first, whole, _LANES):
        lanes += load(values, place)
    for place in range(whole, first + count):
        rest += item(values, place)
    return float(simd.total(lanes) + rest)


@subroutine
def _dot(left: Reals, right: Reals, first: int, count: int, lag: int) -> float:
    lanes, rest, whole = simd.splat(0, np.float64), 0.0, first + count - count % _LANES
    for place in range(first, whole, _LANES):
        lanes += load(left, place) * load(right, place + lag)
    for place in range(whole, first + count):
        rest += item(left, place) * item(right, place + lag)
    return float(simd.total(lanes) + rest)


@kernel
def centre(series: Reals, out: Reals, means: Reals) -> None:
    """Take each row's mean from it. A row that never moves becomes exactly 0."""
    rows, length = series.shape
    for row in range(rows):
        first = series[row, 0]
        for place in range(length):
            out[row, place] = series[row, place] - first
        shift = _sum(out, row * length, length) / length
        for place in range(length):
            out[row, place] -= shift
        means[row, 0] = first + shift


@kernel
def normalise(values: Reals) -> float:
    """Divide by the largest size, which is given, so that powers neither overflow nor vanish."""
    lanes, whole = simd.splat(0, np.float64), values.size - values.size % _LANES
    for place in range(0, whole, _LANES):
        lanes = simd.maximum(simd.maximum(lanes, load(values, place)), 0.0 - load(values, place))
    size = simd.largest_lane(lanes)
    for place in range(whole, values.size):
        size = abs(item(values, place)) if abs(item(values, place)) > size else size
    if size:
        for row in range(len(values)):
            for place in range(values.shape[1]):
                values[row, place] /= size
    return float(size)


@kernel
def mean_product(left: Reals, right: Reals) -> float:
    return _dot(left, right, 0, left.size, 0) / left.size


@kernel
def variance(values: Reals) -> float:
    """Of a few values. Unbiased, and 0 for one."""
    mean, squares = _sum(values, 0, values.size) / values.size, 0.0
    for place in range(values.size):
        squares += (item(values, place) - mean) * (item(values, place) - mean)
    return squares / (values.size - 1) if squares else 0.0


@kernel
def block_means(series: Reals, out: Reals) -> None:
    """Over as many equal stretches of each chain as `out` has columns. The first draws may be left over."""
    draws, blocks = series.shape[1], out.shape[1]
    length = draws // blocks
    for chain in range(len(out)):
        for block in range(blocks):
            out[chain, block] = _sum(series, (chain + 1) * draws - (blocks - block) * length, length) / length


@kernel
def geyer_sum(centred: Reals, between: float, lag_sums: Reals, known: bool) -> tuple[float, bool]:
    """The autocorrelations added in pairs while those stay positive, and whether that ended.

    `lag_sums` (1, lag) are the sums of the products of draws so far apart. Unless they are `known`, they are
    computed as far as needed. `between` is the variance of the chains' means.
    """
    (chains, draws), total, least = centred.shape, 0.0, np.inf
    for lag in range(lag_sums.shape[1]):
        if not known:
            lag_sums[0, lag] = 0.0
            for chain in range(chains):
                lag_sums[0, lag] += _dot(centred, centred, chain * draws, draws - lag, lag)
        if lag & 1:
            within, whole = lag_sums[0, 0] * draws / (draws - 1), lag_sums[0, 0] + between * centred.size
            earlier = within if lag == 1 else lag_sums[0, lag - 1]  # The correlation at lag 0 is 1.
            pair = 2 - (2 * within - earlier - lag_sums[0, lag]) / whole
            least = pair if pair < least else least
            if least <= 0:
                return total, True
            total += least
    return total, False


@kernel
def number_levels(values: Reals, order: NDArray[np.intp], levels: Indices) -> None:
    """Number the distinct values from 0 up. `order` sorts them."""
    level, last = 0, item(values, order[0])
    for place in order:
        level += item(values, place) != last
        levels[np.uintp(place)], last = level, item(values, place)


@kernel
def score_ranks(levels: Indices, counts: Indices, scores: NDArray[np.float32], out: Reals) -> None:
    """Replace each level by the score of its mean rank. `scores` go by half ranks; `counts` comes zeroed."""
    for level in levels:
        counts[np.uint32(level)] += 1
    below = 0
    for level in range(len(counts)):
        counts[level], below = 2 * below + counts[level] - 1, below + counts[level]
    for row in range(len(out)):
        for place in range(out.shape[1]):
            out[row, place] = item(scores, item(counts, item(levels, row * out.shape[1] + place)))

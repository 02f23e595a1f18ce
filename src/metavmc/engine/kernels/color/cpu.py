"""Colour sweeps on the CPU, with one replica in each SIMD lane. `reference` defines the arguments."""

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.kernels import simd
from metavmc.engine.kernels.arrays import Indices, States
from metavmc.engine.kernels.simd import (
    LANES,
    Vector,
    bitcast,
    inlined,
    item,
    kernel,
    load,
    load_like,
    select,
    store,
    to_float,
)
from metavmc.engine.kernels.simd_math import exp, log, random_bits, substream

_LANE_NUMBERS = np.arange(LANES, dtype=np.uint32)


@inlined
def _count(
    neighbours: Indices,
    begin: int,
    end: int,
    states: States,
    base: int,
    colors: int,
    out: NDArray[np.float32],
) -> None:
    """Each colour's number of neighbours. One pass counts 16 colours, a byte for each, in four words."""
    zero = simd.splat(0, np.int32)
    for color in range(0, colors, 16):
        start, group = begin, color >> 2
        while True:
            stop = min(start + 255, end)
            first = second = third = fourth = zero
            for edge in range(start, stop):
                other = load_like(states, base + item(neighbours, edge) * LANES, zero)
                one, word = (zero + 1) << ((other & 3) << 3), other >> 2
                first = select(word == group, first + one, first)
                second = select(word == group + 1, second + one, second)
                third = select(word == group + 2, third + one, third)
                fourth = select(word == group + 3, fourth + one, fourth)
            place = color * LANES
            for word in (first, second, third, fourth):
                for shift in range(0, 32, 8):
                    found = to_float((word >> shift) & 255)
                    store(out, place, found if start == begin else found + load(out, place))
                    place += LANES
            if (start := stop) == end:
                break


@inlined
def _draw(conflicts: NDArray[np.float32], colors: int, beta: Vector, uniform: Vector) -> Vector:
    """A colour with the weight `exp(-beta * conflicts)`. `conflicts` is overwritten."""
    fewest, total, chosen = load(conflicts, 0), simd.splat(0, np.float32), simd.splat(0, np.int32)
    for color in range(1, colors):
        fewest = simd.minimum(fewest, load(conflicts, color * LANES))
    for color in range(colors):
        total += exp((fewest - load(conflicts, color * LANES)) * beta)
        store(conflicts, color * LANES, total)
    for color in range(colors - 1):
        chosen = select(load(conflicts, color * LANES) < uniform * total, chosen + 1, chosen)
    return chosen


@kernel
def sweep(
    classes: Indices,
    sites: Indices,
    starts: Indices,
    neighbours: Indices,
    colors: int,
    states: States,
    temperatures: NDArray[np.float32],
    keys: NDArray[np.int64],
    first: int,
    heat_bath: bool,
) -> None:
    zero, count = simd.splat(0, np.int32), temperatures.shape[1]
    conflicts, lanes = np.empty((colors + 15) * LANES, np.float32), np.empty(LANES, np.int32)
    for block in range(len(states)):
        base = block * states.shape[1] * LANES
        for step in range(count):
            temperature = load(temperatures, (block * count + step) * LANES)
            key = substream(item(keys, block), first + step)
            for row in range(len(sites)):
                site, begin, end = item(sites, row), item(starts, row), item(starts, row + 1)
                counters = load(_LANE_NUMBERS, 0) + site * LANES
                bits = random_bits(key, counters)
                uniform = (to_float(bits >> 9) + 0.5) * 2.0**-23
                if heat_bath:
                    _count(neighbours, begin, end, states, base, colors, conflicts)
                    chosen = _draw(conflicts, colors, 1.0 / temperature, uniform)
                else:
                    current, gain = load_like(states, base + site * LANES, zero), zero
                    shift = (random_bits(substream(key, 1), counters) >> 8) * (colors - 1) >> 24
                    proposed = current + 1 + bitcast(shift, np.int32)
                    proposed = select(proposed < colors, proposed, proposed - colors)
                    for edge in range(begin, end):
                        other = load_like(states, base + item(neighbours, edge) * LANES, zero)
                        gain += select(other == current, zero + 1, zero) - select(
                            other == proposed, zero + 1, zero
                        )
                    accepted = (to_float(gain) >= temperature * log(uniform)) & ((bits & 31) != 0)
                    chosen = select(accepted, proposed, current)
                store(lanes, 0, chosen)
                for lane in range(LANES):
                    states[block, np.uint32(site), lane] = lanes[lane]


@inlined
def _best_matching(table: Indices, work: Indices) -> int:
    """The largest sum with one entry from each row and column, by the Hungarian method.

    Row 0 and column 0 are not part of the table: column 0 is the root of each augmenting path.
    """
    size = len(table)
    row_prices, prices, owners, parents, slack, reached = 0, 1, 2, 3, 4, 5  # The rows of `work`.
    for column in range(size):
        work[row_prices, column] = work[prices, column] = work[owners, column] = 0
    for row in range(1, size):
        for column in range(size):
            work[slack, column], work[reached, column] = 2**30, 0
        work[owners, 0] = row
        at = 0
        while work[owners, at]:
            owner = work[owners, at]
            work[reached, at], least, nearest = 1, 2**30, 0
            for column in range(1, size):
                if not work[reached, column]:
                    cost = -table[owner, column] - work[row_prices, owner] - work[prices, column]
                    if cost < work[slack, column]:
                        work[slack, column], work[parents, column] = cost, at
                    # Among equals a free column ends the path at once, which matters as ties abound.
                    if work[slack, column] < least + (work[owners, column] == 0):
                        least, nearest = work[slack, column], column
            for column in range(size):
                if work[reached, column]:
                    work[row_prices, work[owners, column]] += least
                    work[prices, column] -= least
                else:
                    work[slack, column] -= least
            at = nearest
        while at:
            work[owners, at] = work[owners, work[parents, at]]
            at = int(work[parents, at])
    return int(work[prices, 0])


@kernel
def agreements(states: States, others: States, crossed: bool, colors: int, out: Indices) -> None:
    """As `replica.cpu.agreements`, for colours under the relabelling that agrees best."""
    table, work = np.empty((colors + 1, colors + 1), np.int32), np.empty((6, colors + 1), np.int32)
    size = states.shape[1] * LANES
    for block in range(len(states)):
        own, other = block * size, block % len(others) * size
        for lane in range(LANES):
            for row in range(colors + 1):
                for column in range(colors + 1):
                    table[row, column] = 0
            for place in range(lane, size, LANES):
                pair = item(states, own + place) + 1, item(others, other + (place ^ crossed)) + 1
                table[np.uint8(pair[0]), np.uint8(pair[1])] += 1
            out[block, lane] = _best_matching(table, work)

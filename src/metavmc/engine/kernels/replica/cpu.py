"""Measuring and exchanging replicas on the CPU. `reference` defines the arguments."""

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.kernels import simd
from metavmc.engine.kernels.arrays import Indices, Reals, States
from metavmc.engine.kernels.simd import LANES, bitcast, item, kernel, load, load_like, select, store
from metavmc.engine.kernels.simd_math import log, substream, uniform

Words = NDArray[np.uint32]

_LANE_NUMBERS = np.arange(LANES, dtype=np.uint32)


@kernel
def energies(pairs: Indices, weights: Reals, base: float, states: States, out: Reals) -> None:
    narrow, zero = simd.zeros(np.int8, 16), simd.zeros(np.float64, 16)
    for block in range(len(states)):
        start, even, odd = block * states.shape[1] * LANES, zero, zero
        for pair in range(0, len(weights), 2):
            left = load_like(states, start + item(pairs, 2 * pair) * LANES, narrow)
            right = load_like(states, start + item(pairs, 2 * pair + 1) * LANES, narrow)
            even = select(left == right, even + item(weights, pair), even)
            left = load_like(states, start + item(pairs, 2 * pair + 2) * LANES, narrow)
            right = load_like(states, start + item(pairs, 2 * pair + 3) * LANES, narrow)
            odd = select(left == right, odd + item(weights, pair + 1), odd)
        store(out, block * LANES, even + odd + base)


@kernel
def exchange(
    betas: Reals,
    states: States,
    energies: Reals,
    depths: Indices,
    key: int,
    step: int,
    swaps: NDArray[np.int64],
    arrivals: NDArray[np.int64],
) -> None:
    groups, size = len(states) // len(betas), states.shape[1] * LANES
    noise, moves = np.empty(LANES, np.float32), np.empty(4 * LANES, np.int8)
    for rung in range(step & 1, len(betas) - 1, 2):
        gap, swapped, arrived = betas[rung + 1] - betas[rung], 0, 0
        for hot in range(np.uint64(rung * groups), np.uint64((rung + 1) * groups)):
            cold = hot + np.uint64(groups)
            store(noise, 0, log(uniform(substream(key, step), load(_LANE_NUMBERS, 0) + hot * LANES)))
            for lane in range(LANES):
                swap = gap * (energies[cold, lane] - energies[hot, lane]) > noise[lane]
                down, up = (hot, cold) if swap else (cold, hot)
                energies[cold, lane], energies[hot, lane] = energies[down, lane], energies[up, lane]
                sinking, rising = depths[down, lane], depths[up, lane]
                swapped += swap
                arrived += sinking <= rung
                depths[cold, lane], depths[hot, lane] = max(sinking, rung + 1), rising if rung else 0
                for copy in range(4):
                    moves[copy * LANES + lane] = swap
            moving = load(moves, 0) != 0
            for place in range(np.int64(hot) * size, (np.int64(hot) + 1) * size, 4 * LANES):
                first, second = load(states, place), load(states, place + groups * size)
                store(states, place, select(moving, second, first))
                store(states, place + groups * size, select(moving, first, second))
        swaps[rung] += swapped
        arrivals[rung + 1] += arrived


@kernel
def pack(spins: States, out: Words) -> None:
    zero = simd.splat(0, np.uint32)
    for block in range(len(spins)):
        for word in range(out.shape[1]):
            start, bits = (block * spins.shape[1] + 32 * word + 1) * LANES, zero
            for bit in range(32):
                bits = (bits >> 1) | (load_like(spins, start + bit * LANES, zero) & 0x80000000)
            store(out, (block * out.shape[1] + word) * LANES, bits)


@kernel
def agreements(states: Words, others: Words, crossed: bool, n: int, out: Indices) -> None:
    """The number of sites at which each packed state equals its like in `others`, which repeat as needed.

    `crossed` compares each lane with its partner instead: 0 with 1, 2 with 3 and so on.
    """
    size = states.shape[1] * LANES
    for block in range(len(states)):
        differences, start = simd.splat(0, np.uint32), block % len(others) * size
        for place in range(0, size, LANES):
            other = load(others, start + place)
            if crossed:
                both = bitcast(other, np.uint64)
                other = bitcast((both << 32) | (both >> 32), np.uint32)
            bits = load(states, block * size + place) ^ other
            bits -= (bits >> 1) & 0x55555555
            bits = (bits & 0x33333333) + ((bits >> 2) & 0x33333333)
            differences += (((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24
        store(out, block * LANES, n - bitcast(differences, np.int32))

"""Single-spin sweeps on the CPU, with one replica in each SIMD lane. `reference` defines the arguments.

Local fields are summed afresh at each visit: with many lanes some replica flips nearly every time, so
keeping them would cost a store for each load. The type of the weights and temperatures picks a version:

- float32, 16 lanes, draws the reference's random numbers and keeps detailed balance.
- int16, 32 lanes, is for annealing only. Its Metropolis thresholds are windows into a fixed table.
- float64, 8 lanes, anneals in the same way where the couplings span too wide a range for int16.
"""

from typing import Any

import numpy as np
from numba.core import types
from numba.extending import overload
from numpy.typing import NDArray

from metavmc.engine.kernels import simd, streams
from metavmc.engine.kernels.simd import LANES, inlined, item, kernel, load, load_like, store
from metavmc.engine.kernels.simd_math import log, random_bits, substream

HOTTEST_INT16 = 4095
"""int16 temperatures are in eighths of a weight's unit, so this is the highest."""

_TABLE_SIZE = 2**13
_positions = np.arange(_TABLE_SIZE + 32)
_ranks = np.argsort(streams.random_bits(1, _positions), kind="stable")
_EXPONENTIALS = -np.log((_ranks + 0.5) / len(_ranks))
_FIXED_POINT_EXPONENTIALS = (4096 * _EXPONENTIALS).astype(np.uint16).view(np.int16)
_LANE_NUMBERS = np.arange(LANES, dtype=np.uint32)


@inlined
def _window(key: int, site: int) -> int:
    mixed = (key + site) * -0x61C8864680B583EB
    return ((mixed ^ (mixed >> 32)) * -0x40A7B892E31B1A47 >> 40) & (_TABLE_SIZE - 1)


def _accepted(alignment: Any, temperature: Any, key: int, site: int, heat_bath: bool) -> Any:
    """The lanes that flip. A flip changes the energy by `-2 * alignment`."""
    raise NotImplementedError


@overload(_accepted, jit_options={"forceinline": True, "error_model": "numpy"})
def _accepted_by_type(alignment, temperature, key, site, heat_bath):  # type: ignore[no-untyped-def]
    def exactly(alignment, temperature, key, site, heat_bath):  # type: ignore[no-untyped-def]
        bits = random_bits(key, load(_LANE_NUMBERS, 0) + site * LANES)
        uniform = (simd.to_float(bits >> 9) + 0.5) * 2.0**-23
        if heat_bath:
            return alignment > temperature * 0.5 * log(uniform / (1.0 - uniform))
        return (alignment >= temperature * 0.5 * log(uniform)) & ((bits & 31) != 0)

    def in_int16(alignment, temperature, key, site, heat_bath):  # type: ignore[no-untyped-def]
        return alignment >= 0 - simd.high_product(
            load(_FIXED_POINT_EXPONENTIALS, _window(key, site)), temperature
        )

    def in_float64(alignment, temperature, key, site, heat_bath):  # type: ignore[no-untyped-def]
        return alignment >= load(_EXPONENTIALS, _window(key, site)) * temperature * -0.5

    return {types.float32: exactly, types.int16: in_int16, types.float64: in_float64}[alignment.element]


@kernel
def sweep(
    classes: NDArray[np.int32],
    sites: NDArray[np.int32],
    starts: NDArray[np.int32],
    neighbours: NDArray[np.int32],
    weights: NDArray[Any],
    spins: NDArray[np.int8],
    temperatures: NDArray[Any],
    keys: NDArray[np.int64],
    first: int,
    heat_bath: bool,
) -> None:
    zero = simd.splat_like(0, load(temperatures, 0))
    blocks, order, lanes, count = len(spins), spins.shape[1], simd.lane_count(zero), temperatures.shape[1]
    for block in range(blocks):
        base = block * order * lanes
        for step in range(count):
            temperature = load(temperatures, (block * count + step) * lanes)
            key = substream(item(keys, block), first + step)
            edge = 0
            for row in range(len(sites)):
                end = item(starts, row + 1)
                even, odd = zero, zero
                while edge < end:
                    even += load_like(spins, base + item(neighbours, edge) * lanes, zero) * item(
                        weights, edge
                    )
                    odd += load_like(spins, base + item(neighbours, edge + 1) * lanes, zero) * item(
                        weights, edge + 1
                    )
                    edge += 2
                site = item(sites, row)
                spin = load_like(spins, base + site * lanes, zero)
                flip = _accepted(spin * (even + odd), temperature, key, site, heat_bath)
                simd.negate_where(flip, spins, base + site * lanes)


@kernel
def energies(
    starts: NDArray[np.int32],
    neighbours: NDArray[np.int32],
    weights: NDArray[np.float64],
    spins: NDArray[np.int8],
    out: NDArray[np.float64],
) -> None:
    """The energy of each lane of `spins` (spin, 32), from a symmetric CSR matrix."""
    total = zero = simd.zeros(np.float64, 32)
    for site in range(len(spins)):
        field = zero
        for edge in range(item(starts, site), item(starts, site + 1)):
            other = load_like(spins, item(neighbours, edge) * 32, zero)
            field = simd.fma(other, item(weights, edge), field)
        total = simd.fma(load_like(spins, site * 32, zero), field, total)
    store(out, 0, total * 0.5)


@kernel
def dense_sweep(
    matrix: NDArray[Any],
    fields: NDArray[Any],
    spins: NDArray[np.int8],
    temperatures: NDArray[np.float64],
    key: int,
) -> None:
    """It tests 32 spins at once, and after each flip the rest of them again."""
    (replicas, order), width, lanes = spins.shape, fields.shape[1], simd.lane_count(load(fields, 0))
    padded, zero = np.zeros(width, np.int8), simd.zeros(np.float64, 32)
    for replica in range(replicas):
        own = replica * width
        for site in range(order):
            padded[site] = spins[replica, site]
        for step in range(temperatures.shape[1]):
            unit = -0.5 * temperatures[replica, step]
            for first in range(0, order, 32):
                key += 1
                limit = load_like(_EXPONENTIALS, _window(key, 0), zero) * unit
                signs = load_like(padded, first, zero)
                waiting = (1 << (order - first if order - first < 32 else 32)) - (1 if first else 2)
                while True:
                    passed = simd.lane_bits(signs * load_like(fields, own + first, zero) >= limit)
                    passed &= waiting
                    if not passed:
                        break
                    waiting &= ~(passed ^ (passed - 1))
                    site = first + simd.lowest_bit(passed)
                    spin = item(padded, site)
                    padded[np.uint32(site)] = -spin
                    for column in range(0, width, lanes):
                        change = load(matrix, site * width + column) * (2 * spin)
                        store(fields, own + column, load(fields, own + column) - change)
        for site in range(order):
            spins[replica, site] = padded[site]


@kernel
def copy_lanes(spins: NDArray[np.int8], picks: NDArray[np.int8]) -> None:
    """Replace lane k of `spins` (spin, 32) by lane `picks[k]`."""
    lanes = load_like(picks, 0, simd.zeros(np.int8, 32))
    for site in range(len(spins)):
        store(spins, site * 32, simd.permute(load_like(spins, site * 32, lanes), lanes))


@kernel
def sparse_sweep(
    starts: NDArray[np.int32],
    neighbours: NDArray[np.int32],
    weights: NDArray[np.float64],
    fields: NDArray[np.float64],
    spins: NDArray[np.int8],
    temperatures: NDArray[np.float64],
    key: int,
    limits: NDArray[np.float64],
) -> None:
    """`dense_sweep` for one replica and a CSR matrix. It tests 32 spins at once, and visits those that pass.

    `fields` and `spins` are padded to a multiple of 32 with spins that never flip. `limits` is 32 of scratch.
    """
    zero = simd.zeros(np.float64, 32)
    for step in range(len(temperatures)):
        for first in range(0, len(spins), 32):
            noise = load_like(_EXPONENTIALS, _window(key, step * len(spins) + first), zero)
            limit = noise * (-0.5 * item(temperatures, step))
            store(limits, 0, limit)
            passed = simd.lane_bits(load_like(spins, first, zero) * load_like(fields, first, zero) >= limit)
            while passed:
                lane = simd.lowest_bit(passed)
                passed &= passed - 1
                site = first + lane
                spin = item(spins, site)
                if spin * item(fields, site) >= item(limits, lane):  # A neighbour may have flipped since.
                    spins[site] = -spin
                    for edge in range(item(starts, site), item(starts, site + 1)):
                        fields[np.uint32(item(neighbours, edge))] -= 2.0 * spin * item(weights, edge)

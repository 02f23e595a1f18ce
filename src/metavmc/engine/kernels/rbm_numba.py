"""The RBM kernels for CPUs, with chains as the SIMD lanes. `rbm_torch` gives the signatures and shapes.

A hidden unit's factor `cosh(x)` is held as `up + down`, which start as `sigmoid(2x)` and `sigmoid(-2x)`.
Flipping a spin s with weight w multiplies `up` by `exp(-4 s w)` and the whole by `exp(2 s w)`, so the
inner loop has no division and no transcendental function, and nothing saturates. Each (task, block of
chains) is computed by one thread in a fixed order, so results do not depend on the number of threads.
"""

import math
from typing import Any

import numpy as np
import torch
from numba import get_num_threads, prange
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.backends import Counter
from metavmc.engine.kernels.simd import (
    LANES,
    WIDE,
    Vector,
    any_lane,
    fma,
    inlined,
    item,
    kernel,
    largest_lane,
    load,
    load_wide,
    maximum,
    parallel_kernel,
    select,
    splat,
    splat_like,
    store,
    to_float,
    total,
)
from metavmc.engine.kernels.simd_math import LN_2, absolute, exp, log, split_exponent, substream, uniform

Array = NDArray[Any]

_DRIFT = 10.0
"""How far an input may move before `up` and `down` are made afresh. Four factors then stay within float32."""
_TILE = 256
"""Sites whose spins stay in the first-level cache."""
LANE_NUMBERS = np.arange(WIDE, dtype=np.uint32)


@inlined
def aligned(size: int) -> Array:
    """Scratch space that starts on a cache line."""
    space = np.empty(size + LANES, np.float32)
    return space[(LANES - space.ctypes.data // 4 % LANES) % LANES :]


@kernel
def _tabulate(parameters: Array, size: Array, tables: Array, summaries: Array) -> None:
    """For each site: exp(-4w) and exp(4w); how far a flip moves any input; its linear share of log psi."""
    width = parameters.shape[1]
    for site in range(1, size[0]):
        largest = sums = splat(0, np.float32)
        for unit in range(0, width, LANES):
            weights = select(load(LANE_NUMBERS, 0) + unit > 0, load(parameters, site * width + unit), 0.0)
            largest, sums = maximum(largest, absolute(weights)), sums + weights
            factor = exp(weights * -4.0)
            store(tables, 2 * site * width + unit, factor)
            store(tables, (2 * site + 1) * width + unit, 1.0 / factor)
        summaries[site, 0] = 2 * largest_lane(largest)
        summaries[site, 1] = 2 * (total(sums) - parameters[site, 0])


@kernel
def compute_inputs(inputs: Array, parameters: Array, sites: int, units: int, spins: Array, at: int) -> None:
    inputs[: units * WIDE] = 0
    for first in range(0, sites, _TILE):
        for unit in range(0, units, 4):
            a, b = load_wide(inputs, unit * WIDE), load_wide(inputs, (unit + 1) * WIDE)
            c, d = load_wide(inputs, (unit + 2) * WIDE), load_wide(inputs, (unit + 3) * WIDE)
            for site in range(first, min(first + _TILE, sites)):
                spin, weight = load_wide(spins, at + site * spins.shape[1]), site * parameters.shape[1] + unit
                a, b = fma(spin, item(parameters, weight), a), fma(spin, item(parameters, weight + 1), b)
                c, d = fma(spin, item(parameters, weight + 2), c), fma(spin, item(parameters, weight + 3), d)
            store(inputs, unit * WIDE, a)
            store(inputs, (unit + 1) * WIDE, b)
            store(inputs, (unit + 2) * WIDE, c)
            store(inputs, (unit + 3) * WIDE, d)


@kernel
def _split_inputs(inputs: Array, units: int, up: Array, down: Array) -> None:
    for at in range(0, units * WIDE, WIDE):
        x = load_wide(inputs, at)
        ratio = exp(absolute(x) * -2.0)
        larger = 1.0 / (1.0 + ratio)
        store(up, at, select(x > 0.0, larger, larger * ratio))
        store(down, at, select(x > 0.0, larger * ratio, larger))
    up[:WIDE], down[:WIDE] = 0, 1  # Column 0 is no hidden unit.


@kernel
def _direct_log_ratio(inputs: Array, row: Array, units: int, spin: Vector) -> Vector:
    """The hidden units' share of a flip's change in log psi. Slower than the tables, but for any weights."""
    log_ratio = splat_like(0, spin)
    for first in range(1, units, 64):
        product = splat_like(1, spin)
        for unit in range(first, min(first + 64, units)):
            x = load_wide(inputs, unit * WIDE)
            old, new = absolute(x), absolute(fma(spin, -2 * row[unit], x))
            log_ratio += new - old
            product *= (1.0 + exp(new * -2.0)) / (1.0 + exp(old * -2.0))
        log_ratio += log(product)
    return log_ratio


@inlined
def _factor(up: Array, down: Array, table: Array, unit: int, width: int, is_up: Vector) -> Vector:
    change = select(is_up, item(table, unit), item(table, width + unit))
    return fma(load_wide(up, unit * WIDE), change, load_wide(down, unit * WIDE))


@inlined
def _log_product(up: Array, down: Array, table: Array, units: int, is_up: Vector) -> Vector:
    """The log of the product of `up + down` after a flip."""
    width = len(table) // 2
    mantissa, exponent = split_exponent(select(is_up, 1.0, 1.0))
    for unit in range(0, units, 4):
        first = _factor(up, down, table, unit, width, is_up) * _factor(
            up, down, table, unit + 1, width, is_up
        )
        last = _factor(up, down, table, unit + 2, width, is_up) * _factor(
            up, down, table, unit + 3, width, is_up
        )
        mantissa, more = split_exponent(mantissa * (first * last))
        exponent += more
    return fma(to_float(exponent), LN_2, log(mantissa))


@inlined
def _heat_bath(log_ratio: Vector, key: int, position: int) -> Vector:
    chance = uniform(key, load_wide(LANE_NUMBERS, 0) + position)
    return fma(chance, exp(log_ratio * -2.0), chance) < 1.0


@kernel
def _flip_all(
    inputs: Array, biases: Array, sites: int, units: int, spins: Array, chain: int, key: int
) -> None:
    """Offer the mirror image of each state: only the biases tell the two apart."""
    log_ratio = _direct_log_ratio(inputs, biases, units, load_wide(spins, chain))
    flip = _heat_bath(log_ratio + 2.0 * (biases[0] - load_wide(inputs, 0)), key, chain)
    for unit in range(units):
        x = load_wide(inputs, unit * WIDE)
        store(inputs, unit * WIDE, select(flip, 2 * biases[unit] - x, x))
    for at in range(chain + spins.shape[1], sites * spins.shape[1], spins.shape[1]):
        store(spins, at, load_wide(spins, at) * select(flip, -1.0, 1.0))


@kernel
def _sweep_block(
    parameters: Array,
    tables: Array,
    summaries: Array,
    size: Array,
    spins: Array,
    features: Array,
    chain: int,
    stream: int,
    first: int,
    count: int,
) -> None:
    sites, units, width = size[0], (size[1] + 3) // 4 * 4, parameters.shape[1]
    inputs, up, down = aligned(units * WIDE), aligned(units * WIDE), aligned(units * WIDE)
    compute_inputs(inputs, parameters, sites, units, spins, chain)
    for index in range(first, first + count):
        key = substream(stream, index)
        _flip_all(inputs, parameters[0], sites, units, spins, chain, key)
        drift, log_product = np.inf, load_wide(inputs, 0)
        for site in range(1, sites):
            at, row, table = site * spins.shape[1] + chain, parameters[site], tables[site]
            reach, slope = summaries[site, 0], summaries[site, 1]
            spin = load_wide(spins, at)
            is_up = spin > 0.0
            if reach > _DRIFT:
                proposed = log_product
                log_ratio = fma(spin, -2 * row[0], _direct_log_ratio(inputs, row, units, spin))
            else:
                if drift + reach > _DRIFT:
                    _split_inputs(inputs, units, up, down)
                    drift, log_product = 0.0, splat_like(0, spin)
                proposed = _log_product(up, down, table, units, is_up)
                log_ratio = fma(spin, slope, proposed - log_product)
            flip = _heat_bath(log_ratio, key, at)
            if any_lane(flip):
                change = select(flip, spin * -2.0, 0.0)
                store(spins, at, spin + change)
                drift, log_product = drift + reach, select(flip, proposed, log_product)
                for unit in range(units):
                    old = load_wide(up, unit * WIDE)
                    new = old * select(is_up, item(table, unit), item(table, width + unit))
                    store(up, unit * WIDE, select(flip, new, old))
                    store(inputs, unit * WIDE, fma(change, item(row, unit), load_wide(inputs, unit * WIDE)))
    _split_inputs(inputs, units, up, down)
    for unit in range(width):
        tanh = splat_like(unit == 0, load_wide(up, 0))
        if 0 < unit < size[1]:
            tanh = load_wide(up, unit * WIDE) - load_wide(down, unit * WIDE)
        store(features, unit * spins.shape[1] + chain, tanh)


@parallel_kernel
def _sweep(
    parameters: Array,
    sizes: Array,
    spins: Array,
    features: Array,
    keys: Array,
    first: int,
    count: int,
    threads: int,
) -> None:
    tasks, sites, width = parameters.shape
    blocks = spins.shape[2] // WIDE
    # Each share of a task makes its own tables, so tasks are split only as far as evens out the threads.
    shares = 1 if tasks >= 8 * threads else min(blocks, threads // math.gcd(threads, tasks))
    for job in prange(tasks * shares):
        task, share = np.intp(job) // shares, np.intp(job) % shares
        tables, summaries = np.empty((sites, 2 * width), np.float32), np.empty((sites, 2), np.float32)
        _tabulate(parameters[task], sizes[task], tables, summaries)
        for block in range(share, blocks, shares):
            _sweep_block(
                parameters[task],
                tables,
                summaries,
                sizes[task],
                spins[task],
                features[task],
                block * WIDE,
                int(keys[task]),
                first,
                count,
            )


@parallel_kernel
def _energies(starts: Array, cols: Array, couplings: Array, spins: Array, energies: Array) -> None:
    tasks, sites, chains = spins.shape
    for job in prange(tasks * chains // WIDE):
        task, chain = divmod(np.intp(job) * WIDE, chains)
        _block_energies(starts, cols, couplings, spins, task * sites, chain, energies[task])


@kernel
def _block_energies(
    starts: Array, cols: Array, couplings: Array, spins: Array, first: int, chain: int, energies: Array
) -> None:
    _, sites, chains = spins.shape
    zero = energy = splat_like(0, load_wide(spins, chain))
    for tile in range(first, first + sites, _TILE):
        subtotal = zero  # Adding in two levels keeps the rounding small on large problems.
        for site in range(tile, min(tile + _TILE, first + sites)):
            even, odd, end = zero, zero, starts[site + 1]
            for entry in range(starts[site], end - 1, 2):
                even = fma(load_wide(spins, item(cols, entry) * chains + chain), item(couplings, entry), even)
                odd = fma(
                    load_wide(spins, item(cols, entry + 1) * chains + chain), item(couplings, entry + 1), odd
                )
            if (end - starts[site]) % 2:
                even = fma(load_wide(spins, cols[end - 1] * chains + chain), couplings[end - 1], even)
            subtotal = fma(even + odd, load_wide(spins, site * chains + chain), subtotal)
        energy += subtotal
    store(energies, chain, energy)


@kernel
def _correlate_columns(
    sites: int, spins: Array, features: Array, weights: Array, unit: int, sums: Array
) -> None:
    chains, width = spins.shape[1], sums.shape[1]
    columns = aligned(chains * LANES)
    for lane in range(LANES):
        for chain in range(chains):
            columns[np.uintp(chain * LANES + lane)] = item(features, (unit + lane) * chains + chain) * item(
                weights, chain
            )
    zero = splat(0, np.float32)
    for site in range(0, len(spins), 8):
        a = b = c = d = e = f = g = h = zero
        for chain in range(chains if site < sites else 0):
            column, at = load(columns, chain * LANES), site * chains + chain
            a, b = fma(column, item(spins, at), a), fma(column, item(spins, at + chains), b)
            c, d = fma(column, item(spins, at + 2 * chains), c), fma(column, item(spins, at + 3 * chains), d)
            e, f = fma(column, item(spins, at + 4 * chains), e), fma(column, item(spins, at + 5 * chains), f)
            g, h = fma(column, item(spins, at + 6 * chains), g), fma(column, item(spins, at + 7 * chains), h)
        for offset, row in enumerate((a, b, c, d, e, f, g, h)):
            store(sums, (site + offset) * width + unit, row)


@parallel_kernel
def _correlate(sizes: Array, spins: Array, features: Array, weights: Array, sums: Array) -> None:
    tasks, _, width = sums.shape
    for job in prange(tasks * width // LANES):
        task, unit = divmod(np.intp(job) * LANES, width)
        _correlate_columns(sizes[task, 0], spins[task], features[task], weights[task], unit, sums[task])


@kernel
def _project_block(
    direction: Array, sites: int, spins: Array, features: Array, chain: int, bends: Array
) -> Vector:
    units, chains = features.shape
    inputs, change = aligned(units * WIDE), splat_like(0, load_wide(spins, 0))
    compute_inputs(inputs, direction, sites, units, spins, chain)
    for unit in range(units):
        moved, feature = load_wide(inputs, unit * WIDE), load_wide(features, unit * chains + chain)
        change = fma(moved, feature, change)
        store(bends, unit * chains + chain, moved * (1.0 - feature * feature))
    return change


@parallel_kernel
def _project(
    direction: Array, sizes: Array, spins: Array, features: Array, changes: Array, bends: Array
) -> None:
    tasks, chains = changes.shape
    for job in prange(tasks * chains // WIDE):
        task, chain = divmod(np.intp(job) * WIDE, chains)
        change = _project_block(
            direction[task], sizes[task, 0], spins[task], features[task], chain, bends[task]
        )
        store(changes[task], chain, change)


def sweep(
    parameters: Tensor, sizes: Tensor, spins: Tensor, keys: Tensor, first: Counter, count: int
) -> Tensor:
    features = torch.empty(spins.shape[0], parameters.shape[2], spins.shape[2])
    _sweep(
        parameters.numpy(),
        sizes.numpy(),
        spins.numpy(),
        features.numpy(),
        keys.numpy(),
        int(first),
        count,
        get_num_threads(),
    )
    return features


def energies(starts: Tensor, cols: Tensor, couplings: Tensor, spins: Tensor) -> Tensor:
    values = torch.empty(spins.shape[0], spins.shape[2])
    _energies(starts.numpy(), cols.numpy(), couplings.numpy(), spins.numpy(), values.numpy())
    return values


def correlate(sizes: Tensor, spins: Tensor, features: Tensor, weights: Tensor) -> Tensor:
    sums = torch.empty(*spins.shape[:2], features.shape[1])
    _correlate(sizes.numpy(), spins.numpy(), features.numpy(), weights.numpy(), sums.numpy())
    return sums


def project(direction: Tensor, sizes: Tensor, spins: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
    changes, bends = torch.empty(spins.shape[0], spins.shape[2]), torch.empty_like(features)
    _project(*(tensor.numpy() for tensor in (direction.contiguous(), sizes, spins, features, changes, bends)))
    return changes, bends

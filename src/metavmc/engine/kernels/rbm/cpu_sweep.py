"""The RBM's heat-bath sweep for CPUs, with chains as the SIMD lanes.

A hidden unit's factor `cosh(x)` is held as `up + down`, which start as `sigmoid(2x)` and `sigmoid(-2x)`.
Flipping a spin s with weight w multiplies `up` by `exp(-4 s w)` and the whole by `exp(2 s w)`, so the
inner loop has no division and no transcendental function, and nothing saturates. The inputs x catch up
with the flips only when the factors are made afresh, as one matrix product. Once a network is sharp,
few flips are taken, and a bound from the slope of log psi refuses most of the others without the product.
Each (task, block of chains) is computed by one thread in a fixed order, so results do not depend on the
number of threads.
"""

import math

import numpy as np

from metavmc.engine.kernels.rbm.cpu_inputs import LANE_NUMBERS, TILE, Array, add_rows, aligned, compute_inputs
from metavmc.engine.kernels.simd import (
    LANES,
    WIDE,
    Vector,
    any_lane,
    bitcast,
    fma,
    inlined,
    item,
    largest_lane,
    load,
    load_wide,
    maximum,
    select,
    splat,
    splat_like,
    store,
    subroutine,
    to_float,
    total,
)
from metavmc.engine.kernels.simd_math import LN_2, absolute, exp, log, substream, uniform

Move = tuple[int, Vector, Vector]
"""Where a site's tables begin, which chains had its spin up, and which of them flip it."""

_DRIFT = 10.0
"""How far an input may move before `up` and `down` are made afresh. Four factors then stay within float32."""
_CREDIT = 8
"""A sweep stops trying the bound once it has failed this many times more often than it has served."""
_LENGTH, _REACH, _SUM = range(3)
"""What a site's flip adds to the inputs: its length, its largest entry (-1 at first), and its sum."""


@inlined
def _hidden_weights(parameters: Array, site: int, unit: int) -> Vector:
    weights = load(parameters, site * parameters.shape[1] + unit)
    return select(load(LANE_NUMBERS, 0) + unit > 0, weights, 0.0)


@inlined
def _summarise(parameters: Array, sites: int, summaries: Array) -> None:
    for site in range(sites):
        squares = splat(0, np.float32)
        for unit in range(0, parameters.shape[1], LANES):
            weights = _hidden_weights(parameters, site, unit)
            squares = fma(weights, weights, squares)
        summaries[site, _LENGTH], summaries[site, _REACH] = 2 * math.sqrt(total(squares)), -1


@inlined
def _tabulate(parameters: Array, site: int, tables: Array, summaries: Array) -> None:
    """exp(-4w) and exp(4w), for a site that needs them."""
    width = parameters.shape[1]
    largest = sums = splat(0, np.float32)
    for unit in range(0, width, LANES):
        weights = _hidden_weights(parameters, site, unit)
        largest, sums = maximum(largest, absolute(weights)), sums + weights
        factor = exp(weights * -4.0)
        store(tables, 2 * site * width + unit, factor)
        store(tables, (2 * site + 1) * width + unit, 1.0 / factor)
    summaries[site, _REACH], summaries[site, _SUM] = 2 * largest_lane(largest), 2 * total(sums)


@inlined
def _slopes(parameters: Array, site: int, units: int, tanh: Array, slopes: Array) -> None:
    """The derivatives of log psi by four spins."""
    a = b = c = d = splat_like(0, load_wide(tanh, 0))
    width = parameters.shape[1]
    for unit in range(units):
        feature, at = load_wide(tanh, unit * WIDE), site * width + unit
        a, b = fma(feature, item(parameters, at), a), fma(feature, item(parameters, at + width), b)
        c = fma(feature, item(parameters, at + 2 * width), c)
        d = fma(feature, item(parameters, at + 3 * width), d)
    store(slopes, 0, a)
    store(slopes, WIDE, b)
    store(slopes, 2 * WIDE, c)
    store(slopes, 3 * WIDE, d)


@subroutine
def _split_inputs(inputs: Array, units: int, up: Array, down: Array) -> None:
    for at in range(0, units * WIDE, WIDE):
        x = load_wide(inputs, at)
        ratio = exp(absolute(x) * -2.0)
        larger = 1.0 / (1.0 + ratio)
        store(up, at, select(x > 0.0, larger, larger * ratio))
        store(down, at, select(x > 0.0, larger * ratio, larger))
    store(up, 0, splat_like(0, load_wide(up, 0)))  # Column 0 is no hidden unit.
    store(down, 0, splat_like(1, load_wide(up, 0)))


@subroutine
def _direct_log_ratio(inputs: Array, parameters: Array, row: int, units: int, spin: Vector) -> Vector:
    """The hidden units' share of a flip's change in log psi. Slower than the tables, but for any weights."""
    log_ratio = splat_like(0, spin)
    for first in range(1, units, 64):
        product = splat_like(1, spin)
        for unit in range(first, min(first + 64, units)):
            x = load_wide(inputs, unit * WIDE)
            old, new = absolute(x), absolute(fma(spin, -2 * item(parameters, row + unit), x))
            log_ratio += new - old
            product *= (1.0 + exp(new * -2.0)) / (1.0 + exp(old * -2.0))
        log_ratio += log(product)
    return log_ratio


@inlined
def _factor(
    up: Array, down: Array, tables: Array, width: int, unit: int, last: Move | None, offer: Move
) -> Vector:
    """Make the last flip, if there was one, in one unit, and give its `up + down` after the flip on offer."""
    new = load_wide(up, unit * WIDE)
    if last is not None:  # Settled at compile time.
        at = last[0] + unit
        new = select(last[2], new * select(last[1], item(tables, at), item(tables, at + width)), new)
        store(up, unit * WIDE, new)
    change = select(offer[1], item(tables, offer[0] + unit), item(tables, offer[0] + unit + width))
    return fma(new, change, load_wide(down, unit * WIDE))


@inlined
def _product(
    up: Array, down: Array, tables: Array, width: int, units: int, step: int, last: Move | None, offer: Move
) -> tuple[Vector, Vector]:
    """The product of the factors, as a mantissa and an exponent. `step` is 4 or -4."""
    mantissa, unit = select(offer[1], 1.0, 1.0), 0 if step > 0 else units - 4
    exponent = splat_like(-127 * (units // 4), bitcast(mantissa, np.int32))
    for _ in range(units // 4):
        a = _factor(up, down, tables, width, unit, last, offer)
        b = _factor(up, down, tables, width, unit + 1, last, offer)
        c = _factor(up, down, tables, width, unit + 2, last, offer)
        d = _factor(up, down, tables, width, unit + 3, last, offer)
        bits = bitcast(mantissa * ((a * b) * (c * d)), np.int32)
        mantissa, exponent = bitcast(bits & 0x7FFFFF | 0x3F800000, np.float32), exponent + (bits >> 23)
        unit += step
    return mantissa, to_float(exponent)


@inlined
def _features(up: Array, down: Array, units: int, tanh: Array) -> None:
    store(tanh, 0, splat_like(1, load_wide(up, 0)))
    for at in range(WIDE, units * WIDE, WIDE):
        rising, falling = load_wide(up, at), load_wide(down, at)
        store(tanh, at, (rising - falling) / (rising + falling))


@inlined
def _mirror(
    inputs: Array, biases: Array, table: Array, units: int, up: Array, down: Array, flip: Vector
) -> None:
    """Flipping all spins takes x to 2b - x: as if the constant spin had flipped, and then the sign of x."""
    for unit in range(units):
        x, at = load_wide(inputs, unit * WIDE), unit * WIDE
        store(inputs, at, select(flip, 2 * item(biases, unit) - x, x))
        rising, falling = load_wide(up, at) * item(table, unit), load_wide(down, at)
        store(up, at, select(flip, falling, load_wide(up, at)))
        store(down, at, select(flip, rising, falling))


@inlined
def _sweep_block(
    parameters: Array,
    tables: Array,
    summaries: Array,
    sites: int,
    units: int,
    spins: Array,
    chain: int,
    key: int,
    inputs: Array,
    up: Array,
    down: Array,
) -> None:
    """Site 0 offers the mirror image of each state, which only the biases tell apart."""
    width, chains, one = parameters.shape[1], spins.shape[1], load_wide(spins, chain)
    rows, changes, waiting = np.empty(TILE, np.intp), aligned(TILE * WIDE), 0
    last = no_move = 0, one < 0.0, one < 0.0
    drift, step = np.inf, 4
    tanh, slopes, credit = aligned(units * WIDE), aligned(4 * WIDE), 0
    mantissa, exponent, distance = one, one, one - one
    for site in range(sites):
        at, length = site * chains + chain, summaries[site, _LENGTH]
        spin, chance = load_wide(spins, at), uniform(key, load_wide(LANE_NUMBERS, 0) + at)
        if site == 1 and drift <= _DRIFT:
            _features(up, down, units, tanh)
            credit = _CREDIT
        if credit:
            if site == 1 or site % 4 == 0:
                _slopes(parameters, site // 4 * 4, units, tanh, slopes)
            # log cosh bends by at most 1, and the inputs are within `distance` of those of the slopes.
            most = fma(spin * -2.0, load_wide(slopes, site % 4 * WIDE), (distance + length / 2) * length)
            if not any_lane(chance * exp(most * -2.0) < 1.0 - chance):
                credit += 1
                continue
            credit -= 1
        if summaries[site, _REACH] < 0:
            _tabulate(parameters, site, tables, summaries)
        reach = summaries[site, _REACH]
        if drift + reach > _DRIFT or waiting == TILE:
            add_rows(inputs, units, parameters, rows, changes, waiting)
            waiting = 0
        if drift + reach > _DRIFT >= reach:
            _split_inputs(inputs, units, up, down)
            last, drift, mantissa, exponent = no_move, 0.0, one, one - one
        bias = item(parameters, site * width)
        linear = -2.0 * (spin * bias if site else load_wide(inputs, 0) - bias)
        if not reach <= _DRIFT:
            proposed, power, drift = mantissa, exponent, np.inf
            linear += _direct_log_ratio(inputs, parameters, site * width, units, spin)
        else:
            offer, step = (2 * site * width, spin > 0.0, spin > 0.0), -step  # What was read last is cached.
            if last[0]:
                proposed, power = _product(up, down, tables, width, units, step, last, offer)
            else:
                proposed, power = _product(up, down, tables, width, units, step, None, offer)
            linear += fma(power - exponent, LN_2, spin * summaries[site, _SUM])
        flip = chance * mantissa * mantissa * exp(linear * -2.0) < (1.0 - chance) * proposed * proposed
        last = no_move
        if not any_lane(flip):
            continue
        drift, mantissa, exponent = (
            drift + reach,
            select(flip, proposed, mantissa),
            select(flip, power, exponent),
        )
        if site:
            last, change = (2 * site * width, spin > 0.0, flip), select(flip, spin * -2.0, 0.0)
            store(spins, at, spin + change)
            store(changes, waiting * WIDE, change)
            rows[waiting], waiting = site * width, waiting + 1
            distance += select(flip, length, 0.0)
        else:
            _mirror(inputs, parameters, tables, units, up, down, flip)
            for other in range(chain + chains, sites * chains, chains):
                store(spins, other, load_wide(spins, other) * select(flip, -1.0, 1.0))
    add_rows(inputs, units, parameters, rows, changes, waiting)


@subroutine
def sweep_share(
    job: int,
    shares: int,
    all_parameters: Array,
    sizes: Array,
    all_spins: Array,
    features: Array,
    keys: Array,
    first: int,
    count: int,
) -> None:
    task, (_, width, chains) = job // shares, features.shape
    parameters, spins = all_parameters[task], all_spins[task]
    sites, units = sizes[task, 0], (sizes[task, 1] + 3) // 4 * 4
    tables, summaries = aligned(2 * sites * width), np.empty((sites, 3), np.float32)
    inputs, up, down = aligned(units * WIDE), aligned(units * WIDE), aligned(units * WIDE)
    _summarise(parameters, sites, summaries)
    for chain in range(job % shares * WIDE, chains, shares * WIDE):
        compute_inputs(inputs, parameters, sites, units, spins, chain)
        for index in range(first, first + count):
            key = substream(keys[task], index)
            _sweep_block(parameters, tables, summaries, sites, units, spins, chain, key, inputs, up, down)
        _split_inputs(inputs, units, up, down)
        for unit in range(width):
            tanh = splat_like(unit == 0, load_wide(up, 0))
            if 0 < unit < sizes[task, 1]:
                tanh = load_wide(up, unit * WIDE) - load_wide(down, unit * WIDE)
            store(features, (task * width + unit) * chains + chain, tanh)

"""The kernels for Pauli Hamiltonians on CPUs, with chains as the SIMD lanes. See `reference`.

A hidden unit with the input x is held as `up, down = exp(+-x) / (2 cosh x)`. A move that changes x by
`-2 s v` multiplies psi by `up exp(-2 s v) + down exp(2 s v)`, in which nothing cancels or saturates. The
visible bias is a unit with `up = 1`. A real network uses the first two of a unit's four vectors.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from metavmc.engine.kernels.parallel import in_threads
from metavmc.engine.kernels.pauli.reference import EXCHANGE, FLIP, MIRROR, PAIR, PARTNERS
from metavmc.engine.kernels.rbm.cpu_inputs import LANE_NUMBERS, Array, aligned, compute_inputs
from metavmc.engine.kernels.simd import (
    LANES,
    WIDE,
    Vector,
    any_lane,
    fma,
    inlined,
    item,
    kernel,
    load,
    load_wide,
    maximum,
    minimum,
    select,
    splat_like,
    store,
    subroutine,
)
from metavmc.engine.kernels.simd_math import absolute, cos_sin, exp, log, random_bits, substream, uniform

if TYPE_CHECKING:
    from metavmc.engine.kernels.backends import Counter

Complex = tuple[Vector, Vector]
_UNIT = 4 * WIDE
"""The real parts of `up` and `down`, then the imaginary ones."""


@inlined
def _times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], fma(a[0], b[1], a[1] * b[0])


@inlined
def _inverse(a: Complex) -> Complex:
    scale = 1.0 / fma(a[0], a[0], fma(a[1], a[1], 1e-30))
    return a[0] * scale, a[1] * scale * -1.0


@inlined
def _put(state: Array, at: int, value: Complex) -> None:
    store(state, at, value[0])
    store(state, at + 2 * WIDE, value[1])


@inlined
def _get(state: Array, at: int) -> Complex:
    return load_wide(state, at), load_wide(state, at + 2 * WIDE)


@subroutine
def _split(inputs: Array, width: int, parts: int, units: int, state: Array) -> None:
    zero = splat_like(0, load_wide(inputs, 0))
    _put(state, 0, (zero + 1.0, zero))
    _put(state, WIDE, (zero, zero))
    for unit in range(1, units):
        x = load_wide(inputs, unit * WIDE)
        ratio = exp(absolute(x) * -2.0)
        larger = 1.0 / (1.0 + ratio), zero
        smaller = larger[0] * ratio, zero
        if parts == 2:
            cos, sin = cos_sin(load_wide(inputs, (width + unit) * WIDE) * select(x > 0.0, -2.0, 2.0))
            larger = _inverse((fma(ratio, cos, 1.0), ratio * sin))
            smaller = _times(larger, (ratio * cos, ratio * sin))
        for part in range(parts):
            at = unit * _UNIT + 2 * part * WIDE
            store(state, at, select(x > 0.0, larger[part], smaller[part]))
            store(state, at + WIDE, select(x > 0.0, smaller[part], larger[part]))


@inlined
def _tabulate(parameters: Array, parts: int, first: int, second: int, relation: int, table: Array) -> None:
    """`exp(-2v)` and `exp(2v)` of each unit, then their imaginary parts."""
    stride = parameters.shape[1]
    width = stride // parts
    for unit in range(0, width, LANES):
        own, other = first * stride + unit, second * stride + unit
        down = exp(fma(load(parameters, other), relation, load(parameters, own)) * -2.0)
        up = 1.0 / down
        if parts == 2:
            cos, sin = cos_sin(
                fma(load(parameters, other + width), relation, load(parameters, own + width)) * 2.0
            )
            store(table, 2 * width + unit, down * sin * -1.0)
            store(table, 3 * width + unit, up * sin)
            down, up = down * cos, up * cos
        store(table, unit, down)
        store(table, width + unit, up)


@inlined
def _changes(table: Array, at: int, width: int, is_up: Vector) -> tuple[Vector, Vector]:
    low, high = item(table, at), item(table, at + width)
    return select(is_up, low, high), select(is_up, high, low)


@inlined
def _real_terms(state: Array, table: Array, unit: int, width: int, is_up: Vector) -> tuple[Vector, Vector]:
    for_up, for_down = _changes(table, unit, width, is_up)
    return load_wide(state, unit * _UNIT) * for_up, load_wide(state, unit * _UNIT + WIDE) * for_down


@inlined
def _complex_terms(
    state: Array, table: Array, unit: int, width: int, is_up: Vector
) -> tuple[Complex, Complex]:
    real, imaginary = _changes(table, unit, width, is_up), _changes(table, 2 * width + unit, width, is_up)
    return (
        _times(_get(state, unit * _UNIT), (real[0], imaginary[0])),
        _times(_get(state, unit * _UNIT + WIDE), (real[1], imaginary[1])),
    )


@inlined
def _ratio(
    state: Array, table: Array, width: int, parts: int, start: int, units: int, spin: Vector
) -> Complex:
    """What the tabulated move multiplies psi by."""
    is_up, product = spin > 0.0, (splat_like(1, spin), splat_like(0, spin))
    if parts == 1:
        for unit in range(start, units):
            a, b = _real_terms(state, table, unit, width, is_up)
            product = product[0] * (a + b), product[1]
    else:
        for unit in range(start, units):
            up, down = _complex_terms(state, table, unit, width, is_up)
            product = _times(product, (up[0] + down[0], up[1] + down[1]))
    return product


@inlined
def _apply(
    state: Array, table: Array, width: int, parts: int, units: int, spin: Vector, moved: Vector
) -> None:
    is_up = spin > 0.0
    if parts == 1:
        for unit in range(1, units):
            a, b = _real_terms(state, table, unit, width, is_up)
            scale, at = 1.0 / (a + b), unit * _UNIT
            store(state, at, select(moved, a * scale, load_wide(state, at)))
            store(state, at + WIDE, select(moved, b * scale, load_wide(state, at + WIDE)))
    else:
        for unit in range(1, units):
            up, down = _complex_terms(state, table, unit, width, is_up)
            inverse = _inverse((up[0] + down[0], up[1] + down[1]))
            for at, new in (
                (unit * _UNIT, _times(up, inverse)),
                (unit * _UNIT + WIDE, _times(down, inverse)),
            ):
                old = _get(state, at)
                _put(state, at, (select(moved, new[0], old[0]), select(moved, new[1], old[1])))


@inlined
def _accepts(weight: Vector, key: int, position: int) -> Vector:
    """The heat bath's choice of a state that is `weight` times as likely."""
    chance = uniform(key, load_wide(LANE_NUMBERS, 0) + position)
    return chance < weight * (1.0 - chance)


@subroutine
def _sweep_block(
    job: int,
    parts: int,
    all_parameters: Array,
    sizes: Array,
    all_rules: Array,
    partners: Array,
    all_spins: Array,
    keys: Array,
    index: int,
) -> None:
    chains, width = all_spins.shape[2], all_parameters.shape[2] // parts
    task, chain = divmod(job * WIDE, chains)
    parameters, rules, spins = all_parameters[task], all_rules[task], all_spins[task]
    sites, units, key = sizes[task, 0], sizes[task, 1], substream(keys[task], index)
    inputs, state, table = aligned(parts * width * WIDE), aligned(width * _UNIT), aligned(4 * width)
    compute_inputs(inputs, parameters, sites, (parts - 1) * width + (units + 3) // 4 * 4, spins, chain)
    for move in range(2, 3 * sites):
        # Row 0 holds the biases, so flipping the constant spin mirrors every hidden unit.
        site, turn = divmod(move, 3) if move > 2 else (0, 0)
        if move == 3 or (move == 2 and rules[MIRROR]):
            _split(inputs, width, parts, units, state)
        partner, relation = 0, 0
        if not rules[EXCHANGE if turn else FLIP if site else MIRROR]:
            continue
        spin = load_wide(spins, site * chains + chain)
        applies = spin == spin
        if turn:
            bits = random_bits(~key, move)
            partner = (
                partners[task, site, (bits >> 2) % PARTNERS] if bits & 3 else 1 + (bits >> 2) % (sites - 1)
            )
            relation = 1 if turn == 2 and rules[PAIR] else -1
            applies = spin * load_wide(spins, partner * chains + chain) == relation
            if partner == site or not any_lane(applies):
                continue
        _tabulate(parameters, parts, site, partner, relation, table)
        real, imaginary = _ratio(state, table, width, parts, 0 if site else 1, units, spin)
        weight = fma(real, real, imaginary * imaginary)
        if site == 0:
            weight *= exp((load_wide(inputs, 0) - parameters[0, 0]) * -4.0)
        moved = applies & _accepts(weight, key, (3 * site + turn) * chains + chain)
        if not any_lane(moved):
            continue
        sign = select(moved, -1.0, 1.0)
        if site == 0:
            for row in range(parts * width):
                x = load_wide(inputs, row * WIDE)
                store(inputs, row * WIDE, select(moved, 2 * parameters[0, row] - x, x))
            for at in range(chains + chain, sites * chains, chains):
                store(spins, at, load_wide(spins, at) * sign)
            continue
        store(spins, site * chains + chain, spin * sign)
        if turn:
            store(spins, partner * chains + chain, load_wide(spins, partner * chains + chain) * sign)
        _apply(state, table, width, parts, units, spin, moved)


@subroutine
def _measure_block(
    job: int,
    parts: int,
    all_parameters: Array,
    sizes: Array,
    starts: Array,
    entries: Array,
    amplitudes: Array,
    all_spins: Array,
    all_features: Array,
    all_values: Array,
    all_connected: Array,
) -> None:
    chains, width = all_spins.shape[2], all_parameters.shape[2] // parts
    task, chain = divmod(job * WIDE, chains)
    parameters, spins = all_parameters[task], all_spins[task]
    sites, units, features, values = sizes[task, 0], sizes[task, 1], all_features[task], all_values[task]
    inputs, state, table = aligned(parts * width * WIDE), aligned(width * _UNIT), aligned(4 * width)
    compute_inputs(inputs, parameters, sites, (parts - 1) * width + (units + 3) // 4 * 4, spins, chain)
    _split(inputs, width, parts, units, state)
    spin = load_wide(spins, chain)
    zero = splat_like(0, spin)
    for unit in range(width):
        tanh, at = (zero, zero), unit * parts * chains + chain
        if unit < units:
            up, down = _get(state, unit * _UNIT), _get(state, unit * _UNIT + WIDE)
            tanh = up[0] - down[0], up[1] - down[1]
        store(features, at, tanh[0])
        if parts == 2:
            store(features, at + chains, tanh[1])
            store(features, at + 2 * width * chains, tanh[1] * -1.0)
            store(features, at + (2 * width + 1) * chains, tanh[0])
    move, ratio, connected = (0, 0, 0), (spin, zero), zero
    for entry in range(starts[task], starts[task + 1]):
        first, second, relation = entries[entry, 0] + 0, entries[entry, 1] + 0, entries[entry, 2] + 0
        if (first, second, relation) != move:
            move, spin = (first, second, relation), load_wide(spins, first * chains + chain)
            _tabulate(parameters, parts, first, second, relation, table)
            ratio = _ratio(state, table, width, parts, 0, units, spin)
            weight = fma(ratio[0], ratio[0], ratio[1] * ratio[1])
            if relation:
                applies = spin * load_wide(spins, second * chains + chain) == relation
                weight = select(applies, weight, 1.0)
                ratio = select(applies, ratio[0], 0.0), select(applies, ratio[1], 0.0)
            connected += weight
        signs = load_wide(spins, entries[entry, 3] * chains + chain)
        signs *= load_wide(spins, entries[entry, 4] * chains + chain)
        term = _times(ratio, (signs * amplitudes[entry, 0], signs * spin * amplitudes[entry, 1]))
        at = entries[entry, 5] * parts * chains + chain
        store(values, at, load_wide(values, at) + term[0])
        if parts == 2:
            store(values, at + chains, load_wide(values, at + chains) + term[1])
    store(all_connected[task], chain, connected)


@subroutine
def _evolve_block(
    job: int,
    parts: int,
    all_parameters: Array,
    sizes: Array,
    starts: Array,
    entries: Array,
    amplitudes: Array,
    all_spins: Array,
    keys: Array,
    index: int,
    duration: float,
) -> None:
    chains, width = all_spins.shape[2], all_parameters.shape[2] // parts
    task, chain = divmod(job * WIDE, chains)
    parameters, spins = all_parameters[task], all_spins[task]
    sites, units, key = sizes[task, 0], sizes[task, 1], substream(keys[task], index)
    inputs, state, table = aligned(parts * width * WIDE), aligned(width * _UNIT), aligned(4 * width)
    compute_inputs(inputs, parameters, sites, (parts - 1) * width + (units + 3) // 4 * 4, spins, chain)
    _split(inputs, width, parts, units, state)
    element = zero = splat_like(0, load_wide(spins, chain))
    for entry in range(starts[task], starts[task + 1]):
        first, second, relation = entries[entry, 0] + 0, entries[entry, 1] + 0, entries[entry, 2] + 0
        if first == 0:
            continue
        signs = load_wide(spins, entries[entry, 3] * chains + chain)
        element += signs * load_wide(spins, entries[entry, 4] * chains + chain) * amplitudes[entry, 0]
        after = min(entry + 1, starts[task + 1] - 1)
        following = entries[after, 0] + 0, entries[after, 1] + 0, entries[after, 2] + 0
        if after > entry and following == (first, second, relation):
            continue
        spin, other = load_wide(spins, first * chains + chain), load_wide(spins, second * chains + chain)
        _tabulate(parameters, parts, first, second, relation, table)
        real, imaginary = _ratio(state, table, width, parts, 0, units, spin)
        weight = minimum(maximum(fma(real, real, imaginary * imaginary), 1e-30), 1e30)
        ratio = absolute(real) + 1e-15 if parts == 1 else exp(log(weight) * 0.5)
        relaxed, element = 1.0 - exp(element * (ratio + 1.0 / ratio) * duration), zero
        chance = uniform(key, load_wide(LANE_NUMBERS, 0) + ((entry - starts[task]) * chains + chain))
        moved = chance * (1.0 + weight) < relaxed * weight
        if relation:
            moved = moved & (spin * other == relation)
        if any_lane(moved):
            sign = select(moved, -1.0, 1.0)
            store(spins, first * chains + chain, spin * sign)
            if second:
                store(spins, second * chains + chain, other * sign)
            _apply(state, table, width, parts, units, spin, moved)


@kernel
def _sweep(jobs: int, *arguments: Any) -> None:
    in_threads(_sweep_block, jobs, arguments, True)


@kernel
def _measure(jobs: int, *arguments: Any) -> None:
    in_threads(_measure_block, jobs, arguments, True)


@kernel
def _evolve(jobs: int, *arguments: Any) -> None:
    in_threads(_evolve_block, jobs, arguments, True)


def sweep(
    parameters: Tensor,
    parts: int,
    sizes: Tensor,
    rules: Tensor,
    partners: Tensor,
    spins: Tensor,
    keys: Tensor,
    first: Counter,
    count: int,
) -> None:
    arrays = [tensor.numpy() for tensor in (parameters, sizes, rules, partners, spins, keys)]
    for index in range(int(first), int(first) + count):
        _sweep(len(spins) * spins.shape[2] // WIDE, parts, *arrays, index)


def measure(
    parameters: Tensor,
    parts: int,
    sizes: Tensor,
    starts: Tensor,
    entries: Tensor,
    amplitudes: Tensor,
    slots: int,
    spins: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    tasks, chains = len(spins), spins.shape[2]
    features = torch.empty(tasks, parameters.shape[2], parts * chains)
    outputs = features, torch.zeros(tasks, slots, parts * chains), torch.empty(tasks, chains)
    arrays = (tensor.numpy() for tensor in (sizes, starts, entries, amplitudes, spins, *outputs))
    _measure(tasks * chains // WIDE, parts, parameters.numpy(), *arrays)
    return outputs


def evolve(
    parameters: Tensor,
    parts: int,
    sizes: Tensor,
    starts: Tensor,
    entries: Tensor,
    amplitudes: Tensor,
    spins: Tensor,
    keys: Tensor,
    index: int,
    duration: float,
) -> None:
    arrays = (tensor.numpy() for tensor in (parameters, sizes, starts, entries, amplitudes, spins, keys))
    _evolve(len(spins) * spins.shape[2] // WIDE, parts, *arrays, index, duration)

"""The kernels for Pauli Hamiltonians on GPUs. `reference` gives the signatures, `rbm.gpu` the layout.

The hidden inputs are `x + iy`. With `e = exp(-2 |x|)`, a unit's factor is

    2 cosh(x + iy) = exp |x| * ((1 + e) cos y + i sign(x) (1 - e) sin y)

and a real network leaves out all that has to do with y.
"""

import triton.language as tl
from torch import Tensor

from metavmc.engine.kernels.backends import Counter
from metavmc.engine.kernels.gpu_streams import random_bits, substream, uniform
from metavmc.engine.kernels.jit import jit
from metavmc.engine.kernels.pauli import reference
from metavmc.engine.kernels.rbm.gpu import (
    accepts,
    decay,
    hidden_inputs,
    log_cosh,
    on_device,
    share,
    tanh,
    tiling,
)

_MIRROR, _FLIP = tl.constexpr(reference.MIRROR), tl.constexpr(reference.FLIP)
_EXCHANGE, _PAIR = tl.constexpr(reference.EXCHANGE), tl.constexpr(reference.PAIR)
_PARTNERS = tl.constexpr(reference.PARTNERS)


@jit
def _bracket(x: tl.tensor, y: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    e = decay(x)
    return (1 + e) * tl.cos(y), tl.where(x < 0, e - 1, 1 - e) * tl.sin(y)


@jit
def _log_sizes(x: tl.tensor, y: tl.tensor, unit: tl.tensor, PARTS: tl.constexpr) -> tl.tensor:
    """Each unit's share of `log |psi|`."""
    if PARTS == 1:
        logs = log_cosh(x)
    else:
        e, cos = decay(x), tl.cos(y)
        logs = tl.abs(x) + 0.5 * tl.log((1 - e) * (1 - e) + 4 * e * cos * cos + 1e-30)
    return tl.where(unit == 0, x, logs)


@jit
def _angle(real: tl.tensor, imaginary: tl.tensor) -> tl.tensor:
    """`atan2`, by a Chebyshev fit that is good to 2e-8."""
    a, b = tl.abs(real), tl.abs(imaginary)
    slope = tl.minimum(a, b) / (tl.maximum(a, b) + 1e-30)
    s = slope * slope
    fit = ((0.00276628348 * s - 0.015731249) * s + 0.0421376235) * s - 0.0745685481
    fit = (((fit * s + 0.106183706) * s - 0.141977978) * s + 0.19991872) * s - 0.333330367
    angle = (fit * s + 0.999999982) * slope
    angle = tl.where(b > a, 1.570796327 - angle, angle)
    angle = tl.where(real < 0, 3.141592654 - angle, angle)
    return tl.where(imaginary < 0, -angle, angle)


@jit
def _flipped(
    inputs: tl.tensor,
    weights: tl.tensor,
    stride: tl.tensor,
    used: tl.tensor,
    first: tl.tensor,
    first_spin: tl.tensor,
    second: tl.tensor,
    second_spin: tl.tensor,
) -> tl.tensor:
    """The inputs after two sites flip. A second site of 0 is none."""
    change = first_spin * tl.load(weights + first * stride, used, 0.0)
    return inputs - 2 * (change + second_spin * tl.load(weights + second * stride, used & (second > 0), 0.0))


@jit(do_not_specialize=["height", "count"])
def _sweep(
    parameters: tl.tensor,
    sizes: tl.tensor,
    rules: tl.tensor,
    partners: tl.tensor,
    spins: tl.tensor,
    keys: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    chains: tl.tensor,
    PARTS: tl.constexpr,
    UNITS: tl.constexpr,
    CHAINS: tl.constexpr,
) -> None:
    task, chain, unit = share(chains, CHAINS, UNITS)
    stride = PARTS * width
    used, sites = unit < width, tl.load(sizes + 2 * task).to(tl.int32)
    weights, own = parameters + task * height * stride + unit, spins + task * height * chains + chain
    flips, exchanges = tl.load(rules + 4 * task + _FLIP) != 0, tl.load(rules + 4 * task + _EXCHANGE) != 0
    last_relation = tl.where(tl.load(rules + 4 * task + _PAIR) != 0, 1.0, -1.0)
    x = hidden_inputs(weights, stride, used, own, chains, sites)
    y = hidden_inputs(weights + width, stride, used, own, chains, sites) if PARTS == 2 else x
    logs = _log_sizes(x, y, unit, PARTS)
    for index in range(count):
        key = substream(tl.load(keys + task), tl.load(first) + index)
        if tl.load(rules + 4 * task + _MIRROR) != 0:
            new_x = 2 * tl.load(weights, used, 0.0) - x
            new_y = 2 * tl.load(weights + width, used, 0.0) - y if PARTS == 2 else new_x
            new_logs = _log_sizes(new_x, new_y, unit, PARTS)
            moved = accepts(tl.sum(new_logs - logs, 1, keep_dims=True), key, chain)
            x, y, logs = tl.where(moved, new_x, x), tl.where(moved, new_y, y), tl.where(moved, new_logs, logs)
            for row in range(1, sites):
                old = tl.load(own + row * chains)
                tl.debug_barrier()
                tl.store(own + row * chains, -old, moved)
            tl.debug_barrier()
        for move in range(3, 3 * sites):
            site, turn, bits = move // 3, move % 3, random_bits(~key, move)
            drawn = (bits >> 2).to(tl.int32)
            listed = tl.load(partners + (task * height + site) * _PARTNERS + drawn % _PARTNERS)
            partner = tl.where((bits & 3) != 0, listed, 1 + drawn % (sites - 1))
            partner = tl.where(turn == 0, 0, partner)
            if tl.where(turn == 0, flips, exchanges & (partner != site)):
                spin, other = tl.load(own + site * chains), tl.load(own + partner * chains)
                new_x = _flipped(x, weights, stride, used, site, spin, partner, other)
                new_y = (
                    _flipped(y, weights + width, stride, used, site, spin, partner, other)
                    if PARTS == 2
                    else new_x
                )
                new_logs = _log_sizes(new_x, new_y, unit, PARTS)
                moved = accepts(tl.sum(new_logs - logs, 1, keep_dims=True), key, move * chains + chain)
                moved &= (turn == 0) | (spin * other == tl.where(turn == 2, last_relation, -1.0))
                x, y = tl.where(moved, new_x, x), tl.where(moved, new_y, y)
                logs = tl.where(moved, new_logs, logs)
                tl.debug_barrier()  # Every thread has read the old spins.
                tl.store(own + site * chains, -spin, moved)
                tl.store(own + partner * chains, -other, moved & (turn != 0))
                tl.debug_barrier()


@jit(do_not_specialize=["height", "slots"])
def _measure(
    parameters: tl.tensor,
    sizes: tl.tensor,
    starts: tl.tensor,
    entries: tl.tensor,
    amplitudes: tl.tensor,
    spins: tl.tensor,
    features: tl.tensor,
    values: tl.tensor,
    all_connected: tl.tensor,
    slots: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    chains: tl.tensor,
    PARTS: tl.constexpr,
    UNITS: tl.constexpr,
    CHAINS: tl.constexpr,
) -> None:
    task, chain, unit = share(chains, CHAINS, UNITS)
    stride, columns = PARTS * width, PARTS * chains
    used, sites = unit < width, tl.load(sizes + 2 * task).to(tl.int32)
    weights, own = parameters + task * height * stride + unit, spins + task * height * chains + chain
    x = hidden_inputs(weights, stride, used, own, chains, sites)
    y = hidden_inputs(weights + width, stride, used, own, chains, sites) if PARTS == 2 else x
    logs, places = _log_sizes(x, y, unit, PARTS), features + (task * stride + unit) * columns + chain
    if PARTS == 1:
        tl.store(places, tl.where(unit == 0, 1.0, tanh(x)), used)
    else:
        e = decay(x)
        a, b = _bracket(x, y)
        scale = 1 / (a * a + b * b + 1e-30)
        real = tl.where(unit == 0, 1.0, tl.where(x < 0, e - 1, 1 - e) * (1 + e) * scale)
        imaginary = tl.where(unit == 0, 0.0, 2 * e * tl.sin(2 * y) * scale)
        tl.store(places, real, used)
        tl.store(places + chains, imaginary, used)
        tl.store(places + width * columns, -imaginary, used)
        tl.store(places + width * columns + chains, real, used)
    size, phase = tl.full((CHAINS, 1), 1.0, tl.float32), tl.zeros((CHAINS, 1), tl.float32)
    connected, last_first, last_second, last_relation = tl.zeros((CHAINS, 1), tl.float32), 0, 0, 0
    for entry in range(tl.load(starts + task), tl.load(starts + task + 1)):
        row = entries + 6 * entry
        first, second, relation = tl.load(row), tl.load(row + 1), tl.load(row + 2)
        spin, other = tl.load(own + first * chains), tl.load(own + second * chains)
        if (first != last_first) | (second != last_second):
            new_x = _flipped(x, weights, stride, used, first, spin, second, other)
            new_y = (
                _flipped(y, weights + width, stride, used, first, spin, second, other)
                if PARTS == 2
                else new_x
            )
            size = tl.exp(tl.sum(_log_sizes(new_x, new_y, unit, PARTS) - logs, 1, keep_dims=True))
            if PARTS == 2:
                c, d = _bracket(new_x, new_y)
                turns = tl.where(unit == 0, new_y - y, _angle(c * a + d * b, d * a - c * b))
                phase = tl.sum(turns, 1, keep_dims=True)
        applies = (relation == 0) | (spin * other == relation)
        if (first != last_first) | (second != last_second) | (relation != last_relation):
            connected += tl.where(applies, size * size, 1.0)
        last_first, last_second, last_relation = first, second, relation
        signs = tl.load(own + tl.load(row + 3) * chains) * tl.load(own + tl.load(row + 4) * chains)
        term = tl.where(applies, signs * size, 0.0)
        amplitude, at = (
            tl.load(amplitudes + 2 * entry),
            values + (task * slots + tl.load(row + 5)) * columns + chain,
        )
        # One thread makes all of a chain's additions, so their order is fixed, and nothing waits for them.
        if PARTS == 1:
            tl.atomic_add(at, term * amplitude, sem="relaxed")
        else:
            cos, sin, twist = tl.cos(phase), tl.sin(phase), spin * tl.load(amplitudes + 2 * entry + 1)
            tl.atomic_add(at, term * (amplitude * cos - twist * sin), sem="relaxed")
            tl.atomic_add(at + chains, term * (amplitude * sin + twist * cos), sem="relaxed")
    tl.store(all_connected + task * chains + chain, connected)


@jit(do_not_specialize=["height", "index"])
def _evolve(
    parameters: tl.tensor,
    sizes: tl.tensor,
    starts: tl.tensor,
    entries: tl.tensor,
    amplitudes: tl.tensor,
    spins: tl.tensor,
    keys: tl.tensor,
    index: tl.tensor,
    duration: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    chains: tl.tensor,
    PARTS: tl.constexpr,
    UNITS: tl.constexpr,
    CHAINS: tl.constexpr,
) -> None:
    task, chain, unit = share(chains, CHAINS, UNITS)
    stride = PARTS * width
    used, sites = unit < width, tl.load(sizes + 2 * task).to(tl.int32)
    weights, own = parameters + task * height * stride + unit, spins + task * height * chains + chain
    x = hidden_inputs(weights, stride, used, own, chains, sites)
    y = hidden_inputs(weights + width, stride, used, own, chains, sites) if PARTS == 2 else x
    logs, key = _log_sizes(x, y, unit, PARTS), substream(tl.load(keys + task), tl.load(index))
    begin, end = tl.load(starts + task), tl.load(starts + task + 1)
    element = tl.zeros((CHAINS, 1), tl.float32)
    for entry in range(begin, end):
        row = entries + 6 * entry
        first, second, relation = tl.load(row), tl.load(row + 1), tl.load(row + 2)
        signs = tl.load(own + tl.load(row + 3) * chains) * tl.load(own + tl.load(row + 4) * chains)
        element += tl.where(first > 0, signs * tl.load(amplitudes + 2 * entry), 0.0)
        more = entry + 1 < end
        is_last = (tl.load(row + 6, more, -1) != first) | (tl.load(row + 7, more, -1) != second)
        if (first > 0) & (is_last | (tl.load(row + 8, more, 0) != relation)):
            spin, other = tl.load(own + first * chains), tl.load(own + second * chains)
            new_x = _flipped(x, weights, stride, used, first, spin, second, other)
            new_y = (
                _flipped(y, weights + width, stride, used, first, spin, second, other)
                if PARTS == 2
                else new_x
            )
            new_logs = _log_sizes(new_x, new_y, unit, PARTS)
            ratio = tl.exp(tl.minimum(tl.maximum(tl.sum(new_logs - logs, 1, keep_dims=True), -34.0), 34.0))
            relaxed = 1 - tl.exp(duration * element * (ratio + 1 / ratio))
            chance = uniform(key, (entry - begin).to(tl.int32) * chains + chain)
            moved = chance * (1 + ratio * ratio) < relaxed * ratio * ratio
            moved &= (relation == 0) | (spin * other == relation)
            x, y = tl.where(moved, new_x, x), tl.where(moved, new_y, y)
            logs, element = tl.where(moved, new_logs, logs), tl.zeros((CHAINS, 1), tl.float32)
            tl.debug_barrier()  # Every thread has read the old spins.
            tl.store(own + first * chains, -spin, moved)
            tl.store(own + second * chains, -other, moved & (second > 0))
            tl.debug_barrier()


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
    (tasks, height, chains), width = spins.shape, parameters.shape[2] // parts
    tile = tiling(width, chains, parts)
    tensors = parameters.contiguous(), sizes, rules, partners, spins, keys, on_device(first, keys)
    _sweep[(tasks * chains // tile["CHAINS"],)](*tensors, count, height, width, chains, parts, **tile)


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
    (tasks, height, chains), width = spins.shape, parameters.shape[2] // parts
    features, tile = spins.new_empty(tasks, parts * width, parts * chains), tiling(width, chains, parts)
    outputs = features, spins.new_zeros(tasks, slots, parts * chains), spins.new_empty(tasks, chains)
    tensors = parameters.contiguous(), sizes, starts, entries, amplitudes, spins.contiguous(), *outputs
    _measure[(tasks * chains // tile["CHAINS"],)](*tensors, slots, height, width, chains, parts, **tile)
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
    (tasks, height, chains), width = spins.shape, parameters.shape[2] // parts
    tile = tiling(width, chains, parts)
    tensors = parameters.contiguous(), sizes, starts, entries, amplitudes, spins, keys, on_device(index, keys)
    _evolve[(tasks * chains // tile["CHAINS"],)](*tensors, duration, height, width, chains, parts, **tile)

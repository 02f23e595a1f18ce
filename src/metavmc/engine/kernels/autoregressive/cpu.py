"""Autoregressive drawing on the CPU, for `WIDE` states at a time. See `layers`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels import simd
from metavmc.engine.kernels.autoregressive import reference
from metavmc.engine.kernels.autoregressive.layers import Draw, SiteNetworks
from metavmc.engine.kernels.simd import WIDE, Vector, fma, inlined, item, kernel, load_wide, select, store
from metavmc.engine.kernels.simd_math import absolute, exp, log, substream, uniform

if TYPE_CHECKING:
    from metavmc.engine.kernels.arrays import Reals, States

Floats = NDArray[np.float32]
Arrays = tuple[Any, ...]
"""The fields of one of the `layers`."""

_LANE_NUMBERS = np.arange(WIDE, dtype=np.uint32)


@inlined
def _vectors(count: int) -> Floats:
    """Zeros that start on a cache line."""
    raw = np.zeros((count + 1) * WIDE, np.float32)
    return raw[-np.int64(raw.ctypes.data) % 64 // 4 :]


@inlined
def _dot(weights: Floats, row: int, vectors: Floats, start: int, count: int) -> Vector:
    """The sum of `count` vectors from number `start` on, each times a weight from the flat index `row` on."""
    a = b = c = d = simd.zeros(np.float32, 32)
    for k in range(0, count - 3, 4):
        place = (start + k) * WIDE
        a = fma(item(weights, row + k), load_wide(vectors, place), a)
        b = fma(item(weights, row + k + 1), load_wide(vectors, place + WIDE), b)
        c = fma(item(weights, row + k + 2), load_wide(vectors, place + 2 * WIDE), c)
        d = fma(item(weights, row + k + 3), load_wide(vectors, place + 3 * WIDE), d)
    for k in range(count & -4, count):
        a = fma(item(weights, row + k), load_wide(vectors, (start + k) * WIDE), a)
    return (a + b) + (c + d)


@inlined
def _tanh(x: Vector) -> Vector:
    return 1.0 - 2.0 / (1.0 + exp(x + x))


@inlined
def _log_sigmoid(x: Vector) -> Vector:
    return simd.minimum(x, 0.0) - log(1.0 + exp(0.0 - absolute(x)))


@inlined
def _settle(
    logits: Floats,
    channels: int,
    values: States,
    site: int,
    tile: int,
    draws: tuple[int, int, int],
    out: Reals,
) -> None:
    """Draw or read one site of the states from `tile` on, and replace its logits by its inputs.

    The vector after the logits is scratch. `draws` is `first`, `scored` and `key`.
    """
    (first, scored, key), spare = draws, channels * WIDE
    lanes, numbers = min(WIDE, len(values) - tile), load_wide(_LANE_NUMBERS, 0) + tile
    given = lanes if site < first else max(0, min(lanes, scored - tile))
    noise, top = uniform(key, numbers + site * len(values)), load_wide(logits, 0)
    if channels == 1:
        total = 1.0 + exp(0.0 - absolute(top))
        chosen = select(noise * total < select(top > 0.0, 1.0, exp(top)), 0.0, 1.0)
    else:
        total = running = chosen = simd.zeros(np.float32, 32)
        for color in range(1, channels):
            top = simd.maximum(top, load_wide(logits, color * WIDE))
        for color in range(channels):
            total += exp(load_wide(logits, color * WIDE) - top)
        for color in range(channels - 1):
            running += exp(load_wide(logits, color * WIDE) - top)
            chosen += select(running <= noise * total, 1.0, 0.0)
    store(logits, spare, chosen)
    for lane in range(np.uint64(given), np.uint64(lanes)):
        values[np.uint64(tile) + lane, np.uint64(site)] = np.int8(item(logits, spare + np.int64(lane)))
    if given:
        for lane in range(np.uint64(given)):
            logits[np.uint64(spare) + lane] = values[np.uint64(tile) + lane, np.uint64(site)]
        chosen = load_wide(logits, spare)
    if channels == 1:
        spins = 1.0 - 2.0 * chosen
        own = simd.minimum(top * spins, 0.0)
        store(logits, 0, spins)
    else:
        own = 0.0 * top
        for color in range(channels):
            logit = load_wide(logits, color * WIDE)
            own += select(chosen == color, logit - top, 0.0 * logit)
            store(logits, color * WIDE, select(chosen == color, 1.0, 0.0))
    if site >= first:
        store(logits, spare, own - log(total) + 0.0 * top)  # An overflow must show in the result.
        for lane in range(np.uint64(lanes)):
            out[np.uint64(tile) + lane] += item(logits, spare + np.int64(lane))


@kernel
def _masked(network: Arrays, channels: int, values: States, draws: tuple[int, int, int]) -> Reals:
    widths, weights, biases, slopes = network
    n, depth, planes = values.shape[1], len(widths) - 1, channels // widths[0]
    plane_size = n * widths[:-1].sum()
    units, logits, out = _vectors(planes * plane_size), _vectors(channels + 1), np.zeros(len(values))
    for tile in range(0, len(values), WIDE):
        for site in range(n):
            for plane in range(planes):
                matrix, bias, below = 0, 0, plane * plane_size
                for layer in range(depth):
                    inputs, outputs = n * widths[layer], np.int64(widths[layer + 1])
                    seen = (site + (layer > 0)) * widths[layer]
                    for unit in range(site * outputs, (site + 1) * outputs):
                        sums = _dot(weights, matrix + unit * inputs, units, below, seen) + item(
                            biases, bias + unit
                        )
                        if layer == depth - 1:
                            store(logits, (plane + unit - site * outputs) * WIDE, sums)
                        else:
                            active = select(sums > 0.0, sums, sums * item(slopes, bias + unit))
                            store(units, (below + inputs + unit) * WIDE, active)
                    matrix, bias, below = matrix + inputs * n * outputs, bias + n * outputs, below + inputs
            _settle(logits, channels, values, site, tile, draws, out)
            for channel in range(channels):
                place = channel * plane_size + site if planes > 1 else site * channels + channel
                store(units, place * WIDE, load_wide(logits, channel * WIDE))
    return out


@kernel
def _frontier(network: Arrays, channels: int, values: States, draws: tuple[int, int, int]) -> Reals:
    starts, later, couplings, fields, watched, weights, biases, readout, gain = network
    n, units, reach = weights.shape
    local, seen, logits = _vectors(n * channels), _vectors(reach), _vectors(channels + 1)
    out = np.zeros(len(values))
    for tile in range(0, len(values), WIDE):
        for place in range(n * channels):
            store(local, place * WIDE, simd.zeros(np.float32, 32) + fields[place // channels])
        for site in range(n):
            for channel in range(channels):
                for k in range(reach):
                    place = item(watched, site * reach + k) * channels + channel
                    store(seen, k * WIDE, load_wide(local, place * WIDE))
                logit = load_wide(local, (site * channels + channel) * WIDE) * item(gain, 0)
                for unit in range(units):
                    row = site * units + unit
                    sums = _dot(weights, row * reach, seen, 0, reach) + item(biases, row)
                    if unit:
                        sums = _tanh(sums) * item(readout, row - site - 1)
                    logit += sums
                store(logits, channel * WIDE, logit)
            _settle(logits, channels, values, site, tile, draws, out)
            for edge in range(starts[site], starts[site + 1]):
                for channel in range(channels):
                    place = (item(later, edge) * channels + channel) * WIDE
                    pushed = load_wide(logits, channel * WIDE) * item(couplings, edge)
                    store(local, place, load_wide(local, place) + pushed)
    return out


@kernel
def _frontier_gradient(
    network: Arrays, spins: Floats, factors: Floats, first: int
) -> tuple[Floats, Floats, Floats]:
    starts, later, couplings, fields, watched, weights, biases, readout, gain = network
    (n, units, reach), tiles, zero = weights.shape, len(factors) // WIDE, simd.zeros(np.float32, 32)
    local, seen = _vectors(n * tiles), _vectors(tiles * reach)
    slopes, outputs = _vectors(units * tiles), _vectors(units * tiles)
    by_weight, by_bias, by_readout = np.zeros_like(weights), np.zeros_like(biases), np.zeros_like(readout)
    for place in range(n * tiles):
        store(local, place * WIDE, zero + fields[place // tiles])
    for site in range(n):
        for tile in range(tiles):
            for k in range(reach):
                place = item(watched, site * reach + k) * tiles + tile
                store(seen, (tile * reach + k) * WIDE, load_wide(local, place * WIDE))
            logit, spin = (
                load_wide(local, (site * tiles + tile) * WIDE) * item(gain, 0),
                load_wide(spins, (site * tiles + tile) * WIDE),
            )
            for unit in range(units):
                row = site * units + unit
                sums = _dot(weights, row * reach, seen, tile * reach, reach) + item(biases, row)
                if unit:
                    active = _tanh(sums)
                    store(outputs, (unit * tiles + tile) * WIDE, active)
                    sums = active * item(readout, row - site - 1)
                logit += sums
            error = load_wide(factors, tile * WIDE) * spin / (1.0 + exp(logit * spin))
            store(slopes, tile * WIDE, error)
            for unit in range(1, units):
                place = (unit * tiles + tile) * WIDE
                active = load_wide(outputs, place)
                store(outputs, place, error * active)
                store(slopes, place, error * (1.0 - active * active) * readout[site, unit - 1])
            for edge in range(starts[site], starts[site + 1]):
                place = (item(later, edge) * tiles + tile) * WIDE
                store(local, place, load_wide(local, place) + spin * item(couplings, edge))
        for unit in range(units if site >= first else 0):
            bias = output = zero
            for place in range(unit * tiles * WIDE, (unit + 1) * tiles * WIDE, WIDE):
                bias, output = bias + load_wide(slopes, place), output + load_wide(outputs, place)
            by_bias[site, unit] = simd.total(bias)
            if unit:
                by_readout[site, unit - 1] = simd.total(output)
            for k in range(reach):
                sums = zero
                for tile in range(tiles):
                    slope = load_wide(slopes, (unit * tiles + tile) * WIDE)
                    sums = fma(slope, load_wide(seen, (tile * reach + k) * WIDE), sums)
                by_weight[site, unit, k] = simd.total(sums)
    return by_weight, by_bias, by_readout


@kernel
def _running_sum(network: Arrays, channels: int, values: States, draws: tuple[int, int, int]) -> Reals:
    inward, start, outward, biases = network
    (n, width, _), out = inward.shape, np.zeros(len(values))
    sums, hidden, logits = _vectors(width), _vectors(width), _vectors(channels + 1)
    for tile in range(0, len(values), WIDE):
        for unit in range(width):
            store(sums, unit * WIDE, simd.zeros(np.float32, 32) + item(start, unit))
        for site in range(n):
            for place in range(0, width * WIDE, WIDE):
                store(hidden, place, 1.0 / (1.0 + exp(0.0 - load_wide(sums, place))) - 0.5)
            for channel in range(channels):
                row = site * channels + channel
                store(
                    logits, channel * WIDE, _dot(outward, row * width, hidden, 0, width) + item(biases, row)
                )
            _settle(logits, channels, values, site, tile, draws, out)
            for unit in range(width):
                added = _dot(inward, (site * width + unit) * channels, logits, 0, channels)
                store(sums, unit * WIDE, load_wide(sums, unit * WIDE) + added)
    return out


@kernel
def _table(network: Arrays, channels: int, values: States, draws: tuple[int, int, int]) -> Reals:
    (table,), logits, out = network, _vectors(2), np.zeros(len(values))
    for tile in range(0, len(values), WIDE):
        downs = np.zeros(WIDE, np.intp)
        for site in range(len(table)):
            for lane in range(WIDE):
                logits[lane] = table[site, downs[lane]]
            _settle(logits, channels, values, site, tile, draws, out)
            for lane in range(WIDE):
                downs[lane] += logits[lane] < 0
    return out


@kernel
def _nested_sigmoids(network: Arrays, channels: int, values: States, draws: tuple[int, int, int]) -> Reals:
    couplings, fields, own, biases, slopes, shifts, readout = network
    n, pairs, out = len(fields), slopes.shape[2], np.zeros(len(values))
    local, logits = _vectors(n), _vectors(2)
    for tile in range(0, len(values), WIDE):
        pair = 0
        for site in range(n):
            store(local, site * WIDE, simd.zeros(np.float32, 32) + item(fields, site))
        for site in range(n):
            logit = load_wide(local, site * WIDE) * item(own, site) + item(biases, site)
            for later in range(site + 1, n):
                up = load_wide(local, later * WIDE)
                down = 0.0 - up
                for place in range(pair, slopes.size, 2 * pairs):
                    up = _log_sigmoid(up * item(slopes, place) + item(shifts, place))
                    down = _log_sigmoid(down * item(slopes, place + pairs) + item(shifts, place + pairs))
                logit += up * item(readout, pair) + down * item(readout, pair + pairs)
                pair += 1
            store(logits, 0, logit)
            _settle(logits, channels, values, site, tile, draws, out)
            for later in range(site + 1, n):
                pushed = load_wide(logits, 0) * item(couplings, site * n + later)
                store(local, later * WIDE, load_wide(local, later * WIDE) + pushed)
    return out


@kernel
def _uniforms(key: int, count: int) -> Reals:
    out = np.empty(count)
    for place in range(count):
        out[place] = ((substream(key, place) & (2**52 - 1)) + 0.5) * 2.0**-52
    return out


def uniforms(key: Tensor, count: int) -> Tensor:
    return torch.from_numpy(_uniforms(int(key), count))


def _arrays(parts: Iterable[Tensor | tuple[int, ...]]) -> Arrays:
    return tuple(part.numpy() if isinstance(part, Tensor) else np.array(part) for part in parts)


def _on_tensors(compiled: Callable[..., Reals]) -> Draw[Arrays]:
    def draw(network: Arrays, channels: int, values: Tensor, first: int, scored: int, key: Tensor) -> Tensor:
        return torch.from_numpy(
            compiled(_arrays(network), channels, values.numpy(), (first, scored, int(key)))
        )

    return draw


masked, frontier, running_sum, table, nested_sigmoids = map(
    _on_tensors, (_masked, _frontier, _running_sum, _table, _nested_sigmoids)
)
# These are mostly products of matrices, which torch does as fast.
graph_rounds, attention = reference.graph_rounds, reference.attention


def frontier_gradient(
    network: SiteNetworks, spins: Tensor, factors: Tensor, first: int
) -> tuple[Tensor, ...]:
    """Of `sum(factors * ln g)` by `weights`, `biases` and `readout`, for float32 `spins` (site, state).

    It keeps one site's activations in the cache. Other devices take the gradient from autograd.
    """
    padding = 0, -len(factors) % WIDE
    padded = _arrays(torch.nn.functional.pad(each, padding).contiguous() for each in (spins, factors))
    return tuple(map(torch.from_numpy, _frontier_gradient(_arrays(network), padded[0], padded[1], first)))

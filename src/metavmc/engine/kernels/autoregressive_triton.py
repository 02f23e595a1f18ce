"""Autoregressive drawing on a GPU. See `autoregressive_layers` for the arguments.

One program draws one state from its first site to its last, so a draw is one launch. What a program keeps of
the earlier sites is in its registers, or in a row of `scratch` that no other program touches. A barrier
follows each store to that row, since other threads of the program read it.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton import next_power_of_2

from metavmc.engine.kernels.autoregressive_layers import (
    Attention,
    GraphRounds,
    Masked,
    NestedSigmoids,
    RunningSum,
    SiteNetworks,
    Table,
)
from metavmc.engine.kernels.streams_triton import substream, uniform

_TILE = 1024
"""The numbers that four warps load at once."""

_drawing = triton.jit(
    do_not_specialize=["n", "channels", "first", "scored", "depth", "width", "units", "reach", "rows"],
    do_not_specialize_on_alignment=["values"],
)
"""Sizes differ from block to block of one problem, and must not cost a compilation each."""


@triton.jit(do_not_specialize=["count"])
def _uniforms(key, out, count, BLOCK: tl.constexpr):
    places = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    bits = substream(tl.load(key), places) & (2**52 - 1)
    tl.store(out + places, (bits.to(tl.float64) + 0.5) * 2.0**-52, places < count)


def uniforms(key: Tensor, count: int) -> Tensor:
    out = torch.empty(count, dtype=torch.float64, device=key.device)
    _uniforms[triton.cdiv(count, _TILE),](key, out, count, _TILE)
    return out


def _launch(
    kernel: Any, draws: tuple[Any, ...], floats: int, *arguments: Any, warps: int = 4, **constants: Any
) -> Tensor:
    """`draws` are the five common arguments, and `floats` is the length of a row of `scratch`."""
    channels, values, first, scored, key = draws
    states, n = values.shape
    logs = torch.empty(states, dtype=torch.float64, device=values.device)
    scratch = torch.empty((states, floats), device=values.device)
    common = values, logs, key, scratch, n, channels, first, scored
    own = (each.contiguous() if isinstance(each, Tensor) else each for each in arguments)
    # Pipelining would move loads ahead of the barriers that guard them.
    kernel[states,](
        *common, *own, COLORS=next_power_of_2(channels), num_warps=warps, num_stages=1, **constants
    )
    return logs


@triton.jit
def _own_row(array, length):
    return array + tl.program_id(0).to(tl.int64) * length


@triton.jit
def _log_sigmoid(x):
    return tl.minimum(x, 0.0) - tl.log(1 + tl.exp(-tl.abs(x)))


@triton.jit
def _settle(logits, site, draws, total, COLORS: tl.constexpr):
    """Draw or read one site. Give its inputs, and `total` plus its log-probability."""
    row, key, channels, first, scored = draws
    state = tl.program_id(0)
    given = (site < first) | (state < scored)
    known, noise = tl.load(row + site, given, 0).to(tl.int32), uniform(key, site * tl.num_programs(0) + state)
    if COLORS == 1:
        logit = tl.sum(logits)
        value = tl.where(given, known, (tl.sigmoid(logit) <= noise).to(tl.int32))
        spin = 1.0 - 2.0 * value
        inputs, log = tl.zeros([1], tl.float32) + spin, _log_sigmoid(logit * spin) + 0.0 * logit
    else:
        colors = tl.arange(0, COLORS)
        shifted = tl.where(colors < channels, logits, float("-inf"))
        shifted -= tl.max(shifted)
        chances = tl.exp(shifted)
        passed = (tl.cumsum(chances) <= noise * tl.sum(chances)) & (colors < channels - 1)
        value = tl.where(given, known, tl.sum(passed.to(tl.int32)))
        inputs = (colors == value).to(tl.float32)
        log = tl.sum(tl.where(colors == value, shifted, 0.0)) - tl.log(tl.sum(chances))
    tl.store(row + site, value.to(tl.int8), ~given)
    return inputs, total + tl.where(site < first, 0.0, log).to(tl.float64)


@triton.jit
def _times(vector, matrix, rows, stride, columns, wanted, TILE: tl.constexpr = 1024):
    """The sum over rows of `vector[row] * matrix[row * stride + columns]`, in the `wanted` columns."""
    BLOCK: tl.constexpr = TILE // columns.shape[0]
    sums = tl.zeros([BLOCK, columns.shape[0]], tl.float32)
    for start in range(0, rows, BLOCK):
        row = start + tl.arange(0, BLOCK)[:, None]
        entries = tl.load(matrix + row * stride + columns[None, :], (row < rows) & wanted[None, :], 0.0)
        sums += tl.load(vector + row, row < rows, 0.0) * entries
    return tl.sum(sums, 0)


@triton.jit
def _share(places, numbers, wanted):
    """Store numbers that all threads will read, once they have all read what was there."""
    tl.debug_barrier()
    tl.store(places, numbers, wanted)
    tl.debug_barrier()


@_drawing
def _masked(
    values, logs, key, scratch, n, channels, first, scored, weights, biases, slopes, depth, width,
    COLORS: tl.constexpr, WIDTH: tl.constexpr, SHARED: tl.constexpr,
):  # fmt: skip
    draws, total = (_own_row(values, n), tl.load(key), channels, first, scored), tl.zeros([], tl.float64)
    layers = _own_row(scratch, n * (channels + (depth - 1) * width))
    colors, hidden = tl.arange(0, COLORS), tl.arange(0, WIDTH)
    for site in range(n):
        own = site * channels + colors
        if SHARED:
            logits = _times(weights + site * n, layers, site, channels, colors, colors < channels)
        else:
            matrix, below, bias, inputs, seen = weights, layers, 0, n * channels, site * channels
            for _ in range(depth - 1):
                unit = site * width + hidden
                sums = _times(below, matrix, seen, 1, unit * inputs, hidden < width)
                sums += tl.load(biases + bias + unit, hidden < width, 0.0)
                leaks = tl.load(slopes + bias + unit, hidden < width, 0.0)
                _share(below + inputs + unit, tl.where(sums > 0, sums, sums * leaks), hidden < width)
                matrix, below, bias = matrix + inputs * n * width, below + inputs, bias + n * width
                inputs, seen = n * width, (site + 1) * width
            logits = _times(below, matrix, seen, 1, own * inputs, colors < channels)
            logits += tl.load(biases + bias + own, colors < channels, 0.0)
        drawn, total = _settle(logits, site, draws, total, COLORS)
        _share(layers + own, drawn, colors < channels)
    tl.store(_own_row(logs, 1), total)


def masked(network: Masked, *draws: Any) -> Tensor:
    widths, (channels, values) = network.widths, draws[:2]
    depth, width = len(widths) - 1, max(widths[1:-1], default=1)
    floats = values.shape[1] * (channels + (depth - 1) * width)
    shape = {"WIDTH": next_power_of_2(width), "SHARED": widths[0] < channels}
    return _launch(_masked, draws, floats, *network[1:], depth, width, **shape)


@_drawing
def _frontier(
    values, logs, key, scratch, n, channels, first, scored,
    starts, later, couplings, fields, watched, weights, biases, readout, gain, units, reach,
    COLORS: tl.constexpr, UNITS: tl.constexpr, SLOTS: tl.constexpr,
):  # fmt: skip
    draws, total = (_own_row(values, n), tl.load(key), channels, first, scored), tl.zeros([], tl.float64)
    local, factor = _own_row(scratch, n * channels), tl.load(gain)
    colors, slots = tl.arange(0, COLORS), tl.arange(0, SLOTS)
    real = (colors < channels)[:, None]
    for start in range(0, n, SLOTS):
        site = start + slots[None, :]
        tl.store(
            local + site * channels + colors[:, None], tl.load(fields + site, site < n), real & (site < n)
        )
    tl.debug_barrier()
    for here in range(n):
        logits = factor * tl.load(local + here * channels + colors, colors < channels, 0.0)
        for lowest in range(0, units, UNITS):
            unit = lowest + tl.arange(0, UNITS)[None, :]
            sums = tl.zeros([COLORS, UNITS, SLOTS], tl.float32)
            for start in range(0, reach, SLOTS):
                slot = start + slots[None, None, :]
                source = tl.load(watched + here * reach + slot, slot < reach, 0) * channels
                seen = tl.load(local + source + colors[:, None, None], real[:, :, None], 0.0)
                row = (here * units + unit[:, :, None]) * reach
                sums += seen * tl.load(weights + row + slot, (unit[:, :, None] < units) & (slot < reach), 0.0)
            summed = tl.sum(sums, 2) + tl.load(biases + here * units + unit, unit < units, 0.0)
            outward = tl.load(readout + here * (units - 1) + unit - 1, (unit > 0) & (unit < units), 0.0)
            logits += tl.sum(tl.where(unit == 0, summed, outward * (2 * tl.sigmoid(2 * summed) - 1)), 1)
        drawn, total = _settle(logits, here, draws, total, COLORS)
        end = tl.load(starts + here + 1)
        for start in range(tl.load(starts + here), end, SLOTS):
            edge = start + slots[None, :]
            places = local + tl.load(later + edge, edge < end, 0) * channels + colors[:, None]
            pushed = drawn[:, None] * tl.load(couplings + edge, edge < end, 0.0)
            _share(places, tl.load(places, real & (edge < end), 0.0) + pushed, real & (edge < end))
    tl.store(_own_row(logs, 1), total)


def frontier(network: SiteNetworks, *draws: Any) -> Tensor:
    (n, units, reach), colors = network.weights.shape, next_power_of_2(draws[0])
    together = min(8, next_power_of_2(units))
    slots = max(1, min(32 if reach <= 32 else 128, 2 * _TILE // (colors * together)))
    warps = 1 if colors * together * slots <= _TILE // 4 else 4
    return _launch(
        _frontier, draws, n * draws[0], *network, units, reach, warps=warps, UNITS=together, SLOTS=slots
    )


@_drawing
def _running_sum(
    values, logs, key, scratch, n, channels, first, scored, inward, start, outward, biases, width,
    COLORS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    draws, total = (_own_row(values, n), tl.load(key), channels, first, scored), tl.zeros([], tl.float64)
    colors, hidden = tl.arange(0, COLORS), tl.arange(0, WIDTH)
    sums = tl.load(start + hidden, hidden < width, 0.0)
    real = (colors < channels)[:, None] & (hidden < width)[None, :]
    for site in range(n):
        own = site * channels + colors
        matrix = tl.load(outward + own[:, None] * width + hidden[None, :], real, 0.0)
        logits = tl.sum(matrix * (tl.sigmoid(sums) - 0.5)[None, :], 1)
        logits += tl.load(biases + own, colors < channels, 0.0)
        drawn, total = _settle(logits, site, draws, total, COLORS)
        if COLORS == 1:
            factor, color = tl.sum(drawn), 0
        else:
            factor, color = 1.0, tl.sum(drawn * colors).to(tl.int32)
        sums += factor * tl.load(inward + (site * width + hidden) * channels + color, hidden < width, 0.0)
    tl.store(_own_row(logs, 1), total)


def running_sum(network: RunningSum, *draws: Any) -> Tensor:
    width = next_power_of_2(len(network.start))
    warps = _warps(width * next_power_of_2(draws[0]))
    return _launch(_running_sum, draws, 0, *network, len(network.start), warps=warps, WIDTH=width)


def _warps(numbers: int) -> int:
    """For a power of two of numbers in registers. One warp needs no shared memory for its sums."""
    return max(1, min(16, numbers // 256))


@_drawing
def _table(values, logs, key, scratch, n, channels, first, scored, logits, COLORS: tl.constexpr):
    draws, total = (_own_row(values, n), tl.load(key), channels, first, scored), tl.zeros([], tl.float64)
    downs = tl.zeros([1], tl.int64)
    for site in range(n):
        spin, total = _settle(tl.load(logits + site * n.to(tl.int64) + downs), site, draws, total, COLORS)
        downs += (spin < 0).to(tl.int64)
    tl.store(_own_row(logs, 1), total)


def table(network: Table, *draws: Any) -> Tensor:
    return _launch(_table, draws, 0, *network, warps=1)


@_drawing
def _nested_sigmoids(
    values, logs, key, scratch, n, channels, first, scored,
    couplings, fields, own, biases, slopes, shifts, readout, depth, COLORS: tl.constexpr, SITES: tl.constexpr,
):  # fmt: skip
    draws, total = (_own_row(values, n), tl.load(key), channels, first, scored), tl.zeros([], tl.float64)
    sites, sign, pairs = tl.arange(0, SITES), tl.arange(0, 2)[:, None], n * (n - 1) // 2
    local = tl.load(fields + sites, sites < n, 0.0)
    for site in range(n):
        later = (sites > site) & (sites < n)
        pair = sign * pairs + (site * (2 * n - site - 3) // 2 - 1 + sites)[None, :]
        signal = (1 - 2 * sign) * local[None, :]
        for level in range(depth):
            slope = tl.load(slopes + level * 2 * pairs + pair, later[None, :], 0.0)
            signal = _log_sigmoid(
                slope * signal + tl.load(shifts + level * 2 * pairs + pair, later[None, :], 0.0)
            )
        terms = tl.sum(tl.load(readout + pair, later[None, :], 0.0) * signal, 0)
        logit = tl.sum(tl.where(sites == site, tl.load(own + site) * local, terms)) + tl.load(biases + site)
        spin, total = _settle(logit + tl.zeros([1], tl.float32), site, draws, total, COLORS)
        local += spin * tl.load(couplings + site * n + sites, later, 0.0)
    tl.store(_own_row(logs, 1), total)


def nested_sigmoids(network: NestedSigmoids, *draws: Any) -> Tensor:
    sites = next_power_of_2(len(network.fields))
    return _launch(
        _nested_sigmoids, draws, 0, *network, len(network.slopes), warps=_warps(4 * sites), SITES=sites
    )


@triton.jit
def _product(sums, left, stride, row, rows, right, inner, width):
    """Add rows `row` of `left` (rows, inner), whose rows are `stride` apart, times `right` (inner, width)."""
    units = tl.arange(0, sums.shape[1])[None, :]
    for start in range(0, inner, 16):
        k = start + tl.arange(0, 16)
        first = tl.load(left + row * stride + k[None, :], (row < rows) & (k[None, :] < inner), 0.0)
        second = tl.load(right + k[:, None] * width + units, (k[:, None] < inner) & (units < width), 0.0)
        sums = tl.dot(first, second, sums, input_precision="ieee")
    return sums


@_drawing
def _graph_rounds(
    values, logs, key, scratch, n, channels, first, scored, near, counts, means, fields, embedding,
    own, others, biases, readout, offsets, depth, width, rows, reach,
    COLORS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    draws, total = (_own_row(values, n), tl.load(key), channels, first, scored), tl.zeros([], tl.float64)
    embedded = _own_row(scratch, (n + reach + rows) * width + COLORS)
    signal, messages = embedded + n * width, embedded + (n + reach) * width
    inputs = messages + rows * width
    colors, hidden, tile = tl.arange(0, COLORS), tl.arange(0, WIDTH), tl.arange(0, 16)[:, None]
    unit, real, zeros = hidden[None, :], (hidden < width)[None, :], tl.zeros([16, WIDTH], tl.float32)
    marks = embedding + channels * width
    by_field, blank = tl.load(marks + width + unit, real, 0.0), tl.load(marks + 2 * width + unit, real, 0.0)
    for site in range(n):
        count = tl.load(counts + site * (depth + 1))
        for start in range(0, count, 16):
            row = start + tile
            other, wanted = tl.load(near + site * reach + row, row < count, 0), (row < count) & real
            state = blank + by_field * tl.load(fields + other)
            state += tl.load(embedded + other * width + unit, wanted & (other < site), 0.0)
            _share(signal + row * width + unit, state, wanted)
        for level in range(depth):
            below, count = count, tl.load(counts + site * (depth + 1) + level + 1)
            for start in range(0, count, 16):
                row, matrix = start + tile, means + site * rows.to(tl.int64) * reach
                mean = _product(zeros, matrix, reach, row, count, signal, below, width)
                _share(messages + row * width + unit, mean, (row < count) & real)
            for start in range(0, count, 16):
                row, layer = start + tile, level * width * width
                sums = zeros + tl.load(biases + level * width + unit, real, 0.0)
                sums = _product(sums, signal, width, row, count, own + layer, width, width)
                sums = _product(sums, messages, width, row, count, others + layer, width, width)
                _share(signal + row * width + unit, tl.where(sums < 0, 0.0, sums), (row < count) & real)
        logits = _times(signal, readout, width, 1, colors * width, colors < channels, 16 * max(WIDTH, COLORS))
        logits += tl.load(offsets + colors, colors < channels, 0.0)
        drawn, total = _settle(logits, site, draws, total, COLORS)
        _share(inputs + colors, drawn, colors < channels)
        added = _times(inputs, embedding, channels, width, hidden, hidden < width, 16 * WIDTH)
        _share(
            embedded + site * width + hidden, added + tl.load(marks + hidden, hidden < width), hidden < width
        )
    tl.store(_own_row(logs, 1), total)


def graph_rounds(network: GraphRounds, *draws: Any) -> Tensor:
    (n, rows, reach), (depth, width) = network.means.shape, network.biases.shape
    floats, padded = (n + reach + rows) * width + next_power_of_2(draws[0]), max(16, next_power_of_2(width))
    tensors = (part for part in network if isinstance(part, Tensor))
    sizes = depth, width, rows, reach
    return _launch(_graph_rounds, draws, floats, *tensors, *sizes, warps=_warps(16 * padded), WIDTH=padded)


@triton.jit
def _normalised(token, real, width):
    centred = tl.where(real, token - tl.sum(token) / width, 0.0)
    return centred * tl.rsqrt(tl.sum(centred * centred) / width + 1e-5)


@triton.jit
def _attended(query, cache, count, width, HEADS: tl.constexpr, TILE: tl.constexpr):
    """Softmax attention over `count` rows of keys and values, with a running maximum for each head."""
    HEAD: tl.constexpr = query.shape[0] // HEADS
    BLOCK: tl.constexpr = TILE // query.shape[0]
    unit, queries = tl.arange(0, query.shape[0]).reshape(1, HEADS, HEAD), query.reshape(1, HEADS, HEAD)
    top, weight = tl.full([HEADS], float("-inf"), tl.float32), tl.zeros([HEADS], tl.float32)
    sums = tl.zeros([HEADS, HEAD], tl.float32)
    for start in range(0, count, BLOCK):
        row = start + tl.arange(0, BLOCK)[:, None]
        places, wanted = (
            cache + row[:, :, None] * 2 * width + unit,
            (row[:, :, None] < count) & (unit < width),
        )
        scores = tl.where(row < count, tl.sum(queries * tl.load(places, wanted, 0.0), 2), float("-inf"))
        higher = tl.maximum(top, tl.max(scores, 0))
        shares, kept = tl.exp(scores - higher[None, :]), tl.exp(top - higher)
        sums = sums * kept[:, None] + tl.sum(shares[:, :, None] * tl.load(places + width, wanted, 0.0), 0)
        top, weight = higher, weight * kept + tl.sum(shares, 0)
    return (sums / weight[:, None]).reshape(query.shape[0])


@_drawing
def _attention(
    values, logs, key, scratch, n, channels, first, scored, embedding, positions, attention, merge, up,
    biases, down, readout, offsets, depth, width, scale,
    COLORS: tl.constexpr, WIDTH: tl.constexpr, HEADS: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    draws, total = (_own_row(values, n), tl.load(key), channels, first, scored), tl.zeros([], tl.float64)
    vector = _own_row(scratch, (2 * depth * n + 4) * width + COLORS)
    caches = vector + 4 * width + COLORS
    colors, unit, wide = tl.arange(0, COLORS), tl.arange(0, WIDTH), tl.arange(0, 4 * WIDTH)
    real, previous = unit < width, tl.zeros([WIDTH], tl.float32)
    for site in range(n):
        token = previous + tl.load(positions + site * width + unit, real, 0.0)
        for block in range(depth):
            cache, square = caches + block * n * 2 * width, block * width * width
            _share(vector + unit, _normalised(token, real, width), real)
            matrix = attention + 3 * square
            query = scale * _times(vector, matrix, width, 3 * width, unit, real, TILE)
            pair = _times(vector, matrix + width, width, 3 * width, wide, wide < 2 * width, TILE)
            _share(cache + site * 2 * width + wide, pair, wide < 2 * width)
            _share(vector + unit, _attended(query, cache, site + 1, width, HEADS, TILE), real)
            token += _times(vector, merge + square, width, width, unit, real, TILE)
            _share(vector + unit, _normalised(token, real, width), real)
            sums = _times(vector, up + 4 * square, width, 4 * width, wide, wide < 4 * width, TILE)
            sums += tl.load(biases + block * 4 * width + wide, wide < 4 * width, 0.0)
            _share(vector + wide, tl.where(sums < 0, 0.0, sums), wide < 4 * width)
            token += _times(vector, down + 4 * square, 4 * width, width, unit, real, TILE)
        _share(vector + unit, token, real)
        logits = _times(vector, readout, width, channels, colors, colors < channels, TILE)
        logits += tl.load(offsets + colors, colors < channels, 0.0)
        drawn, total = _settle(logits, site, draws, total, COLORS)
        _share(vector + colors, drawn, colors < channels)
        previous = _times(vector, embedding, channels, width, unit, real, TILE)
    tl.store(_own_row(logs, 1), total)


def attention(network: Attention, *draws: Any) -> Tensor:
    (n, width), depth = network.positions.shape, len(network.attention)
    floats, padded = (2 * depth * n + 4) * width + next_power_of_2(draws[0]), next_power_of_2(width)
    shape = {"WIDTH": padded, "HEADS": next_power_of_2(network.heads), "TILE": max(_TILE, 4 * padded)}
    scale = (width // network.heads) ** -0.5
    return _launch(_attention, draws, floats, *network[1:], depth, width, scale, maxnreg=168, **shape)

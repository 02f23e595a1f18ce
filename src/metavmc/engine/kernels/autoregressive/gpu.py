"""Autoregressive drawing on a GPU. See `layers` for the arguments, and `gpu_drawing`."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton import next_power_of_2

from metavmc.engine.kernels.autoregressive.gpu_attention import attention
from metavmc.engine.kernels.autoregressive.gpu_drawing import (
    LOADED,
    drawing,
    launch,
    log_sigmoid,
    own_row,
    settle,
    share,
    times,
    warps_for,
)
from metavmc.engine.kernels.autoregressive.gpu_gade import graph_rounds
from metavmc.engine.kernels.autoregressive.layers import (
    DrawArguments,
    Masked,
    NestedSigmoids,
    RunningSum,
    SiteNetworks,
    Table,
)
from metavmc.engine.kernels.gpu_streams import substream
from metavmc.engine.kernels.jit import jit

__all__ = [
    "attention",
    "frontier",
    "graph_rounds",
    "masked",
    "nested_sigmoids",
    "running_sum",
    "table",
    "uniforms",
]


@jit(do_not_specialize=["count"])
def _uniforms(key: tl.tensor, out: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> None:
    places = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    bits = substream(tl.load(key), places) & (2**52 - 1)
    tl.store(out + places, (bits.to(tl.float64) + 0.5) * 2.0**-52, places < count)


def uniforms(key: Tensor, count: int) -> Tensor:
    out = torch.empty(count, dtype=torch.float64, device=key.device)
    _uniforms[triton.cdiv(count, LOADED),](key, out, count, LOADED)
    return out


@drawing
def _masked(
    values: tl.tensor, logs: tl.tensor, key: tl.tensor, scratch: tl.tensor, n: tl.tensor, channels: tl.tensor,
    first: tl.tensor, scored: tl.tensor, weights: tl.tensor, biases: tl.tensor, slopes: tl.tensor,
    depth: tl.tensor, width: tl.tensor, COLORS: tl.constexpr, WIDTH: tl.constexpr, SHARED: tl.constexpr,
) -> None:  # fmt: skip
    draws, total = (own_row(values, n), tl.load(key), channels, first, scored), tl.zeros([], tl.float64)
    layers = own_row(scratch, n * (channels + (depth - 1) * width))
    colors, hidden = tl.arange(0, COLORS), tl.arange(0, WIDTH)
    for site in range(n):
        own = site * channels + colors
        if SHARED:
            logits = times(weights + site * n, layers, site, channels, colors, colors < channels)
        else:
            matrix, below, bias, inputs, seen = weights, layers, 0, n * channels, site * channels
            for _ in range(depth - 1):
                unit = site * width + hidden
                sums = times(below, matrix, seen, 1, unit * inputs, hidden < width)
                sums += tl.load(biases + bias + unit, hidden < width, 0.0)
                leaks = tl.load(slopes + bias + unit, hidden < width, 0.0)
                share(below + inputs + unit, tl.where(sums > 0, sums, sums * leaks), hidden < width)
                matrix, below, bias = matrix + inputs * n * width, below + inputs, bias + n * width
                inputs, seen = n * width, (site + 1) * width
            logits = times(below, matrix, seen, 1, own * inputs, colors < channels)
            logits += tl.load(biases + bias + own, colors < channels, 0.0)
        drawn, total = settle(logits, site, draws, total, COLORS)
        share(layers + own, drawn, colors < channels)
    tl.store(own_row(logs, 1), total)


def masked(network: Masked, *draws: *DrawArguments) -> Tensor:
    widths, (channels, values) = network.widths, draws[:2]
    depth, width = len(widths) - 1, max(widths[1:-1], default=1)
    floats = values.shape[1] * (channels + (depth - 1) * width)
    shape = {"WIDTH": next_power_of_2(width), "SHARED": widths[0] < channels}
    return launch(_masked, draws, floats, *network[1:], depth, width, **shape)


@drawing
def _frontier(
    values: tl.tensor, logs: tl.tensor, key: tl.tensor, scratch: tl.tensor, n: tl.tensor, channels: tl.tensor,
    first: tl.tensor, scored: tl.tensor, starts: tl.tensor, later: tl.tensor, couplings: tl.tensor,
    fields: tl.tensor, watched: tl.tensor, weights: tl.tensor, biases: tl.tensor, readout: tl.tensor,
    gain: tl.tensor, units: tl.tensor, reach: tl.tensor, COLORS: tl.constexpr, UNITS: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:  # fmt: skip
    draws, total = (own_row(values, n), tl.load(key), channels, first, scored), tl.zeros([], tl.float64)
    local, factor = own_row(scratch, n * channels), tl.load(gain)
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
        drawn, total = settle(logits, here, draws, total, COLORS)
        end = tl.load(starts + here + 1)
        for start in range(tl.load(starts + here), end, SLOTS):
            edge = start + slots[None, :]
            places = local + tl.load(later + edge, edge < end, 0) * channels + colors[:, None]
            pushed = drawn[:, None] * tl.load(couplings + edge, edge < end, 0.0)
            share(places, tl.load(places, real & (edge < end), 0.0) + pushed, real & (edge < end))
    tl.store(own_row(logs, 1), total)


def frontier(network: SiteNetworks, *draws: *DrawArguments) -> Tensor:
    (n, units, reach), colors = network.weights.shape, next_power_of_2(draws[0])
    together = min(8, next_power_of_2(units))
    slots = max(1, min(32 if reach <= 32 else 128, 2 * LOADED // (colors * together)))
    warps = 1 if colors * together * slots <= LOADED // 4 else 4
    return launch(
        _frontier, draws, n * draws[0], *network, units, reach, warps=warps, UNITS=together, SLOTS=slots
    )


@drawing
def _running_sum(
    values: tl.tensor, logs: tl.tensor, key: tl.tensor, scratch: tl.tensor, n: tl.tensor, channels: tl.tensor,
    first: tl.tensor, scored: tl.tensor, inward: tl.tensor, start: tl.tensor, outward: tl.tensor,
    biases: tl.tensor, width: tl.tensor, COLORS: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    draws, total = (own_row(values, n), tl.load(key), channels, first, scored), tl.zeros([], tl.float64)
    colors, hidden = tl.arange(0, COLORS), tl.arange(0, WIDTH)
    sums = tl.load(start + hidden, hidden < width, 0.0)
    real = (colors < channels)[:, None] & (hidden < width)[None, :]
    for site in range(n):
        own = site * channels + colors
        matrix = tl.load(outward + own[:, None] * width + hidden[None, :], real, 0.0)
        logits = tl.sum(matrix * (tl.sigmoid(sums) - 0.5)[None, :], 1)
        logits += tl.load(biases + own, colors < channels, 0.0)
        drawn, total = settle(logits, site, draws, total, COLORS)
        if COLORS == 1:
            factor, color = tl.sum(drawn), 0
        else:
            factor, color = 1.0, tl.sum(drawn * colors).to(tl.int32)
        sums += factor * tl.load(inward + (site * width + hidden) * channels + color, hidden < width, 0.0)
    tl.store(own_row(logs, 1), total)


def running_sum(network: RunningSum, *draws: *DrawArguments) -> Tensor:
    width = next_power_of_2(len(network.start))
    warps = warps_for(width * next_power_of_2(draws[0]))
    return launch(_running_sum, draws, 0, *network, len(network.start), warps=warps, WIDTH=width)


@drawing
def _table(
    values: tl.tensor, logs: tl.tensor, key: tl.tensor, scratch: tl.tensor, n: tl.tensor, channels: tl.tensor,
    first: tl.tensor, scored: tl.tensor, logits: tl.tensor, COLORS: tl.constexpr,
) -> None:  # fmt: skip
    draws, total = (own_row(values, n), tl.load(key), channels, first, scored), tl.zeros([], tl.float64)
    downs = tl.zeros([1], tl.int64)
    for site in range(n):
        spin, total = settle(tl.load(logits + site * n.to(tl.int64) + downs), site, draws, total, COLORS)
        downs += (spin < 0).to(tl.int64)
    tl.store(own_row(logs, 1), total)


def table(network: Table, *draws: *DrawArguments) -> Tensor:
    return launch(_table, draws, 0, *network, warps=1)


@drawing
def _nested_sigmoids(
    values: tl.tensor, logs: tl.tensor, key: tl.tensor, scratch: tl.tensor, n: tl.tensor, channels: tl.tensor,
    first: tl.tensor, scored: tl.tensor, couplings: tl.tensor, fields: tl.tensor, own: tl.tensor,
    biases: tl.tensor, slopes: tl.tensor, shifts: tl.tensor, readout: tl.tensor, depth: tl.tensor,
    COLORS: tl.constexpr, SITES: tl.constexpr,
) -> None:  # fmt: skip
    draws, total = (own_row(values, n), tl.load(key), channels, first, scored), tl.zeros([], tl.float64)
    sites, sign, pairs = tl.arange(0, SITES), tl.arange(0, 2)[:, None], n * (n - 1) // 2
    local = tl.load(fields + sites, sites < n, 0.0)
    for site in range(n):
        later = (sites > site) & (sites < n)
        pair = sign * pairs + (site * (2 * n - site - 3) // 2 - 1 + sites)[None, :]
        signal = (1 - 2 * sign) * local[None, :]
        for level in range(depth):
            slope = tl.load(slopes + level * 2 * pairs + pair, later[None, :], 0.0)
            signal = log_sigmoid(
                slope * signal + tl.load(shifts + level * 2 * pairs + pair, later[None, :], 0.0)
            )
        terms = tl.sum(tl.load(readout + pair, later[None, :], 0.0) * signal, 0)
        logit = tl.sum(tl.where(sites == site, tl.load(own + site) * local, terms)) + tl.load(biases + site)
        spin, total = settle(logit + tl.zeros([1], tl.float32), site, draws, total, COLORS)
        local += spin * tl.load(couplings + site * n + sites, later, 0.0)
    tl.store(own_row(logs, 1), total)


def nested_sigmoids(network: NestedSigmoids, *draws: *DrawArguments) -> Tensor:
    sites = next_power_of_2(len(network.fields))
    return launch(
        _nested_sigmoids, draws, 0, *network, len(network.slopes), warps=warps_for(4 * sites), SITES=sites
    )

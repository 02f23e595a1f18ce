"""Drawing from the graph network on a GPU, 16 sites of a neighbourhood at a time."""

import triton.language as tl
from torch import Tensor
from triton import next_power_of_2

from metavmc.engine.kernels.autoregressive.gpu_drawing import (
    drawing,
    launch,
    own_row,
    settle,
    share,
    times,
    warps_for,
)
from metavmc.engine.kernels.autoregressive.layers import (
    DrawArguments,
    GraphRounds,
)
from metavmc.engine.kernels.jit import jit


@jit
def _product(
    sums: tl.tensor, left: tl.tensor, stride: tl.tensor, row: tl.tensor, rows: tl.tensor, right: tl.tensor,
    inner: tl.tensor, width: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """Add rows `row` of `left` (rows, inner), whose rows are `stride` apart, times `right` (inner, width)."""
    units = tl.arange(0, sums.shape[1])[None, :]
    for start in range(0, inner, 16):
        k = start + tl.arange(0, 16)
        first = tl.load(left + row * stride + k[None, :], (row < rows) & (k[None, :] < inner), 0.0)
        second = tl.load(right + k[:, None] * width + units, (k[:, None] < inner) & (units < width), 0.0)
        sums = tl.dot(first, second, sums, input_precision="ieee")
    return sums


@drawing
def _graph_rounds(
    values: tl.tensor, logs: tl.tensor, key: tl.tensor, scratch: tl.tensor, n: tl.tensor, channels: tl.tensor,
    first: tl.tensor, scored: tl.tensor, near: tl.tensor, counts: tl.tensor, means: tl.tensor,
    fields: tl.tensor, embedding: tl.tensor, own: tl.tensor, others: tl.tensor, biases: tl.tensor,
    readout: tl.tensor, offsets: tl.tensor, depth: tl.tensor, width: tl.tensor, rows: tl.tensor,
    reach: tl.tensor, COLORS: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    draws, total = (own_row(values, n), tl.load(key), channels, first, scored), tl.zeros([], tl.float64)
    embedded = own_row(scratch, (n + reach + rows) * width + COLORS)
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
            share(signal + row * width + unit, state, wanted)
        for level in range(depth):
            below, count = count, tl.load(counts + site * (depth + 1) + level + 1)
            for start in range(0, count, 16):
                row, matrix = start + tile, means + site * rows.to(tl.int64) * reach
                mean = _product(zeros, matrix, reach, row, count, signal, below, width)
                share(messages + row * width + unit, mean, (row < count) & real)
            for start in range(0, count, 16):
                row, layer = start + tile, level * width * width
                sums = zeros + tl.load(biases + level * width + unit, real, 0.0)
                sums = _product(sums, signal, width, row, count, own + layer, width, width)
                sums = _product(sums, messages, width, row, count, others + layer, width, width)
                share(signal + row * width + unit, tl.where(sums < 0, 0.0, sums), (row < count) & real)
        logits = times(signal, readout, width, 1, colors * width, colors < channels, 16 * max(WIDTH, COLORS))
        logits += tl.load(offsets + colors, colors < channels, 0.0)
        drawn, total = settle(logits, site, draws, total, COLORS)
        share(inputs + colors, drawn, colors < channels)
        added = times(inputs, embedding, channels, width, hidden, hidden < width, 16 * WIDTH)
        share(
            embedded + site * width + hidden, added + tl.load(marks + hidden, hidden < width), hidden < width
        )
    tl.store(own_row(logs, 1), total)


def graph_rounds(network: GraphRounds, *draws: *DrawArguments) -> Tensor:
    (n, rows, reach), (depth, width) = network.means.shape, network.biases.shape
    floats, padded = (n + reach + rows) * width + next_power_of_2(draws[0]), max(16, next_power_of_2(width))
    tensors = (part for part in network if isinstance(part, Tensor))
    sizes = depth, width, rows, reach
    return launch(_graph_rounds, draws, floats, *tensors, *sizes, warps=warps_for(16 * padded), WIDTH=padded)

"""Drawing from the transformer on a GPU. Each state caches its keys and values in its row of `scratch`."""

import triton.language as tl
from torch import Tensor
from triton import next_power_of_2

from metavmc.engine.kernels.autoregressive.gpu_drawing import (
    LOADED,
    drawing,
    launch,
    own_row,
    settle,
    share,
    times,
)
from metavmc.engine.kernels.autoregressive.layers import (
    Attention,
    DrawArguments,
)
from metavmc.engine.kernels.jit import jit


@jit
def _normalised(token: tl.tensor, real: tl.tensor, width: tl.tensor) -> tl.tensor:
    centred = tl.where(real, token - tl.sum(token) / width, 0.0)
    return centred * tl.rsqrt(tl.sum(centred * centred) / width + 1e-5)


@jit
def _attended(
    query: tl.tensor, cache: tl.tensor, count: tl.tensor, width: tl.tensor, HEADS: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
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


@drawing
def _attention(
    values: tl.tensor, logs: tl.tensor, key: tl.tensor, scratch: tl.tensor, n: tl.tensor, channels: tl.tensor,
    first: tl.tensor, scored: tl.tensor, embedding: tl.tensor, positions: tl.tensor, attention: tl.tensor,
    merge: tl.tensor, up: tl.tensor, biases: tl.tensor, down: tl.tensor, readout: tl.tensor,
    offsets: tl.tensor, depth: tl.tensor, width: tl.tensor, scale: tl.tensor, COLORS: tl.constexpr,
    WIDTH: tl.constexpr, HEADS: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    draws, total = (own_row(values, n), tl.load(key), channels, first, scored), tl.zeros([], tl.float64)
    vector = own_row(scratch, (2 * depth * n + 4) * width + COLORS)
    caches = vector + 4 * width + COLORS
    colors, unit, wide = tl.arange(0, COLORS), tl.arange(0, WIDTH), tl.arange(0, 4 * WIDTH)
    real, previous = unit < width, tl.zeros([WIDTH], tl.float32)
    for site in range(n):
        token = previous + tl.load(positions + site * width + unit, real, 0.0)
        for block in range(depth):
            cache, square = caches + block * n * 2 * width, block * width * width
            share(vector + unit, _normalised(token, real, width), real)
            matrix = attention + 3 * square
            query = scale * times(vector, matrix, width, 3 * width, unit, real, TILE)
            pair = times(vector, matrix + width, width, 3 * width, wide, wide < 2 * width, TILE)
            share(cache + site * 2 * width + wide, pair, wide < 2 * width)
            share(vector + unit, _attended(query, cache, site + 1, width, HEADS, TILE), real)
            token += times(vector, merge + square, width, width, unit, real, TILE)
            share(vector + unit, _normalised(token, real, width), real)
            sums = times(vector, up + 4 * square, width, 4 * width, wide, wide < 4 * width, TILE)
            sums += tl.load(biases + block * 4 * width + wide, wide < 4 * width, 0.0)
            share(vector + wide, tl.where(sums < 0, 0.0, sums), wide < 4 * width)
            token += times(vector, down + 4 * square, 4 * width, width, unit, real, TILE)
        share(vector + unit, token, real)
        logits = times(vector, readout, width, channels, colors, colors < channels, TILE)
        logits += tl.load(offsets + colors, colors < channels, 0.0)
        drawn, total = settle(logits, site, draws, total, COLORS)
        share(vector + colors, drawn, colors < channels)
        previous = times(vector, embedding, channels, width, unit, real, TILE)
    tl.store(own_row(logs, 1), total)


def attention(network: Attention, *draws: *DrawArguments) -> Tensor:
    (n, width), depth = network.positions.shape, len(network.attention)
    floats, padded = (2 * depth * n + 4) * width + next_power_of_2(draws[0]), next_power_of_2(width)
    shape = {"WIDTH": padded, "HEADS": next_power_of_2(network.heads), "TILE": max(LOADED, 4 * padded)}
    scale = (width // network.heads) ** -0.5
    return launch(_attention, draws, floats, *network[1:], depth, width, scale, maxnreg=168, **shape)

"""The layers of `reference` for CPUs, with channels as SIMD lanes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from metavmc.engine.kernels.relaxation.reference import Array, Graph
from metavmc.engine.kernels.simd import (
    WIDE,
    Vector,
    aligned,
    fma,
    inlined,
    item,
    kernel,
    load_wide,
    splat_like,
    store,
    total,
)
from metavmc.engine.kernels.simd_math import exp
from metavmc.engine.kernels.threads import in_parallel

CHANNELS = WIDE
_WORTH_A_THREAD = 4000


@inlined
def _tanh(x: Vector) -> Vector:
    return 1.0 - 2.0 / (1.0 + exp(x * 2.0))


@inlined
def _term(cols: Array, couplings: Array, entry: int, values: Array, others: Vector) -> Vector:
    return fma(load_wide(values, item(cols, entry) * CHANNELS), item(couplings, entry), others)


@inlined
def _field(starts: Array, cols: Array, couplings: Array, site: int, values: Array) -> Vector:
    """Four partial sums hide the time that each addition takes."""
    a = b = c = d = splat_like(0, load_wide(values, 0))
    entry, end = starts[site] + 0, starts[site + 1]
    while entry + 4 <= end:
        a, b = _term(cols, couplings, entry, values, a), _term(cols, couplings, entry + 1, values, b)
        c, d = _term(cols, couplings, entry + 2, values, c), _term(cols, couplings, entry + 3, values, d)
        entry += 4
    for rest in range(entry, end):
        a = _term(cols, couplings, rest, values, a)
    return (a + b) + (c + d)


@kernel
def _forward(graph: Graph, layers: Array, drives: Array, spins: Array, tape: Array) -> None:
    """Unless it is empty, `tape` (layer, visit, 2, channel) receives each old u and f."""
    starts, cols, couplings, scales, order = graph
    for at in range(0, drives.size, CHANNELS):
        store(spins, at, _tanh(load_wide(drives, at)))
    for layer in range(len(layers)):
        memory, echo, relative, plain = layers[layer]
        for visit in range(len(order)):
            site = order[visit]
            drive, spin = load_wide(drives, site * CHANNELS), load_wide(spins, site * CHANNELS)
            field = _field(starts, cols, couplings, site, spins)
            if tape.size:
                store(tape, 2 * (layer * len(order) + visit) * CHANNELS, drive)
                store(tape, (2 * (layer * len(order) + visit) + 1) * CHANNELS, field)
            drive = fma(drive, memory, fma(spin, echo, field * -(relative * scales[site] + plain)))
            store(drives, site * CHANNELS, drive)
            store(spins, site * CHANNELS, _tanh(drive))


@kernel
def _backward(
    graph: Graph, layers: Array, spins: Array, tape: Array, by_spin: Array, by_field: Array
) -> Array:
    """Between two visits of a site, each neighbour reads its spin once, so `by_field` holds all its uses."""
    starts, cols, couplings, scales, order = graph
    by_drive = np.zeros_like(spins)
    by_layer = np.zeros(layers.shape)
    for layer in range(len(layers) - 1, -1, -1):
        memory, echo, relative, plain = layers[layer]
        for visit in range(len(order) - 1, -1, -1):
            site = order[visit]
            at, taped = site * CHANNELS, 2 * (layer * len(order) + visit) * CHANNELS
            new, drive, field = (
                load_wide(spins, at),
                load_wide(tape, taped),
                load_wide(tape, taped + CHANNELS),
            )
            old = _tanh(drive)
            pull = load_wide(by_spin, at) + _field(starts, cols, couplings, site, by_field)
            change = fma(pull, 1.0 - new * new, load_wide(by_drive, at))
            store(spins, at, old)
            store(by_drive, at, change * memory)
            store(by_spin, at, change * echo)
            store(by_field, at, change * -(relative * scales[site] + plain))
            by_layer[layer, 0] += total(change * drive)
            by_layer[layer, 1] += total(change * old)
            by_layer[layer, 2] -= total(change * field) * scales[site]
            by_layer[layer, 3] -= total(change * field)
    return by_layer


def relax(
    graphs: Sequence[Graph],
    layers: Sequence[Array],
    drives: Sequence[Array],
    taped: bool,
    device: torch.device,
) -> tuple[list[Array], Callable[[Sequence[Array]], list[Array]]]:
    spins = [aligned(own.shape, np.float32) for own in drives]
    tapes = [
        np.empty((taped * len(layers[k]), len(own) - 1, 2, CHANNELS), np.float32)
        for k, own in enumerate(drives)
    ]

    def each(function: Callable[[int], Any]) -> list[Any]:
        entries = sum(len(graph[1]) + 16 * len(graph[0]) for graph in graphs) / len(graphs)
        return list((in_parallel if entries > _WORTH_A_THREAD else map)(function, range(len(graphs))))

    def backward(by_spins: Sequence[Array]) -> list[Array]:
        def one(k: int) -> Array:
            by_field = aligned(spins[k].shape, np.float32)
            return _backward(graphs[k], layers[k], spins[k].copy(), tapes[k], by_spins[k].copy(), by_field)

        return each(one)

    each(lambda k: _forward(graphs[k], layers[k], drives[k], spins[k], tapes[k]))
    return spins, backward

"""The layers of the conditioned start's graph network, and their derivative, with channels as SIMD lanes.

Each vertex holds a drive u and a soft spin x = tanh(u) in every channel. A layer visits the vertices in
turn, which is stable for any couplings, and with its four coefficients c sets

    u <- c0 * u + c1 * x - (c2 / r + c3) * f

where f is the local field of the neighbours' soft spins and r the field's size in a random state.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.kernels.simd import (
    WIDE,
    Vector,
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

Array = NDArray[Any]
Graph = tuple[Array, Array, Array, Array, Array]
"""The symmetric couplings as CSR starts, columns and values; each site's 1 / r; the order of visits."""

CHANNELS = WIDE


@inlined
def _tanh(x: Vector) -> Vector:
    return 1.0 - 2.0 / (1.0 + exp(x * 2.0))


@kernel
def relax(graph: Graph, layers: Array, drives: Array, tape: Array) -> Array:
    """Run all layers on `drives` (site, channel) in place, and give the soft spins.

    Unless it is empty, `tape` (layer, visit, 2, channel) receives each old u and f.
    """
    starts, cols, couplings, scales, order = graph
    spins = np.empty_like(drives)
    for at in range(0, drives.size, CHANNELS):
        store(spins, at, _tanh(load_wide(drives, at)))
    for layer in range(len(layers)):
        memory, echo, relative, plain = layers[layer]
        for visit in range(len(order)):
            site = order[visit]
            drive, spin = load_wide(drives, site * CHANNELS), load_wide(spins, site * CHANNELS)
            field = splat_like(0, spin)
            for entry in range(starts[site], starts[site + 1]):
                field = fma(load_wide(spins, item(cols, entry) * CHANNELS), item(couplings, entry), field)
            if tape.size:
                store(tape, 2 * (layer * len(order) + visit) * CHANNELS, drive)
                store(tape, (2 * (layer * len(order) + visit) + 1) * CHANNELS, field)
            drive = fma(drive, memory, fma(spin, echo, field * -(relative * scales[site] + plain)))
            store(drives, site * CHANNELS, drive)
            store(spins, site * CHANNELS, _tanh(drive))
    return spins


@kernel
def relax_backward(graph: Graph, layers: Array, spins: Array, tape: Array, by_spin: Array) -> Array:
    """The gradient of `layers`, from the gradient `by_spin` of the final soft spins."""
    starts, cols, couplings, scales, order = graph
    spins, by_spin, by_drive = spins.copy(), by_spin.copy(), np.zeros_like(spins)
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
            change = fma(load_wide(by_spin, at), 1.0 - new * new, load_wide(by_drive, at))
            store(spins, at, old)
            store(by_drive, at, change * memory)
            store(by_spin, at, change * echo)
            by_field = change * -(relative * scales[site] + plain)
            for entry in range(starts[site], starts[site + 1]):
                neighbour = item(cols, entry) * CHANNELS
                store(
                    by_spin, neighbour, fma(by_field, item(couplings, entry), load_wide(by_spin, neighbour))
                )
            by_layer[layer, 0] += total(change * drive)
            by_layer[layer, 1] += total(change * old)
            by_layer[layer, 2] -= total(change * field) * scales[site]
            by_layer[layer, 3] -= total(change * field)
    return by_layer

"""The deep network's layers for one chain on a CPU. Vectors run along the channels.

All of a job's numbers lie in one array, `space`, and `Places` says where. A plane holds a row for each site
and one spare row. The layers work on a list of sites, which is filled up to whole tiles with the spare one.
"""

from typing import NamedTuple, cast

import numba
import numpy as np

from metavmc.engine.kernels.deep.layout import KNEE
from metavmc.engine.kernels.rbm.cpu_inputs import Array, aligned
from metavmc.engine.kernels.simd import (
    LANES,
    Function,
    Vector,
    fma,
    inlined,
    item,
    load,
    maximum,
    minimum,
    splat,
    store,
    subroutine,
)
from metavmc.spec.deep import LINK_FEATURES, PAIR_FEATURES, SITE_FEATURES

TILE = 4
"""Sites in one matrix product: enough independent sums to hide the latency of a multiplication."""


def borrowing(function: Function) -> Function:
    """A subroutine that allocates nothing. It counts no references, which would cost as much as a layer."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy", "_nrt": False}
    return cast(Function, numba.njit(**options)(function))


class Places(NamedTuple):
    n: int
    width: int
    depth: int
    parts: int
    degree: int
    plane: int
    """The length of a plane."""
    # The weights come first.
    pairs: int
    send: int
    gates: int
    biases: int
    mix: int
    head: int
    head_bias: int
    zeros: int
    ones: int
    # What depends on the Hamiltonian alone: the first layer's constant part, and each link's gates.
    base: int
    gated: int
    # The chain's state, a plane for each, or one for each layer.
    signs: int
    sums: int
    x: int
    sent: int
    factors: int
    saved: int
    """How far behind the state its copy lies, from which a rejected move is undone."""
    # Values between the layers. They are kept for each layer only if `kept` is 1.
    inputs: int
    active: int
    received: int
    mixed: int
    outputs: int
    kept: int
    end: int


@inlined
def _places(n: int, form: tuple[int, int, int], degree: int, kept: int) -> Places:
    width, depth, parts = form
    plane, square = (n + 1) * width, width * width
    pairs = SITE_FEATURES * width
    send = pairs + PAIR_FEATURES * width
    gates = send + depth * square
    biases = gates + depth * LINK_FEATURES * width
    mix = biases + depth * width
    head = mix + depth * square
    zeros = head + parts * (square + width)
    base = zeros + 2 * width
    signs = base + plane + depth * n * degree * width
    saved, layers = (2 * depth + 6) * plane, (depth if kept else 1) * plane
    inputs = signs + 2 * saved
    outputs = inputs + plane + 3 * layers
    return Places(
        n, width, depth, parts, degree, plane,
        pairs, send, gates, biases, mix, head, head + parts * square, zeros, zeros + width,
        base, base + plane,
        signs, signs + plane, signs + 2 * plane, signs + (depth + 3) * plane, signs + saved - 3 * plane,
        saved,
        inputs, inputs + plane, inputs + plane + layers, inputs + plane + 2 * layers, outputs,
        kept, outputs + 2 * plane,
    )  # fmt: skip


@borrowing
def combine(space: Array, to: int, weights: int, width: int, features: Array, at: int, count: int) -> None:
    """One row: `count` features times their weights."""
    for column in range(0, width, LANES):
        total = splat(0, np.float32)
        for feature in range(count):
            total = fma(load(space, weights + feature * width + column), item(features, at + feature), total)
        store(space, to + column, total)


@subroutine
def prepare(
    weights: Array, form: tuple[int, int, int], sites: Array, links: Array, kept: int
) -> tuple[Array, Array, Places]:
    """The space for one problem, and the lists of sites: for each layer, the sites and last their number.

    With `kept`, there is room at the end for the derivatives' work.
    """
    n = 0
    while n < len(sites) and sites[n, 0] != 0:
        n += 1
    at = _places(n, form, links.shape[1], kept)
    width, size = at.width, at.end + kept * (at.zeros + (at.degree + 5) * at.plane)
    space = aligned(size)
    for place in range(size):
        space[place] = 0
    for place in range(at.zeros):
        space[place] = weights[place]
    for column in range(width):
        space[at.ones + column] = 1
    for site in range(n):
        combine(space, at.base + site * width, 0, width, sites, site * SITE_FEATURES, SITE_FEATURES)
    for layer in range(at.depth):
        gates = at.gates + layer * LINK_FEATURES * width
        for link in range(n * at.degree):
            to = at.gated + (layer * n * at.degree + link) * width
            combine(space, to, gates, width, links, link * LINK_FEATURES, LINK_FEATURES)
    return space, np.empty((at.depth + 1, n + TILE + 1), np.intp), at


@inlined
def activation(x: Vector) -> Vector:
    t = minimum(maximum(x, -KNEE), KNEE)
    return x * fma(fma(t * t, -0.25 / KNEE**3, 0.75 / KNEE), t, 0.5)


@borrowing
def product(
    space: Array,
    lists: Array,
    level: int,
    width: int,
    to: int,
    source: int,
    depth: int,
    weights: int,
    start: int,
    start_step: int,
    scale: int,
    scale_step: int,
) -> None:
    """`to = (start + source @ weights) * scale` on a list's sites. With a step of 0, they share one row."""
    first = level * lists.shape[1]
    for tile in range(first, first + item(lists, first + lists.shape[1] - 1), TILE):
        i, j, k, m = item(lists, tile), item(lists, tile + 1), item(lists, tile + 2), item(lists, tile + 3)
        for column in range(0, width, LANES):
            a, b = load(space, start + i * start_step + column), load(space, start + j * start_step + column)
            c, d = load(space, start + k * start_step + column), load(space, start + m * start_step + column)
            for block in range(0, depth, LANES):
                for row in range(LANES):
                    vector, at = load(space, weights + (block + row) * width + column), source + block + row
                    a = fma(vector, item(space, at + i * width), a)
                    b = fma(vector, item(space, at + j * width), b)
                    c = fma(vector, item(space, at + k * width), c)
                    d = fma(vector, item(space, at + m * width), d)
            store(space, to + i * width + column, a * load(space, scale + i * scale_step))
            store(space, to + j * width + column, b * load(space, scale + j * scale_step))
            store(space, to + k * width + column, c * load(space, scale + k * scale_step))
            store(space, to + m * width + column, d * load(space, scale + m * scale_step))


@borrowing
def _receive(space: Array, lists: Array, neighbours: Array, at: Places, layer: int) -> None:
    width, degree, first = at.width, at.degree, (layer + 1) * lists.shape[1]
    sent, gated = at.sent + layer * at.plane, at.gated + layer * at.n * degree * width
    received, mixed = at.received + at.kept * layer * at.plane, at.mixed + at.kept * layer * at.plane
    for column in range(0, width, LANES):
        bias = load(space, at.biases + layer * width + column)
        for entry in range(first, first + item(lists, first + lists.shape[1] - 1)):
            site, total = item(lists, entry), splat(0, np.float32)
            for link in range(site * degree, (site + 1) * degree):
                message = load(space, sent + item(neighbours, link) * width + column)
                total = fma(load(space, gated + link * width + column), message, total)
            total = fma(total, load(space, at.signs + site * width), bias)
            if at.kept:
                store(space, received + site * width + column, total)
            store(space, mixed + site * width + column, activation(total))


@borrowing
def forward(space: Array, lists: Array, neighbours: Array, at: Places) -> None:
    """From `signs` and `sums` to `outputs`, for each layer's listed sites."""
    width, plane, last = at.width, at.plane, lists.shape[1] - 1
    for entry in range(item(lists, last)):
        row = item(lists, entry) * width
        store(space, at.inputs + row, load(space, at.sums + row) * item(space, at.signs + row + 1))
    product(space, lists, 0, width, at.x, at.inputs, PAIR_FEATURES, at.pairs, at.base, width, at.ones, 0)
    for layer in range(at.depth):
        x, own, first = at.x + layer * plane, at.kept * layer * plane, layer * (last + 1)
        for column in range(0, width, LANES):
            for entry in range(first, first + item(lists, first + last)):
                row = item(lists, entry) * width + column
                store(space, at.active + own + row, activation(load(space, x + row)))
        sent, send, mix = at.sent + layer * plane, at.send + layer * width**2, at.mix + layer * width**2
        product(space, lists, layer, width, sent, at.active + own, width, send, at.zeros, 0, at.signs, width)
        _receive(space, lists, neighbours, at, layer)
        product(space, lists, layer + 1, width, x + plane, at.mixed + own, width, mix, x, width, at.ones, 0)
    for part in range(at.parts):
        to, x = at.outputs + part * plane, at.x + at.depth * plane
        head, bias = at.head + part * width**2, at.head_bias + part * width
        product(space, lists, at.depth, width, to, x, width, head, bias, 0, at.ones, 0)


@inlined
def set_spin(space: Array, at: Places, site: int, spin: float) -> None:
    for lane in range(0, LANES, 2):
        space[at.signs + site * at.width + lane], space[at.signs + site * at.width + lane + 1] = 1, spin


@borrowing
def begin(
    space: Array, lists: Array, at: Places, spins: Array, fields: Array, partners: Array, pairs: Array
) -> None:
    """Take up a chain's spins, and list all sites."""
    for level in range(len(lists)):
        for entry in range(lists.shape[1]):
            lists[level, entry] = min(entry, at.n)
    count = partners.shape[1]
    for site in range(at.n):
        set_spin(space, at, site, spins[site])
        total = load(fields, site * PAIR_FEATURES)
        for pair in range(site * count, (site + 1) * count):
            total = fma(load(pairs, pair * PAIR_FEATURES), item(spins, item(partners, pair)), total)
        store(space, at.sums + site * at.width, total)

"""Backpropagation through the deep network on a CPU, for each sample by itself."""

import numpy as np

from metavmc.engine.kernels.deep.cpu_layers import Places, begin, borrowing, forward, prepare, product
from metavmc.engine.kernels.deep.cpu_moves import CHAINS
from metavmc.engine.kernels.deep.layout import KNEE
from metavmc.engine.kernels.rbm.cpu_inputs import Array
from metavmc.engine.kernels.simd import (
    LANES,
    Vector,
    fma,
    inlined,
    item,
    load,
    maximum,
    minimum,
    select,
    splat,
    store,
    subroutine,
)
from metavmc.engine.kernels.simd_math import absolute, cos_sin, exp
from metavmc.spec.deep import LINK_FEATURES, PAIR_FEATURES, SITE_FEATURES


@inlined
def _slope(x: Vector) -> Vector:
    t = minimum(maximum(x * (1 / KNEE), -1.0), 1.0)
    return select(absolute(t) < 1.0, fma(t, 1.5 - t * t, 0.5), fma(t, 0.5, 0.5))


@borrowing
def _correlate(
    row: Array,
    to: int,
    left: Array,
    source: int,
    step: int,
    depth: int,
    space: Array,
    errors: int,
    count: int,
    width: int,
) -> None:
    """`left' @ errors` over `count` rows, for the first `depth` columns of `left`."""
    for column in range(0, width, LANES):
        for first in range(0, depth, 4):
            a = b = c = d = splat(0, np.float32)
            for entry in range(count):
                error, at = load(space, errors + entry * width + column), source + entry * step + first
                a, b = fma(error, item(left, at), a), fma(error, item(left, at + 1), b)
                c, d = fma(error, item(left, at + 2), c), fma(error, item(left, at + 3), d)
            for line, sums in enumerate((a, b, c, d)):
                store(row, to + (first + line) * width + column, sums)


@borrowing
def _add_rows(row: Array, to: int, space: Array, errors: int, count: int, width: int) -> None:
    for column in range(0, width, LANES):
        sums = splat(0, np.float32)
        for entry in range(count):
            sums += load(space, errors + entry * width + column)
        store(row, to + column, sums)


@borrowing
def _output_errors(space: Array, at: Places, part: int, errors: int) -> None:
    """The slopes of one part of log psi by the head's real outputs, and then by its imaginary ones."""
    for place in range(0, at.n * at.width, LANES):
        inputs = load(space, at.outputs + place)
        decay = exp(absolute(inputs) * -2.0)
        cos, sin = cos_sin(load(space, at.outputs + at.plane + place))
        x, y = fma(decay, cos, cos), (1.0 - decay) * sin
        inverse, rise = 1.0 / fma(x, x, y * y), 1.0 - decay * decay
        real, imaginary = select(inputs < 0.0, 0.0 - rise, rise) * inverse, decay * sin * cos * inverse * 4.0
        store(space, errors + place, imaginary if part else real)
        store(space, errors + at.plane + place, real if part else 0.0 - imaginary)


@borrowing
def _backward(
    row: Array,
    space: Array,
    lists: Array,
    at: Places,
    sites: Array,
    neighbours: Array,
    links: Array,
    part: int,
) -> None:
    """A row shorter than the weights takes only those of the last layer."""
    n, width, plane, square, skipped = at.n, at.width, at.plane, at.width**2, at.zeros - len(row)
    transposed, by_x = at.end, at.end + at.zeros
    by_received, by_sent, by_outputs, by_gates = (
        by_x + plane,
        by_x + 2 * plane,
        by_x + 3 * plane,
        by_x + 5 * plane,
    )
    _output_errors(space, at, part, by_outputs)
    for side in range(at.parts):
        errors, head, x = by_outputs + side * plane, at.head + side * square, at.x + at.depth * plane
        _correlate(row, head - skipped, space, x, width, width, space, errors, n, width)
        _add_rows(row, at.head_bias + side * width - skipped, space, errors, n, width)
        if not skipped:
            start = by_x if side else at.zeros
            product(
                space,
                lists,
                0,
                width,
                by_x,
                errors,
                width,
                transposed + head,
                start,
                side * width,
                at.ones,
                0,
            )
    if skipped:
        return
    for layer in range(at.depth - 1, -1, -1):
        own, mix, send = layer * plane, at.mix + layer * square, at.send + layer * square
        _correlate(row, mix, space, at.mixed + own, width, width, space, by_x, n, width)
        product(space, lists, 0, width, by_received, by_x, width, transposed + mix, at.zeros, 0, at.ones, 0)
        for place in range(0, n * width, LANES):
            slope = _slope(load(space, at.received + own + place))
            store(space, by_received + place, load(space, by_received + place) * slope)
            store(space, by_sent + place, splat(0, np.float32))
        _add_rows(row, at.biases + layer * width, space, by_received, n, width)
        gated = at.gated + layer * n * at.degree * width
        for column in range(0, width, LANES):
            for site in range(n):
                error = load(space, by_received + site * width + column) * load(
                    space, at.signs + site * width
                )
                for link in range(site * at.degree, (site + 1) * at.degree):
                    sender, gate = item(neighbours, link) * width, link * width + column
                    store(space, by_gates + gate, error * load(space, at.sent + own + sender + column))
                    signed, to = error * load(space, at.signs + sender), by_sent + sender + column
                    store(space, to, fma(signed, load(space, gated + gate), load(space, to)))
        gates = at.gates + layer * LINK_FEATURES * width
        _correlate(row, gates, links, 0, LINK_FEATURES, LINK_FEATURES, space, by_gates, n * at.degree, width)
        _correlate(row, send, space, at.active + own, width, width, space, by_sent, n, width)
        product(
            space, lists, 0, width, by_received, by_sent, width, transposed + send, at.zeros, 0, at.ones, 0
        )
        for place in range(0, n * width, LANES):
            slope = _slope(load(space, at.x + own + place))
            store(
                space, by_x + place, fma(load(space, by_received + place), slope, load(space, by_x + place))
            )
    _correlate(row, at.pairs, space, at.inputs, width, PAIR_FEATURES, space, by_x, n, width)
    _correlate(row, 0, sites, 0, SITE_FEATURES, SITE_FEATURES, space, by_x, n, width)


@subroutine
def run_derivatives(
    job: int,
    parameters: Array,
    form: tuple[int, int, int],
    graphs: tuple[Array, ...],
    spins: Array,
    rows: Array,
) -> None:
    problem, block = divmod(job, -(-spins.shape[1] // CHAINS))
    sites, neighbours, links = graphs[0][problem], graphs[4][problem], graphs[5][problem]
    space, lists, at = prepare(parameters[problem % len(parameters)], form, sites, links, 1)
    width = at.width
    for first, count in ((at.send, at.depth), (at.mix, at.depth + at.parts)):
        for matrix in range(first, first + count * width**2, width**2):
            for line in range(width):
                for column in range(width):
                    space[at.end + matrix + column * width + line] = space[matrix + line * width + column]
    for chain in range(block * CHAINS, min((block + 1) * CHAINS, spins.shape[1])):
        begin(
            space,
            lists,
            at,
            spins[problem, chain],
            graphs[1][problem],
            graphs[2][problem],
            graphs[3][problem],
        )
        forward(space, lists, neighbours, at)
        for part in range(at.parts):
            _backward(rows[problem, part, chain], space, lists, at, sites, neighbours, links, part)

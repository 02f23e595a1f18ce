"""Moves of one chain under the deep network on a CPU. Only the sites within a move's reach are recomputed."""

import math

import numpy as np

from metavmc.engine.kernels.deep.cpu_layers import TILE, Places, begin, borrowing, forward, prepare
from metavmc.engine.kernels.rbm.cpu_inputs import Array
from metavmc.engine.kernels.simd import (
    LANES,
    fma,
    item,
    load,
    lowest_bit,
    select,
    splat,
    store,
    subroutine,
    total,
)
from metavmc.engine.kernels.simd_math import absolute, cos_sin, exp, log
from metavmc.spec.deep import PAIR_FEATURES

CHAINS = 8
"""In one job, so that they share the work on the Hamiltonian's features."""
SIZES, RATIOS, METROPOLIS, IMAGINARY_TIME = range(4)


@borrowing
def _ratio(space: Array, lists: Array, at: Places) -> complex:
    """The product of the listed sites' cosh over its saved value.

    Each is kept as `exp(size) (x + iy)`, which takes no logarithm.
    """
    first, plane = at.depth * lists.shape[1], at.plane
    sizes, real, imaginary = splat(0, np.float32), splat(1, np.float32), splat(0, np.float32)
    for column in range(0, at.width, LANES):
        for entry in range(first, first + item(lists, first + lists.shape[1] - 1)):
            row = item(lists, entry) * at.width + column
            inputs, own = load(space, at.outputs + row), at.factors + row
            size = absolute(inputs)
            decay = exp(size * -2.0)
            if at.parts == 1:
                store(space, own + plane, decay + 1.0)
                real *= (decay + 1.0) / load(space, own + at.saved + plane)
            else:
                cos, sin = cos_sin(load(space, at.outputs + plane + row))
                x, y = fma(decay, cos, cos), select(inputs < 0.0, decay - 1.0, 1.0 - decay) * sin
                store(space, own + plane, x)
                store(space, own + 2 * plane, y)
                old_x, old_y = load(space, own + at.saved + plane), load(space, own + at.saved + 2 * plane)
                inverse = 1.0 / fma(old_x, old_x, old_y * old_y)
                x, y = fma(x, old_x, y * old_y) * inverse, (y * old_x - x * old_y) * inverse
                real, imaginary = real * x - imaginary * y, fma(real, y, imaginary * x)
            store(space, own, size)
            sizes += size - load(space, own + at.saved)
    store(space, at.outputs, real)
    store(space, at.outputs + LANES, imaginary)
    one, other = complex(math.exp(total(sizes))), 1 + 0j
    for lane in range(at.outputs, at.outputs + LANES, 2):
        one *= complex(item(space, lane), item(space, lane + LANES))
        other *= complex(item(space, lane + 1), item(space, lane + 1 + LANES))
    return one * other


@borrowing
def _log_size(space: Array, at: Places, spins: Array, visible: Array) -> float:
    size = 0.0
    for own in range(at.factors, at.factors + at.n * at.width, LANES):
        x, y = load(space, own + at.plane), load(space, own + 2 * at.plane)
        size += total(fma(log(fma(x, x, fma(y, y, 1e-30))), 0.5, load(space, own)))
    for site in range(at.n):
        size += spins[site] * visible[site, 0]
    return size


@borrowing
def _copy_rows(space: Array, lists: Array, level: int, width: int, source: int, to: int) -> None:
    first = level * lists.shape[1]
    count = item(lists, first + lists.shape[1] - 1)
    for column in range(0, width, LANES):
        for entry in range(first, first + count):
            row = item(lists, entry) * width + column
            store(space, to + row, load(space, source + row))


@borrowing
def _settle(space: Array, lists: Array, at: Places, keep: bool) -> None:
    """Make the state and its copy agree again, with the move or without it."""
    source, to = (0, at.saved) if keep else (at.saved, 0)
    _copy_rows(space, lists, 0, at.width, at.signs + source, at.signs + to)
    _copy_rows(space, lists, 0, at.width, at.sums + source, at.sums + to)
    for layer in range(at.depth):
        x, sent = at.x + layer * at.plane, at.sent + layer * at.plane
        _copy_rows(space, lists, layer, at.width, x + source, x + to)
        _copy_rows(space, lists, layer, at.width, sent + source, sent + to)
    # The factors are only ever read from the copy.
    for factor in range(at.factors, at.factors + keep * (at.parts + 1) * at.plane, at.plane):
        _copy_rows(space, lists, at.depth, at.width, factor, factor + at.saved)


@borrowing
def _list_reach(lists: Array, reach: Array, n: int, one: int, other: int) -> None:
    for level in range(len(lists)):
        count = 0
        for word in range(reach.shape[2]):
            bits = reach[one, level, word] | reach[other, level, word]
            while bits:
                lists[level, count] = 64 * word + lowest_bit(bits)
                count, bits = count + 1, bits & (bits - 1)
        for entry in range(count, count + TILE):
            lists[level, entry] = n
        lists[level, lists.shape[1] - 1] = count


@borrowing
def _flip(space: Array, at: Places, partners: Array, pairs: Array, site: int) -> None:
    signs, count = at.signs + site * at.width, partners.shape[1]
    change = -2 * item(space, signs + 1)
    for lane in range(1, LANES, 2):
        space[signs + lane] = change / 2
    for pair in range(site * count, (site + 1) * count):
        sums = at.sums + item(partners, pair) * at.width
        store(space, sums, fma(load(pairs, pair * PAIR_FEATURES), change, load(space, sums)))


@subroutine
def run_moves(
    job: int,
    parameters: Array,
    form: tuple[int, int, int],
    graphs: tuple[Array, ...],
    all_spins: Array,
    moves: Array,
    mode: int,
    numbers: Array,
    rates: Array,
) -> None:
    """`numbers` (problem, move, chain, part) takes the sizes or the ratios, or holds the uniform numbers."""
    problem, block = divmod(job, -(-all_spins.shape[1] // CHAINS))
    sites, fields, partners = graphs[0][problem], graphs[1][problem], graphs[2][problem]
    pairs, neighbours, links = graphs[3][problem], graphs[4][problem], graphs[5][problem]
    visible, reach = graphs[6][problem], graphs[7][problem]
    space, lists, at = prepare(parameters[problem % len(parameters)], form, sites, links, 0)
    for chain in range(block * CHAINS, min((block + 1) * CHAINS, all_spins.shape[1])):
        spins = all_spins[problem, chain]
        begin(space, lists, at, spins, fields, partners, pairs)
        forward(space, lists, neighbours, at)
        _ratio(space, lists, at)
        _settle(space, lists, at, chain >= 0)  # A constant True would compile it once more.
        if mode == SIZES:
            numbers[problem, 0, chain, 0] = _log_size(space, at, spins, visible)
            continue
        for move in range(moves.shape[1]):
            one, other = moves[problem, move, 0] - 1, moves[problem, move, 1] - 1
            relation, ratio, taken = moves[problem, move, 2], 1 + 0j, False
            if relation != 0 and relation != spins[one] * spins[other]:
                continue
            if one >= 0:
                _list_reach(lists, reach, at.n, one, one if other < 0 else other)
                size = angle = 0.0
                for site in (one, other):
                    if site >= 0:
                        _flip(space, at, partners, pairs, site)
                        size -= 2 * spins[site] * visible[site, 0]
                        angle -= 2 * spins[site] * visible[site, 1]
                forward(space, lists, neighbours, at)
                ratio = _ratio(space, lists, at) * math.exp(size)
                if mode == RATIOS:
                    ratio *= complex(math.cos(angle), math.sin(angle))
                else:
                    chance = ratio.real**2 + ratio.imag**2
                    if mode == IMAGINARY_TIME:
                        rate, root = np.float64(rates[problem, move, 0]), math.sqrt(chance)
                        for site in range(at.n):
                            rate += rates[problem, move, site + 1] * spins[site]
                        chance = -math.expm1(-rate * (root + 1 / root)) / (1 + 1 / chance)
                    taken = numbers[problem, move, chain, 0] < chance
                _settle(space, lists, at, taken)
            if mode == RATIOS:
                numbers[problem, move, chain, at.parts - 1] = ratio.imag
                numbers[problem, move, chain, 0] = ratio.real
            for site in (one, other):
                if taken and site >= 0:
                    spins[site] = -spins[site]

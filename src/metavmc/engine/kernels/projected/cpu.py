"""The kernels of the projected RBM for CPUs. See `reference` and `interface`, and `cpu_terms` for the method.

Each state is worked on by one thread from start to end, so no result depends on the number of threads.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.kernels.parallel import in_threads
from metavmc.engine.kernels.projected import reference
from metavmc.engine.kernels.projected.cpu_terms import (
    Number,
    Tables,
    begin,
    block_at,
    flip,
    put,
    times,
    tried,
    units_at,
)
from metavmc.engine.kernels.projected.lanes import EIGHT
from metavmc.engine.kernels.projected.reference import NODE, Projection
from metavmc.engine.kernels.rbm.cpu_inputs import Array, aligned
from metavmc.engine.kernels.simd import (
    LANES,
    fma,
    inlined,
    item,
    kernel,
    load,
    splat_like,
    store,
    subroutine,
    total,
)

_REFRESH = 64
"""A chain's terms are computed afresh after this many moves, before their rounding adds up."""


@inlined
def _quotient(a: complex, b: complex) -> complex:
    """Without an overflow of the squares, or an error for 0."""
    scale = 1.0 / (abs(b.real) + abs(b.imag))
    unit = b * scale
    return a * scale * unit.conjugate() * (1.0 / (unit.real**2 + unit.imag**2))


@inlined
def _signed(spins: Array, site: int) -> int:
    return 2 * site + int(site > 0 and item(spins, site - 1) > 0)


@inlined
def _applies(spins: Array, first: int, second: int, relation: int) -> bool:
    return relation == 0 or bool(item(spins, first - 1) * item(spins, second - 1) == relation)


@inlined
def _space(tables: Tables) -> tuple[Array, Array, Array]:
    """For a state's z, prefactors and terms."""
    elements = tables.rows.shape[1]
    return aligned(elements * tables.slopes.shape[1]), np.empty(2 * elements), np.empty(2 * elements)


@subroutine
def _evaluate(tables: Tables, spins: Array, z: Array, prefactors: Array, terms: Array) -> complex:
    """Fill in a state, and give psi."""
    ups, count, length = np.empty(len(spins), np.int32), 0, tables.slopes.shape[1]
    for site in range(len(spins)):
        ups[count] = site + 1
        count += spins[site] > 0
    psi, largest = 0j, 0.0
    for first in range(0, tables.rows.shape[1], EIGHT):
        own = begin(tables, ups, count, first, z, first * length)
        found = tried(tables, tables.parts, 0, first, z, first * length, own)
        put(prefactors, 2 * first, own, 2)
        put(terms, 2 * first, found, 2)
        psi += complex(total(found[0]), total(found[1]))
        largest = max(largest, abs(terms[2 * first]) + abs(terms[2 * first + EIGHT]))
    return psi + NODE * largest


@inlined
def _add(sums: Array, at: int, terms: Number) -> None:
    old = block_at(sums, at)
    put(sums, at, (old[0] + terms[0], old[1] + terms[1]), 2)


@inlined
def _try_all(
    tables: Tables, parts: int, z: Array, prefactors: Array, pairs: Array, flipped: Array, sums: Array
) -> None:
    length = tables.slopes.shape[1]
    for first in range(0, tables.rows.shape[1], EIGHT):
        pivot = -1
        own = before = block_at(prefactors, 2 * first)
        for pair in range(len(pairs)):
            if item(pairs, 2 * pair) != pivot:
                pivot = item(pairs, 2 * pair)
                own = times(before, flip(tables, parts, pivot, first, z, first * length, flipped, 0), parts)
            _add(sums, pair * LANES, tried(tables, parts, item(pairs, 2 * pair + 1), first, flipped, 0, own))


@subroutine
def _amplitudes(
    tables: Tables, z: Array, prefactors: Array, pairs: Array, flipped: Array, sums: Array
) -> None:
    """The lanes of psi after each pair of flips. Pairs in a row with one first site share its cost."""
    for lane in range(len(pairs) * LANES):
        sums[lane] = 0
    if tables.parts == 1:
        _try_all(tables, 1, z, prefactors, pairs, flipped, sums)
    else:
        _try_all(tables, 2, z, prefactors, pairs, flipped, sums)


@inlined
def _summed(sums: Array, pair: int) -> complex:
    real, imaginary = block_at(sums, pair * LANES)
    return complex(total(real), total(imaginary))


@subroutine
def _state_ratios(
    state: int, tables: Tables, states: Array, moves: Array, ratios: Array, psis: Array
) -> None:
    spins, (z, prefactors, terms) = states[state], _space(tables)
    psi = psis[state] = _evaluate(tables, spins, z, prefactors, terms)
    # A counting sort by the site that is up, so that the most moves share their first flip.
    found, ends = np.full((len(moves), 2), -1), np.zeros(2 * len(spins) + 3, np.intp)
    for move in range(len(moves)):
        if _applies(spins, moves[move, 0], moves[move, 1], moves[move, 2]):
            one, other = _signed(spins, moves[move, 0]), _signed(spins, moves[move, 1])
            found[move, 0], found[move, 1] = (one, other) if other and one & 1 else (other, one)
            ends[found[move, 0] + 1] += 1
    for signed in range(1, len(ends)):
        ends[signed] += ends[signed - 1]
    pairs, numbers = np.empty((ends[-1], 2), np.intp), np.empty(ends[-1], np.intp)
    for move in range(len(moves)):
        pivot = found[move, 0]
        if pivot >= 0:
            pairs[ends[pivot], 0], pairs[ends[pivot], 1], numbers[ends[pivot]] = pivot, found[move, 1], move
            ends[pivot] += 1
    sums = np.empty(len(pairs) * LANES)
    _amplitudes(tables, z, prefactors, pairs, aligned(EIGHT * tables.slopes.shape[1]), sums)
    for pair in range(len(pairs)):
        ratios[state, numbers[pair]] = _quotient(_summed(sums, pair), psi)


@subroutine
def _flip_all(tables: Tables, signed: int, z: Array, prefactors: Array) -> None:
    for first in range(0, tables.rows.shape[1], EIGHT):
        at = first * tables.slopes.shape[1]
        factors = flip(tables, tables.parts, signed, first, z, at, z, at)
        put(prefactors, 2 * first, times(block_at(prefactors, 2 * first), factors, 2), 2)


@subroutine
def _walk_chain(
    chain: int, tables: Tables, states: Array, moves: Array, uniforms: Array, rates: Array, failed: Array
) -> None:
    spins, (z, prefactors, terms) = states[chain], _space(tables)
    pairs, flipped, sums = np.empty((1, 2), np.intp), aligned(EIGHT * tables.slopes.shape[1]), np.empty(LANES)
    size, age = 0.0, _REFRESH
    for move in range(len(moves)):
        if not _applies(spins, moves[move, 0], moves[move, 1], moves[move, 2]):
            continue
        if age == _REFRESH:
            size, age = abs(_evaluate(tables, spins, z, prefactors, terms)), 0
        pairs[0, 0], pairs[0, 1] = _signed(spins, moves[move, 1]), _signed(spins, moves[move, 0])
        _amplitudes(tables, z, prefactors, pairs, flipped, sums)
        proposed = abs(_summed(sums, 0))
        ratio = proposed / size
        if not math.isfinite(size + ratio):
            failed[chain] = True
            return
        chance = ratio * ratio
        if len(rates):
            rate = rates[move, 0]
            for site in range(len(spins)):
                rate += rates[move, site + 1] * spins[site]
            chance = -math.expm1(-rate * (ratio + 1 / ratio)) / (1 + 1 / chance)
        if uniforms[move, chain] < chance:
            size, age = proposed, age + 1
            for end in range(2):
                signed = pairs[0, end]
                if signed:
                    _flip_all(tables, signed, z, prefactors)
                    spins[(signed >> 1) - 1] *= -1


@inlined
def _weigh_slopes(tables: Tables, z: Array, terms: Array, psi: complex, shares: Array) -> None:
    """Turn each z into tanh, times its element's share of psi. `shares` gets those, as one more unit."""
    parts, length = tables.parts, tables.slopes.shape[1]
    for element in range(tables.rows.shape[1]):
        lane = 2 * element - element % EIGHT
        share = _quotient(complex(terms[lane], terms[lane + EIGHT]), psi)
        store(shares, element * LANES, splat_like(0, load(z, 0)))
        shares[element * LANES], shares[element * LANES + EIGHT] = share.real, share.imag
        for at in range(element * length, (element + 1) * length, parts * EIGHT):
            real, imaginary = units_at(z, at, parts)
            real, imaginary = real + 1.0, imaginary * (parts - 1)
            scale = 2.0 / fma(real, real, fma(imaginary, imaginary, 1e-30))
            weight = splat_like(share.real, real), splat_like(share.imag, real)
            put(z, at, times((1.0 - real * scale, imaginary * scale), weight, parts), parts)


@subroutine
def _correlate(images: Array, slopes: Array, length: int, sums: Array, column: int) -> None:
    """`images' slopes`, into `sums` from a column on."""
    (elements, sites), stride = images.shape, sums.shape[1]
    for unit in range(0, length, LANES):
        for site in range(0, sites, 4):
            a = b = c = d = splat_like(0, load(slopes, 0))
            for element in range(elements):
                vector, at = load(slopes, element * length + unit), element * sites + site
                a, b = fma(vector, item(images, at), a), fma(vector, item(images, at + 1), b)
                c, d = fma(vector, item(images, at + 2), c), fma(vector, item(images, at + 3), d)
            to = site * stride + column + unit
            store(sums, to, a)
            store(sums, to + stride, b)
            store(sums, to + 2 * stride, c)
            store(sums, to + 3 * stride, d)


@subroutine
def _state_derivatives(
    state: int, tables: Tables, states: Array, group: Array, biased: bool, rows: Array, psis: Array
) -> None:
    """`group` lists the sites that have weights, padded to the elements of `tables` and to fours."""
    spins, (z, prefactors, terms), length = states[state], _space(tables), tables.slopes.shape[1]
    psi = psis[state] = _evaluate(tables, spins, z, prefactors, terms)
    shares, sites = aligned(len(group) * LANES), np.ones(len(spins) + 1, np.float32)
    _weigh_slopes(tables, z, terms, psi, shares)
    images, sums = np.empty(group.shape, np.float32), np.empty((group.shape[1], length + LANES), np.float32)
    for site in range(len(spins)):
        sites[site + 1] = spins[site]
    for element in range(len(group)):
        for site in range(group.shape[1]):
            images[element, site] = item(sites, group[element, site])
    _correlate(images, z, length, sums, 0)
    _correlate(images, shares, LANES * biased, sums, length)
    _, parts, height, width = rows.shape
    for part in range(parts):
        for site in range(height):
            for column in range(width):
                unit = column - biased
                at = length if unit < 0 else unit + (parts - 1) * (unit & -EIGHT)
                rows[state, part, site, column] = item(sums, site * sums.shape[1] + at + part * EIGHT) * (
                    1 - 2 * part
                )


@kernel
def _ratios(count: int, *arguments: Any) -> None:
    in_threads(_state_ratios, count, arguments, True)


@kernel
def _walk(count: int, *arguments: Any) -> None:
    in_threads(_walk_chain, count, arguments, True)


@kernel
def _derivatives(count: int, *arguments: Any) -> None:
    in_threads(_state_derivatives, count, arguments, True)


def _array(tensor: Tensor, dtype: type) -> Array:
    """One type and layout for each argument, so that nothing compiles twice."""
    return np.ascontiguousarray(tensor.numpy(), dtype)


def _overflowed(psis: Array) -> Tensor:
    return torch.from_numpy(~np.isfinite(psis) | (psis == 0))


def _ratios_and_psis(tables: Tables, spins: Tensor, moves: Array) -> tuple[Tensor, Array]:
    found, psis = np.zeros((len(spins), len(moves)), np.complex64), np.empty(len(spins), complex)
    _ratios(len(spins), tables, _array(spins, np.float32), moves, found, psis)
    return torch.from_numpy(found), psis


def log_psi(network: Projection, spins: Tensor) -> Tensor:
    tables, offset = Tables.of(network)
    psis = _ratios_and_psis(tables, spins, np.empty((0, 3), np.int32))[1]
    logs = torch.from_numpy(psis).log() + offset
    logs = (logs if tables.parts == 2 else logs.real).to(network.matrix.dtype)
    if (failed := _overflowed(psis)).any():
        logs[failed] = reference.log_psi(network, spins[failed])
    return logs


def ratios(network: Projection, spins: Tensor, moves: Tensor) -> Tensor:
    found, psis = _ratios_and_psis(Tables.of(network)[0], spins, _array(moves, np.int32))
    found[_overflowed(psis)] = torch.nan
    return found.T if network.matrix.is_complex() else found.real.T


def walk(network: Projection, spins: Tensor, moves: Tensor, uniforms: Tensor, rates: Tensor | None) -> Tensor:
    states, failed = _array(spins.clone(), np.float32), torch.zeros(len(spins), dtype=torch.bool)
    numbers = (_array(each, np.float32) for each in (uniforms, uniforms[:0] if rates is None else rates))
    _walk(len(spins), Tables.of(network)[0], states, _array(moves, np.int32), *numbers, failed.numpy())
    spins.copy_(torch.where(failed[:, None], spins, torch.from_numpy(states)))
    return failed


def derivatives(network: Projection, spins: Tensor, biased: bool) -> Tensor:
    tables, group = Tables.of(network)[0], _array(network.group[:, int(not biased) :], np.int32)
    group = np.pad(group, ((0, -len(group) % EIGHT), (0, -group.shape[1] % 4)))
    shape = len(spins), tables.parts, *(size - (not biased) for size in network.matrix.shape)
    found, psis = np.empty(shape, np.float32), np.empty(len(spins), complex)
    _derivatives(len(spins), tables, _array(spins, np.float32), group, biased, found, psis)
    rows = torch.from_numpy(found).flatten(1)
    if (failed := _overflowed(psis)).any():
        rows[failed] = reference.derivatives(network, spins[failed], biased)
    return rows

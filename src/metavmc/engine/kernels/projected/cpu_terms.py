"""The terms of a projected RBM on a CPU, eight elements of the group at a time, with units as the lanes.

A term is held as `prefactor * prod(1 + z)`, with `z = exp(2 input)` for each hidden unit. Flipping the spin s
multiplies z by `exp(-4 s w)`. After a flip that is only tried, the term is a known factor times
`prod(z + exp(4 s w))`: one addition and one multiplication for each unit.

Each lane multiplies an eighth of the units in single precision, and the rest is in double. What overflows
even so gives a result that is not finite.
"""

import math
from typing import NamedTuple

import numpy as np

from metavmc.engine.kernels import simd
from metavmc.engine.kernels.projected.lanes import EIGHT, converted, doubles, interleaved, singles
from metavmc.engine.kernels.projected.reference import Projection
from metavmc.engine.kernels.rbm.cpu_inputs import Array
from metavmc.engine.kernels.simd import LANES, Vector, fma, inlined, item, load, select, splat_like, store
from metavmc.engine.kernels.simd_math import cos_sin, exp

Number = tuple[Vector, Vector]
"""Real and imaginary lanes. With one part, the second is not used."""

_LARGEST_EXPONENT = 60.0
"""Past this, `exp` would clip."""


class Tables(NamedTuple):
    """A row of units has eight real parts, then with two parts their imaginary ones, and so on.

    A block of prefactors has the real parts of eight elements, then the imaginary ones. The index of a
    site with its spin is `2 * site + (spin > 0)`.
    """

    parts: int
    rows: Array
    """(site, element): where the weights that it meets begin in `slopes`; at twice that in `changes`."""
    slopes: Array
    """(site, row): 4 w. Site 0 has twice the inputs of the state with all spins down."""
    changes: Array
    """(site with spin, row): `exp(4 s w)`."""
    factors: Array
    """(flipped or tried, site with spin, block): what a flip does to the prefactors."""
    characters: Array
    """(block,): the prefactors of the state with all spins down, over `exp(offset)`."""

    @classmethod
    def of(cls, network: Projection) -> tuple["Tables", complex]:
        """With that offset. Spare lanes have z near 0, and spare elements the character 0."""
        matrix, group = network.matrix.numpy().astype(complex), network.group.numpy()
        parts, spare = 1 + network.matrix.is_complex(), -len(group) % EIGHT
        places = np.argsort(np.pad(group, ((0, spare), (0, 0)), "edge"), 1).T
        down = matrix[0] - matrix[1:].sum(0)
        matrix[0] = 0
        weights = np.pad(matrix[:, 1:], ((0, 0), (0, (1 - matrix.shape[1]) % (LANES // parts))))
        slopes = 4 * weights
        slopes[0], slopes[0, : len(down) - 1] = -_LARGEST_EXPONENT, 2 * down[1:]
        spins, sums = np.array([-1, 1])[:, None], weights.sum(1)
        exponents = 2 * np.stack([sums - matrix[:, 0], -sums - matrix[:, 0]])
        with np.errstate(all="ignore"):
            changes = _in_lanes(np.exp(4 * spins * weights[:, None]), parts, np.float32)
            factors = np.exp(spins * exponents[:, None])[:, :, places].swapaxes(1, 2)
        tables = cls(
            parts,
            (places * changes.shape[-1]).astype(np.int32, order="C"),
            _in_lanes(slopes, parts, np.float32),
            changes,
            _in_lanes(factors, 2, np.float64),
            _in_lanes(np.pad(network.characters.numpy(), (0, spare)), 2, np.float64),
        )
        return tables, down[0] - down[1:].sum()


def _in_lanes(values: Array, parts: int, dtype: type) -> Array:
    blocks = values.reshape(*values.shape[:-1], -1, EIGHT)
    lanes = simd.aligned((*blocks.shape[:-1], parts, EIGHT), dtype)
    for part, own in enumerate((blocks.real, blocks.imag)[:parts]):
        lanes[..., part, :] = own
    return lanes.reshape(*values.shape[:-1], -1)


@inlined
def times(a: Number, b: Number, parts: int) -> Number:
    if parts == 1:
        return a[0] * b[0], a[1]
    return fma(a[0], b[0], a[1] * b[1] * -1.0), fma(a[0], b[1], a[1] * b[0])


@inlined
def units_at(array: Array, at: int, parts: int) -> Number:
    return singles(array, at), singles(array, at + (parts - 1) * EIGHT)


@inlined
def block_at(array: Array, at: int) -> Number:
    return doubles(array, at), doubles(array, at + EIGHT)


@inlined
def put(array: Array, at: int, value: Number, parts: int) -> None:
    store(array, at, value[0])
    if parts == 2:
        store(array, at + EIGHT, value[1])


@inlined
def begin(tables: Tables, ups: Array, count: int, first: int, z: Array, at: int) -> Number:
    """The block from the element `first`, for a state with `count` spins up. Gives its prefactors."""
    parts, rows, slopes, _, factors, characters = tables
    elements, length = rows.shape[1], slopes.shape[1]
    for element in range(0, EIGHT, 4):
        for unit in range(0, length, LANES):
            a = b = c = d = load(slopes, unit)
            for up in range(count):
                own = item(ups, up) * elements + first + element
                a, b = a + load(slopes, item(rows, own) + unit), b + load(slopes, item(rows, own + 1) + unit)
                c += load(slopes, item(rows, own + 2) + unit)
                d += load(slopes, item(rows, own + 3) + unit)
            to = at + element * length + unit
            store(z, to, a)
            store(z, to + length, b)
            store(z, to + 2 * length, c)
            store(z, to + 3 * length, d)
    for unit in range(at, at + EIGHT * length, parts * EIGHT):
        real, imaginary = units_at(z, unit, parts)
        size = select(real > _LARGEST_EXPONENT, math.inf, exp(real))
        if parts == 1:
            store(z, unit, size)
        else:
            cos, sin = cos_sin(imaginary)
            put(z, unit, (size * cos, size * sin), 2)
    prefactors = block_at(characters, 2 * first)
    for up in range(count):
        prefactors = times(prefactors, block_at(factors, 4 * item(ups, up) * elements + 2 * first), 2)
    return prefactors


@inlined
def flip(
    tables: Tables, parts: int, signed: int, first: int, z: Array, at: int, flipped: Array, to: int
) -> Number:
    """Flip a site with its spin in a block, from `z` into `flipped`. Gives the factors of its prefactors."""
    _, rows, slopes, changes, factors, _ = tables
    elements, length = rows.shape[1], slopes.shape[1]
    for element in range(EIGHT):
        row = 2 * item(rows, (signed >> 1) * elements + first + element) + (1 - (signed & 1)) * length
        for unit in range(0, length, parts * EIGHT):
            own = element * length + unit
            change = units_at(changes, row + unit, parts)
            put(flipped, to + own, times(units_at(z, at + own, parts), change, parts), parts)
    return block_at(factors, 2 * (signed * elements + first))


@inlined
def _sum(z: Array, at: int, changes: Array, row: int, parts: int) -> Number:
    own, change = units_at(z, at, parts), units_at(changes, row, parts)
    return own[0] + change[0], own[1] + change[1]


@inlined
def _halved(a: Number, b: Number, parts: int) -> Number:
    """The products of a's halves, then those of b's, in double precision."""
    real, imaginary = interleaved(a[0], b[0], 4), interleaved(a[1], b[1], 4)
    low = converted(real[0], np.float64), converted(imaginary[0], np.float64)
    return times(low, (converted(real[1], np.float64), converted(imaginary[1], np.float64)), parts)


@inlined
def _four_products(tables: Tables, parts: int, signed: int, first: int, z: Array, at: int) -> Number:
    """`prod(z + change)` for every second element from `first`, each left in two lanes."""
    _, rows, slopes, changes, _, _ = tables
    own, length = (signed >> 1) * rows.shape[1] + first, slopes.shape[1]
    side, step = (signed & 1) * length, 2 * length
    i, j = 2 * item(rows, own) + side, 2 * item(rows, own + 2) + side
    k, m = 2 * item(rows, own + 4) + side, 2 * item(rows, own + 6) + side
    a, b = _sum(z, at, changes, i, parts), _sum(z, at + step, changes, j, parts)
    c, d = _sum(z, at + 2 * step, changes, k, parts), _sum(z, at + 3 * step, changes, m, parts)
    for unit in range(parts * EIGHT, length, parts * EIGHT):
        a = times(a, _sum(z, at + unit, changes, i + unit, parts), parts)
        b = times(b, _sum(z, at + step + unit, changes, j + unit, parts), parts)
        c = times(c, _sum(z, at + 2 * step + unit, changes, k + unit, parts), parts)
        d = times(d, _sum(z, at + 3 * step + unit, changes, m + unit, parts), parts)
    left, right = _halved(a, c, parts), _halved(b, d, parts)
    real, imaginary = interleaved(left[0], right[0], 2), interleaved(left[1], right[1], 2)
    return times((real[0], imaginary[0]), (real[1], imaginary[1]), parts)


@inlined
def tried(
    tables: Tables, parts: int, signed: int, first: int, z: Array, at: int, prefactors: Number
) -> Number:
    """A block's terms if a site with its spin were flipped. Site 0 gives them as they are."""
    _, rows, slopes, _, factors, _ = tables
    even = _four_products(tables, parts, signed, first, z, at)
    odd = _four_products(tables, parts, signed, first + 1, z, at + slopes.shape[1])
    real, imaginary = interleaved(even[0], odd[0], 1), interleaved(even[1], odd[1], 1)
    products = times((real[0], imaginary[0]), (real[1], imaginary[1]), parts)
    own = block_at(factors, 2 * ((2 * len(rows) + signed) * rows.shape[1] + first))
    terms = times(products, times(prefactors, own, parts), parts)
    return terms[0], terms[1] if parts == 2 else splat_like(0, terms[0])

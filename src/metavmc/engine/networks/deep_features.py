"""What the deep network reads of a Hamiltonian.

Every feature is a ratio of nearby terms, so none depends on the size, the numbering or the units. The terms
are taken after the guess at the signs, which thus tells the network which bonds it leaves frustrated.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.blas import one_blas_thread
from metavmc.engine.kernels.deep.layout import Graphs
from metavmc.engine.networks.wavefunction import Wavefunction
from metavmc.spec.deep import PAIR_FEATURES

FIELD_FEATURES = 4
"""The last inputs of the first layer. Only these break spin flip."""
_FIRST_LAYER_GAIN = 0.3
"""As for the head, which `Form` explains."""
_MOST_NEIGHBOURS = 16
"""Messages come along this many of a site's bonds at most, the strongest. The first layer reads them all."""
_SPECTRUM = 2.0
_TINY = 1e-30
_ROUNDING = 1e-6
_PATTERN = 0.9
"""A guessed spin begins with this share of its mean."""


class _Terms(NamedTuple):
    """Minus the coefficients, as matrices over pairs of sites or as vectors."""

    ising: Reals
    exchange: NDArray[np.complex128]
    pairing: NDArray[np.complex128]
    controlled: NDArray[np.complex128]
    """Flips of the row's spin, whose sign is the column's."""
    along: Reals
    across: NDArray[np.complex128]

    @classmethod
    def of(cls, network: Wavefunction) -> "_Terms":
        operators, n = network.model.operators, network.model.n
        first, second, relation, one, other, _ = operators.entries.T
        phases = np.append(0, np.zeros(n) if network.phases is None else network.phases)
        values = -operators.amplitudes * np.exp(-2j * (phases[first] + relation * phases[second]))

        def matrix(kept: NDArray[np.bool_], rows: NDArray[np.int32], cols: NDArray[np.int32]) -> NDArray[Any]:
            table = np.zeros((n + 1, n + 1), complex)
            np.add.at(table, (rows[kept], cols[kept]), values[kept])
            return table

        diagonal, flips = matrix(first == 0, one, other).real, matrix(operators.single_flips, first, one)
        exchange, pairing = (matrix(relation == sign, first, second)[1:, 1:] / 2 for sign in (-1, 1))
        diagonal = diagonal + diagonal.T
        along = diagonal[0, 1:]
        if network.conserved == "magnetization":
            along = along - along.mean()  # A uniform field only chooses the sector.
        bonds = diagonal[1:, 1:], exchange + exchange.conj().T, pairing + pairing.T, flips[1:, 1:]
        return cls(*bonds, along, flips[1:, 0])


def _balanced(matrix: NDArray[Any], norms: Reals) -> NDArray[Any]:
    return np.asarray(matrix / np.sqrt(np.outer(norms, norms) + _TINY))


def _two_steps(steps: Reals, others: Reals) -> Reals:
    """The walks of one step of each kind, in either order, that do not return."""
    walks = steps @ others
    return np.asarray((walks + walks.T) * (1 - np.eye(len(steps))) / 2)


def _bounded(steps: Reals) -> Reals:
    """With no wider a spectrum than a square lattice's, as dense ordered couplings add up without limit."""
    if np.abs(steps).sum(1).max() <= _SPECTRUM * (1 + _ROUNDING):
        return steps
    return steps / max(1.0, float(np.abs(np.linalg.eigvalsh(steps)).max()) / _SPECTRUM)


def _strongest(strengths: Reals) -> NDArray[np.bool_]:
    """Equal bonds are kept or left together, or the choice would depend on the numbering."""
    floor = np.sort(strengths, 1)[:, -_MOST_NEIGHBOURS - 1, None] if len(strengths) > _MOST_NEIGHBOURS else 0
    return np.asarray(strengths > floor * (1 + _ROUNDING))


def _listed(present: NDArray[np.bool_], features: list[Reals]) -> tuple[NDArray[np.int32], NDArray[Any]]:
    """The columns that each row has, and their features. Short rows are filled up with zero features."""
    columns = np.argsort(~present, 1, kind="stable")[:, : max(1, present.sum(1).max())]
    rows = np.arange(len(present))[:, None]
    table = np.zeros((*columns.shape, PAIR_FEATURES), np.float32)
    for number, feature in enumerate(features):
        table[..., number] = feature[rows, columns]
    return columns.astype(np.int32), table * present[rows, columns, None]


def _reach(read: NDArray[np.bool_], heard: NDArray[np.bool_], depth: int) -> NDArray[np.int64]:
    n = len(read)
    changed = np.zeros((n, depth + 1, -(-n // 64) * 64), bool)
    changed[:, 0, :n] = read | np.eye(n, dtype=bool)
    for layer in range(depth):
        changed[:, layer + 1, :n] = changed[:, layer, :n].astype(np.float32) @ heard.T.astype(np.float32) > 0
    return np.packbits(changed, 2, bitorder="little").view(np.int64)


def kept_translations(network: Wavefunction) -> NDArray[np.intp]:
    """Those of the Hamiltonian's that its guesses keep too."""
    terms, pattern = (
        _Terms.of(network),
        np.zeros(network.model.n) if network.pattern is None else network.pattern,
    )

    def keeps(order: NDArray[np.intp]) -> bool:
        return all(
            np.allclose(each[np.ix_(*[order] * each.ndim)], each, atol=_ROUNDING)
            for each in (*terms, pattern)
        )

    return np.array([shift for shift in network.model.translations if keeps(shift[1:] - 1)])


def graph_of(network: Wavefunction, depth: int) -> Graphs:
    """A batch of one problem."""
    with one_blas_thread:
        arrays = _arrays(network, depth)
    tensors = (torch.from_numpy(np.ascontiguousarray(array))[None] for array in arrays)
    return Graphs(*(tensor.float() if tensor.is_floating_point() else tensor for tensor in tensors))


def _arrays(network: Wavefunction, depth: int) -> tuple[NDArray[Any], ...]:
    terms, n = _Terms.of(network), network.model.n
    controlled = np.abs(terms.controlled) ** 2
    squares = np.array([terms.ising**2, 2 * np.abs(terms.exchange) ** 2, 2 * np.abs(terms.pairing) ** 2])
    strengths = np.sqrt(squares.sum(0) + controlled + controlled.T)
    totals, powers = strengths.sum(1), np.square(strengths).sum(1)
    norms = np.sqrt(powers + terms.along**2 + np.abs(terms.across) ** 2) + _TINY

    # The gates are linear in the features, so they get a few functions of a bond's relative strength.
    bonded = strengths > 0
    relative = _balanced(strengths, powers / (totals + _TINY)) ** 2
    contrast = 2 * (relative - 1) / (relative + 1)
    shares = np.sqrt(_balanced(strengths, totals))
    ising, exchange, pairing, flips = (_balanced(matrix, norms) for matrix in terms[:4])

    hopping = np.abs(terms.exchange) + np.abs(terms.pairing)
    pulls = 2 * _balanced((terms.exchange + terms.pairing).real, hopping.sum(1))
    aligning, plain, contrasted = map(_bounded, (3**0.5 * ising, shares, shares * contrast))
    eased = pulls.clip(min=0)
    kinds = (aligning, aligning), (pulls, pulls), (eased, eased), (plain, plain), (plain, contrasted)
    walks = [_two_steps(*pair) / 4 for pair in kinds]
    pairs = [
        aligning,
        pulls,
        plain,
        contrasted,
        _bounded(contrasted * contrast / 2),
        _bounded(pairing.real),
        *walks,
    ]
    read = bonded | (walks[3] > 0)

    heard = _strongest(strengths) | np.eye(n, dtype=bool)
    uphill = np.tanh(np.log(norms / norms[:, None]))
    links = [
        np.eye(n),
        *(shares * factor / 2 for factor in (1, contrast, contrast**2, 2 * uphill)),
        2 * shares * walks[1],
        2 * shares * _two_steps(walks[1], pulls),
        ising,
        *(part for matrix in (exchange, pairing, flips, flips.T) for part in (matrix.real, matrix.imag)),
    ]

    frustration = 1 - (terms.exchange + terms.pairing).real.sum(1) / (hopping.sum(1) + _TINY)
    sites = [
        np.ones(n),
        terms.across.real / norms,
        *(np.sqrt(squares.sum(2)) / norms),
        3 * np.tanh(np.log(norms)),
        powers / (totals**2 + _TINY),
        frustration * (hopping.sum(1) > 0),
    ]

    visible = np.zeros((n, 2))
    if network.pattern is not None:
        visible[:, 0] = np.arctanh(_PATTERN * network.pattern) / 2
    if network.phases is not None:
        visible[:, 1] = network.phases

    # Where anything breaks spin flip, the last feature lets the network see the bare spins.
    odd = exchange.imag**2 + pairing.imag**2 + flips.real**2 + flips.T.real**2
    polarised = (network.sector or 0) / n if network.conserved == "magnetization" else 0
    bare = np.sqrt(odd.sum(1)) + 2 * polarised + (not network.symmetric)
    fields = np.zeros((n, PAIR_FEATURES))
    fields[:, -FIELD_FEATURES:] = np.array(
        [terms.along / norms, terms.across.imag / norms, visible[:, 0], bare]
    ).T
    fields[np.abs(fields) < _ROUNDING] = 0
    partners, table = _listed(read, pairs)
    first_layer = _FIRST_LAYER_GAIN * fields, partners, _FIRST_LAYER_GAIN * table
    return np.array(sites).T, *first_layer, *_listed(heard, links), visible, _reach(read, heard, depth)

"""Random quantum magnets."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from metavmc.engine.problems import generators
from metavmc.spec import ensembles
from metavmc.spec.ensembles import Strength
from metavmc.spec.pauli import PauliTerms
from metavmc.spec.problems import MaxCut, Pauli
from metavmc.spec.terms import Terms


def _strengths(strength: Strength, count: int, rng: Generator) -> NDArray[np.float64]:
    return rng.uniform(*strength, count) if isinstance(strength, tuple) else np.full(count, strength)


def _bonds(ensemble: ensembles.Magnet, rng: Generator) -> tuple[int, Terms]:
    graph: MaxCut | ensembles.Graph
    match ensemble.graph:
        case ensembles.ErdosRenyi():
            graph = generators.erdos_renyi(ensemble.graph, rng)
        case ensembles.RandomRegular():
            graph = generators.random_regular(ensemble.graph, rng)
        case None:
            shape = [generators.draw_size(side, rng) for side in ensemble.shape or ()]
            return math.prod(shape), Terms.of(*generators.lattice_bonds(shape, ensemble.periodic))
        case _:
            graph = ensemble.graph
    return graph.n, graph.edges


def transverse_ising(ensemble: ensembles.TransverseIsing, rng: Generator) -> Pauli:
    n, bonds = _bonds(ensemble, rng)
    sites = np.arange(n)
    terms = PauliTerms.of_groups(
        ("Z", bonds.rows, bonds.cols, -bonds.values * _strengths(ensemble.coupling, len(bonds), rng)),
        ("X", sites, sites, -_strengths(ensemble.field, n, rng)),
        ("Z", sites, sites, -_strengths(ensemble.longitudinal_field, n, rng)),
    )
    return Pauli(n=n, terms=terms)


def quantum_sk(ensemble: ensembles.QuantumSK, rng: Generator) -> Pauli:
    glass = generators.sherrington_kirkpatrick(ensemble, rng)
    sites, bonds = np.arange(glass.n), glass.couplings
    terms = PauliTerms.of_groups(
        ("Z", bonds.rows, bonds.cols, bonds.values),
        ("X", sites, sites, -_strengths(ensemble.field, glass.n, rng)),
    )
    return Pauli(n=glass.n, terms=terms)


def _exchange(n: int, bonds: Terms, anisotropy: Strength, field: Strength, rng: Generator) -> Pauli:
    sites = np.arange(n)
    terms = PauliTerms.of_groups(
        ("X", bonds.rows, bonds.cols, bonds.values),
        ("Y", bonds.rows, bonds.cols, bonds.values),
        ("Z", bonds.rows, bonds.cols, bonds.values * _strengths(anisotropy, len(bonds), rng)),
        ("Z", sites, sites, -_strengths(field, n, rng)),
    )
    return Pauli(n=n, terms=terms)


def xxz(ensemble: ensembles.Heisenberg | ensembles.XXZ, rng: Generator) -> Pauli:
    n, bonds = _bonds(ensemble, rng)
    bonds = Terms.of(bonds.rows, bonds.cols, bonds.values * _strengths(ensemble.coupling, len(bonds), rng))
    anisotropy = ensemble.anisotropy if isinstance(ensemble, ensembles.XXZ) else 1.0
    return _exchange(n, bonds, anisotropy, ensemble.field, rng)


def j1_j2(ensemble: ensembles.J1J2, rng: Generator) -> Pauli:
    shape = [generators.draw_size(side, rng) for side in ensemble.shape]
    n, long_sides = math.prod(shape), [side for side in shape if side > 1] or [1]
    near = Terms.of(*generators.lattice_bonds(long_sides, ensemble.periodic))
    places = np.indices(long_sides).reshape(len(long_sides), n)
    keys = []
    for jump in [(2,)] if len(long_sides) == 1 else [(1, 1), (1, -1)]:
        ends = places + np.array(jump)[:, None]
        inside = ensemble.periodic | np.all((ends >= 0) & (ends < np.array(long_sides)[:, None]), 0)
        pairs = np.sort([np.arange(n), np.ravel_multi_index(tuple(ends), long_sides, mode="wrap")], 0)
        keys.append((pairs[0] * n + pairs[1])[inside & (pairs[0] != pairs[1])])
    rows, cols = np.divmod(np.setdiff1d(np.concatenate(keys), near.rows * n + near.cols), n)
    values = np.concatenate(
        [_strengths(ensemble.j1, len(near), rng), _strengths(ensemble.j2, len(rows), rng)]
    )
    bonds = Terms.of(np.concatenate([near.rows, rows]), np.concatenate([near.cols, cols]), values)
    return _exchange(n, bonds, 1.0, ensemble.field, rng)

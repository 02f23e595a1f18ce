"""Random problems. Time and memory follow the number of terms, not the number of pairs."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from metavmc.spec import ensembles
from metavmc.spec.ensembles import Distribution, Size, size_range
from metavmc.spec.problems import Ising, MaxCut, Problem, Qubo
from metavmc.spec.terms import Terms

Indices = NDArray[np.int64]


def draw_size(size: Size, rng: Generator) -> int:
    return int(rng.integers(*size_range(size), endpoint=True))


def _random_pairs(n: int, probability: float, rng: Generator) -> tuple[Indices, Indices]:
    """Each pair i < j with this probability, in sorted order."""
    pairs = n * (n - 1) // 2
    if probability > 0.1:
        ranks = np.flatnonzero(rng.random(pairs, np.float32) < probability)
    else:
        ranks = np.sort(rng.choice(pairs, rng.binomial(pairs, probability), replace=False, shuffle=False))
    vertices = np.arange(n)
    row_starts = vertices * (2 * n - vertices - 1) // 2
    rows = np.repeat(vertices, np.diff(np.searchsorted(ranks, row_starts), append=len(ranks)))
    return rows, ranks - row_starts[rows] + rows + 1


def _couplings(distribution: Distribution, count: int, rng: Generator) -> NDArray[np.float64]:
    return rng.standard_normal(count) if distribution == "gaussian" else rng.choice([-1.0, 1.0], count)


def erdos_renyi(ensemble: ensembles.ErdosRenyi, rng: Generator) -> MaxCut:
    n = draw_size(ensemble.n, rng)
    return MaxCut(n=n, edges=Terms.of(*_random_pairs(n, ensemble.p, rng)))


def random_regular(ensemble: ensembles.RandomRegular, rng: Generator) -> MaxCut:
    while (n := draw_size(ensemble.n, rng)) * ensemble.d % 2:
        pass
    # The pairing method stalls on dense graphs, which are the complements of sparse ones.
    sparser = min(ensemble.d, n - 1 - ensemble.d)
    keys = _paired_stubs(n, sparser, rng)
    if sparser < ensemble.d:
        keys = np.setdiff1d(np.flatnonzero(~np.tri(n, dtype=bool)), keys, assume_unique=True)
    return MaxCut(n=n, edges=Terms.of(*np.divmod(keys, n)))


def _paired_stubs(n: int, degree: int, rng: Generator) -> Indices:
    """The sorted keys `i * n + j` of a regular graph, by Steger and Wormald's pairing, a round at a time.

    Stubs that would make a loop or a second edge are paired again. If none can be, some edges are undone.
    """
    keys, stubs = np.array([n * n]), np.repeat(np.arange(n), degree)  # The last key ends every search.
    while len(stubs):
        first, second = rng.permutation(stubs).reshape(2, -1)
        offered = np.sort(np.minimum(first, second) * n + np.maximum(first, second))
        places = keys.searchsorted(offered)
        fit = (offered % (n + 1) != 0) & (keys[places] != offered) & (np.diff(offered, prepend=-1) != 0)
        keys, left = np.insert(keys, places[fit], offered[fit]), offered[~fit]
        if not fit.any():
            undone = rng.choice(len(keys) - 1, min(len(keys) - 1, len(left)), replace=False)
            keys, left = np.delete(keys, undone), np.append(left, keys[undone])
        stubs = np.concatenate(np.divmod(left, n))
    return keys[:-1]


def sherrington_kirkpatrick(ensemble: ensembles.Glass, rng: Generator) -> Ising:
    n = draw_size(ensemble.n, rng)
    rows, cols = np.triu_indices(n, 1)
    values = _couplings(ensemble.distribution, len(rows), rng) / math.sqrt(n)
    return Ising(n=n, couplings=Terms.of(rows, cols, values))


def random_qubo(ensemble: ensembles.RandomQubo, rng: Generator) -> Qubo:
    n = draw_size(ensemble.n, rng)
    rows, cols = _random_pairs(n + 1, ensemble.p, rng)  # i < j + 1 takes in the diagonal.
    return Qubo(n=n, terms=Terms.of(rows, cols - 1, rng.standard_normal(len(rows))))


def edwards_anderson(ensemble: ensembles.EdwardsAnderson, rng: Generator) -> Ising:
    shape = [draw_size(side, rng) for side in ensemble.shape]
    rows, cols = lattice_bonds(shape, ensemble.periodic)
    values = _couplings(ensemble.distribution, len(rows), rng)
    return Ising(n=math.prod(shape), couplings=Terms.of(rows, cols, values))


def ferromagnet(ensemble: ensembles.Ferromagnet, rng: Generator) -> Ising:
    shape = [draw_size(side, rng) for side in ensemble.shape]
    return Ising(n=math.prod(shape), couplings=Terms.of(*lattice_bonds(shape, ensemble.periodic), -1.0))


def curie_weiss(ensemble: ensembles.CurieWeiss, rng: Generator) -> Ising:
    n = draw_size(ensemble.n, rng)
    return Ising(n=n, couplings=Terms.of(*np.triu_indices(n, 1), -1 / n))


def lattice_bonds(shape: list[int], periodic: bool) -> tuple[Indices, Indices]:
    """Neighbouring sites, numbered in row-major order. A side of 1 or 2 has no bond that wraps around."""
    sites = np.arange(math.prod(shape)).reshape(shape)
    rows, cols = [], []
    for axis, side in enumerate(shape):
        along = np.arange(side if periodic and side > 2 else side - 1)
        rows.append(sites.take(along, axis).ravel())
        cols.append(sites.take((along + 1) % side, axis).ravel())
    return np.concatenate(rows), np.concatenate(cols)


def perturbed_graph(ensemble: ensembles.PerturbedGraph, base: MaxCut, rng: Generator) -> MaxCut:
    """Edges that stay keep their weights, and each new edge takes the weight of a random old one."""
    n, old = base.n, base.edges
    rows, cols = _random_pairs(n, ensemble.flip_probability, rng)
    old_keys, flipped_keys = old.rows.astype(np.int64) * n + old.cols, rows * n + cols
    _, removed, present = np.intersect1d(old_keys, flipped_keys, assume_unique=True, return_indices=True)
    added = np.delete(flipped_keys, present)
    weights = [np.delete(old.values, removed), rng.choice(old.values if len(old) else [1.0], len(added))]
    keys = np.concatenate([np.delete(old_keys, removed), added])
    return MaxCut(n=n, labels=base.labels, edges=Terms.of(keys // n, keys % n, np.concatenate(weights)))


def perturbed_weights(ensemble: ensembles.PerturbedWeights, base: Problem, rng: Generator) -> Problem:
    def perturb(values: NDArray[np.float64]) -> NDArray[np.float64]:
        return values * rng.normal(1.0, ensemble.sigma, len(values))

    pairs = base.pairs.of(base.pairs.rows, base.pairs.cols, perturb(base.pairs.values))
    changes: dict[str, object] = {base.pairs_field: pairs, "source": None}
    if isinstance(base, Ising) and base.fields is not None:
        changes["fields"] = perturb(np.array(base.fields)).tolist()
    return base.model_copy(update=changes)

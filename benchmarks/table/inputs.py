"""Problems of kinds that no default was tuned on. Each takes its number of variables."""

import numpy as np
from scipy.spatial import KDTree

from metavmc.spec.problems import Ising, MaxCut, Qubo
from metavmc.spec.terms import Terms

SEED = 20_270_102


def hubs(n):
    """Max-Cut with degrees from a power law, 8 on average, and log-normal weights."""
    rng, shares = np.random.default_rng([SEED, n]), np.arange(1, n + 1) ** -0.5
    first, second = rng.choice(n, (2, 4 * n), p=shares / shares.sum())
    return MaxCut(n=n, edges=Terms.of(first, second, rng.lognormal(0, 0.7, 4 * n)))


def dense(n):
    """Uniform couplings on every pair, and a field on every spin."""
    rng, (first, second) = np.random.default_rng([SEED, n]), np.triu_indices(n, 1)
    couplings = Terms.of(first, second, rng.uniform(-1, 1, len(first)))
    return Ising(n=n, couplings=couplings, fields=rng.normal(0, 0.2 * n**0.5, n).tolist())


def islands(n):
    """Max-Cut on components of about 30 vertices, numbered at random, with whole weights of both signs."""
    rng = np.random.default_rng([SEED, n])
    first = rng.integers(n, size=4 * n)
    second = np.minimum(first // 30 * 30 + rng.integers(30, size=4 * n), n - 1)
    return relabelled(MaxCut(n=n, edges=Terms.of(first, second, rng.integers(-3, 10, 4 * n))), rng)


def disks(n):
    """A QUBO for the heaviest set of disks that do not overlap."""
    rng, sites = np.random.default_rng([SEED, n]), np.arange(n)
    first, second = KDTree(rng.random((n, 2))).query_pairs((2.5 / n) ** 0.5, output_type="ndarray").T
    values = np.append(np.full(len(first), 12), -rng.integers(1, 11, n))
    return Qubo(n=n, terms=Terms.of(np.append(first, sites), np.append(second, sites), values))


def half_full(n, seed=0):
    """The paper's Max-Cut, which the defaults were tuned on."""
    edges = np.nonzero(np.triu(np.random.default_rng([n, seed]).random((n, n)) < 0.5, 1))
    return MaxCut(n=n, edges=Terms.of(*edges))


def relabelled(graph, rng):
    names, edges = rng.permutation(graph.n), graph.edges
    return MaxCut(n=graph.n, edges=Terms.of(names[edges.rows], names[edges.cols], edges.values))


def terms(problem):
    return problem.n + len(problem.pairs)

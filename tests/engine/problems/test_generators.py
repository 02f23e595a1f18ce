import math

import numpy as np
import pytest
import scipy.stats
from pydantic import TypeAdapter

from metavmc.engine.problems.resolver import Resolver
from metavmc.spec.ensembles import ProblemList


def draw(ensemble, count=1, job_seed=0, **fields):
    named = TypeAdapter(ProblemList).validate_python([{"ensemble": ensemble, "count": count, **fields}])
    return [entry.load() for entry in Resolver({}.get).entries(named, job_seed)]


def pairs_of(problem):
    return {(i, j): value for i, j, value in problem.pairs.to_list()}


def degrees(problem):
    return np.bincount(np.concatenate([problem.pairs.rows, problem.pairs.cols]), minlength=problem.n)


@pytest.mark.parametrize("p", [0.05, 0.5])
def test_each_pair_of_a_random_graph_is_equally_likely(p):
    counts = np.zeros((9, 9))
    for graph in draw({"type": "erdos_renyi", "n": 9, "p": p}, 2000):
        counts[graph.edges.rows, graph.edges.cols] += 1
    scores = (counts[np.triu_indices(9, 1)] - 2000 * p) / math.sqrt(2000 * p * (1 - p))
    assert scipy.stats.chi2.sf(np.square(scores).sum(), 36) > 1e-3


def test_a_large_sparse_graph_needs_no_array_of_all_pairs():
    (graph,) = draw({"type": "erdos_renyi", "n": 1_000_000, "p": 2e-7})
    assert abs(len(graph.edges) - 100_000) < 5 * math.sqrt(100_000)


@pytest.mark.parametrize("sigma", [0.0, 0.3, 0.7])
def test_perturbed_graphs_flip_as_many_pairs_as_the_papers_rounding(sigma):
    noise = np.random.default_rng(0).normal(0, sigma, (2, 1_000_000))
    chance = np.mean(noise.mean(0) > 0.5)
    (base,) = draw({"type": "erdos_renyi", "n": 50}, seed=4)
    graphs = draw({"type": "perturbed_graph", "sigma": sigma, "base_seed": 4}, 100)
    flips = sum(len(pairs_of(graph).keys() ^ pairs_of(base).keys()) for graph in graphs)
    assert abs(flips - 122_500 * chance) <= 5 * math.sqrt(122_500 * chance)


def test_a_perturbed_graph_keeps_its_bases_weights_and_labels():
    base = {"type": "maxcut", "n": 6, "edges": [[0, 1, 2.5], [2, 3, -7]], "labels": list("abcdef")}
    for graph in draw({"type": "perturbed_graph", "base": base, "sigma": 0.7}, 30):
        assert graph.labels == base["labels"]
        assert pairs_of(graph).get((0, 1), 2.5) == 2.5
        assert set(graph.edges.values) <= {2.5, -7}


def test_perturbed_weights_scale_every_coefficient():
    base = {"type": "ising", "n": 2, "couplings": [[0, 1, -4]], "fields": [10, 0]}
    problems = draw({"type": "perturbed_weights", "base": base, "sigma": 0.2}, 500)
    factors = np.array([(problem.couplings.values[0] / -4, problem.fields[0] / 10) for problem in problems])
    assert scipy.stats.kstest(factors.ravel(), "norm", (1, 0.2)).pvalue > 1e-3
    assert {problem.fields[1] for problem in problems} == {0}


@pytest.mark.parametrize(("n", "d"), [([9, 14], 3), (12, 10), (4, 3), (2, 1), (5, 2), (41, 20), (2000, 7)])
def test_regular_graphs(n, d):
    for graph in draw({"type": "random_regular", "n": n, "d": d}, 10):
        assert set(degrees(graph)) == {d}


def test_regular_graphs_have_the_triangles_of_a_uniform_draw():
    """Their number tends to a Poisson law with the mean `(d - 1) ** 3 / 6`."""
    counts = []
    for graph in draw({"type": "random_regular", "n": 100, "d": 4}, 400):
        upper = np.zeros((100, 100))
        upper[graph.edges.rows, graph.edges.cols] = 1
        counts.append((upper @ upper * upper).sum())
    assert abs(np.mean(counts) - 4.5) < 4 * (4.5 / 400) ** 0.5


def test_sk_couplings_have_variance_one_over_n():
    (gaussian,), (signs,) = (
        draw({"type": "sk", "n": 100, "distribution": name}) for name in ("gaussian", "pm1")
    )
    assert scipy.stats.kstest(gaussian.couplings.values, "norm", (0, 0.1)).pvalue > 1e-3
    assert (len(signs.couplings), set(signs.couplings.values)) == (4950, {-0.1, 0.1})


@pytest.mark.parametrize(
    ("shape", "periodic", "bonds"),
    [([4, 5], True, 40), ([4, 5], False, 31), ([3, 3, 3], True, 81), ([2, 3], True, 9), ([1, 3], True, 3)],
)
def test_lattices_have_one_bond_between_neighbours(shape, periodic, bonds):
    (problem,) = draw(
        {"type": "edwards_anderson", "shape": shape, "periodic": periodic, "distribution": "pm1"}
    )
    assert np.abs(problem.couplings.values).tolist() == [1] * bonds


def test_a_full_qubo_has_every_linear_and_quadratic_term():
    (problem,) = draw({"type": "random_qubo", "n": 5, "p": 1})
    assert set(pairs_of(problem)) == {(i, j) for i in range(5) for j in range(i, 5)}


def test_a_range_of_sizes_includes_both_ends():
    assert {problem.n for problem in draw({"type": "sk", "n": [3, 5]}, 60)} == {3, 4, 5}


def test_seeds_decide_the_draws():
    ensemble = {"type": "erdos_renyi", "n": 20}
    assert draw(ensemble, 3, job_seed=1, seed=7)[:2] == draw(ensemble, 2, job_seed=2, seed=7)
    assert draw(ensemble, job_seed=1) != draw(ensemble, job_seed=2)
    around_a_draw = {"type": "perturbed_graph", "sigma": 0, "base": {"ensemble": ensemble}}
    assert draw(around_a_draw, job_seed=1) == draw(around_a_draw, job_seed=2)

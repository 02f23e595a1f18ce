from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from tests.engine.small_problems import KINDS, draw_problem

from metavmc.engine.classical.annealer import Annealer, DenseAnnealer, SingleReplicaAnnealer
from metavmc.engine.classical.neighbourhood import best_nearby
from metavmc.engine.classical.search import Search
from metavmc.engine.classical.warm_up import load_kernels
from metavmc.engine.kernels.host import spin_kicks
from metavmc.engine.kernels.spin import cpu as spin_cpu
from metavmc.engine.problems.exact import best_states
from metavmc.engine.problems.graph import Graph
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.randomness import Purpose, stream
from metavmc.spec.problems import Ising, Qubo
from metavmc.spec.terms import Terms


def never():
    return False


def search_for(model):
    return Search(Graph.of_model(model), partial(stream, 0, Purpose.REFINEMENT))


def solve(problem):
    model = SpinModel.of(problem)
    return problem.value(model.solution(search_for(model).solve()[0]))


def optimum(problem):
    model = SpinModel.of(problem)
    return problem.value(model.solution(best_states(model)[0][0]))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("weights", ["unit", "signs", "normal", "tiny", "huge", "all_scales"])
@pytest.mark.parametrize("density", [0.2, 1.0])
def test_the_default_effort_reaches_the_optimum(kind, weights, density):
    problem = draw_problem(kind, 22, density, weights, seed=4)
    assert solve(problem) == pytest.approx(optimum(problem), rel=1e-12, abs=0)


@pytest.mark.parametrize("penalty", [3.0, 1e3, 1e6, 1e10])
def test_a_penalty_does_not_hide_the_objective(penalty):
    """The heaviest independent set in 12 copies of one graph."""
    random = np.random.default_rng(0)
    first, second = np.nonzero(np.triu(random.random((20, 20)) < 0.4, 1))
    rows, cols = np.r_[first, :20], np.r_[second, :20]
    values = np.r_[np.full(len(first), penalty), -random.integers(8, 16, 20) / 8]
    shifts = 20 * np.arange(12)[:, None]
    copies = Terms.of((rows + shifts).ravel(), (cols + shifts).ravel(), np.tile(values, 12))
    assert solve(Qubo(n=240, terms=copies)) == 12 * optimum(Qubo(n=20, terms=Terms.of(rows, cols, values)))


@pytest.mark.parametrize("penalty", [100, 1e4])
def test_a_knapsack_with_slack_bits_is_filled_best(penalty, monkeypatch):
    monkeypatch.setattr("metavmc.engine.classical.search._BUDGET", 2 * 10**8)
    random, capacity = np.random.default_rng(1), 511
    sizes, values = random.integers(1, 50, 40), random.integers(1, 100, 40)
    best = np.zeros(capacity + 1)
    for size, value in zip(sizes, values, strict=True):
        best[size:] = np.maximum(best[size:], best[:-size] + value)
    loads = np.r_[sizes, 2 ** np.arange(9)]
    matrix = penalty * (np.outer(loads, loads) - np.diag(2 * capacity * loads)) - np.diag(
        np.pad(values, (0, 9))
    )
    terms = Terms.of(*np.indices(matrix.shape).reshape(2, -1), matrix.ravel())
    assert solve(Qubo(n=49, terms=terms, offset=penalty * capacity**2)) == -best[-1]


def test_kicks_keep_their_costs_and_the_best_state():
    model, random = SpinModel.of(draw_problem("ising", 30, 0.3, "normal")), np.random.default_rng(0)
    graph, spins = Graph.of_model(model), np.ones(31, np.int8)
    first, costs = graph.descend(spins)
    best, scratch = spins.copy(), (np.empty(spin_kicks.LONGEST, np.int32), np.empty(93, np.int32))
    spin_kicks.kick(*graph.matrix, spins, costs, random.random(500), 3, np.empty(500), *scratch, best)
    assert costs[1:] == pytest.approx((-2 * spins * (model.symmetric @ spins))[1:])
    assert spins[0] == 1
    assert model.energies(best[None])[0] < min(first, model.energies(spins[None])[0] + 1e-9)


def test_a_stalled_search_divides_its_runs():
    search = search_for(SpinModel.of(draw_problem("maxcut", 200, 0.1, "normal")))
    state = replace(search.start(), recombine=False, rounds=2, length=3200)
    whole, divided = search.advance(state, never), search.advance(replace(state, stalled=True), never)
    assert divided.sweeps == whole.sweeps
    assert len(divided.elite) >= len(whole.elite)
    assert divided.elite[0].energy <= whole.elite[0].energy + 1e-9


def test_parts_on_distant_scales_are_all_solved():
    part = draw_problem("ising", 20, 0.5, "integers", seed=3)
    scales, pairs = 1000.0 ** np.arange(4), part.couplings
    shifts = 20 * np.arange(4)[:, None]
    terms = Terms.of(
        (pairs.rows + shifts).ravel(), (pairs.cols + shifts).ravel(), np.outer(scales, pairs.values).ravel()
    )
    assert solve(Ising(n=80, couplings=terms)) == scales.sum() * optimum(part)


@pytest.mark.parametrize("annealer", [Annealer, DenseAnnealer, SingleReplicaAnnealer])
@pytest.mark.parametrize("resample", [False, True])
def test_annealers_find_a_planted_state_and_report_true_energies(annealer, resample):
    random, (first, second) = np.random.default_rng(1), np.triu_indices(100, 1)
    planted = random.choice([-1, 1], 100)
    couplings = (random.normal(size=len(first)) - 0.8) * planted[first] * planted[second]
    problem = Ising(n=100, couplings=Terms.of(first, second, couplings), fields=(-3.0 * planted).tolist())
    model = SpinModel.of(problem)
    graph = Graph.of_model(model)
    population = annealer(graph, graph.descend(np.ones(101, np.int8))[1]).run(
        700, random, never, None, resample
    )
    assert population.energies == pytest.approx(model.energies(population.states))
    assert np.array_equal(population.states[population.energies.argmin(), 1:], planted)


def test_warm_states_leave_the_cold_runs_as_they_were():
    model = SpinModel.of(draw_problem("maxcut", 600, 0.02, "normal"))
    search = search_for(model)
    good = search.leaders(search.advance(replace(search.start(), length=2000), never))
    cold, warm = (
        search.advance(state, never)
        for state in (search.start(), search.with_warm(search.start(), np.stack(good)))
    )
    assert [state.energy for state in warm.elite] == [state.energy for state in cold.elite]
    assert warm.warm[0].energy < cold.elite[0].energy


def test_flips_from_the_local_optima_give_the_best_states():
    model = SpinModel.of(draw_problem("qubo_min", 14, 0.5, "normal"))
    best, graph = best_states(model, 60)[0], Graph.of_model(model)
    optima = best.copy()
    for spins in optima:
        graph.descend(spins)
    assert np.array_equal(best_nearby(model, list(optima), 60, never), best)


def test_loading_compiles_both_precisions():
    load_kernels()
    for kernel, position in ((spin_cpu.sweep, 4), (spin_cpu.dense_sweep, 0)):
        assert {str(signature[position].dtype) for signature in kernel.signatures} >= {"int16", "float64"}

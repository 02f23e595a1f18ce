import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.engine.small_problems import KINDS, draw_problem

from metavmc.engine.classical.recombination import Recombiner, State, fused
from metavmc.engine.classical.reduction import Reduction, contract
from metavmc.engine.problems.graph import Graph
from metavmc.engine.problems.model import SpinModel
from metavmc.spec.problems import MaxCut

MODELS = st.builds(
    draw_problem,
    st.sampled_from(KINDS),
    st.integers(1, 12),
    st.sampled_from([0.15, 0.3, 0.5, 1.0]),
    st.sampled_from(["unit", "signs", "tenths", "normal", "tiny", "huge"]),
    st.integers(0, 10**6),
).map(SpinModel.of)


def every_state(order):
    bits = np.arange(0, 2**order, 2)[:, None] >> np.arange(order) & 1
    return (1 - 2 * bits).astype(np.int8)


def energies(graph, states):
    rows = np.repeat(np.arange(graph.order), np.diff(graph.starts))
    return (states[:, rows] * states[:, graph.neighbours]) @ graph.weights / 2


@given(MODELS)
def test_a_reduction_keeps_the_optimum_and_shifts_every_energy_alike(model):
    reduction = Reduction.of(Graph.of_model(model))
    kept = every_state(reduction.core.order)
    expanded = np.stack([reduction.expand(spins) for spins in kept])
    assert np.array_equal(reduction.project(expanded), kept)
    assert np.ptp(model.energies(expanded) - energies(reduction.core, kept)) < 1e-12
    assert model.energies(expanded).min() == pytest.approx(model.energies(every_state(model.n + 1)).min())


@given(MODELS, st.integers(1, 4))
def test_blocks_span_their_parents_and_keep_energy_differences(model, count):
    parents = np.random.default_rng(count).choice(every_state(model.n + 1), count)
    blocks, labels = contract(Graph.of_model(model), parents)
    states = every_state(blocks.order)
    spanned = parents[0] * states[:, labels]
    assert np.ptp(model.energies(spanned) - energies(blocks, states)) < 1e-12
    assert set(map(bytes, parents)) <= set(map(bytes, spanned))


@given(MODELS)
def test_descent_ends_where_no_flip_helps(model):
    spins = np.ones(model.n + 1, np.int8)
    energy, costs = Graph.of_model(model).descend(spins)
    flipped = spins * (1 - 2 * np.eye(model.n + 1, dtype=np.int8))[1:]
    assert energy == pytest.approx(model.energies(spins[None])[0])
    assert model.energies(flipped) - energy == pytest.approx(costs[1:], abs=1e-12)
    assert spins[0] == 1


def test_a_child_takes_the_better_half_of_each_parent():
    edges = [(half + i, half + j) for half in (0, 10) for i in range(5) for j in range(5, 10)]
    model, good, bad = SpinModel.of(MaxCut(n=20, edges=edges)), [0] * 5 + [1] * 5, [0, 1] * 5
    parents = model.spins([good + bad, bad + good])
    child = Recombiner(8, np.random.default_rng(0), lambda: False).child(Graph.of_model(model), parents)
    assert model.problem.value(model.solution(child.spins)) == 50


@pytest.mark.parametrize("kind", KINDS)
def test_fusing_takes_the_better_side_of_each_separate_difference(kind):
    model, rng = SpinModel.of(draw_problem(kind, 200, 0.01, "normal")), np.random.default_rng(0)
    first = np.append(1, rng.choice([-1, 1], 200)).astype(np.int8)
    second = np.where((rng.random(201) < 0.2) & (np.arange(201) > 0), -first, first)
    energies = model.energies(np.stack([first, second]))
    child = fused(Graph.of_model(model), State(energies[0], first), [second])
    assert child.energy == pytest.approx(model.energies(child.spins[None])[0])
    assert child.energy < energies.min()
    assert np.array_equal(child.spins[first == second], first[first == second])

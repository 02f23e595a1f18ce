import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from tests.engine.kernels.placed import EVERYWHERE, TORCH, TRITON, call, on
from tests.engine.sampling.boltzmann import energies_of

from metavmc.engine.kernels.backends import NUMBA
from metavmc.engine.kernels.replica import gpu as replica_gpu
from metavmc.engine.mcmc.systems import system_of, unpacked
from metavmc.engine.problems import colorings, generators
from metavmc.engine.problems.conflicts import conflict_graph
from metavmc.spec.ensembles import RandomColoring, SherringtonKirkpatrick


def random_states(system, blocks, rng):
    return system.states(rng.choice(system.values, (16 * blocks, system.n)))


def variables(system, states):
    return states[:, 1 : system.n + 1].swapaxes(1, 2)


@EVERYWHERE
def test_forced_swaps_reorder_the_states_and_their_energies(backend):
    rng = np.random.default_rng(0)
    system = system_of(generators.sherrington_kirkpatrick(SherringtonKirkpatrick(n=10), rng))
    states = random_states(system, 4, rng)
    before, energies, depths = states.copy(), system.energies(states), np.zeros((4, 16), np.int32)
    swaps, arrivals = np.zeros((2, 4), np.int64)
    for step, order in enumerate([[1, 0, 3, 2], [1, 3, 0, 2], [3, 1, 2, 0]]):
        # Equal betas always swap.
        call(backend, "replica.exchange", np.ones(4), states, energies, depths, 5, step, swaps, arrivals)
        np.testing.assert_array_equal(states, before[order])
        np.testing.assert_allclose(
            energies, energies_of(system.problem, variables(system, states)), atol=1e-12
        )
    assert swaps.tolist() == [32, 16, 32, 0]


@on(NUMBA, TRITON)
@pytest.mark.parametrize("rungs", [1, 2, 5])
def test_exchanges_follow_their_reference(backend, rungs):
    rng, outcomes = np.random.default_rng(4), []
    first = rng.integers(9, size=(2 * rungs, 8, 16), dtype=np.int8), rng.normal(size=(2 * rungs, 16))
    for each in (backend, TORCH):
        arrays = (
            *map(np.copy, first),
            np.full((2 * rungs, 16), rungs, np.int32),
            *np.zeros((2, rungs), np.int64),
        )
        for step in range(4):
            call(each, "replica.exchange", np.arange(float(rungs)), *arrays[:3], -(2**62), step, *arrays[3:])
        outcomes.append(arrays)
    np.testing.assert_equal(*outcomes)
    assert np.all(outcomes[0][3][:-1] > 0)


@EVERYWHERE
@pytest.mark.parametrize("n", [1, 10, 40])
def test_energies_and_bits_are_those_of_the_states(backend, n, monkeypatch):
    monkeypatch.setattr(replica_gpu, "_PAIRS_PER_PROGRAM", 300)
    rng = np.random.default_rng(5)
    system = system_of(generators.sherrington_kirkpatrick(SherringtonKirkpatrick(n=n), rng), backend)
    states = random_states(system, 2, rng)
    energies = system.energies(system.put(states)).tolist()
    np.testing.assert_allclose(energies, energies_of(system.problem, variables(system, states)), atol=1e-12)
    bits = unpacked(system.snapshots(system.put(states)).swapaxes(1, 2), n)
    np.testing.assert_array_equal(1 - 2 * bits, variables(system, states))


@pytest.mark.parametrize("heat_bath", [True, False])
@pytest.mark.parametrize(
    ("backend", "n", "c", "colors"),
    [(NUMBA, 30, 6, 3), (NUMBA, 40, 20, 37), (NUMBA, 300, 290, 2), (TRITON, 40, 2, 3), (TRITON, 8, 3, 10)],
    ids=lambda value: getattr(value, "name", value),
)
def test_the_colour_sweep_follows_its_reference(backend, n, c, colors, heat_bath):
    rng = np.random.default_rng(1)
    problem = colorings.random_coloring(RandomColoring(n=n, c=c, colors=colors), rng)
    system, layout = system_of(problem), conflict_graph(problem).layout()[:4]
    states, keys = random_states(system, 2, rng), rng.integers(2**63, size=2)
    temperatures, reference = rng.uniform(0.2, 2, (2, 2, 16)).astype(np.float32), states.copy()
    call(backend, "color.sweep", *layout, colors, states, temperatures, keys, 3, heat_bath)
    call(TORCH, "color.sweep", *layout, colors, reference, temperatures, keys, 3, heat_bath)
    # A rounding may send one replica another way.
    assert (states != reference).any(1).sum() <= 1


@pytest.mark.parametrize("colors", [2, 5, 23])
def test_colourings_agree_as_under_the_best_relabelling(colors):
    rng = np.random.default_rng(2)
    system = system_of(colorings.random_coloring(RandomColoring(n=60, c=3, colors=colors), rng))
    states = random_states(system, 3, rng)
    found = system.agreements(system.snapshots(states), system.snapshots(states), crossed=True)
    for block, lane in np.ndindex(found.shape):
        table = np.zeros((colors, colors))
        np.add.at(table, tuple(variables(system, states)[block, [lane, lane ^ 1]]), 1)
        assert found[block, lane] == table[linear_sum_assignment(table, maximize=True)].sum()


@pytest.mark.parametrize("n", [1, 31, 32, 33, 100])
def test_packed_spins_agree_as_the_spins_do(n):
    rng = np.random.default_rng(3)
    system = system_of(generators.sherrington_kirkpatrick(SherringtonKirkpatrick(n=n), rng))
    states, others = random_states(system, 4, rng), random_states(system, 1, rng)
    equal = (variables(system, states) == variables(system, others)).sum(2)
    found = system.agreements(system.snapshots(states), system.snapshots(others))
    np.testing.assert_array_equal(found, np.maximum(equal, n - equal))

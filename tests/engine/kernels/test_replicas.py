import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from tests.engine.sampling.boltzmann import energies_of

from metavmc.engine.kernels import color_numba, color_torch, replica_numba
from metavmc.engine.problems import colorings, generators
from metavmc.engine.problems.conflicts import conflict_graph
from metavmc.engine.sampling.systems import system_of
from metavmc.spec.ensembles import RandomColoring, SherringtonKirkpatrick


def random_states(system, blocks, rng):
    return system.states(rng.choice(system.values, (16 * blocks, system.n)))


def variables(system, states):
    return states[:, 1 : system.n + 1].swapaxes(1, 2)


def test_forced_swaps_reorder_the_states_and_their_energies():
    rng = np.random.default_rng(0)
    system = system_of(generators.sherrington_kirkpatrick(SherringtonKirkpatrick(n=10), rng))
    states = random_states(system, 4, rng)
    before, energies, depths = states.copy(), system.energies(states), np.zeros((4, 16), np.int32)
    swaps, arrivals = np.zeros((2, 4), np.int64)
    for step, order in enumerate([[1, 0, 3, 2], [1, 3, 0, 2], [3, 1, 2, 0]]):
        replica_numba.exchange(
            np.ones(4), states, energies, depths, 5, step, swaps, arrivals
        )  # Equal betas always swap.
        np.testing.assert_array_equal(states, before[order])
        np.testing.assert_allclose(
            energies, energies_of(system.problem, variables(system, states)), atol=1e-12
        )
    assert swaps.tolist() == [32, 16, 32, 0]


@pytest.mark.parametrize("heat_bath", [True, False])
@pytest.mark.parametrize(("n", "c", "colors"), [(30, 6, 3), (40, 20, 37), (300, 290, 2)])
def test_the_colour_sweep_follows_its_reference(n, c, colors, heat_bath):
    rng = np.random.default_rng(1)
    problem = colorings.random_coloring(RandomColoring(n=n, c=c, colors=colors), rng)
    system, layout = system_of(problem), conflict_graph(problem).layout()[:4]
    states, keys = random_states(system, 2, rng), rng.integers(2**63, size=2)
    temperatures, reference = rng.uniform(0.2, 2, (2, 2, 16)).astype(np.float32), torch.tensor(states)
    color_numba.sweep(*layout, colors, states, temperatures, keys, 3, heat_bath)
    tensors = map(torch.tensor, layout)
    color_torch.sweep(
        *tensors, colors, reference, torch.tensor(temperatures), torch.tensor(keys), 3, heat_bath
    )
    # A rounding may send one replica another way.
    assert (states != reference.numpy()).any(1).sum() <= 1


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

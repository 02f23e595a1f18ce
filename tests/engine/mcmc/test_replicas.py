import math

import numpy as np
import pytest
from scipy.special import logsumexp
from tests.engine.mcmc.samplers import arrays_of, tempering
from tests.engine.sampling.boltzmann import all_states, energies_of
from tests.engine.small_problems import draw_problem

from metavmc.engine.mcmc.annealing import anneal, cooling_betas
from metavmc.engine.mcmc.exchange import ReplicaExchange
from metavmc.engine.mcmc.local_sweep import LocalSweep
from metavmc.engine.mcmc.moves import Cycle
from metavmc.engine.mcmc.replicas import Replicas
from metavmc.engine.mcmc.sampler import Sampler
from metavmc.engine.mcmc.systems import system_of

PROBLEMS = [draw_problem("ising", 10, 0.5, "normal", seed=seed) for seed in range(3)]


@pytest.fixture(scope="module")
def systems():
    return list(map(system_of, PROBLEMS))


def test_a_problem_among_others_gets_the_chains_that_it_gets_alone(systems):
    together = tempering(systems, [7, 8, 9])
    together.advance(70)
    for index, system in enumerate(systems):
        alone = tempering([system], [7 + index])
        alone.advance(70)
        np.testing.assert_array_equal(together.replicas.states[index], alone.replicas.states[0])
        for name, rates in alone.replicas.acceptance().items():
            np.testing.assert_array_equal(together.replicas.acceptance()[name][index], rates[0])


def test_the_fused_tempering_step_equals_its_two_moves_in_turn(systems):
    fused, replicas = tempering(systems, [7, 8, 9]), tempering(systems, [7, 8, 9]).replicas
    plain = Sampler(
        replicas, systems, [Cycle([LocalSweep(replicas, systems)]), ReplicaExchange(replicas, systems)]
    )
    fused.advance(70)
    plain.advance(70)
    np.testing.assert_equal(arrays_of(fused), arrays_of(plain))
    np.testing.assert_array_equal(fused.energies, plain.energies)


def test_population_annealing_gives_each_problem_its_partition_function_however_it_is_sliced(systems):
    first, found = systems[0].random_states(4096, np.random.default_rng(0)), []
    for work in (0, 1e30):
        replicas, log_z = Replicas.start(systems, np.zeros(1), first, [1, 2, 3]), np.full(3, 10 * math.log(2))
        betas = cooling_betas(systems[0], 0, 1.5, 30)
        while not anneal(replicas, systems, "heat_bath", betas, 2, work, log_z=log_z):
            pass
        found.append(log_z - 1.5 * np.array([system.offset for system in systems]))
    exact = [logsumexp(-1.5 * energies_of(problem, all_states(problem))) for problem in PROBLEMS]
    np.testing.assert_array_equal(*found)
    assert found[0] == pytest.approx(exact, abs=0.1)

"""Annealing and tempering on Triton's kernels. They need no stand-in device, and so also run on a GPU."""

import numpy as np
import pytest
from tests.engine.kernels.placed import TRITON, annealer_on, never
from tests.engine.mcmc.samplers import arrays_of, tempering
from tests.engine.small_problems import draw_problem

from metavmc.engine.classical.device_annealer import DeviceAnnealer
from metavmc.engine.kernels.backends import NUMBA
from metavmc.engine.kernels.placing import fetch
from metavmc.engine.mcmc.systems import system_of
from metavmc.engine.problems.exact import best_states


@pytest.mark.filterwarnings("ignore:overflow encountered in exp2")
def test_the_packed_kernel_anneals_from_warm_and_cold_starts():
    model, annealer = annealer_on(TRITON, DeviceAnnealer, draw_problem("maxcut", 8, 0.3, "signs", seed=2))
    best = best_states(model)[0]
    population = annealer.run(1, np.random.default_rng(0), never, best)
    assert population.energies == pytest.approx(model.energies(population.states))
    assert population.energies.min() == pytest.approx(model.energies(best)[0])


def test_tempering_in_triton_follows_the_cpu():
    ends = []
    for backend in (NUMBA, TRITON):
        system = system_of(draw_problem("ising", 4, 0.5, "normal"), backend)
        chains = tempering([system], [5])
        chains.advance(2)
        chains.advance(3)
        ends.append((arrays_of(chains), fetch(chains.energies).round(9), chains.replicas.acceptance()))
    np.testing.assert_equal(*ends)

import numpy as np
import pytest
import safetensors.numpy
from scipy.special import softmax
from tests.engine.hosts import Host
from tests.engine.sampling.boltzmann import all_states, energies_of
from tests.engine.sampling.draws import assert_drawn_from, sample

import metavmc
from metavmc.errors import InvalidInputError
from metavmc.spec.problems import Qubo

QUBO = Qubo(n=5, terms=[(0, 0, -1), (0, 1, 2), (1, 2, -1), (3, 4, 1), (2, 2, 0.5)])


@pytest.fixture(scope="module")
def tuned():
    store = metavmc.LocalStore()
    problems = [{"ensemble": {"type": "sk", "n": 4}}, QUBO]
    job = {"kind": "fine_tune", "problems": problems, "initialization": "random", "steps": 6, "refine": False}
    return store, metavmc.run(job | {"bound": False, "seed": 0}, store=store).job_id


def test_draws_have_the_weight_of_the_squared_wavefunction(tuned):
    store, job_id = tuned
    weights, states = safetensors.numpy.load(store.artifact(job_id, "weights.safetensors")), all_states(QUBO)
    spins = 2.0 * states - 1
    inputs = spins @ weights["1/weight"] + weights["1/hidden_bias"]
    probabilities = softmax(2 * (spins @ weights["1/visible_bias"] + np.log(np.cosh(inputs)).sum(1)))
    job = {"state": {"job_id": job_id, "index": 1}, "thin": 5}
    result, samples = sample(Host(store=store), **job)
    assert probabilities.max() > 2 * probabilities.min()
    assert_drawn_from(probabilities, QUBO, samples["states"])
    (found,) = result.temperatures
    assert (found.beta, found.converged, found.free_energy) == (None, True, None)
    assert abs(found.energy.mean - probabilities @ energies_of(QUBO, states)) < 4 * found.energy.error
    np.testing.assert_array_equal(sample(Host("yield", 2, store), **job)[1]["states"], samples["states"])


def test_a_problem_that_the_job_never_had_is_refused(tuned):
    with pytest.raises(InvalidInputError, match=r"state\.index"):
        sample(Host(store=tuned[0]), state={"job_id": tuned[1], "index": 2})

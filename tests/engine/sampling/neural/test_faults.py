"""Each fault is provoked on a problem without a planted state, and must be named."""

from itertools import combinations

import pytest
from benchmarks import calibration
from tests.engine.sampling.boltzmann import curie_weiss
from tests.engine.sampling.draws import sample

from metavmc.spec.problems import Ising

GRAPH = {"ensemble": {"type": "random_coloring", "n": 60, "c": 14, "colors": 5}, "seed": 1}


def examine(problem, beta, effort=1.0, **neural):
    job = {"draws": 200, "thin": 1, "burn_in": 20, "effort": effort, "keep": "nothing"}
    result, _ = sample(problem=problem, betas=[beta], neural={"sweeps": 0, "population": 256} | neural, **job)
    return result.temperatures[0]


def says(found, words):
    return not found.converged and any(words in reason for reason in found.reasons)


def test_a_large_network_on_few_samples_is_overfit():
    settings = {"samples": 256, "keep_best": False, "l2": 0, "steps": 150, "batch": 64, "learning_rate": 0.1}
    found = examine(GRAPH, 1.5, network="made", training="likelihood", **settings)
    assert found.network.faults[0] == "overfit"
    assert found.network.entropy.mean < found.network.reference_entropy.mean
    assert says(found, "overfit")


def test_a_heavy_penalty_leaves_a_network_underfit():
    found = examine(GRAPH, 1.5, training="likelihood", l2=1, steps=50, samples=2048)
    assert found.network.faults == ["underfit", "high_energy"]
    assert says(found, "underfit")


def test_a_fit_to_a_cold_colouring_proposes_too_high_in_energy():
    found = examine(GRAPH, 3.0, training="likelihood", steps=150, samples=4096)
    assert "high_energy" in found.network.faults
    assert "overfit" not in found.network.faults
    assert says(found, "too high in energy")


@pytest.mark.parametrize("effort", [1.0, 1e-3], ids=["against the population", "against a second network"])
def test_variational_training_on_a_cold_colouring_collapses(effort):
    found = examine(
        GRAPH, 3.5, effort, network="shared", steps=900, batch=64, annealing=0.02, learning_rate=0.1
    )
    assert found.network.faults == ["mode_collapse"]
    assert found.network.own_acceptance > 0.02 > 100 * found.network.acceptance
    assert says(found, "Mode collapse")


def test_an_ordered_magnet_is_no_collapse():
    found = examine(curie_weiss(30).problem, 3.0, network="made", steps=300, sweeps=1)
    assert found.network.overlap.mean > 0.9
    assert not found.network.faults


def test_no_cause_is_claimed_against_a_population_that_is_stuck():
    found = examine(GRAPH, 12.0, 0.01, training="likelihood", steps=1)
    assert found.network.faults == ["undetermined"]
    assert found.network.reference_entropy is None


def test_a_poor_network_does_not_fail_chains_that_local_sweeps_mix():
    found = examine(GRAPH, 1.0, training="likelihood", steps=0, sweeps=10)
    assert found.converged, found.reasons
    assert found.network.faults


def test_a_well_that_the_network_neglects_fails_the_verdict():
    """The untrained network rolls into all -1 with the first spins, although all +1 is as deep."""
    fields = [3.0] + [-3 / 11] * 11
    wells = Ising(n=12, couplings=[(i, j, -1.0) for i, j in combinations(range(12), 2)], fields=fields)
    assert says(examine(wells, 1.5, network="twobo", steps=0), "never accepted")


@pytest.mark.parametrize("family", calibration.NEURAL_RIGGED)
def test_no_wrong_neural_run_is_marked_converged(family):
    outcomes = [calibration.trial(calibration.NEURAL_RIGGED[family], seed) for seed in range(2)]
    assert all(outcome.worst < calibration.WRONG for outcome in outcomes if outcome.converged)

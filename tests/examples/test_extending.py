"""The examples of `docs/extending.md`, each in a job with an exact answer."""

import json
import subprocess
import sys

import numpy as np
import pytest
from tests.engine.sampling.boltzmann import curie_weiss, enumerated
from tests.examples.manual import ROOT

from metavmc.engine.randomness import Purpose, stream
from metavmc.spec.problems import Ising
from metavmc.spec.sampling import Temperature

WELLS = curie_weiss(60, 0.01)
FIELDS = enumerated(Ising(n=4, couplings=[], fields=[0.3, -0.5, 1, 0.1]))
SAMPLING = {"kind": "sample", "seed": 1, "betas": [2.0], "draws": 400, "thin": 4, "burn_in": 50}
IN_WELLS = SAMPLING | {"problem": WELLS.problem.model_dump(mode="json"), "method": "local"}
RING = {"ensemble": {"type": "random_ring", "n": 9}, "seed": 3}
PARAMAGNET = {"ensemble": {"type": "transverse_ising", "shape": [6], "field": 3}}
JOBS = {
    "ensemble": {"kind": "fine_tune", "problems": [RING], "steps": 0, "bound": False},
    "move": IN_WELLS | {"update": "flip"},
    "without the move": IN_WELLS,
    "tempered move": IN_WELLS | {"update": "flip", "method": "parallel_tempering", "thin": 2},
    "network": SAMPLING
    | {"problem": FIELDS.problem.model_dump(mode="json"), "effort": 0.01}
    | {"neural": {"network": "independent", "sweeps": 0, "steps": 200, "learning_rate": 0.1}},
    "wavefunction": {"kind": "fine_tune", "problems": [PARAMAGNET], "steps": 40, "samples": 256, "seed": 1}
    | {"quantum": {"network": "jastrow"}},
    "job kind": {"kind": "count", "problem": RING},
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    command = [sys.executable, "-m", "tests.examples.extended", tmp_path_factory.mktemp("extended")]
    done = subprocess.run(command, input=json.dumps(JOBS), capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_exact(solved, result):
    found = Temperature(**result["temperatures"][0] | {"network": None})  # This process knows no new network.
    assert all(abs(errors) < 4 for errors in solved.deviations(found).values())
    return found


def test_the_ensemble_draws_rings(results):
    weights = stream(3, Purpose.SEEDED_DRAW, 0).standard_normal(9)
    # A cut of a ring has an even number of edges.
    best = weights.clip(0).sum() - (weights > 0).sum() % 2 * np.abs(weights).min()
    assert results["ensemble"]["problems"][0]["value"] == pytest.approx(best)


def test_the_move_mixes_two_wells_that_local_sweeps_cannot(results):
    found = assert_exact(WELLS, results["move"])
    assert found.converged, found.reasons
    assert 0.05 < found.acceptance["flip"] < 0.5
    assert not results["without the move"]["converged"]


def test_the_move_works_under_tempering(results):
    assert assert_exact(WELLS, results["tempered move"]).acceptance.keys() == {"flip", "local", "swap"}


def test_the_network_learns_independent_spins(results):
    found = assert_exact(FIELDS, results["network"])
    assert found.acceptance["global"] > 0.9
    bound = results["network"]["temperatures"][0]["network"]["free_energy"]["mean"]
    assert bound == pytest.approx(FIELDS.exact(2.0)["free_energy"], abs=0.02)


def test_the_wavefunction_finds_a_paramagnet(results):
    found = results["wavefunction"]["problems"][0]
    momenta = np.pi * np.arange(1, 12, 2) / 6
    assert found["value"] == pytest.approx(-np.sqrt(10 - 6 * np.cos(momenta)).sum(), rel=2e-4)
    assert (found["quantum"]["network"]["name"], found["quantum"]["converged"]) == ("jastrow", True)


def test_the_job_kind_counts_terms(results):
    assert (results["job kind"]["kind"], results["job kind"]["terms"]) == ("count", 9)

"""Networks on a device that keeps CUDA's rules, and counts the host's waits."""

import numpy as np
import pytest
import torch
from tests.engine import stand_in_device
from tests.engine.hosts import Host
from tests.engine.mcmc.samplers import arrays_of, neural
from tests.engine.networks.small_networks import PROBLEMS, all_values, network_for
from tests.engine.sampling.boltzmann import enumerated
from tests.engine.stand_in_device import BACKEND, graphs, jobs_on_device, no_waits

from metavmc.engine.door import execute
from metavmc.engine.kernels.backends import NUMBA
from metavmc.engine.mcmc import population_annealing
from metavmc.engine.mcmc.systems import system_of
from metavmc.engine.networks.autoregressive.architectures import NETWORKS
from metavmc.engine.networks.autoregressive.proposal import Proposal
from metavmc.engine.runtime.context import Yielded
from metavmc.engine.sampling.neural import moves, population, trainer
from metavmc.engine.sampling.neural.training import LikelihoodTraining, TrainingSchedule, VariationalTraining
from metavmc.spec.admission import admit
from metavmc.spec.jobs import JOB_SPEC
from metavmc.spec.neural import Neural

STEPS = 5


def trained(form, fits, backend):
    """The log-probabilities after some steps, and how often the later ones waited."""
    network, parameters = network_for(form, "colouring" if fits else "glass in a field", backend)
    settings = network, parameters, TrainingSchedule(0.7, STEPS, 0.01, key=1)
    if fits:
        samples, options = all_values(network)[None, :30], Neural(batch=32, dropout=0.2, keep_best=False)
        training = LikelihoodTraining(*settings, options, samples, samples)
    else:
        training = VariationalTraining(*settings, Neural(batch=32, annealing=0.9), 0.0)
    training.advance(0)
    before = len(stand_in_device.waits)
    training.advance(1e30)
    waits = len(stand_in_device.waits) - before
    return network.log_probabilities(parameters, 0.7, all_values(network)).cpu(), waits


@pytest.mark.parametrize(
    ("form", "fits"),
    [(name, False) for name in NETWORKS if name not in ("curie_weiss", "shared")]
    + [("shared", True), ("twobo", True)],
)
def test_replayed_training_steps_match_the_cpus_and_wait_only_when_the_slice_ends(form, fits):
    with graphs() as replays:
        found, waits = trained(form, fits, BACKEND)
    torch.testing.assert_close(found, trained(form, fits, NUMBA)[0], atol=2e-3, rtol=0)
    assert (waits, len(replays)) == (1, STEPS - 2)


@pytest.mark.parametrize(("form", "problem"), [("curie_weiss", "glass"), ("twobo", "colouring")])
def test_replayed_moves_match_the_cpus_and_never_wait(form, problem):
    found = []
    for backend in (BACKEND, NUMBA):
        system, (network, parameters) = (
            system_of(PROBLEMS[problem], backend),
            network_for(form, problem, backend),
        )
        first, proposal = system.states(np.ones((16, system.n))), Proposal(network, parameters, 0.5)
        chains = neural(system, [0.5], first, [[proposal]])
        chains.advance(1)
        with no_waits(), graphs() as replays:
            chains.advance(STEPS)
        assert bool(replays) == (backend is BACKEND)
        found.append(arrays_of(chains))
    np.testing.assert_equal(*found)


SMALL = {"steps": 8, "population": 64, "samples": 128, "batch": 32}
JOB = {"kind": "sample", "problem": PROBLEMS["glass"], "betas": [0.5], "seed": 1, "effort": 1e-3}
JOB |= {"draws": 24, "thin": 1, "burn_in": 2}


@pytest.mark.parametrize(
    "settings",
    [
        {"neural": SMALL | {"sweeps": 1, "name": "net"}},
        {"method": "sequential_tempering", "neural": SMALL | {"stages": 1, "block_size": 3, "sweeps": 1}},
    ],
    ids=["variational", "sequential blocks"],
)
def test_a_job_moves_between_devices_at_every_checkpoint(settings, monkeypatch):
    monkeypatch.setattr(population, "_COOLING_STEPS", 3)  # Each sweep is slow on the stand-in.
    monkeypatch.setattr(population_annealing, "_FEWEST_STEPS", 3)
    monkeypatch.setattr(trainer, "_COOLING", 0.0)
    monkeypatch.setattr(moves, "_MOST_SWEEPS", 1)
    host = Host("yield", 3)
    spec = admit(JOB_SPEC.validate_python(JOB | settings), host.store).spec
    for turn in range(100):
        try:
            with jobs_on_device():
                outcome = execute(spec.model_copy(update={"device": ("cuda", "cpu")[turn % 2]}), host)
            break
        except Yielded:
            continue
    energy = outcome.result.temperatures[0].energy
    assert turn > 2
    assert abs(energy.mean - enumerated(PROBLEMS["glass"]).exact(0.5)["energy"]) < 4 * energy.error


@pytest.mark.parametrize("settings", [{}, {"conditioned": False, "algorithm": "maml"}], ids=["map", "maml"])
def test_meta_training_matches_the_cpus(settings):
    job = {"kind": "meta_train", "ensemble": {"type": "sk", "n": 4}, "sampler": {"beta": 1}, "seed": 1}
    job |= {"outer_steps": 2, "tasks": 1, "validation_tasks": 2, "samples": 32} | settings
    hosts = {"cuda": Host(), "cpu": Host()}
    with jobs_on_device():
        results = [host.finish(job | {"device": device}).result for device, host in hosts.items()]
    assert results[0].device == str(BACKEND.device)
    assert hosts["cuda"].metrics[2].mean == pytest.approx(hosts["cpu"].metrics[2].mean, abs=1e-3)

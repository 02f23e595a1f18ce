"""From the RBM to a stronger network, and what every network can do once it is tuned."""

from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from tests.engine.dense_paulis import drawn, lowest, tune
from tests.engine.hosts import Host, content

import metavmc
from metavmc.engine.door import warm_up
from metavmc.engine.jobs.fine_tune import shared_network
from metavmc.engine.networks.wavefunctions import WAVEFUNCTIONS
from metavmc.engine.quantum import escalation
from metavmc.engine.quantum.batches import QuantumBatch
from metavmc.engine.runtime import budget

BRIEFLY = {"algorithm": "multitask", "inner_steps": 0, "outer_steps": 80, "tasks": 4, "validation_tasks": 2}
STRONGER = sorted(WAVEFUNCTIONS.keys() - {"rbm"})
(FRUSTRATED,) = drawn({"type": "j1_j2", "shape": [10], "j2": 0.8})
(IN_A_FIELD,) = drawn({"type": "heisenberg", "shape": [6], "field": 2.2})
(ISING,) = drawn({"type": "transverse_ising", "shape": [6], "field": 1.5})


@pytest.fixture
def clock(monkeypatch):
    """Only steps take time: a second for each 1e10 multiplications."""
    warm_up("auto")
    now, advance = [0.0], QuantumBatch.advance

    def charged(batch, steps):
        now[0] += 1e-10 * batch.work * steps
        return advance(batch, steps)

    monkeypatch.setattr(QuantumBatch, "advance", charged)
    monkeypatch.setattr(budget, "time", SimpleNamespace(perf_counter=lambda: now[0]))


def test_a_time_limit_lets_a_stronger_network_solve_what_the_rbm_cannot(clock):
    settings = {"samples": 256, "quantum": {"tolerance": 1e-3}}
    found = tune(FRUSTRATED, time_limit=100, **settings).problems[0]
    assert found.quantum.network.name == "projected"
    assert found.quantum.converged, found.quantum.reasons
    assert found.value == pytest.approx(lowest(FRUSTRATED), rel=1e-3)


def test_the_rbm_stays_where_it_converges_or_time_is_short(clock):
    assert tune(ISING, time_limit=100).problems[0].quantum.network.name == "rbm"
    hurried = tune(FRUSTRATED, time_limit=0.5, samples=64).problems[0].quantum
    assert hurried.network.name == "rbm"
    assert any(reason.endswith("raise time_limit") for reason in hurried.reasons)


def test_a_named_network_takes_the_sector_that_the_rbms_found_and_resumes_anywhere(monkeypatch):
    monkeypatch.setattr(escalation, "_SECTOR_STEPS", 20)
    job = {"kind": "fine_tune", "problems": [IN_A_FIELD], "seed": 0, "samples": 64, "hidden": 8}
    job["quantum"] = {"network": "projected", "tolerance": 1e-3}
    whole = Host().finish(job)
    found = whole.result.problems[0]
    assert (found.quantum.network.name, found.quantum.network.hidden) == ("projected", 8)
    assert found.value == pytest.approx(lowest(IN_A_FIELD), rel=1e-3)
    assert content(Host("yield", 2).finish(job)) == content(whole)


@pytest.mark.parametrize("network", STRONGER)
def test_a_network_is_stored_under_its_own_names_and_is_sampled_and_taken_up_again(network):
    store, options = metavmc.LocalStore(), {"network": network, "basis": "z"}
    first = tune(ISING, store=store, steps=60, samples=256, hidden=8, quantum=options)
    tuned = first.problems[0]
    assert tuned.quantum.converged, tuned.quantum.reasons
    names = safetensors.numpy.load(store.artifact(first.job_id, "weights.safetensors")).keys()
    assert all(name == "0/problem" or name.startswith(f"0/{network}.") for name in names)

    state = {"job_id": first.job_id}
    again = tune(ISING, store=store, quantum={"state": state, "basis": "z", "tolerance": 0.01}).problems[0]
    assert (again.steps, again.quantum.network.name) == (0, network)
    assert abs(again.value - tuned.value) < 4 * np.hypot(again.variational.error, tuned.variational.error)

    drawn_from = metavmc.run({"kind": "sample", "state": state, "draws": 200, "seed": 1}, store=store)
    energy, expected = drawn_from.temperatures[0].energy, -6 * tuned.quantum.correlations["ZZ"].mean
    assert abs(energy.mean - expected) < 4 * energy.error + 0.03


def test_a_group_trains_one_deep_network_first_which_later_jobs_find(monkeypatch):
    monkeypatch.setattr(shared_network, "with_quantum_defaults", lambda request: BRIEFLY | request)
    store, magnets = metavmc.LocalStore(), {"type": "heisenberg", "shape": [8], "coupling": [0.5, 1.5]}
    settings = {"samples": 128, "quantum": {"network": "deep", "tolerance": 0.003}}
    group = tune({"ensemble": magnets, "count": 4}, store=store, **settings)
    for found in group.problems:
        assert found.start.initialization.label == "shared 0@1"
        assert found.quantum.relative_error < 1e-3
    later = tune({"ensemble": magnets, "count": 4}, store=store, seed=1, steps=0, samples=128)
    assert {found.start.initialization.label for found in later.problems} == {"shared 0@1"}
    assert "train" in group.timing.stages.keys() - later.timing.stages.keys()

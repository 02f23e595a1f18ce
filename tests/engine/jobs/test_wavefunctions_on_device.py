"""Whole jobs on a device that keeps CUDA's rules. Its graphs also check that no step waits for the host."""

import pytest
import safetensors.numpy
import torch
from tests.engine import stand_in_device
from tests.engine.hosts import Host
from tests.engine.stand_in_device import FUSED, graphs, jobs_on_device

from metavmc.engine.kernels.rbm import cpu as rbm_cpu
from metavmc.engine.quantum import solver
from metavmc.engine.runtime import memory
from metavmc.engine.vmc import tuning
from metavmc.errors import TooLargeError

GRAPHS, CHAIN = {"type": "erdos_renyi", "n": 12}, {"type": "transverse_ising", "shape": [4]}
DISORDERED = CHAIN | {"field": [0.5, 1.5]}
TUNE = {"kind": "fine_tune", "seed": 0, "steps": 8, "samples": 32, "refine": False, "bound": False}
CLASSICAL = TUNE | {"problems": [{"ensemble": GRAPHS, "count": 3}], "initialization": "random"}
TRAIN = {"kind": "meta_train", "seed": 0, "outer_steps": 6, "inner_steps": 2, "tasks": 2, "samples": 32}
TRAIN |= {"validation_tasks": 2, "ensemble": {"type": "sk", "n": 9}}


def quantum(ensemble, **options):
    options = {"restarts": 1, "observables": {"string": [["ZXZ", [0, 1, 2], 1]]}} | options
    return TUNE | {"problems": [{"ensemble": ensemble, "count": 2}], "quantum": options}


def on_device(job, host=None):
    with jobs_on_device(FUSED):
        return (host or Host()).finish(job)


def weights(outcome):
    if outcome.start:
        return outcome.start.weights
    return safetensors.numpy.load(outcome.artifacts["weights.safetensors"])


def assert_alike(outcome, other, tolerance=0.0):
    assert weights(outcome).keys() == weights(other).keys()
    for name, tensor in weights(outcome).items():
        assert tensor == pytest.approx(weights(other)[name], abs=tolerance, rel=0), name


JOBS = {
    "learned step sizes": CLASSICAL | {"initialization": "builtin"},
    "adam": CLASSICAL | {"optimizer": {"type": "adam"}},
    "sr": CLASSICAL | {"optimizer": {"type": "sr"}},
    "shared weights": quantum(CHAIN),
    "sample space": quantum(DISORDERED) | {"hidden": 12},
    "complex exchange": quantum({"type": "heisenberg", "shape": [3]}),
    "fomaml": TRAIN | {"ensemble": {"type": "erdos_renyi", "n": 14, "p": 0.53}, "outer_steps": 8},
    "maml": TRAIN | {"algorithm": "maml", "hessian": "full", "conditioned": False},
    "reptile": TRAIN | {"algorithm": "reptile", "optimizer": {"type": "adam"}},
    "pretrain": TRAIN | {"algorithm": "pretrain"},
    "quantum maml": TRAIN | {"ensemble": DISORDERED, "algorithm": "maml", "hessian": "full"},
    "quantum sr": TRAIN | {"ensemble": DISORDERED, "algorithm": "fomaml"},
}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_replayed_steps_give_what_eager_steps_give(job):
    hosts = Host(), Host()
    eager = on_device(job, hosts[0])
    with graphs() as replays:
        replayed = on_device(job, hosts[1])
    assert len(replays) >= 3
    assert (replayed.result.device, replayed.result.backend) == ("standin:0", "torch")
    assert_alike(replayed, eager, 1e-5)  # Powers and ratios of the step's number round in float32 there.
    means = [[getattr(metric, "mean", 0) for metric in host.metrics.values()] for host in hosts]
    assert means[1] == pytest.approx(means[0], rel=1e-4)


def test_the_deep_network_trains_on_a_device_as_on_the_host():
    job = TRAIN | {
        "ensemble": DISORDERED | {"shape": [2]},
        "network": "deep",
        "algorithm": "multitask",
        "inner_steps": 0,
    }
    job |= {"outer_steps": 1, "samples": 8}
    found = on_device(job)
    assert found.result.best_step == 1
    assert_alike(found, Host().finish(job), 1e-3)


@pytest.mark.parametrize("job", [CLASSICAL, quantum(CHAIN)], ids=["classical", "quantum"])
def test_the_waits_do_not_grow_with_the_steps_of_a_burst(job):
    counts = []
    for steps in (6, 9):
        before = len(stand_in_device.waits)
        with graphs():
            on_device(job | {"steps": steps})
        counts.append(len(stand_in_device.waits) - before)
    assert counts[0] == counts[1]


class Stopped(Exception):
    pass


class StopsOnce(Host):
    def save_checkpoint(self, checkpoint):
        super().save_checkpoint(checkpoint)
        if len(self.metrics) > 3 and not self.yields:
            self.yields = 1
            raise Stopped


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")], ids="-".join)
@pytest.mark.parametrize("name", ["adam", "sample space", "maml"])
def test_a_job_that_stops_on_one_device_resumes_on_the_other(name, devices, monkeypatch):
    monkeypatch.setattr(tuning, "_BURST_SECONDS", 0)
    job, host = JOBS[name], StopsOnce()
    with graphs():
        with pytest.raises(Stopped):
            on_device(job | {"device": devices[0]}, host)
        host.metrics.clear()
        monkeypatch.setattr(memory, "BATCH_BYTES", 1)  # The devices size their work differently.
        monkeypatch.setattr(solver, "_BATCH_SHARE", 10**12)
        resumed = on_device(job | {"device": devices[1]}, host)
    assert 0 not in host.metrics
    assert resumed.result.device == {"cpu": "cpu", "cuda": "standin:0"}[devices[1]]
    assert_alike(resumed, Host().finish(job | {"device": "cpu"}), 2e-3)


def test_a_match_and_a_study_run_on_the_device():
    match = {"kind": "match", "problem": {"ensemble": GRAPHS}, "seed": 0}
    study = {"kind": "study", "ensemble": GRAPHS, "count": 2, "steps": 5, "reference": "none", "seed": 0}
    with graphs():
        assert_alike(on_device(match), Host().finish(match | {"device": "cpu"}))
        result = on_device(study | {"starts": [{"label": "random", "initialization": "random"}]}).result
    assert result.device == "standin:0"
    assert result.table[0].scores[5].mean > 0


def limit_the_tasks(monkeypatch, most, from_sweep=0):
    sweep = rbm_cpu.sweep

    def limited(parameters, sizes, spins, keys, first, count):
        if len(parameters) > most and first >= from_sweep:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return sweep(parameters, sizes, spins, keys, first, count)

    monkeypatch.setattr(rbm_cpu, "sweep", limited)


@pytest.mark.parametrize("job", [CLASSICAL, JOBS["maml"]], ids=["fine_tune", "meta_train"])
def test_running_out_of_memory_leads_to_smaller_batches(job, monkeypatch):
    monkeypatch.setattr(tuning, "_BURST_SECONDS", 0)
    monkeypatch.setattr(memory, "BATCH_BYTES", 2**22)
    expected = on_device(job)
    limit_the_tasks(monkeypatch, 1, from_sweep=5)
    assert_alike(on_device(job), expected, 1e-6)


def test_a_problem_that_never_fits_fails_clearly_and_the_next_job_runs(monkeypatch):
    with monkeypatch.context() as patch:
        limit_the_tasks(patch, 0)
        with pytest.raises(TooLargeError, match="ran out of memory, even with the smallest batches"):
            on_device(CLASSICAL)
    assert on_device(CLASSICAL).result.stop_reason == "completed"

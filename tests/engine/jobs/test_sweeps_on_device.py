"""Annealing and sampling on a device that is not the CPU."""

import weakref
from contextlib import nullcontext, suppress

import numpy as np
import pytest
from tests.engine import stand_in_device
from tests.engine.hosts import Host
from tests.engine.kernels.placed import annealer_on, never
from tests.engine.mcmc.samplers import arrays_of, tempering
from tests.engine.sampling.draws import sample
from tests.engine.small_problems import draw_problem

import metavmc
from metavmc.engine.classical import color_search
from metavmc.engine.classical.annealer import Annealer
from metavmc.engine.classical.device_annealer import DenseDeviceAnnealer, DeviceAnnealer
from metavmc.engine.door import execute
from metavmc.engine.kernels.backends import NUMBA
from metavmc.engine.mcmc.systems import system_of
from metavmc.engine.problems.exact import best_states
from metavmc.engine.runtime.checkpoints import from_checkpoint, to_checkpoint
from metavmc.engine.runtime.context import Yielded
from metavmc.engine.sampling import run
from metavmc.spec.admission import admit
from metavmc.spec.base import parse
from metavmc.spec.jobs import JOB_SPEC
from metavmc.spec.problems import Coloring

STAND_IN = stand_in_device.BACKEND
RING = {"type": "ising", "n": 4, "couplings": [[0, 1, 1], [1, 2, -0.5], [2, 3, 2], [0, 3, 1]]}
PATH = {"type": "coloring", "n": 4, "colors": 3, "edges": [[0, 1], [1, 2], [2, 3]]}
SHORT = {"draws": 12, "thin": 2, "burn_in": 5, "initial_states": "random"}


class Restless(Host):
    """Asks the job to yield once it has reported progress."""

    def report(self, progress, metrics=()):
        self._interruption = "yield" if progress.stage != "variational" else None

    def load_checkpoint(self):
        self._interruption = None
        return super().load_checkpoint()


def on_alternate_devices(job):
    """The outcome of a job that changes device at every yield."""
    host = Restless()
    spec = admit(parse(JOB_SPEC, job), host.store).spec
    for turn in range(100):
        with suppress(Yielded), stand_in_device.jobs_on_device() if turn % 2 else nullcontext():
            outcome = execute(spec, host)
            assert turn >= 1
            return outcome
    raise AssertionError("the job makes no progress")


@pytest.mark.parametrize("kind", [DeviceAnnealer, DenseDeviceAnnealer])
@pytest.mark.parametrize("weights", ["signs", "normal", "all_scales"])
def test_device_annealers_reach_the_optimum_and_report_true_energies(kind, weights):
    model, annealer = annealer_on(STAND_IN, kind, draw_problem("ising", 12, 0.3, weights, seed=1))
    population = annealer.run(8, np.random.default_rng(0), never)
    assert population.states.shape == (Annealer.replicas, 13)
    assert population.energies == pytest.approx(model.energies(population.states))
    assert population.energies.min() == pytest.approx(model.energies(best_states(model)[0])[0])


def test_a_longer_anneal_waits_for_the_device_no_more_often(monkeypatch):
    monkeypatch.setattr(DeviceAnnealer, "_stages", lambda self, sweeps: sweeps // 2)
    _, annealer = annealer_on(STAND_IN, DeviceAnnealer, draw_problem("maxcut", 8, 0.3, "signs", seed=2))
    monkeypatch.setattr(annealer._kernels, "sweep", lambda *arguments: None)  # The reference itself waits.
    waits = []
    for sweeps in (4, 4, 40):
        before = len(stand_in_device.waits)
        population = annealer.run(sweeps, np.random.default_rng(0), never, resample=True)
        waits.append(len(stand_in_device.waits) - before)
    assert waits[1] == waits[2]
    # With no sweeps, competition alone has left copies of the fittest.
    independent, competing = population.energies.reshape(4, 2, 4).mean((0, 2))
    assert competing < independent


@pytest.mark.parametrize("problem", [RING, PATH], ids=["spins", "colours"])
@pytest.mark.parametrize("method", ["local", "parallel_tempering"])
def test_a_device_draws_the_samples_of_the_cpu(problem, method):
    job = SHORT | {"problem": problem, "betas": [0.1, 1.0], "method": method}
    with stand_in_device.jobs_on_device():
        result, samples = sample(device="cuda", **job)
    assert result.device == str(stand_in_device.DEVICE)
    np.testing.assert_equal(samples, sample(**job)[1])


def test_tempering_on_a_device_follows_the_cpu_and_is_freed_without_the_collector():
    ends = []
    for backend in (NUMBA, STAND_IN):
        system = system_of(draw_problem("ising", 4, 0.5, "normal"), backend)
        chains = tempering([system], [5])
        chains.advance(6)
        ends.append(arrays_of(chains))
    np.testing.assert_equal(*ends)
    remaining = weakref.ref(chains.replicas.states)
    del chains
    assert remaining() is None


def test_a_sampling_job_moves_between_devices(monkeypatch):
    monkeypatch.setattr(run, "_ADVANCE_WORK", 6e4)
    job = SHORT | {
        "kind": "sample",
        "seed": 7,
        "problem": RING,
        "betas": [1.0],
        "method": "parallel_tempering",
    }
    assert on_alternate_devices(job).artifacts == Host().finish(job).artifacts


def test_a_wavefunction_is_sampled_on_the_device():
    store, tuning = metavmc.LocalStore(), {"kind": "fine_tune", "refine": False, "steps": 2, "seed": 0}
    job = SHORT | {"state": {"job_id": metavmc.run(tuning | {"problems": [RING]}, store=store).job_id}}
    with stand_in_device.jobs_on_device():
        samples = sample(Host(store=store), **job)[1]
    np.testing.assert_equal(samples, sample(Host(store=store), **job)[1])


def test_a_search_moves_between_devices(monkeypatch):
    monkeypatch.setattr("metavmc.engine.classical.search._FIRST_WORK", 0)
    problem = {"ensemble": {"type": "erdos_renyi", "n": 26}}
    job = {"kind": "fine_tune", "problems": [problem], "steps": 0, "bound": False, "seed": 0}
    expected = Host().finish(job).result.problems[0]
    found = on_alternate_devices(job).result.problems[0]
    assert found.value == expected.value
    assert found.sweeps != expected.sweeps


def test_a_colour_search_moves_between_devices(monkeypatch):
    monkeypatch.setattr(color_search, "_FIRST_SWEEPS", 2)
    monkeypatch.setattr(color_search, "_STEP_WORK", 1)
    monkeypatch.setattr(color_search, "filling", lambda backend: 1 if backend is NUMBA else 2)
    problem = Coloring(n=5, colors=2, edges=[(site, (site + 1) % 5) for site in range(5)])
    state = None
    for backend in (NUMBA, STAND_IN) * 4:
        search = color_search.ColorSearch(problem, 1, keep=3, backend=backend)
        if state:
            search.restore(from_checkpoint(color_search.ColorState, state))
        search.advance()
        state = to_checkpoint(search.state)
    assert search.state.sweeps == 2 * 16 + 2 * 32
    assert search.values == [1, 1, 1]

from dataclasses import astuple

import numpy as np
import pytest
import torch
from tests.engine.exact_rbm import all_states, compiled_backends, glass, mean_energy

from metavmc.engine.kernels.backends import NUMBA, TORCH, set_threads
from metavmc.engine.local import LocalContext, LocalStore
from metavmc.engine.meta.stored import load_start
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.vmc.classical import ClassicalTask
from metavmc.engine.vmc.start import RandomStart
from metavmc.engine.vmc.tuning import Tuning
from metavmc.errors import TooLargeError
from metavmc.spec.optimizers import Adam, Sgd, StochasticReconfiguration
from metavmc.spec.problems import MaxCut

every_optimizer = pytest.mark.parametrize(
    "optimizer", [Sgd(), Adam(), StochasticReconfiguration()], ids=lambda optimizer: optimizer.type
)
STARTS = {"random": RandomStart(), "builtin": load_start(LocalContext(LocalStore()), "builtin")[1]}


def tuning_of(models, optimizer=None, backend=NUMBA, start="random", hidden=None, samples=128):
    starter = STARTS[start]
    tasks = [
        ClassicalTask.of(
            model,
            starter.hidden(model.n, hidden),
            np.random.default_rng([model.n, position * (len(models) > 9)]),
        )
        for position, model in enumerate(models)
    ]
    return Tuning(tasks, [starter] * len(tasks), samples, optimizer, backend)


def facts(tuned):
    return tuned.variational, tuned.best.tolist(), tuned.samples.tolist()


@compiled_backends
@every_optimizer
def test_small_problems_of_mixed_sizes_reach_their_ground_states(backend, optimizer):
    models = [glass(6, 0), glass(9, 1, fields=False), glass(3, 2)]
    for model, tuned in zip(models, tuning_of(models, optimizer, backend).run(150), strict=True):
        lowest = model.energies(all_states(model.n)).min()
        assert model.energies(tuned.best[None])[0] == pytest.approx(lowest)
        assert (tuned.variational.mean - model.offset) / model.unit < 0.8 * lowest


@pytest.mark.parametrize(
    ("start", "steps"), [("random", 0), ("random", 40), ("random", 200), ("builtin", 0), ("builtin", 15)]
)
def test_the_reported_mean_is_the_networks_exact_mean(start, steps):
    models = [glass(12, seed, fields=seed % 2) for seed in range(20)]
    for model, tuned in zip(models, tuning_of(models, start=start).run(steps), strict=True):
        exact = model.offset + model.unit * mean_energy(model, tuned.parameters)
        # A state too rare to turn up among 128 samples leaves no trace in their error bar.
        unseen = 3 / 128 * 4 * model.unit
        assert abs(tuned.variational.mean - exact) < 4.5 * tuned.variational.error + unseen


@every_optimizer
def test_a_result_does_not_depend_on_company_threads_or_a_resume(optimizer):
    models, threads = [glass(n, n) for n in (40, 150, 44)], torch.get_num_threads()
    together = [facts(tuned) for tuned in tuning_of(models, optimizer).run(12)]
    try:
        set_threads(1)
        assert [facts(tuning_of([model], optimizer).run(12)[0]) for model in models] == together
    finally:
        set_threads(threads)
    interrupted, resumed = tuning_of(models, optimizer), tuning_of(models, optimizer)
    interrupted.advance(5)
    resumed.restore(interrupted.state())
    assert [facts(tuned) for tuned in resumed.run(12)] == together


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("scale", [2.0**-200, 2.0**200])
def test_the_users_units_change_nothing(scale, start):
    edges = np.random.default_rng(0).integers(20, size=(60, 2)).tolist()
    plain, scaled = (
        tuning_of([SpinModel.of(MaxCut(n=20, edges=[(*edge, weight) for edge in edges]))], start=start).run(
            40
        )[0]
        for weight in (1, scale)
    )
    assert scaled.variational.mean / scale == pytest.approx(plain.variational.mean)
    assert scaled.variational.error / scale == pytest.approx(plain.variational.error)


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("hidden", [1, 70])
def test_any_number_of_hidden_units_learns(hidden, start):
    tuning = tuning_of([model := glass(16, 0)], start=start, hidden=hidden)
    assert tuning.run(200)[0].variational.mean < 0.7 * model.unit * model.energies(all_states(16)).min()


def test_an_overflow_names_its_step_and_gives_no_estimate():
    (tuned,) = tuning_of([glass(8, 0)], Sgd(learning_rate=1e30)).run(5)
    assert tuned.variational is None
    assert "overflowed at step 1; lower optimizer.learning_rate" in tuned.failure


def test_a_network_too_large_for_memory_is_refused_at_once():
    with pytest.raises(TooLargeError, match="lower `hidden`"):
        tuning_of([SpinModel.of(MaxCut(n=5_000_000, edges=[]))], hidden=65_536)


@pytest.mark.parametrize("start", STARTS)
def test_the_fused_steps_are_those_of_the_reference(start):
    """40 samples leave chains that only fill a vector, and the builtin start has a rate for each step."""
    models = [glass(18, 0), glass(20, 1, fields=False), glass(21, 2)]
    fused, plain = (tuning_of(models, Sgd(), each, start, samples=40) for each in (NUMBA, TORCH))
    for steps in (1, 3):
        found, expected = fused.advance(steps), plain.advance(steps)
        assert np.allclose(astuple(found), astuple(expected), atol=1e-4)
    for name, array in plain.state().items():
        assert np.allclose(fused.state()[name], array, atol=1e-5), name

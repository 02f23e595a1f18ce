"""Meta-training the deep wavefunction, and the starts that it leaves."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from tests.engine.dense_paulis import chain, drawn, tune

import metavmc
from metavmc.errors import InvalidInputError
from metavmc.spec.starts import export_start, import_start

RINGS = {"type": "heisenberg", "shape": [8], "coupling": [0.5, 1.5]}
SHORT = {"outer_steps": 2, "tasks": 2, "samples": 8, "validation_tasks": 2}


def train(store, ensemble=RINGS, **settings):
    result = metavmc.run({"kind": "meta_train", "ensemble": ensemble, "seed": 0} | settings, store=store)
    return result, store.find_initialization(ref := result.initialization.id), store.weights(ref)


@pytest.fixture(scope="module")
def trained():
    store = metavmc.LocalStore()
    return store, *train(store, outer_steps=60, samples=16, validation_tasks=4)


def test_unseen_problems_need_no_step(trained):
    store, result, info, _ = trained
    assert (info.network, info.hidden) == ("deep", 16)
    assert result.scores.gain.mean > 5 * result.scores.gain.error
    for found in tune(*drawn(RINGS, 2, seed=5), store=store, initialization="default", steps=0).problems:
        assert found.quantum.network.name == "deep"
        assert found.quantum.relative_error < 5e-3


@pytest.mark.parametrize(("tolerance", "needs_steps"), [(0.02, False), (1e-4, True)])
def test_steps_are_taken_only_where_the_tolerance_needs_them(trained, tolerance, needs_steps):
    options = {"tolerance": tolerance, "exact": False}
    (found,) = tune(
        *drawn(RINGS, seed=5), store=trained[0], initialization="default", quantum=options
    ).problems
    assert found.quantum.converged
    assert bool(found.steps) == needs_steps


def test_a_real_start_serves_another_size_with_signs(trained):
    (problem,) = drawn({"type": "j1_j2", "shape": [6], "j2": 0.2})
    found = tune(problem, store=trained[0], initialization="default", steps=20, quantum={"restarts": 1})
    assert found.problems[0].quantum.network.type == "complex"
    assert found.problems[0].quantum.relative_error < 5e-3


def test_a_match_gives_the_trained_weights(trained):
    store, _, info, weights = trained
    match = metavmc.run({"kind": "match", "problem": {"ensemble": RINGS}, "seed": 0}, store=store)
    tensors = safetensors.numpy.load(store.artifact(match.job_id, "weights.safetensors"))
    assert match.initialization == info.ref
    assert "weight" not in tensors
    assert all(np.array_equal(tensors[name], weight) for name, weight in weights.items())


def test_an_import_checks_the_tensors(trained):
    store, _, info, weights = trained
    start = import_start(store.export_initialization(info.id))
    assert start.weights.keys() == weights.keys()
    with pytest.raises(InvalidInputError, match="must have the shapes"):
        import_start(export_start(replace(start, info=start.info.model_copy(update={"hidden": 32}))))
    with pytest.raises(InvalidInputError, match="must have the shapes"):
        import_start(export_start(replace(start, info=start.info.model_copy(update={"network": "rbm"}))))


@pytest.mark.parametrize(
    ("ensemble", "settings", "network"),
    [
        (chain(4), {}, "rbm"),
        (chain(4), {"network": "deep"}, "deep"),
        (RINGS, {"network": "rbm"}, "rbm"),
        (RINGS, {"algorithm": "fomaml"}, "rbm"),
        (RINGS, {"network": "deep", "algorithm": "fomaml"}, "deep"),
        (RINGS, {"network": "deep", "algorithm": "reptile", "hidden": 20}, "deep"),
        (RINGS, {"network": "deep", "outer_optimizer": {"type": "adam"}}, "deep"),
        (RINGS | {"shape": [[4, 7]], "field": [0, 3]}, {"outer_steps": 5}, "deep"),
        ({"type": "j1_j2", "shape": [6], "j2": [0.2, 0.8]}, {}, "deep"),
    ],
)
def test_the_request_and_the_ensemble_choose_the_network(ensemble, settings, network):
    result, info, _ = train(metavmc.LocalStore(), ensemble, **SHORT | settings)
    assert info.network == network
    assert result.best_step > 0 or network == "rbm"


def test_training_goes_on_from_a_deep_start(trained):
    store, _, parent, _ = trained
    result, info, _ = train(store, initialization=parent.id, name="later", **SHORT)
    assert (info.network, info.parent) == ("deep", parent.id)
    assert result.scores.baseline.mean < result.scores.random.mean


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": "deep", "algorithm": "maml"}, "use fomaml"),
        ({"network": "deep", "conditioned": False}, "always conditioned"),
        ({"network": "projected"}, "not meta-trained"),
        ({"network": "deep", "ensemble": {"type": "sk", "n": 8}}, "for pauli problems"),
        ({"network": "rbm", "initialization": "default"}, "must be deep"),
        ({"algorithm": "maml", "initialization": "default"}, "is deep"),
        ({"hidden": 32, "initialization": "default"}, "leave hidden out"),
    ],
)
def test_what_cannot_be_trained_is_refused(trained, settings, message):
    with pytest.raises(InvalidInputError, match=message):
        train(trained[0], **settings)

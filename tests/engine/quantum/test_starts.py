import io

import numpy as np
import pytest
import safetensors.numpy
from tests.engine.dense_paulis import chain, chain_energy, drawn, ring, tune
from tests.engine.hosts import Host

import metavmc
from metavmc.errors import InvalidInputError


def train(store, ensemble, **settings):
    return metavmc.run({"kind": "meta_train", "ensemble": ensemble, "seed": 0} | settings, store=store)


@pytest.fixture(scope="module")
def store():
    train(trained := metavmc.LocalStore(), chain(20), name="chains")
    return trained


def error_curve(store, problems, start, steps):
    result = tune(*problems, store=store, initialization=start, steps=steps)
    energies = np.load(io.BytesIO(store.artifact(result.job_id, "curves.npz")))["mean"]
    return np.median(1 - energies / list(map(chain_energy, problems)), 1)


def test_a_learned_start_takes_a_fifth_of_the_steps(store):
    problems = drawn(chain(20), 16, seed=5)
    learned, random = (error_curve(store, problems, start, 40) < 1e-3 for start in ("chains", "random"))
    assert learned[-1]
    assert random[-1]
    assert 5 * learned.argmax() <= random.argmax()


def test_a_conditioned_start_carries_over_to_larger_systems(store):
    assert error_curve(store, drawn(chain(80), 4), "chains", 0)[0] < 5e-3


def test_starts_fit_only_their_own_kind_of_problem(store):
    graph = {"ensemble": {"type": "erdos_renyi", "n": 30}}
    chosen = [
        found.start.initialization.name
        for found in tune({"ensemble": chain(12)}, graph, store=store).problems
    ]
    assert chosen == ["chains", "builtin"]
    match = metavmc.run({"kind": "match", "problem": {"ensemble": chain(12)}}, store=store)
    weights = safetensors.numpy.load(store.artifact(match.job_id, "weights.safetensors"))
    assert (match.initialization.name, weights["weight"].shape) == ("chains", (12, 12))
    assert "trained on classical" in match.candidates[-1].reason
    with pytest.raises(InvalidInputError, match="trained on pauli"):
        tune(graph, store=store, initialization="chains")
    with pytest.raises(InvalidInputError, match="both pauli and classical"):
        train(store, {"type": "problems", "problems": [graph, ring(4, X=1)]})


def test_a_start_survives_an_export(store):
    other = metavmc.LocalStore()
    other.import_initialization(store.export_initialization("chains"))
    here, there = (
        tune(ring(8, ZZ=1, X=1), store=each, initialization="chains", steps=2) for each in (store, other)
    )
    assert here.problems[0].value == there.problems[0].value


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "fomaml"},
        {"algorithm": "reptile"},
        {"algorithm": "maml"},
        {"algorithm": "maml", "hessian": "full"},
        *(
            {"algorithm": name, "conditioned": False}
            for name in ("fomaml", "reptile", "maml", "multitask", "pretrain")
        ),
    ],
    ids=str,
)
def test_every_learner_improves_its_start(settings):
    host = Host()
    job = {"kind": "meta_train", "ensemble": chain(8), "initialization": "random", "seed": 0, "samples": 128}
    result = host.finish(job | {"outer_steps": 40, "inner_steps": 1, "validation_tasks": 8} | settings).result
    assert result.best_step > 0
    assert result.scores.learned.mean < result.scores.random.mean


@pytest.mark.parametrize(
    "ensemble",
    [
        {"type": "heisenberg", "shape": [[6, 8]], "periodic": False, "coupling": [0.5, 1.5]},
        {"type": "j1_j2", "shape": [8], "j2": [0.1, 0.4]},
        {"type": "quantum_sk", "n": 8},
    ],
    ids=str,
)
def test_training_resumes_exactly_on_other_families(ensemble):
    job = {"kind": "meta_train", "ensemble": ensemble, "seed": 0, "outer_steps": 20, "validation_tasks": 4}
    whole, resumed = Host().finish(job), Host("yield", 9).finish(job)
    assert whole.result.scores == resumed.result.scores
    assert whole.result.scores.learned.mean < whole.result.scores.random.mean


def test_a_study_compares_starts_on_a_quantum_ensemble():
    starts = ["random", {"train": {"outer_steps": 40}}]
    job = {"kind": "study", "ensemble": chain(8), "starts": starts, "count": 4, "steps": 40, "seed": 0}
    random, trained = metavmc.run(job, store=metavmc.LocalStore()).table
    assert random.scores[0].mean < 0.9 < 0.98 < trained.scores[0].mean
    assert random.scores[40].mean == pytest.approx(1, abs=2e-3)

from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from tests.engine.exact_rbm import all_states, mean_energy

import metavmc
from metavmc.engine.networks import rbm
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.problems.resolver import Resolver
from metavmc.spec.jobs import Match
from metavmc.spec.starts import export_start, import_start


def family(base_seed, n=24):
    return {"type": "perturbed_graph", "n": n, "sigma": 0.25, "base_seed": base_seed}


@pytest.fixture(scope="module")
def store():
    store = metavmc.LocalStore()
    for name, ensemble in {"north": family(1), "south": family(2), "small": family(1, n=10)}.items():
        settings = {
            "conditioned": False,
            "outer_steps": 60,
            "tasks": 4,
            "inner_steps": 5,
            "validation_tasks": 4,
        }
        metavmc.run(
            {"kind": "meta_train", "name": name, "seed": 0, "ensemble": ensemble} | settings, store=store
        )
    return store


def names(result):
    return [candidate.initialization and candidate.initialization.name for candidate in result.candidates]


@pytest.mark.parametrize(("base_seed", "own", "other"), [(1, "north", "south"), (2, "south", "north")])
def test_starts_are_ranked_by_a_trial_on_the_problem(store, base_seed, own, other):
    result = metavmc.run({"kind": "match", "problem": {"ensemble": family(base_seed)}}, store=store)
    assert set(names(result)[:2]) == {own, "builtin"}
    assert set(names(result)[2:4]) == {other, None}
    assert result.initialization == result.candidates[0].initialization
    assert result.initialization.label in result.reason
    assert result.candidates[4].score is None
    assert "for 10 variables, and the problem has 24" in result.candidates[4].reason


@pytest.mark.parametrize("ensemble", ["erdos_renyi", "sk", "random_qubo"])
def test_an_empty_store_gives_good_weights_for_any_problem(ensemble, tmp_path):
    ratios = []
    for seed in range(8):
        spec = Match(problem={"ensemble": {"type": ensemble, "n": 12}, "seed": seed})
        assert metavmc.run(spec, store=metavmc.LocalStore(), output=tmp_path).initialization.name == "builtin"
        matrix = rbm.from_weights(safetensors.numpy.load_file(tmp_path / "weights.safetensors"))
        model = SpinModel.of(Resolver({}.get).one(spec.problem))
        ratios.append(mean_energy(model, matrix) / model.energies(all_states(12)).min())
    assert np.mean(ratios) > 0.97


@pytest.mark.parametrize("name", ["south", "random"])
def test_a_named_start_gives_its_own_weights(store, name, tmp_path):
    job = {"kind": "match", "problem": {"ensemble": family(1)}, "initialization": name}
    chosen = metavmc.run(job, store=store, output=tmp_path).initialization
    weight = safetensors.numpy.load_file(tmp_path / "weights.safetensors")["weight"]
    assert weight.shape == (24, 24)
    assert np.array_equal(weight, store.weights("south")["weight"]) == (name == "south") == bool(chosen)


def auto_choices(store, problems, **settings):
    job = {"kind": "fine_tune", "problems": problems, "steps": 5, "refine": False, "bound": False, "seed": 0}
    return [problem.start for problem in metavmc.run(job | settings, store=store).problems]


def test_auto_takes_the_winner_of_a_trial(store):
    weakened = metavmc.LocalStore()
    builtin = import_start(store.export_initialization("builtin"))
    flat = builtin.weights | {"readout": np.float32([-20, 0, 0])}
    weakened.add_initialization(
        replace(builtin, weights=flat, info=builtin.info.model_copy(update={"step_sizes": []}))
    )
    for name in ("north", "south"):
        weakened.import_initialization(store.export_initialization(name))
    first, second, odd = auto_choices(
        weakened, [{"ensemble": family(1), "count": 2}, {"ensemble": family(1, n=7)}]
    )
    assert first == second
    assert first.initialization.name == "north"
    assert "in a trial" in first.reason
    assert (odd.initialization.label, odd.reason) == ("builtin@2", "no other stored start fits the problem")


def test_auto_skips_a_trial_that_cannot_pay():
    store = metavmc.LocalStore()
    store.import_initialization(export_start(import_start(store.export_initialization("builtin"))), "copy")
    (choice,) = auto_choices(store, [{"ensemble": {"type": "erdos_renyi", "n": 20_000, "p": 1e-4}}], steps=1)
    assert (choice.initialization.name, choice.reason) == (
        "builtin",
        "a trial would cost more than the tuning itself",
    )


def test_the_builtin_start_keeps_to_the_constraints_of_a_penalty_problem():
    """Five workers take one of five tasks each. Leaving all idle costs 1,000."""
    costs, cells = np.random.default_rng(0).permutation(25), list(np.ndindex(5, 5))
    terms = [(k, k, cost - 200) for k, cost in enumerate(costs.tolist())]
    terms += [
        (k, m, 200)
        for k, a in enumerate(cells)
        for m, b in enumerate(cells[:k])
        if a[0] == b[0] or a[1] == b[1]
    ]
    job = {
        "kind": "fine_tune",
        "problems": [{"type": "qubo", "n": 25, "terms": terms, "offset": 1000}],
        "seed": 0,
    }
    result = metavmc.run(job | {"initialization": "builtin", "steps": 15, "refine": False})
    assert result.problems[0].variational.mean < 100


def test_a_tie_goes_to_the_builtin_start_and_no_score_beats_the_optimum():
    store = metavmc.LocalStore()
    store.import_initialization(store.export_initialization("builtin"), "newer")
    result = metavmc.run(
        {"kind": "match", "problem": {"type": "ising", "n": 2, "fields": [73, 0.1]}}, store=store
    )
    assert names(result)[:2] == ["builtin", "newer"]
    assert result.candidates[0].score.mean >= -73.1

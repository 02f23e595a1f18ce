import csv
import io

import numpy as np
import pytest
import scipy.stats
from tests.engine.hosts import Host
from tests.engine.jobs.test_sample import assert_same
from tests.engine.networks.small_networks import PROBLEMS, assert_consistent
from tests.engine.sampling.boltzmann import ferromagnet
from tests.engine.sampling.draws import sample

import metavmc
from metavmc.engine.door import set_threads
from metavmc.engine.kernels.threads import thread_count
from metavmc.engine.local import LocalStore
from metavmc.engine.mcmc.systems import system_of
from metavmc.engine.networks.autoregressive.initial import InitialWeights
from metavmc.engine.networks.autoregressive.sites import Sites
from metavmc.engine.sampling.neural import population, trainer
from metavmc.errors import DivergedError, InvalidInputError, TooLargeError
from metavmc.spec.admission import admit
from metavmc.spec.jobs import JOB_SPEC
from metavmc.spec.neural import Neural
from metavmc.spec.problems import Ising


def lattice(side):
    return {"type": "edwards_anderson", "shape": [side, side]}


GLASS = {"ensemble": lattice(4), "seed": 1}
QUICK = {
    "kind": "sample",
    "problem": GLASS,
    "betas": [1.0],
    "draws": 50,
    "thin": 1,
    "burn_in": 5,
    "seed": 3,
    "effort": 0.02,
}
SMALL = {"steps": 12, "population": 64, "samples": 256}
JOBS = {
    "variational": {"neural": SMALL | {"batch": 600}, "betas": [1.0, 0.5]},
    "sequential": {
        "method": "sequential_tempering",
        "neural": SMALL | {"stages": 2, "network": "made", "depth": 2, "dropout": 0.1},
    },
    "blocks": {
        "problem": None,
        "problems": [GLASS | {"count": 2}],
        "neural": SMALL | {"block_size": 8, "sweeps": 0},
    },
}


@pytest.mark.parametrize("job", JOBS)
def test_a_job_gives_the_same_after_resumes_and_with_any_threads(job, monkeypatch):
    for module in (trainer, population):
        monkeypatch.setattr(module, "SLICE", 2e6)
    threads, host = thread_count(), Host("yield", 3)
    try:
        set_threads(1)
        whole = sample(**QUICK | JOBS[job])
        set_threads(2)
        assert_same(whole, sample(host, **QUICK | JOBS[job]))
    finally:
        set_threads(threads)
    assert host.yields > 5


def test_a_cancel_during_training_gives_an_empty_result_and_stores_nothing():
    outcome = Host("cancel", 3).finish(QUICK | {"neural": {"name": "net"}})
    assert (outcome.result.stop_reason, outcome.result.temperatures, outcome.start) == ("cancelled", [], None)


def test_training_stops_when_q_is_constant():
    result, _ = sample(
        **QUICK | {"problem": Ising(n=3, couplings=[(0, 1, 1)]), "neural": {"steps": 4000, "annealing": 0.01}}
    )
    assert 40 < result.temperatures[0].network.steps < 100


@pytest.mark.parametrize(
    "problem", [Ising(n=1, couplings=[]), Ising(n=1, couplings=[], fields=[1e50]), Ising(n=3, couplings=[])]
)
@pytest.mark.parametrize("network", ["auto", "made", "sk", "gade", "curie_weiss"])
def test_degenerate_problems_and_extreme_betas_are_sampled(problem, network):
    result, _ = sample(
        **QUICK | {"problem": problem, "betas": [0, 1e40], "neural": SMALL | {"network": network, "steps": 2}}
    )
    assert result.temperatures[1].energy.mean == pytest.approx(-sum(problem.fields or [0]))


@pytest.mark.parametrize("problem", ["glass", "colouring"])
@pytest.mark.parametrize("network", ["made", "nade", "twobo"])
def test_a_stored_network_is_normalised_and_is_reused_without_training(network, problem):
    store, job = LocalStore(), QUICK | {"problem": PROBLEMS[problem]}
    first = metavmc.run(
        job | {"neural": SMALL | {"network": network, "name": "net", "steps": 60}}, store=store
    )
    other = LocalStore()
    other.import_initialization(store.export_initialization(first.initialization.id))
    initial = InitialWeights.of(Host(store=other), "net")
    _, (own,) = initial.networks(Neural(), Sites.of(system_of(PROBLEMS[problem])), None)
    assert_consistent(own, initial.row(1.0, own.device), 1.0)
    before, (again, colder) = (
        first.temperatures[0].network,
        metavmc.run(
            job | {"betas": [1.0, 1.2], "neural": {"initialization": "net"}}, store=other
        ).temperatures,
    )
    assert (again.network.network, again.network.steps) == (network, 0)
    assert colder.network.steps > 0
    assert abs(again.network.free_energy.mean - before.free_energy.mean) < 6 * before.free_energy.error + 1e-6


def test_a_samplers_network_and_a_wavefunction_never_fit_each_others_jobs():
    store = LocalStore()
    metavmc.run(QUICK | {"neural": SMALL | {"name": "net"}}, store=store)
    for job, words in [
        ({"kind": "fine_tune", "problems": [GLASS], "initialization": "net"}, "no wavefunction"),
        ({"kind": "meta_train", "ensemble": lattice(4), "initialization": "net"}, "no wavefunction"),
        (QUICK | {"neural": {"initialization": "builtin"}}, "it is a wavefunction"),
        (QUICK | {"neural": {"initialization": "net", "network": "made"}}, "its network is twobo"),
        (
            QUICK | {"problem": {"ensemble": lattice(5)}, "neural": {"initialization": "net"}},
            "for 16 variables",
        ),
        (
            QUICK | {"problem": {"ensemble": {"type": "sk", "n": 16}}, "neural": {"initialization": "net"}},
            "another shape",
        ),
    ]:
        with pytest.raises(InvalidInputError, match=words):
            metavmc.run(job, store=store)
    match = metavmc.run({"kind": "match", "problem": GLASS}, store=store)
    assert [
        each.score for each in match.candidates if each.initialization and each.initialization.name == "net"
    ] == [None]


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"method": "local", "neural": {}}, InvalidInputError, "method neural"),
        (
            {"method": "sequential_tempering", "neural": {"training": "variational"}},
            InvalidInputError,
            "likelihood",
        ),
        ({"neural": {"block_size": 16}}, InvalidInputError, "hold all 16 variables"),
        ({"neural": {"depth": 2}}, InvalidInputError, "name one"),
        ({"neural": {"network": "nade", "depth": 2}}, InvalidInputError, "at most 1"),
        ({"problem": PROBLEMS["colouring"], "neural": {"network": "sk"}}, InvalidInputError, "for spins"),
        ({"problem": None, "problems": [GLASS], "neural": {"name": "net"}}, InvalidInputError, "meta_train"),
        ({"problem": {"ensemble": lattice(400)}, "neural": {"network": "made"}}, TooLargeError, "block_size"),
        ({"neural": {"network": "made", "depth": 3, "learning_rate": 1e30}}, DivergedError, "learning_rate"),
    ],
)
def test_bad_requests_name_their_cause(fields, error, words):
    with pytest.raises(error, match=words):
        metavmc.run(QUICK | fields)


def test_the_critical_ferromagnet_is_learned():
    solved = ferromagnet(8)
    result, _ = sample(**QUICK | {"problem": solved.problem, "betas": [0.4406868], "neural": {"steps": 600}})
    assert result.temperatures[0].network.free_energy.mean == pytest.approx(
        solved.exact(0.4406868)["free_energy"], rel=5e-4
    )


def test_auto_trains_only_where_that_pays():
    job = {"problem": {"ensemble": lattice(16), "seed": 1}, "keep": "nothing"}
    assert "train" not in sample(betas=[0.5], **job)[0].timing.stages
    result, _ = sample(Host("yield", 40), betas=[2.0], **job)
    assert (result.problems[0].plan.method, result.converged) == ("neural", True)


def test_auto_drops_a_network_that_fails(monkeypatch):
    monkeypatch.setattr(trainer, "_FEWEST_STEPS", 100)
    job = {"problem": {"ensemble": lattice(12), "seed": 1}, "effort": 0.15, "keep": "nothing"}
    result, _ = sample(Host("yield", 20), betas=[2.0], **job)
    assert "train" in result.timing.stages
    assert (result.problems[0].plan.method, result.temperatures[0].network) == ("parallel_tempering", None)


META = {
    "kind": "meta_train",
    "ensemble": lattice(4),
    "sampler": {"beta": 1.0},
    "tasks": 2,
    "validation_tasks": 4,
    "seed": 1,
}


def test_a_meta_learned_map_serves_larger_unseen_glasses():
    store = LocalStore()
    result = metavmc.run(META | {"outer_steps": 80, "inner_steps": 1}, store=store)
    assert result.scores.gain.mean > 3 * result.scores.gain.error
    job = QUICK | {"problem": {"ensemble": lattice(7), "seed": 9}, "draws": 200}
    learned, scratch = (
        metavmc.run(job | {"neural": {"steps": steps, "initialization": start}}, store=store).temperatures[0]
        for start, steps in (("sampler", 8), ("random", 40))
    )
    assert learned.acceptance["global"] > scratch.acceptance["global"]


@pytest.mark.parametrize("algorithm", ["maml", "fomaml", "reptile", "multitask", "pretrain"])
def test_each_meta_learner_improves_one_set_of_weights(algorithm):
    ensemble = {"type": "perturbed_weights", "base": GLASS, "sigma": 0.1}
    job = META | {"ensemble": ensemble, "conditioned": False, "sampler": {"beta": 1.0, "network": "made"}}
    scores = metavmc.run(
        job | {"algorithm": algorithm, "outer_steps": 25, "inner_steps": 2}, store=LocalStore()
    ).scores
    assert scores.gain.mean > 3 * scores.gain.error


def test_meta_training_resumes_exactly():
    job = META | {"outer_steps": 6, "inner_steps": 1}
    whole, resumed = (host.finish(job).start for host in (Host(), Host("yield", 2)))
    np.testing.assert_array_equal(whole.weights["parameters"], resumed.weights["parameters"])


def test_a_study_compares_samplers_on_the_same_problems():
    chains = {"draws": 300, "thin": 2, "burn_in": 50, "effort": 0.1}
    samplers = [
        chains | {"label": "=local", "method": "local"},
        chains | {"label": "$net", "neural": {"sweeps": 0}},
    ]
    job = {
        "kind": "study",
        "ensemble": lattice(3),
        "samplers": samplers,
        "betas": [0.3, 0.5],
        "count": 2,
        "seed": 1,
    }
    outcome = Host().finish(job)
    local, _, neural, _ = outcome.result.table
    assert local.energy.mean == pytest.approx(neural.energy.mean, abs=0.02)
    assert neural.network_energy.mean == pytest.approx(neural.energy.mean, abs=0.05)
    assert (local.acceptance, neural.acceptance > 0.7, neural.ess_per_second > 0) == (None, True, True)
    rows = list(csv.DictReader(io.StringIO(outcome.artifacts["samplers.csv"].decode())))
    assert [row["sampler"] for row in rows] == ["'=local"] * 2 + ["$net"] * 2
    assert outcome.artifacts["figure.png"].startswith(b"\x89PNG")


@pytest.mark.parametrize("preset", ["ea2d", "ea3d", "coloring"])
def test_a_preset_is_recorded_in_full(preset):
    spec = admit(JOB_SPEC.validate_python({"kind": "study", "preset": preset}), LocalStore()).spec
    assert len(spec.samplers) > 2
    assert JOB_SPEC.validate_json(spec.model_dump_json()) == spec


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "neural", "betas": [3.0]},
        {"method": "sequential_tempering", "betas": [1.0], "neural": {"stages": 1, "steps": 20}},
    ],
)
def test_the_reference_entropy_is_right_where_the_cooling_lags(settings):
    """Two cliques freeze long before the weak bond between them has aligned them."""
    bonds = [(i, j, -1.0) for i in range(14) for j in range(i) if i // 7 == j // 7] + [(0, 13, -0.5)]
    states = 1 - 2 * (np.arange(2**14)[:, None] >> np.arange(14) & 1)
    energies = sum(value * states[:, i] * states[:, j] for i, j, value in bonds)
    exact = scipy.stats.entropy(np.exp(-settings["betas"][0] * energies))
    job = {
        "kind": "sample",
        "problem": {"type": "ising", "n": 14, "couplings": bonds},
        "seed": 1,
        "draws": 200,
    }
    found = metavmc.run(job | settings).temperatures[0].network.reference_entropy
    assert abs(found.mean - exact) < 3 * found.error
    assert found.error < 0.1


@pytest.mark.parametrize(
    "settings", [{"neural": {"dropout": 0.5}}, {"neural": {"stages": 3}}, {"ladder": "betas"}]
)
def test_a_setting_that_would_do_nothing_is_refused(settings):
    job = {
        "kind": "sample",
        "problem": {"ensemble": {"type": "sk", "n": 4}},
        "betas": [1],
        "method": "neural",
    }
    with pytest.raises(metavmc.MetaVMCError, match=r"dropout apply to fits|stages needs|ladder is for"):
        metavmc.run(job | settings)


def test_a_network_without_a_map_gets_a_fixed_start_by_default():
    job = {"kind": "meta_train", "ensemble": {"type": "sk", "n": 4}, "outer_steps": 1, "tasks": 2}
    assert not Host().finish(job | {"sampler": {"beta": 1, "network": "made"}}).start.info.conditioned

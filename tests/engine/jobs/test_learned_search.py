"""A start's pool and plan: training them, using them, adding answers, and passing over strangers."""

import numpy as np
import pytest
import safetensors.numpy
from tests.engine.hosts import Host, Lab

import metavmc
from metavmc.engine.meta import search_training
from metavmc.engine.meta.mean_problem import mean_problem
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.problems.resolver import Resolver
from metavmc.errors import InvalidInputError
from metavmc.spec.ensembles import Draws
from metavmc.spec.learned_search import POOL
from metavmc.spec.problems import MaxCut
from metavmc.spec.starts import Start, export_start, import_start
from metavmc.summary.starts import speedup_verdict

GRAPHS = {"type": "random_regular", "n": 1000, "d": 5}
TRAINING = {"kind": "meta_train", "seed": 1, "outer_steps": 1, "tasks": 1, "inner_steps": 0}
TRAINING |= {"validation_tasks": 2, "samples": 2, "hidden": 2}


def draw(ensemble, seed):
    return Resolver({}.get).one(Draws(ensemble=ensemble, count=1, seed=seed))


BASE = draw(GRAPHS, 0).model_copy(update={"labels": [f"v{k}" for k in range(1000)]})
FAMILY = {"type": "perturbed_weights", "base": BASE, "sigma": 0.03}
MEMBER = draw(FAMILY, 5)


@pytest.fixture(scope="module")
def store():
    metavmc.run(TRAINING | {"name": "drift", "ensemble": FAMILY}, store=(store := metavmc.LocalStore()))
    return store


def request(problem, **settings):
    """Any answer meets this target, so the job gives what it knows before it has searched long."""
    return {"kind": "fine_tune", "problems": [problem], "seed": 2, "bound": False, "target": -1e9} | settings


def solve(store, problem, **settings):
    return metavmc.run(request(problem, **settings), store=store).problems[0]


def relabelled(problem, rng, gone=0):
    """The same graph in another order, with some vertices under new names."""
    order, edges = rng.permutation(problem.n), problem.edges
    places, labels = np.argsort(order), [problem.labels[k] for k in order]
    labels[:gone] = [f"new{k}" for k in range(gone)]
    return MaxCut(
        n=problem.n, labels=labels, edges=edges.of(places[edges.rows], places[edges.cols], edges.values)
    )


def test_a_trained_start_has_at_once_what_takes_the_untrained_search_many_sweeps(store):
    trained = solve(store, MEMBER)
    assert (trained.search.label, trained.start.label, trained.sweeps, trained.notes) == (
        "drift@1",
        "drift@1",
        0,
        [],
    )
    untrained = solve(store, MEMBER, initialization="builtin", target=trained.value)
    assert untrained.search is None
    assert untrained.sweeps > 10_000
    assert speedup_verdict(store.find_initialization("drift").scores.speedup).content == "Faster"


def test_the_pool_lines_up_by_label_when_vertices_come_and_go(store):
    rng, value = np.random.default_rng(0), solve(store, MEMBER).value
    assert solve(store, relabelled(MEMBER, rng)).value == pytest.approx(value, rel=1e-3)
    changed = solve(store, relabelled(MEMBER, rng, gone=50))
    assert (changed.sweeps, changed.value) == (0, pytest.approx(value, rel=3e-3))
    assert "most variables are new" in solve(store, relabelled(MEMBER, rng, gone=600)).search.reason


def test_a_stranger_is_solved_as_without_the_start(store):
    stranger = draw(GRAPHS, 1).model_copy(update={"labels": BASE.labels})
    own, plain = (solve(store, stranger, initialization=name, target=2080) for name in ("drift", "builtin"))
    assert (own.value, own.sweeps) == (plain.value, plain.sweeps)
    assert own.search.initialization is None
    assert "unlike its family" in own.search.reason
    assert "The start drift@1 was not used" in own.notes[0]


def test_a_planned_search_resumes_to_the_same_answer(store):
    target = solve(store, MEMBER).value + 0.3
    job, host = request(MEMBER, initialization="drift", target=target), Host("yield", 1, store)
    whole = Host(store=store).finish(job).result.problems
    assert whole[0].sweeps > 0
    host._period = 2
    assert host.finish(job).result.problems == whole


def test_a_match_gives_the_pool_and_the_plan(store):
    shuffled = relabelled(MEMBER, np.random.default_rng(1))
    result = metavmc.run({"kind": "match", "problem": shuffled}, store=store)
    pool = safetensors.numpy.load(result.artifact("weights.safetensors"))["pool"]
    assert (result.label, pool.shape) == ("drift@1", (result.search.pool, 1000))
    assert result.search.plan == store.find_initialization("drift").search.plan
    assert shuffled.value(pool[0]) == solve(store, shuffled).value


def test_a_start_survives_an_export_and_a_broken_pool_is_refused(store):
    other, exported = metavmc.LocalStore(), store.export_initialization("drift")
    other.import_initialization(exported)
    assert solve(other, MEMBER).value == solve(store, MEMBER).value
    start = import_start(exported)
    for pool in (start.weights[POOL][1:], start.weights[POOL][:, 1:].copy(), 2 * start.weights[POOL]):
        with pytest.raises(InvalidInputError, match="search/"):
            import_start(export_start(Start("broken", start.info, start.weights | {POOL: pool})))


def test_a_stream_of_solves_learns_without_training():
    store, rng = metavmc.LocalStore(), np.random.default_rng(0)
    first = metavmc.run(request(MEMBER, update="daily", target=2080), store=store)
    changed = relabelled(MEMBER, rng, gone=20)
    second = metavmc.run(request(changed, initialization="daily", update=True), store=store)
    assert (first.initialization.label, second.initialization.label) == ("daily@1", "daily@2")
    assert (second.problems[0].sweeps, second.values[0]) == (0, pytest.approx(first.values[0], rel=2e-3))
    stored = store.find_initialization("daily")
    assert (stored.parent, stored.search.pool) == (first.initialization.id, 2)
    assert store.weights("daily")[POOL].shape == (2, 1020)
    assert solve(store, changed, initialization="daily", target=second.values[0] + 0.5).target_reached


@pytest.mark.parametrize("initialization", ["auto", "builtin", "random"])
def test_an_update_needs_a_start_of_ones_own(initialization):
    with pytest.raises(InvalidInputError, match="update: name a start"):
        solve(metavmc.LocalStore(), MEMBER, update=True, initialization=initialization)


@pytest.fixture
def short_training(monkeypatch):
    """A fixed work, also where the members are easy."""
    monkeypatch.setattr(search_training, "_PROBE_WORK", 5e6)
    monkeypatch.setattr(search_training, "_MOST_WORK", 1e10)


def test_fresh_draws_get_a_plan_for_their_family_alone(short_training, monkeypatch):
    monkeypatch.setattr(search_training.SearchTraining, "_is_slower", lambda _: False)
    store, lattice = (
        metavmc.LocalStore(),
        {"type": "edwards_anderson", "shape": [7, 7, 7], "distribution": "pm1"},
    )
    graphs = {"type": "random_regular", "n": 344, "d": 6}
    metavmc.run(TRAINING | {"ensemble": graphs}, store=store)
    info = store.find_initialization("default").search
    assert (info.pool, bool(info.plan)) == (0, True)
    assert solve(store, draw(graphs, 9)).search.label == "default@1"
    assert "unlike its family in loops" in solve(store, draw(lattice, 9), target=1e9).search.reason


def test_training_on_a_list_resumes_to_the_same_start(short_training):
    small = {"type": "perturbed_weights", "base": draw(GRAPHS | {"n": 200}, 0), "sigma": 0.1}
    job = TRAINING | {"ensemble": {"type": "problems", "problems": [{"ensemble": small, "count": 10}]}}
    host = Host("yield", 3)
    resumed, whole = host.finish(job).start, Host(store=host.store).finish(job).start
    assert host.yields > 2
    assert whole.info.search.pool > 1
    assert export_start(resumed) == export_start(whole)


def test_free_workers_share_the_long_solves(monkeypatch):
    monkeypatch.setattr(search_training.SearchState, "agrees", lambda *_: False)
    lab = Lab(3)
    start = lab.finish(TRAINING | {"ensemble": FAMILY | {"sigma": 0}, "time_limit": 0.6}).start
    ((children, _),) = lab.children.values()
    assert len({child.seed for child in children}) == 3
    assert sum(child.time_limit for child in children) < 0.3
    assert start.info.search.pool > 0


def test_problems_that_need_no_search_have_no_gain():
    result = metavmc.run(TRAINING | {"ensemble": {"type": "sk", "n": 12}}, store=metavmc.LocalStore())
    assert speedup_verdict(result.scores.speedup).content == "No gain"


def test_the_papers_starts_train_no_search():
    outcome = Host().finish(TRAINING | {"ensemble": {"type": "sk", "n": 30}, "conditioned": False})
    assert outcome.start.info.search is outcome.result.scores.speedup is None


def test_the_mean_problem_lines_up_by_label_and_drops_rare_terms():
    graphs = [("abc", [(0, 1), (1, 2)]), ("cba", [(0, 1), (1, 2)]), ("abcd", [(0, 1), (1, 2), (2, 3)])]
    mean = mean_problem(
        SpinModel.of(MaxCut(n=len(names), labels=[*names], edges=edges)) for names, edges in graphs
    )
    assert (mean.labels, mean.couplings.rows.tolist(), mean.couplings.cols.tolist()) == (
        [*"abcd"],
        [0, 1],
        [1, 2],
    )
    assert mean.couplings.values[0] == pytest.approx(mean.couplings.values[1])

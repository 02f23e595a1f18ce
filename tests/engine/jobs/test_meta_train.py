import numpy as np
import pytest
import safetensors.numpy
import torch
from tests.engine.hosts import Host

import metavmc
from metavmc.engine.door import set_threads
from metavmc.engine.meta.splits import Splits
from metavmc.engine.problems.resolver import Resolver
from metavmc.engine.randomness import Purpose
from metavmc.engine.runtime.checkpoints import last_checkpoint
from metavmc.errors import DivergedError, InvalidInputError
from metavmc.spec.jobs import MetaTrain
from metavmc.spec.problems import pack_problem
from metavmc.summary.starts import gain_verdict

FAMILY = {"type": "perturbed_graph", "n": 20, "sigma": 0.3}
SMALL = {"kind": "meta_train", "seed": 1, "ensemble": FAMILY, "tasks": 4, "validation_tasks": 8}
SMALL["search"] = False


def tuned_means(store, problems, initialization, **settings):
    job = {"kind": "fine_tune", "seed": 2, "steps": 15, "refine": False, "bound": False} | settings
    result = metavmc.run(job | {"problems": problems, "initialization": initialization}, store=store)
    return np.array([problem.variational.mean for problem in result.problems])


@pytest.mark.parametrize("conditioned", [False, True])
@pytest.mark.parametrize(
    "learner",
    [
        {"algorithm": "fomaml"},
        {"algorithm": "maml"},
        {"algorithm": "maml", "hessian": "full"},
        {"algorithm": "reptile"},
        {"algorithm": "multitask"},
        {"algorithm": "fomaml", "optimizer": {"type": "adam"}, "outer_optimizer": {"type": "adam"}},
    ],
    ids=lambda learner: "-".join(map(str, learner.values())),
)
def test_every_learner_improves_on_where_it_began(learner, conditioned):
    host = Host()
    settings = {"conditioned": conditioned, "initialization": "random", "outer_steps": 80, "inner_steps": 4}
    result = host.finish(SMALL | learner | settings).result
    assert result.best_step > 0
    assert host.metrics[result.best_step].validation > host.metrics[0].validation + 1
    assert result.scores.learned.mean > result.scores.random.mean + 4 * result.scores.learned.error
    assert sorted(host.metrics) == list(range(81))


def test_first_and_second_order_store_different_changed_weights():
    job = SMALL | {"conditioned": False, "inner_steps": 2, "ensemble": {"type": "perturbed_graph", "n": 6}}

    def weights_after(steps, algorithm):
        host = Host("cancel", period=steps + 1)
        host.finish(job | {"algorithm": algorithm})
        return last_checkpoint(host).arrays["/network/weights/start/value"]

    first_order, second_order = weights_after(3, "fomaml"), weights_after(3, "maml")
    for other in (second_order, weights_after(0, "fomaml")):
        assert np.abs(first_order - other).max() > 1e-5
    assert np.abs(second_order - weights_after(0, "maml")).max() > 1e-5


@pytest.mark.parametrize(
    "settings", [{"conditioned": False, "algorithm": "maml"}, {"initialization": "random"}]
)
def test_the_start_is_the_same_after_resumes_and_on_one_thread(settings):
    job, threads, interrupted = (
        SMALL | settings | {"outer_steps": 12},
        torch.get_num_threads(),
        Host("yield", 4),
    )
    whole = Host(store=interrupted.store).finish(job).start
    try:
        set_threads(1)
        resumed = interrupted.finish(job).start
    finally:
        set_threads(threads)
    assert interrupted.yields >= 3
    assert resumed.info == whole.info
    assert safetensors.numpy.save(resumed.weights) == safetensors.numpy.save(whole.weights)


def test_a_start_that_is_still_builtin_has_no_gain():
    result = metavmc.run(
        SMALL
        | {"outer_steps": 1, "outer_optimizer": {"type": "sgd", "learning_rate": 1e-12}, "inner_steps": 0}
    )
    scores = result.scores
    assert scores.learned == scores.baseline != scores.random
    assert (scores.gain.mean, gain_verdict(scores).content) == (0, "No gain")


def test_a_cancelled_job_stores_no_start():
    outcome = Host("cancel", period=3).finish(SMALL)
    assert (outcome.start, outcome.result.stop_reason, outcome.result.outer_steps) == (None, "cancelled", 2)


@pytest.mark.parametrize("algorithm", ["fomaml", "maml"])
@pytest.mark.parametrize("conditioned", [False, True])
def test_a_huge_inner_rate_gives_finite_weights(algorithm, conditioned):
    settings = {
        "algorithm": algorithm,
        "conditioned": conditioned,
        "outer_steps": 5,
        "optimizer": {"type": "sgd", "learning_rate": 1e6},
    }
    start = Host().finish(SMALL | settings | {"ensemble": {"type": "sk", "n": 8}}).start
    assert all(np.isfinite(tensor).all() for tensor in start.weights.values())


@pytest.mark.parametrize(("field", "step"), [("optimizer", 0), ("outer_optimizer", 1)])
def test_an_overflow_fails_with_its_step_and_cause(field, step):
    host = Host()
    with pytest.raises(DivergedError, match=rf"at outer step {step}; lower {field}\.learning_rate"):
        host.finish(SMALL | {"conditioned": False, field: {"type": "sgd", "learning_rate": 1e30}})
    if step:
        assert all(np.isfinite(array).all() for array in last_checkpoint(host).arrays.values())


@pytest.mark.parametrize("conditioned", [False, True])
def test_training_goes_on_from_an_earlier_start(conditioned):
    store, job = metavmc.LocalStore(), SMALL | {"name": "daily", "outer_steps": 40}
    first = metavmc.run(job | {"conditioned": conditioned, "initialization": "random"}, store=store)
    second = metavmc.run(job | {"initialization": "daily", "outer_steps": 1}, store=store)
    stored = store.find_initialization("daily")
    assert (stored.version, stored.parent, stored.conditioned) == (2, first.initialization.id, conditioned)
    assert second.scores.learned.mean > first.scores.learned.mean - first.scores.learned.error


def test_a_fixed_start_lines_up_with_a_problem_by_its_labels():
    store, rng = metavmc.LocalStore(), np.random.default_rng(0)
    edges, order = rng.integers(30, size=(120, 2)), rng.permutation(30)
    graph = {"type": "maxcut", "n": 30, "edges": edges.tolist(), "labels": [f"v{i}" for i in range(30)]}
    shuffled = graph | {"edges": np.argsort(order)[edges].tolist(), "labels": [f"v{i}" for i in order]}
    ensemble = {"type": "problems", "problems": [graph]}
    result = metavmc.run(
        SMALL | {"ensemble": ensemble, "algorithm": "pretrain", "outer_steps": 200}, store=store
    )
    own, relabelled, unlabelled = tuned_means(
        store, [graph, shuffled, shuffled | {"labels": None}], "default", steps=0
    )
    assert relabelled == pytest.approx(own, rel=0.01)
    assert unlabelled < 0.9 * own
    assert not result.scores.unseen


def test_the_users_problems_are_split_without_overlap():
    problems = [{"ensemble": {"type": "sk", "n": 4}, "count": 24}]
    splits = Splits.of(MetaTrain(ensemble={"type": "problems", "problems": problems}), Resolver({}.get))
    rng = np.random.default_rng(0)
    parts = [
        {pack_problem(splits.draw(purpose, index, rng)) for index in range(splits.count(purpose, 400))}
        for purpose in (Purpose.TRAINING, Purpose.VALIDATION, Purpose.TEST)
    ]
    assert [len(part) for part in parts] == [18, 3, 3]
    assert len(set.union(*parts)) == 24


def test_the_papers_ensemble_reaches_its_mark_in_15_steps():
    store, ensemble = metavmc.LocalStore(), {"type": "perturbed_graph", "n": 50, "sigma": 0.3}
    metavmc.run({"kind": "meta_train", "seed": 0, "ensemble": ensemble, "conditioned": False}, store=store)
    unseen = [{"ensemble": ensemble, "count": 16, "seed": 9}]
    solved = metavmc.run({"kind": "fine_tune", "problems": unseen, "seed": 0, "bound": False}, store=store)
    best = np.array([problem.value for problem in solved.problems])
    assert np.mean(tuned_means(store, unseen, "default") / best) >= 0.975
    assert np.mean(tuned_means(store, unseen, "builtin") / best) >= 0.995
    assert np.mean(tuned_means(store, unseen, "random") / best) < 0.9


def test_variables_without_labels_count_as_named_by_their_positions():
    store, rng = metavmc.LocalStore(), np.random.default_rng(0)
    edges, labels = rng.integers(30, size=(120, 2)), rng.permutation(30)
    labelled = {"type": "maxcut", "n": 30, "edges": edges.tolist(), "labels": labels.tolist()}
    plain = {"type": "maxcut", "n": 30, "edges": labels[edges].tolist()}
    for trained_on in (labelled, plain):
        ensemble = {"type": "problems", "problems": [trained_on]}
        metavmc.run(SMALL | {"ensemble": ensemble, "algorithm": "pretrain"}, store=store)
        first, second = tuned_means(store, [labelled, plain], "default", steps=0)
        assert first == pytest.approx(second, rel=0.03)


def test_a_hessian_without_maml_is_refused():
    with pytest.raises(InvalidInputError, match="only maml uses a Hessian"):
        metavmc.run({"kind": "meta_train", "ensemble": {"type": "sk", "n": 8}, "hessian": "full"})

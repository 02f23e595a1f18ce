"""A job gives the same result however it is shared among workers."""

import pytest
from tests.engine.hosts import Host, Lab, content

import metavmc
from metavmc.engine.door import execute
from metavmc.engine.local import LocalStore
from metavmc.engine.problems.graph import Graph
from metavmc.engine.runtime import splitting
from metavmc.engine.runtime.context import Yielded
from metavmc.errors import InvalidInputError, MetaVMCError


@pytest.fixture(autouse=True)
def split_everything(monkeypatch):
    monkeypatch.setitem(splitting._LEAST_SECONDS, "cpu", 1e-9)


def draws(count, **ensemble):
    return {"ensemble": ensemble, "count": count}


MIXED = {
    "kind": "fine_tune",
    "seed": 5,
    "steps": 4,
    "problems": [
        draws(5, type="sk", n=30),
        {"type": "qubo", "n": 2, "terms": [[0, 0, -1], [0, 1, 2]]},
        draws(3, type="transverse_ising", shape=[4], field=[0.5, 1.5]),
        draws(4, type="erdos_renyi", n=26),
    ],
}


@pytest.mark.parametrize(("workers", "children"), [(2, 7), (3, 11), (50, 12)])
def test_fine_tuning_does_not_depend_on_the_split(workers, children):
    lab = Lab(workers)
    assert content(lab.finish(MIXED)) == content(Host(store=lab.store).finish(MIXED))
    assert len(lab.children) == children


def test_identical_problems_and_file_names_are_told_across_parts():
    ring = {"type": "maxcut", "n": 3, "edges": [[0, 1]]}
    files = [ring | {"source": {"filename": name, "format": "csv"}} for name in ("mon.csv", "tue.csv")]
    problems = [draws(4, type="curie_weiss", n=5), draws(4, type="sk", n=5), *files]
    for request in ({"kind": "fine_tune"}, {"kind": "sample", "betas": [0.5], "draws": 20}):
        lab = Lab(2)
        result = lab.finish(request | {"problems": problems}).result
        assert lab.children
        assert [group.identical for group in result.groups] == [True, False]
        assert [problem.source.filename for problem in result.problems[-2:]] == ["mon.csv", "tue.csv"]


def test_a_parent_may_yield_during_its_own_part():
    lab = Lab(2, stop="yield")
    assert content(lab.finish(MIXED)) == content(Host(store=lab.store).finish(MIXED))
    assert lab.yields == 1


def test_a_job_cancelled_while_it_waits_gives_the_parts_that_finished():
    class Impatient(Lab):
        def interruption(self):
            return "cancel" if self.yields else None

        def run_children(self, name, specs):
            if self.yields and specs[0].part.first >= 4:
                raise MetaVMCError("the child job was cancelled")
            return super().run_children(name, specs)

    result = Impatient(2).finish(MIXED).result
    assert result.stop_reason == "cancelled"
    assert [problem.value is not None for problem in result.problems] == [True] * 4 + [False] * 9


def test_a_disorder_average_does_not_depend_on_the_split():
    problems = [draws(4, type="sk", n=8), draws(3, type="edwards_anderson", shape=[2, 4])]
    job = {"kind": "sample", "seed": 3, "problems": problems, "betas": [0.5, 1.0], "draws": 100}
    whole = content(Host().finish(job))
    assert "samples.npz" in whole[1]
    for lab in (Lab(2), Lab(7), Lab(2, stop="yield")):
        assert content(lab.finish(job)) == whole
        assert len(lab.children) >= 5


def test_all_parts_choose_the_start_that_the_whole_job_would():
    store, family = LocalStore(), {"type": "perturbed_graph", "n": 12, "sigma": 0.3}
    training = {"kind": "meta_train", "ensemble": family, "conditioned": False, "outer_steps": 3, "seed": 1}
    metavmc.run(training, store=store)
    triangle = {"type": "coloring", "n": 3, "edges": [[0, 1], [1, 2], [0, 2]], "colors": 3}
    problems = [triangle, draws(3, type="sk", n=9), draws(9, **family)]
    job = {"kind": "fine_tune", "seed": 2, "problems": problems}
    whole = Host(store=store).finish(job)
    assert "in a trial" in whole.result.problems[-1].start.reason

    class Busy(Lab):
        def save_checkpoint(self, checkpoint):
            if len(store.list_initializations()) == 2:
                metavmc.run(training | {"name": "later"}, store=store)
            super().save_checkpoint(checkpoint)

    assert content(Busy(3, store).finish(job)) == content(whole)


def test_a_part_whose_problems_all_fail_spares_the_others(monkeypatch):
    def graph_of(model, build=Graph.of_model):
        if model.n == 40:
            raise MemoryError
        return build(model)

    monkeypatch.setattr(Graph, "of_model", graph_of)
    easy, hard = draws(1, type="sk", n=30), draws(2, type="sk", n=40)
    spared, *failed = Lab(3).finish(MIXED | {"problems": [easy, hard]}).result.problems
    assert spared.value < 0
    assert [problem.error for problem in failed] == ["there was not enough memory"] * 2
    with pytest.raises(MetaVMCError, match="not enough memory"):
        Lab(2).finish(MIXED | {"problems": [hard]})


def test_the_parts_share_the_time_limit():
    lab = Lab(2)
    result = lab.finish(MIXED | {"problems": [draws(4, type="sk", n=30)], "time_limit": 0.4}).result
    assert [specs[0].time_limit for specs, _ in lab.children.values()] == [0.1] * 3
    assert all(problem.value is not None for problem in result.problems)


def test_small_jobs_stay_whole(monkeypatch):
    monkeypatch.undo()
    (lab := Lab(8)).finish(MIXED)
    assert not lab.children


def test_a_part_outside_the_job_is_refused():
    with pytest.raises(InvalidInputError, match="part must be a range"):
        metavmc.run(MIXED | {"part": {"first": 3, "end": 14}})


def test_a_job_has_reached_its_target_only_if_every_problem_has():
    rings = [{"type": "maxcut", "n": n, "edges": [[k, (k + 1) % n] for k in range(n)]} for n in (4, 8)]
    job = {"kind": "fine_tune", "problems": rings}
    assert [Lab(2).finish(job | {"target": cut}).result.stop_reason for cut in (4, 8, 9)] == [
        "target",
        "completed",
        "optimal",
    ]


class Cancelled(Lab):
    """A job of four parts is cancelled before its own has begun.

    The next part has ended, the third waits for its next turn, and the last has never run.
    """

    def __init__(self, pauses):
        super().__init__(4)
        self._turn = pauses

    def interruption(self):
        return "cancel"

    def run_children(self, name, specs):
        self.children[name] = specs[0]
        if specs[0].part.first > 2:
            raise Yielded
        return Host.run_children(self, name, specs)

    def load_part_checkpoint(self, name):
        if (spec := self.children[name]).part.first > 4:
            return None
        with pytest.raises(Yielded):
            execute(spec, child := Host("yield", self._turn, self.store))
        return child.checkpoint


@pytest.fixture
def four_parts(monkeypatch):
    monkeypatch.setattr(splitting, "_PARTS_PER_WORKER", 1)


def test_a_cancel_keeps_the_answers_of_parts_that_ended_or_wait_for_their_turn(four_parts):
    job = {"kind": "fine_tune", "problems": [draws(8, type="sk", n=20)], "steps": 450, "refine": False}
    result = (lab := Cancelled(pauses=2)).finish(job).result
    assert result.stop_reason == "cancelled"
    assert [problem.steps for problem in result.problems if problem.value] == [450, 450, 200, 200]
    assert not lab.metrics


def test_a_cancelled_average_keeps_the_problems_that_any_part_finished(four_parts, monkeypatch):
    monkeypatch.setattr("metavmc.engine.jobs.sample.launchers", lambda backend: 1)
    job = {"kind": "sample", "seed": 1, "problems": [draws(8, type="sk", n=8)], "betas": [0.5], "draws": 50}
    job |= {"method": "local", "burn_in": 1, "thin": 1}
    whole, outcome = Host().finish(job).result, Cancelled(pauses=2).finish(job)
    assert outcome.result.stop_reason == "cancelled"
    assert [problem.index for problem in outcome.result.problems] == [2, 3, 4]
    assert outcome.result.problems == whole.problems[2:5]
    assert outcome.result.groups[0].count == 3
    assert "samples.npz" in outcome.artifacts


def test_parts_share_the_time_limit_by_size_and_small_ones_stay_with_a_neighbour(monkeypatch):
    monkeypatch.undo()
    large, rings = draws(1, type="random_regular", n=3000, d=3), draws(7, type="curie_weiss", n=5)
    job = {"kind": "fine_tune", "time_limit": 16, "bound": False}

    def limits(*problems):
        (lab := Lab(2, stop="cancel")).finish(job | {"problems": list(problems)})
        return [specs[0].time_limit for specs, _ in lab.children.values()]

    assert limits(large, rings) == limits(rings, large) == []
    assert limits(large, rings, large) == [pytest.approx(8, rel=0.02)]

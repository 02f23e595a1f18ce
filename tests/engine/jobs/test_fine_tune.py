import csv
import io
import itertools

import numba
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from tests.engine.small_problems import KINDS, all_solutions, draw_problem, exact_score, problems

import metavmc
from metavmc.engine.door import set_threads
from metavmc.engine.jobs.fine_tune import bounding, results
from metavmc.engine.local import LocalContext, LocalStore
from metavmc.engine.problems.exact import best_states
from metavmc.engine.problems.graph import Graph
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.runtime import memory
from metavmc.engine.runtime.budget import Budget
from metavmc.engine.runtime.context import Yielded
from metavmc.errors import DivergedError
from metavmc.formats.files import read_file, read_problem
from metavmc.spec.jobs import FineTune
from metavmc.spec.problems import MaxCut, Qubo, unpack_problem

GLASS = draw_problem("ising", 120, 0.08, "normal", seed=1)
GRAPH = draw_problem("maxcut", 60, 0.5, "unit")
HARD = draw_problem("maxcut", 500, 0.03, "signs")
STORE = LocalStore()
DIVERGING = {"initialization": "random", "steps": 30, "optimizer": {"type": "sgd", "learning_rate": 1e30}}


class Host(LocalContext):
    """Like a worker, it keeps asking for an interruption from its `look`-th look until the job has left."""

    def __init__(self, interruption=None, look=0):
        super().__init__(STORE)
        self.wanted, self.look, self.looks = interruption, look, itertools.count()
        self.checkpoint, self.metrics, self.published, self.fractions = None, {}, [], []

    def report(self, progress, metrics=()):
        self.fractions.append(progress.fraction)
        self.metrics |= {metric.step: metric for metric in metrics}

    def publish(self, result):
        self.published.append(result)

    def interruption(self):
        return self.wanted if next(self.looks) >= self.look else None

    def save_checkpoint(self, checkpoint):
        self.checkpoint = checkpoint

    def load_checkpoint(self):
        return self.checkpoint

    def solve(self, *problems, **settings):
        return self.run(FineTune(problems=list(problems), **{"seed": 3} | settings))


def solve(*problems, **settings):
    return Host().solve(*problems, **settings).result


@pytest.fixture
def counted_clock(monkeypatch):
    """A job's clock moves on a millisecond at each look, so that time limits are tested without timing."""
    ticks = itertools.count()
    monkeypatch.setattr(Budget, "seconds", property(lambda _: next(ticks) / 1000))


def test_a_qubo_is_answered_in_its_own_variables():
    terms = [(0, 0, -3), (1, 1, 2), (2, 2, -1), (0, 1, 4), (1, 2, -2), (0, 2, 3)]
    problem = Qubo(n=3, terms=terms)
    model, states = SpinModel.of(problem), all_solutions(problem)
    direct = [sum(q * x[i] * x[j] for i, j, q in terms) for x in states]
    assert model.offset + model.unit * model.energies(model.spins(states)) == pytest.approx(direct)
    answer = solve(problem).problems[0]
    assert (answer.value, list(answer.solution), answer.optimal, answer.bound, answer.gap) == (
        -3,
        [1, 0, 0],
        True,
        -3,
        0,
    )


@pytest.mark.parametrize("refine", [True, False])
def test_kept_solutions_are_distinct_sorted_and_carry_their_own_values(refine):
    problem = draw_problem("qubo_min", 6, 1.0, "normal")
    answer = solve(problem, samples=200, keep=8, refine=refine, initialization="random", steps=0).problems[0]
    values = [kept.value for kept in answer.solutions]
    assert values == [problem.value(kept.solution) for kept in answer.solutions] == sorted(values)
    assert len({tuple(kept.solution) for kept in answer.solutions}) == 8
    assert (answer.value, list(answer.solution)) == (values[0], list(answer.solutions[0].solution))


def test_a_weighted_file_gives_its_best_cut():
    problem = read_problem(b"3 3\n1 2 5\n2 3 -2\n1 3 1\n", format="rudy")
    outcome = Host().solve(problem)
    answer = outcome.result.problems[0]
    assert sorted(problem.edges.values) == [-2, 1, 5]
    assert answer.value == 6
    assert list(answer.solution) in ([1, 0, 0], [0, 1, 1])
    rows = list(csv.DictReader(io.StringIO(outcome.artifacts["solutions.csv"].decode())))
    assert [int(row["value"]) for row in rows] == list(answer.solution)


@given(problems(7))
def test_tiny_problems_of_any_scale_are_solved_exactly(problem):
    result = solve(problem)
    best = max(exact_score(problem, solution) for solution in all_solutions(problem))
    assert exact_score(problem, result.problems[0].solution) == best
    assert result.problems[0].optimal == (result.stop_reason == "optimal") == (problem.magnitude < 2**53)


@pytest.mark.parametrize("kind", KINDS)
def test_the_kept_solutions_are_the_best_also_past_enumeration(kind):
    problem = draw_problem(kind, 26, 0.4, "normal", seed=3)
    model = SpinModel.of(problem)
    best = [problem.value(solution) for solution in model.solution(best_states(model, 20)[0])]
    assert [kept.value for kept in solve(problem, keep=20).problems[0].solutions] == pytest.approx(best)


def test_a_cut_and_its_mirror_are_one():
    assert len(solve(draw_problem("maxcut", 4, 1.0, "normal"), keep=100).problems[0].solutions) == 8
    assert len(solve(MaxCut(n=40, edges=[]), keep=100).problems[0].solutions) == 100


def test_each_stage_is_credited_with_its_own_result():
    host = Host()
    answer = host.solve(HARD).result.problems[0]
    assert answer.found_by == "refine"
    assert answer.value == answer.stage_values["refine"] == HARD.value(answer.solution)
    assert (
        answer.variational.mean
        <= answer.variational.best
        <= answer.stage_values["variational"]
        < answer.value
    )
    assert answer.value < answer.bound <= answer.sdp_bound
    assert not answer.optimal
    assert host.fractions == sorted(host.fractions)
    assert list(host.metrics) == list(range(len(host.metrics)))


def test_the_network_alone_answers_without_refinement():
    answer = solve(draw_problem("maxcut", 20, 0.5, "normal"), refine=False, bound=False).problems[0]
    assert (answer.found_by, list(answer.stage_values), answer.sweeps) == ("variational", ["variational"], 0)
    assert answer.bound is answer.sdp_bound is answer.gap is None


def test_a_proof_ends_the_search():
    tree = MaxCut(n=3000, edges=[(k, k // 3, (-1) ** k * k) for k in range(1, 3000)])
    bipartite = MaxCut(n=100, edges=[(i, 50 + (i + k) % 50) for i in range(50) for k in range(6)])
    result = solve(tree, bipartite, time_limit=1000)
    assert result.stop_reason == "optimal"
    assert [(answer.value, answer.gap) for answer in result.problems] == [(1499 * 1500, 0), (300, 0)]


@pytest.mark.parametrize(
    "settings", [{}, {"steps": 10**6}, {"steps": 10**6, "refine": False}, {"time_limit": 1000}]
)
def test_a_target_ends_the_job(settings):
    target = solve(GRAPH).problems[0].value - 15
    result = solve(GRAPH, target=target, **settings)
    assert result.stop_reason == "target"
    assert target <= result.problems[0].value <= result.problems[0].bound


def test_a_target_out_of_reach_does_not_run_for_ever():
    result = solve(GRAPH, target=1e6)
    assert result.stop_reason == "completed"
    assert result.problems[0].sdp_bound > result.problems[0].value


def test_explicit_steps_run_exactly_even_after_a_proof():
    host = Host()
    outcome = host.solve(MaxCut(n=2, edges=[(0, 1)]), GRAPH, steps=12, time_limit=1000, refine=False)
    curves = np.load(io.BytesIO(outcome.artifacts["curves.npz"]))
    assert [answer.steps for answer in outcome.result.problems] == [12, 12]
    assert curves["mean"].shape == curves["error"].shape == (13, 2)
    assert curves["mean"][-1].tolist() == [answer.variational.mean for answer in outcome.result.problems]
    assert [host.metrics[step].mean for step in range(13)] == pytest.approx(curves["mean"].mean(1))
    assert solve(MaxCut(n=2, edges=[(0, 1)]), steps=12, time_limit=1000).problems[0].steps == 12


def test_the_users_solution_is_credited_and_never_lost():
    best = solve(GLASS).problems[0]
    answers = solve(GLASS, GRAPH, initial_solutions=[[1] * 120, best.solution], seed=9).problems
    assert (answers[0].found_by, answers[0].value) == ("initial", best.value)
    assert "initial" not in answers[1].stage_values


def test_the_result_depends_on_neither_threads_nor_company_nor_batches(monkeypatch):
    threads = numba.get_num_threads()
    try:
        set_threads(1)
        alone = solve(GRAPH, HARD).problems[1]
        set_threads(2)
        assert solve(GLASS, HARD, GRAPH).problems[1] == alone
        monkeypatch.setattr(memory, "BATCH_BYTES", 1)
        assert solve(GLASS, HARD, GRAPH).problems[1] == alone
    finally:
        set_threads(threads)


def test_a_problem_stops_at_the_target_whatever_the_others_do():
    settings = {"refine": False, "initialization": "random", "steps": 60, "target": 490}
    first, second = solve(GRAPH, draw_problem("maxcut", 60, 0.2, "unit"), **settings).problems
    assert 0 < first.steps < second.steps == 60
    assert solve(GRAPH, **settings).problems[0] == first


@pytest.mark.parametrize("interruption", ["yield", "cancel"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"steps": 450, "keep": 4}, {"target": 1e6, "initial_solutions": [[1] * 120]}],
    ids=["default", "steps and keep", "target"],
)
def test_a_resumed_job_gives_the_same_result(interruption, settings, monkeypatch):
    monkeypatch.setattr(memory, "BATCH_BYTES", 600_000)
    batch, whole = (GRAPH, GLASS, draw_problem("qubo_max", 12, 0.5, "normal"), GRAPH), Host()
    expected = whole.solve(*batch, **settings)
    looks = next(whole.looks)
    for look in {0, 1, 2, 3, *range(looks // 14, looks * 3 // 4, looks // 7)}:
        host = Host(interruption, look)
        if interruption == "yield":
            with pytest.raises(Yielded):
                host.solve(*batch, **settings)
        else:
            cancelled = host.solve(*batch, **settings).result
            assert cancelled.stop_reason == "cancelled"
            assert cancelled.problems[0].value == GRAPH.value(cancelled.problems[0].solution)
        host.wanted = None
        resumed = host.solve(*batch, **settings)
        assert resumed.result.problems == expected.result.problems
        for name in ("solutions.csv", "weights.safetensors"):
            assert resumed.artifacts[name] == expected.artifacts[name]
        if "steps" in settings:
            curves = (
                np.load(io.BytesIO(outcome.artifacts["curves.npz"]))["mean"]
                for outcome in (resumed, expected)
            )
            assert np.array_equal(*curves)
            assert [host.metrics[step] for step in range(451)] == [whole.metrics[step] for step in range(451)]


@pytest.mark.parametrize("settings", [{}, {"steps": 10**7}, {"steps": 10**7, "refine": False}, {"keep": 3}])
def test_a_time_limit_ends_the_job_and_answers_are_published(settings, counted_clock):
    host = Host()
    result = host.solve(GRAPH, GLASS, time_limit=0.5, **settings).result
    assert result.stop_reason == "time_limit"
    assert result.timing.compute_seconds < 0.55
    assert {published.stop_reason for published in host.published} == {"running"}
    assert host.published[-1].problems[0].value <= result.problems[0].value <= result.problems[0].bound


def test_problems_that_no_time_was_left_for_say_so(counted_clock):
    result = solve({"ensemble": {"type": "erdos_renyi", "n": 30}, "count": 5000}, time_limit=1e-3)
    assert result.stop_reason == "time_limit"
    assert result.problems[0].value > 0
    assert 0 < result.groups[0].answered < 5000
    assert (result.problems[-1].value, result.problems[-1].error) == (
        None,
        "the job ran out of time before this problem",
    )


def test_divergence_is_a_note_with_refinement_and_an_error_without():
    answer = solve(GRAPH, **DIVERGING).problems[0]
    assert (answer.value, answer.variational) == (solve(GRAPH).problems[0].value, None)
    assert "diverged" in answer.notes[0]
    with pytest.raises(DivergedError, match="step"):
        solve(GRAPH, refine=False, **DIVERGING)


def test_one_failure_spares_the_other_problems_and_a_failed_bound_spares_the_answer(monkeypatch):
    def failing(function, n):
        def wrapper(model, *arguments, **options):
            if model.n == n:
                raise MemoryError
            return function(model, *arguments, **options)

        return wrapper

    monkeypatch.setattr(Graph, "of_model", failing(Graph.of_model, GLASS.n))
    monkeypatch.setattr(bounding, "certify", failing(bounding.certify, GRAPH.n))
    failed, spared = solve(GLASS, GRAPH).problems
    assert failed.error == "there was not enough memory"
    assert (spared.error, spared.sdp_bound) == (None, None)
    assert spared.value < spared.bound


def test_tuned_networks_are_stored_while_there_is_room(monkeypatch):
    monkeypatch.setattr(results, "_MOST_WEIGHT_MEGABYTES", 0.02)
    outcome = Host().solve(GRAPH, GRAPH, hidden=4)
    stored = safetensors.numpy.load(outcome.artifacts["weights.safetensors"])
    assert sorted(stored) == ["0/hidden_bias", "0/problem", "0/visible_bias", "0/weight"]
    assert stored["0/weight"].shape == (60, 4)
    assert unpack_problem(stored["0/problem"].tobytes()) == GRAPH
    assert "not stored" in outcome.result.problems[1].notes[-1]


def test_recombination_solves_a_lattice_that_annealing_alone_does_not(instances):
    answer = solve(read_file(instances / "gset/G81"), target=14040).problems[0]
    assert answer.value >= 14040
    assert answer.sweeps < 10_000


def test_the_users_solution_counts_without_refinement_and_a_short_list_is_noted():
    best = solve(GLASS).problems[0]
    settings = {"refine": False, "initialization": "random", "steps": 0, "samples": 2, "keep": 9}
    answer = solve(GLASS, initial_solutions=[best.solution], **settings).problems[0]
    assert (answer.found_by, answer.value) == ("initial", best.value)
    assert "Only 3 of the 9" in answer.notes[0]


def test_a_step_that_cannot_fit_in_the_time_limit_is_not_begun(counted_clock):
    result = solve(GRAPH, refine=False, optimizer={"type": "sr"}, samples=8192, time_limit=1)
    assert (result.stop_reason, result.problems[0].steps) == ("time_limit", 0)


def test_every_batch_gets_answers_under_a_time_limit(counted_clock, monkeypatch):
    monkeypatch.setattr(memory, "BATCH_BYTES", 500_000)
    result = solve({"ensemble": {"type": "sk", "n": 40}, "count": 40}, time_limit=0.3)
    assert result.groups[0].answered == 40


def test_groups_give_the_mean_of_their_draws():
    result = metavmc.run(
        {"kind": "fine_tune", "problems": [GRAPH, {"ensemble": {"type": "sk", "n": 30}, "count": 4}]}
    )
    (group,) = result.groups
    assert (group.first, group.count) == (1, 4)
    assert group.value.mean == pytest.approx(np.mean([answer.value for answer in result.problems[1:]]))


def test_default_settings_reach_every_proven_optimum(instances):
    with (instances / "index.csv").open() as file:
        rows = [
            row for row in csv.DictReader(file) if row["proven"] == "yes" and row["problem"] != "colouring"
        ]
    for row in rows:
        name, _, number = row["file"].partition("#")
        if int(row["n"]) <= 400 and name != "dimod/coo_qubo.qubo":
            sense = row["sense"] if row["problem"] == "qubo" else None
            problem = read_file(
                instances / name, format=row["format"], sense=sense, index=int(number) if number else None
            )
            answer, optimum = solve(problem).problems[0], float(row["reference_value"])
            assert answer.value == pytest.approx(optimum, abs=1e-3), name
            assert (answer.bound - optimum) * (1 if problem.maximise else -1) > -1e-3, name

"""`fixed` variables, and a target for each problem."""

from itertools import product

import pytest
from tests.engine.hosts import Lab
from tests.engine.small_problems import KINDS, all_solutions, draw_problem

import metavmc
from metavmc.engine.runtime import splitting
from metavmc.errors import InvalidInputError
from metavmc.spec.problems import Coloring

RING = {"type": "maxcut", "n": 4, "edges": [[0, 1], [1, 2], [2, 3], [3, 0]]}
MAGNET = {"type": "pauli", "n": 2, "terms": [["X", [0], -1], ["ZZ", [0, 1], 1]]}


def solve(*problems, **settings):
    return metavmc.run({"kind": "fine_tune", "problems": list(problems), "seed": 1} | settings)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("held", [[2], [0, 3, 7], range(8)])
def test_the_kept_solutions_are_the_best_that_have_the_fixed_values(kind, held):
    problem = draw_problem(kind, 8, 0.7, "normal").model_copy(update={"labels": [*"abcdefgh"]})
    values = {k: problem.variable_values[k % 2] for k in held}
    allowed = [each for each in all_solutions(problem) if all(each[k] == values[k] for k in held)]
    best = sorted(map(problem.value, allowed), reverse=problem.maximise)[:5]
    (answer,) = solve(problem, fixed={"abcdefgh"[k]: values[k] for k in held}, keep=5).problems
    assert [each.value for each in answer.solutions] == best
    assert (answer.n, answer.type, answer.labels, answer.optimal) == (8, problem.type, problem.labels, True)
    assert all(each.solution[k] == values[k] for each in answer.solutions for k in held)


def test_the_search_the_bound_and_given_answers_respect_them():
    problem = draw_problem("maxcut", 80, 0.2, "unit")
    (free,), fixed = solve(problem).problems, dict.fromkeys(range(30), 1)
    (answer,) = solve(problem, fixed=fixed, initial_solutions=[free.solution]).problems
    assert answer.solution[:30].all()
    assert answer.stage_values["initial"] == problem.value([1] * 30 + list(free.solution[30:]))
    assert problem.value(answer.solution) == answer.value <= answer.bound < free.value


@pytest.mark.parametrize(
    "fixed", [{0: 2, 1: 0}, {0: 1, 1: 1, 4: 2}, {0: 2, 2: 1, 5: 0}, dict.fromkeys(range(7), 1)]
)
def test_a_colouring_keeps_its_fixed_colours(fixed):
    problem = Coloring(n=7, colors=3, edges=[(k, (k + step) % 7) for k in range(7) for step in (1, 2)])
    allowed = (each for each in product(range(3), repeat=7) if all(each[k] == fixed[k] for k in fixed))
    (answer,) = solve(problem, fixed=fixed).problems
    assert answer.bound <= answer.value == problem.value(answer.solution) == min(map(problem.value, allowed))
    assert {k: answer.solution[k] for k in fixed} == fixed


@pytest.mark.parametrize(
    ("problems", "settings", "message"),
    [
        ([RING], {"fixed": {"4": 1}}, "fixed: the problem has no variable '4'"),
        ([RING], {"fixed": {"0": -1}}, "must be 0 or 1"),
        ([RING, RING | {"labels": [*"abcd"]}], {"fixed": {"0": 1}}, "problems.1"),
        ([MAGNET], {"fixed": {"0": 1}}, "pauli"),
        ([RING, RING], {"target": [4]}, "target has 1 values, and the job 2 problems"),
    ],
)
def test_what_does_not_fit_is_refused(problems, settings, message):
    with pytest.raises(InvalidInputError, match=message):
        solve(*problems, **settings)


def test_each_problem_has_its_own_target_also_in_a_split_job(monkeypatch):
    monkeypatch.setitem(splitting._LEAST_SECONDS, "cpu", 1e-9)
    problems = [RING, RING, RING | {"type": "coloring", "colors": 2}, MAGNET]
    job = {"kind": "fine_tune", "problems": problems, "target": [4, 5, 0, 100], "seed": 1}
    for result in (metavmc.run(job), Lab(4).finish(job).result):
        assert [each.stopped_by for each in result.problems] == ["target", "proof", "target", "target"]
        assert [each.target_reached for each in result.problems] == [True, False, True, True]

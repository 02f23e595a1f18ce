import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.engine.small_problems import KINDS, WEIGHTS, all_solutions, draw_problem, exact_score, problems

from metavmc.engine.problems.exact import best_states, is_tiny
from metavmc.engine.problems.model import SpinModel
from metavmc.errors import TooLargeError
from metavmc.spec.problems import Ising, MaxCut, Qubo


def best_solutions(problem, keep=1):
    model = SpinModel.of(problem)
    spins, complete = best_states(model, keep)
    assert complete
    return model.solution(spins)


def assert_best_in_order(problem, keep):
    solutions = best_solutions(problem, keep)
    distinct = [x for x in all_solutions(problem) if not (isinstance(problem, MaxCut) and x[0])]
    expected = sorted((exact_score(problem, x) for x in distinct), reverse=True)[:keep]
    assert [exact_score(problem, x) for x in solutions] == expected
    if isinstance(problem, MaxCut):
        solutions = solutions ^ solutions[:, :1]
    assert len(np.unique(solutions, axis=0)) == len(expected)


@given(problems(8), st.sampled_from([1, 5, 300]))
def test_the_best_states_match_rational_arithmetic(problem, keep):
    assert_best_in_order(problem, keep)


@pytest.mark.parametrize("weights", WEIGHTS)
def test_the_gray_code_matches_rational_arithmetic(weights):
    case = list(WEIGHTS).index(weights)
    assert_best_in_order(draw_problem(KINDS[case % 4], 12, 0.3, weights, case), [1, 7, 1500][case % 3])


def test_a_qubo_is_solved_in_its_own_variables():
    problem = Qubo(n=3, terms=[(0, 0, -3), (1, 1, 2), (2, 2, -1), (0, 1, 4), (1, 2, -2), (0, 2, 3)])
    assert best_solutions(problem).tolist() == [[1, 0, 0]]


def test_faint_fields_decide_beside_huge_couplings():
    fields = np.random.default_rng(0).normal(size=22) * 1e-60
    problem = Ising(n=22, couplings=[(i, i + 1, -1e60) for i in range(0, 22, 2)], fields=fields.tolist())
    assert np.array_equal(best_solutions(problem)[0], -np.sign(fields[::2] + fields[1::2]).repeat(2))


def test_a_complete_graph_is_cut_in_half():
    assert best_solutions(draw_problem("maxcut", 24, 1.0, "unit"), 50).sum(1).tolist() == [12] * 50


def test_a_stopped_search_says_so():
    model = SpinModel.of(draw_problem("ising", 38, 0.3, "normal"))
    answers = iter([False, False, True])
    spins, complete = best_states(model, 3, lambda: next(answers))
    assert not complete
    assert spins.shape == (3, 39)
    assert np.all(np.diff(model.energies(spins)) >= 0)


def test_the_limits_of_size():
    tiny, small, large = (SpinModel.of(MaxCut(n=n, edges=[(0, 1)])) for n in (25, 26, 64))
    assert is_tiny(tiny)
    assert not is_tiny(small)
    with pytest.raises(TooLargeError, match="64 variables"):
        best_states(large)

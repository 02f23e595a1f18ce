import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metavmc.engine.problems.model import SpinModel
from metavmc.spec.problems import Ising, MaxCut, Qubo

values = st.integers(-50, 50).map(lambda value: value / 4)
terms = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), values), max_size=12)
bonds = terms.map(lambda rows: [row for row in rows if row[0] != row[1]])


def check(problem, objective):
    model = SpinModel.of(problem)
    solutions = list(itertools.product(problem.variable_values, repeat=problem.n))
    expected, spins = [objective(solution) for solution in solutions], model.spins(solutions)
    assert [problem.value(solution) for solution in solutions] == expected
    assert model.offset + model.unit * model.energies(spins) == pytest.approx(expected, abs=1e-9)
    assert (model.unit < 0) == problem.maximise
    assert np.array_equal(model.solution(spins), solutions)
    assert np.array_equal(model.solution(-spins), solutions)


@given(terms)
def test_a_cut_and_its_spin_form_agree(edges):
    check(MaxCut(n=4, edges=edges), lambda x: sum(w for i, j, w in edges if x[i] != x[j]))


@given(terms, values, st.sampled_from(["min", "max"]))
def test_a_qubo_and_its_spin_form_agree(rows, offset, sense):
    problem = Qubo(n=4, terms=rows, offset=offset, sense=sense)
    check(problem, lambda x: offset + sum(q * x[i] * x[j] for i, j, q in rows))


@given(bonds, st.lists(values, min_size=4, max_size=4))
def test_an_ising_model_and_its_spin_form_agree(couplings, fields):
    problem = Ising(n=4, couplings=couplings, fields=fields)
    check(problem, lambda s: np.dot(fields, s) + sum(value * s[i] * s[j] for i, j, value in couplings))

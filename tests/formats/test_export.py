import csv
import io

import numpy as np
import pytest

from metavmc.errors import InvalidInputError
from metavmc.formats.export import read_solutions, solutions_csv
from metavmc.spec.results import ProblemResult


def rows(*problems):
    results = [ProblemResult(type="ising", sense="min", **problem) for problem in problems]
    return list(csv.reader(io.StringIO(solutions_csv(results).decode("utf-8-sig"), newline="")))


def test_each_variable_has_a_row_under_its_label():
    labelled = {"n": 3, "labels": ['a,"b"\nc', "東京", -7], "solution": [1, -1, 1]}
    assert rows(labelled, {"n": 2, "error": "failed"}, {"n": 1, "solution": [-1]}) == [
        ["problem", "variable", "value"],
        ["0", 'a,"b"\nc', "1"],
        ["0", "東京", "-1"],
        ["0", "-7", "1"],
        ["2", "0", "-1"],
    ]


def test_a_label_is_never_a_formula():
    labels = ["=1+1", "+1", "-x", "@sum", "\t=1", " =1", "'=1+1"]
    found = rows({"n": 7, "labels": labels, "solution": [1] * 7})
    assert [row[1] for row in found[1:]] == ["'" + label for label in labels]


def test_each_kept_solution_has_a_column():
    kept = [{"value": k, "solution": state} for k, state in enumerate([[1, 1], [1, -1], [-1, 1]])]
    assert rows({"n": 2, "solution": [1, 1], "solutions": kept}, {"n": 1, "solution": [-1]}) == [
        ["problem", "variable", "value", "value_2", "value_3"],
        ["0", "0", "1", "1", "-1"],
        ["0", "1", "1", "-1", "1"],
        ["1", "0", "-1", "", ""],
    ]


@pytest.mark.parametrize(("n", "values"), [(501, [-1, 1]), (1000, [0]), (10_001, range(12))])
def test_a_long_solution_has_the_same_rows(n, values):
    solution = np.random.default_rng(0).choice(values, n).tolist()
    assert rows({"n": n, "solution": solution})[1:] == [["0", str(k), str(solution[k])] for k in range(n)]


def test_solutions_are_read_back_under_their_labels():
    labels = ['a,"b"\nc', "東京", "=1+1", "'quoted", "-x", -7, ""]
    result = ProblemResult(type="ising", sense="min", n=7, labels=labels, solution=[1, -1, 1, 1, -1, 1, 1])
    expected = {str(label): value for label, value in result.assignment.items()}
    assert read_solutions(solutions_csv([result, result])) == [expected, expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"source,target\na,b\n", "header"),
        (b"variable,value\na,yes\n", "line 2: the value"),
        (b"variable,value\na,1\na,0\n", "line 3: .* two values"),
        (b"variable,value\n", "no rows"),
        (b"\xff\xfe", "UTF-8"),
    ],
)
def test_another_table_is_refused(text, message):
    with pytest.raises(InvalidInputError, match=message):
        read_solutions(text)

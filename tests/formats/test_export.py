import csv
import io

from metavmc.formats.export import solutions_csv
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

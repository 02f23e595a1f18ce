import itertools
import json

import dimod
import networkx
import numpy as np
import pytest
import scipy.sparse
from tests.formats.samples import MATRIX, TRIANGLE

from metavmc.errors import InvalidInputError
from metavmc.formats.files import read_problem
from metavmc.formats.objects import coerce_problems, to_problem
from metavmc.spec.base import parse
from metavmc.spec.jobs import JOB_SPEC

GRAPH = networkx.from_numpy_array(MATRIX)


@pytest.mark.parametrize(
    "thing",
    [
        MATRIX,
        np.triu(MATRIX).astype(np.int8),
        MATRIX * (1 + np.tri(3) * 2e-16),
        scipy.sparse.csr_matrix(MATRIX),
        scipy.sparse.coo_array(([2, 3, 1, -2], ([0, 0, 2, 1], [1, 1, 0, 2])), shape=(3, 3)),
        GRAPH,
        GRAPH.to_directed(),
        networkx.MultiGraph([(2, 1, {"weight": -2}), (1, 0, {"weight": 4}), (0, 1), (0, 2)]),
    ],
)
def test_graphs_and_matrices_keep_their_weights(thing):
    problem = to_problem(thing)
    assert (problem.type, problem.labels, problem.edges.to_list()) == ("maxcut", None, TRIANGLE)


def test_a_graph_keeps_its_labels_and_isolated_nodes():
    graph = networkx.Graph([("b", (0, 1), {"cost": 3}), (np.int64(4), "b")])
    graph.add_node("alone")
    problem = to_problem(graph, weight="cost")
    assert problem.labels == ["b", "(0, 1)", 4, "alone"]
    assert problem.edges.to_list() == [(0, 1, 3), (0, 2, 1)]
    assert to_problem(networkx.Graph([((0, 1), "(0, 1)")])).labels == ["(0, 1)", "'(0, 1)'"]


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize("names", [["z", "a", "m"], [9, 0, 4]])
def test_a_dimod_model_keeps_every_energy(vartype, names):
    a, b, c = names
    model = dimod.BQM({a: 1.5, b: 0, c: -1}, {(a, b): -2, (c, b): 4}, 0.25, vartype)
    for problem in (to_problem(model), read_problem(json.dumps(model.to_serializable()).encode())):
        for state in itertools.product(problem.variable_values, repeat=3):
            assert problem.value(state) == model.energy(dict(zip(problem.labels, state, strict=True)))


def test_a_matrix_can_be_a_qubo():
    problem = to_problem(np.array([[1, 2], [3, -4]]), type="qubo", sense="max")
    assert (problem.sense, problem.terms.to_list()) == ("max", [(0, 0, 1), (0, 1, 5), (1, 1, -4)])


@pytest.mark.parametrize(
    ("thing", "message"),
    [
        (np.array([[0, 2], [3, 0]]), "give type qubo"),
        (np.array([[0, np.nan], [np.nan, 0]]), "finite"),
        (np.zeros((5, 3)), "square"),
        (np.ones((3, 3)), "diagonal.* give type"),
        (scipy.sparse.eye_array(3), "diagonal.* give type"),
        (networkx.DiGraph([(0, 1, {"weight": 2}), (1, 0)]), "one weight"),
        (networkx.Graph([(0, 1, {"weight": "heavy"})]), "not a number"),
        (networkx.Graph(), "no variables"),
        ("graph.txt", "a str is no problem"),
    ],
)
def test_what_is_no_problem_is_refused(thing, message):
    with pytest.raises(InvalidInputError, match=message):
        to_problem(thing)


def test_objects_stand_wherever_a_request_expects_a_problem():
    drawn = {"ensemble": {"type": "perturbed_weights", "base": GRAPH}}
    body = {"kind": "fine_tune", "problems": [MATRIX, {"id": "x"}, drawn]}
    spec = parse(JOB_SPEC, coerce_problems(body))
    assert spec.problems[0].edges.to_list() == spec.problems[2].ensemble.base.edges.to_list() == TRIANGLE
    assert body["problems"][0] is MATRIX
    assert drawn["ensemble"]["base"] is GRAPH
    assert coerce_problems(spec) is spec
    assert len(coerce_problems({"problems": GRAPH})["problems"]) == 1
    assert len(coerce_problems({"problems": np.stack([MATRIX] * 4)})["problems"]) == 4


def test_nodes_that_are_whole_floats_keep_their_numbers():
    assert to_problem(networkx.Graph([(3.0, 1.0), (1.0, 2.0)])).labels == [1, 2, 3]
    assert to_problem(networkx.Graph([(0.5, 1.0)])).labels == ["0.5", 1]

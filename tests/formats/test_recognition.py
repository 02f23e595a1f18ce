"""Only what is recognised is read, and nothing in it that holds data is lost."""

import itertools
import json

import dimod
import networkx
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from tests.formats.samples import FILES, TEXTS, TRIANGLE, saved

from metavmc.errors import InvalidInputError
from metavmc.formats.files import read_problem
from metavmc.formats.objects import to_problem
from metavmc.spec.base import parse
from metavmc.spec.problems import PROBLEM


def read(text, **options):
    """` / ` separates the lines of a text."""
    return read_problem(text.replace(" / ", "\n").encode() if isinstance(text, str) else text, **options)


def best(problem):
    states = itertools.product(problem.variable_values, repeat=problem.n)
    return (max if problem.maximise else min)(map(problem.value, states))


def written(write, graph):
    return saved(lambda stream: write(graph, stream))


def node_link(graph):
    return json.dumps(networkx.node_link_data(graph, edges="edges")).encode()


CONTAINERS = {
    "object": to_problem,
    "node-link": lambda graph: read(node_link(graph)),
    "gml": lambda graph: read(written(networkx.write_gml, graph)),
    "graphml": lambda graph: read(written(networkx.write_graphml, graph)),
    "gexf": lambda graph: read(written(networkx.write_gexf, graph)),
}


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("p cnf 4 3 / 1 2 0 / 2 3 0 / 3 4 0", "CNF"),
        ("c no header / 1 -2 0 / 2 3 0", "CNF"),
        ("p wcnf 3 2 9 / 9 1 0 / 2 3 0", "WCNF"),
        ("h 1 2 0 / 3 1 0 / 2 2 0", "WCNF"),
        ("p max 3 2 / n 1 s / n 3 t / a 1 2 5 / a 2 3 4", "flow"),
        ("* #variable= 2 #constraint= 1 / +1 x1 +1 x2 >= 1 ;", "OPB"),
        ("min: +1 x1 -2 x2 ; / +1 x1 +1 x2 >= 1 ;", "OPB"),
        ("Maximize /  obj: x + y / Subject To /  c1: x + y <= 1 / End", "LP"),
        ("NAME t / ROWS /  N obj / COLUMNS /  x obj 1 /  y obj 2 /  z obj 3 / ENDATA", "MPS"),
        ("3 /  / 0 1 2 / 1 0 3 / 2 3 0 /  / 0 5 2 / 5 0 1 / 2 1 0", "QAPLIB"),
        ("3 / 0 0 2 / 0 1 3 / 2 3 0 / 0 5 2 / 5 0 1 / 2 1 0", "QAPLIB"),
        ("NAME: t / TYPE: TSP / NODE_COORD_SECTION / 1 37 52 / 2 49 49 / 3 52 64", "TSPLIB"),
        ("NAME : t / TYPE : HCP / EDGE_DATA_SECTION / 1 2 / 2 3 / 3 1", "TSPLIB"),
        ("33D32945 STP File / SECTION Graph / Nodes 2 / Edges 1 / E 1 2 5 / END", "STP"),
        ("graph G { / graph [ size = 3 ]; / a -- b [weight=5]; / }", "DOT"),
        ("strict digraph { / 1 -> 2 / }", "DOT"),
        ("Bw", "graph6"),
        (">>sparse6<<:Bc", "sparse6"),
        ("LEDA.GRAPH / void / int / -2 / 2 / |{}| / |{}| / 1 / 1 2 0 |{5}|", "LEDA"),
        ("4 4 / 2 4 / 1 3 / 2 4 / 1 3", "METIS"),
        ("4 6 / 2 3 4 / 1 3 4 / 1 2 4 / 1 2 3", "METIS"),
        ("3 2 001 / 2 5 / 1 5 3 2 / 2 2", "METIS"),
        ("#a.py / # GMT Sat Jan  2 17:00:00 2027 / # / 0 1 2 / 1 2 0 / 2 0 1", "adjacency list"),
        ("0 2 / 1 {'weight': 5} / 2 {'weight': 1} / 1 1 / 2 {'weight': 3}", "adjacency list"),
        ("0 1 2 / 1 2 / 2", "adjacency list"),
        ("# a / b 5 / c 1 / # b / c 2", "LGL"),
        ("# 0 / 1 5 / 2 3 / # 1 / 2 4", "LGL"),
        ("DL n=3 / format = edgelist1 / data: / 1 2 5 / 2 3 1", "UCINET"),
        ("1 a / 2 b / 3 c / # / 1 2 / 2 3", "TGF"),
        ("nodedef>name VARCHAR / a / b / edgedef>node1 VARCHAR,node2 VARCHAR / a,b", "GDF"),
        ("nodes: / - a / - b", "YAML"),
        ('<?xml version="1.0"?><graph label="x"><node id="1"/></graph>', "XGMML"),
        ("<!DOCTYPE html> / <html><body> / 1 2 3 / </body></html>", "HTML"),
        ('{"elements": {"nodes": [], "edges": []}}', "Cytoscape"),
        ('{"nodes": [{"id": 0}], "adjacency": [[]]}', "adjacency JSON"),
        ('{"id": 0, "children": [{"id": 1}]}', "tree JSON"),
        ("*Vertices 6 / *Edgeslist / 1 2 6 / 3 2 4 / 5 4 6 / 2 5 6", "Edgeslist.*Pajek"),
    ],
)
def test_other_formats_are_refused_by_name(text, name):
    with pytest.raises(InvalidInputError, match=name):
        read(text)


def test_no_public_constrained_problem_is_taken_for_a_graph(instances):
    paths = [path for path in (instances / "constrained").glob("*/*") if path.parent.name != "mis"]
    assert paths
    for path in paths:
        with pytest.raises(InvalidInputError):
            read(path.read_bytes())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("p td 2 2 3 / 1 2 / 2 3", "line 1"),
        ("7 9 11 13 / source,target / a,b", "line 1: .* no title"),
        ("Carl,Dora,4 / source,target,weight / a,b,1", "line 1: .* no title"),
        ("offset = 10 / 3 2 / 1 2 5 / 2 3 1", "expected 3 values"),
        ("Von;Nach;Gewicht / Anna;Bert;viel / c;d;2 / d;e;3 / e;c;4", "line 2: 'viel' is not a number"),
        ("Anna;Bert;n/a / c;d;2 / d;e;3", "line 1: 'n/a' is not a number"),
        ("Anna,Bert,$5 / c,d,2 / d,e,3", r"line 1: '\$5' is not a number"),
        ("Anna;Bert / c;d;2 / d;e;3", "line 1: .* an edge without a weight"),
        ("source,target,cost / a,b,$5 / b,c,$6", r"line 2: '\$5' is not a number"),
        ("from to / 1 11 12 / 2 12 13 / 3 11 13", "could number the rows"),
        ("Paino,Alku,Loppu / 1.5,a,7 / 2,b,8", "'1.5' looks like a weight"),
        ("Nr;Alku;Loppu / 1;11;12 / 2;12;13 / 3;11;13", "could number the rows"),
        ("from,to / e1,11,12 / e2,12,13", "could number the rows"),
        ("0,11,12 / 1,12,13 / 2,11,13", "could number the rows"),
        (",0,1 / source,11,11 / target,18,25 / weight,1,1", "first column has no name"),
        ("city,x,y / Ulm,37,52 / Hof,49,49", "list of points"),
        ("1: 2 3 / 2: 1 3 / 3: 1 2", "syntax of another format"),
        ("(1, 2) / (2, 3) / (1, 3)", "syntax of another format"),
        ("*Vertices 2 / *Edges / 1 2 2,5", "line 3"),
        ('<graphml><graph><edge source="a" target="b" weight="5"/></graph></graphml>', "weight in <data>"),
        ("*Vertices 2 / *Edges / 1 3 1", "not listed"),
        ("p edge 3 2 / e 1 2 / a 2 3", "line 3: expected 2 values"),
        ("%%MatrixMarket matrix coordinate real general / 3 3 1 / 1 2.5 3", "line 3"),
        ("%%MatrixMarket matrix coordinate real general / 3 3 1 / 1 2 3x", "line 3"),
        ("%%MatrixMarket matrix coordinate pattern general / 3 3 1 / 1 2 3", "line 3"),
        ("%%MatrixMarket matrix coordinate real general / % a note / 3 3 1 / 1 4 3", "(?i)line 4"),
    ],
)
def test_a_line_that_holds_data_is_never_skipped(text, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("Von;Nach;Gewicht / Anna;Bert;1.234,50 / José;René;2,5 / René;Zoë;3 / Zoë;José;4", 1241.5),
        ('a,b,"1,234.5" / b,c,2', 1236.5),
        ("a;b;1.234,5 / b;c;1.000", 2234.5),
        ("a;b;1\xa0234,5 / b;c;2", 1236.5),
        ("1 2 1\xa0234,5 / 2 3 2", 1236.5),
        ("1\t2\t1 234,5 / 2\t3\t2", 1236.5),
        ("a,b,1'234.5 / b,c,2", 1236.5),
        ("a\tb\t1,234,567 / b\tc\t1,000", 1235567),
        ('"from" "to" / "1" 11 12 / "2" 12 13 / "3" 11 13', 2),
        ('"a" "b" "weight" / "1" 11 12 5 / "2" 12 13 -2', 5),
        ("index,a,b / 0,11,12 / 1,12,13 / 2,11,13", 2),
        ("row,source,target / 1,11,12 / 2,12,13 / 3,11,13", 2),
        ("level_0,level_1,0 / a,b,5 / b,c,-2", 5),
        ("My graph / 1 2 5 / 2 3 4 / 3 1 1", 9),
        ("11,18,25 / 0,5,1 / 5,0,-2 / 1,-2,0", 6),
        ("a,b,c / 1,2,5 / 2,3,4 / 3,1,1", 9),
        ("source,target,created / a,b,2024-01-05 / b,c,2024-01-06", 2),
        ("a b {'cost': 5} / b c {'cost': -2}", 5),
        ('*Vertices 3 / 1 "a b" / 2 it\'s / 3 c / *Arcs / *Edges / 1 2 5 c Blue / 2 3', 6),
        ("p edge 3 2 / n 1 7 / n 2 8 / e 1 2 / e 2 3", 2),
        ("%%MatrixMarket matrix coordinate unsigned-integer general / 3 3 2 / 1 2 5 / 2 3 1", 6),
        ("%%MatrixMarket matrix coordinate integer general / 3 3 2 / 1 2 +2.5 / 2 3 1,5", 4),
        ("c scale : 2.0 / c offset : 10.0 / p qubo 0 2 2 1 / 0 0 -1 / 1 1 -3 / 0 1 5", 14),
    ],
)
def test_the_best_value_of_a_file(text, value):
    assert best(read(text)) == value


def test_pajek_keeps_the_vertices_that_it_only_counts():
    assert read("*Vertices 5 / *Edges / 1 2 / 2 3 / 1 3").labels == [1, 2, 3, 4, 5]


def test_the_question_about_a_qubo_names_both_senses():
    text = "# offset : 1 / 2 3 / 1 1 -1 / 2 2 3 / 1 2 -2"
    with pytest.raises(
        InvalidInputError, match=r"biqmac-sparse .* minimised.* mqlib-qubo .*MQLib.* maximised"
    ):
        read(text)
    assert [best(read(text, format=format)) for format in ("biqmac-sparse", "mqlib-qubo")] == [-1, 4]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("name", ["weight", "Weight", "value", "cost"])
def test_weights_are_found_under_any_name(container, name):
    graph = networkx.Graph([("a", "b", {name: 5, "year": 1999}), ("b", "c", {name: -2, "year": 2001})])
    assert CONTAINERS[container](graph).edges.to_list() == [(0, 1, 5), (1, 2, -2)]


def test_weights_that_are_unclear_or_misnamed_are_refused():
    graph = networkx.Graph([("a", "b", {"cost": 5, "length": 2})])
    with pytest.raises(InvalidInputError, match=r"any of .*cost.*length"):
        to_problem(graph)
    with pytest.raises(InvalidInputError, match=r"no edge has the attribute 'cots'.*cost"):
        to_problem(graph, weight="cots")
    assert best(to_problem(graph, weight=None)) == len(to_problem(graph, colors=2).edges) == 1


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("kind", [networkx.MultiGraph, networkx.MultiDiGraph])
def test_parallel_edges_add_up_in_every_container(container, kind):
    graph = networkx.MultiGraph([(0, 1), (1, 0), (0, 1), (1, 2), (0, 2)])
    assert best(CONTAINERS[container](kind(graph))) == 4


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csc_array])
def test_entries_at_one_place_of_a_sparse_matrix_add_up(kind):
    matrix = kind(([2.0, 2.0, 1.0], [1, 1, 2], [0, 2, 3, 3]), shape=(3, 3))
    files = saved(scipy.sparse.save_npz, matrix), saved(scipy.io.mmwrite, matrix)
    assert [best(problem) for problem in (to_problem(matrix), *map(read, files))] == [5, 5, 5]
    assert matrix.nnz == 3


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("rows", [22, 200])
def test_a_computed_matrix_is_symmetric_up_to_rounding(kind, rows):
    for sample in np.random.default_rng(0).normal(size=(20, rows, 20)):
        for matrix in (np.corrcoef(sample.T), np.linalg.inv(sample.T @ sample)):
            np.fill_diagonal(matrix, 0)
            assert np.array_equal(to_problem(kind(matrix)).edges.values, matrix[np.triu_indices(20, 1)])


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("one", "other", "largest"), [(1, 2, 1e15), (0.5, 0.5001, 1e6), (1e-20, 2e-20, 1e-20)]
)
def test_a_small_asymmetry_is_no_rounding(kind, one, other, largest):
    with pytest.raises(InvalidInputError, match=r"mirror image|one weight"):
        to_problem(kind(np.array([[0, one, largest], [other, 0, 0], [largest, 0, 0]])))


@pytest.mark.parametrize("ends", ["abc", range(3)])
def test_nodes_with_only_a_name_are_linked_by_name_or_by_position(ends):
    links = [{"source": ends[i], "target": ends[j], "value": weight} for i, j, weight in TRIANGLE]
    problem = read(json.dumps({"nodes": [{"name": name} for name in "abc"], "links": links}))
    assert (problem.labels, problem.edges.to_list()) == (list("abc"), TRIANGLE)


def test_graphml_with_a_prefix_or_a_nested_graph():
    prefixed = TEXTS["graphml"].replace("<", "<g:").replace("<g:/", "</g:")
    prefixed = prefixed.replace("graphml>", 'graphml xmlns:g="http://graphml.graphdrawing.org/xmlns">', 1)
    nested = TEXTS["graphml"].replace('<node id="1"/>', '<node id="1"><graph>')
    nested = nested.replace("</graph>", "</graph></node></graph>")
    assert read(prefixed) == read(nested) == read(FILES["graphml"])


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("names", [[0, 1, 2, 3], ["z", "a", ("m", 1), 7]])
def test_a_dimod_file_is_its_model(version, dtype, names):
    a, b, c, d = names
    model = dimod.BQM({a: 1.5, b: 0, c: 2, d: -1}, {(a, d): -2, (c, d): 4}, 0.25, "BINARY", dtype=dtype)
    problem = read(model.to_file(version=version).read())
    assert problem.model_dump(exclude={"source"}) == to_problem(model).model_dump(exclude={"source"})


def test_another_encoding_is_read_once_it_is_named(tmp_path):
    (path := tmp_path / "edges.csv").write_text("Von;Nach;Größe\nJosé;Zoë;2,5\n", "cp1252")
    with pytest.raises(InvalidInputError, match=r"give encoding, such as cp1252"):
        to_problem(path)
    assert to_problem(path, encoding="cp1252").labels == ["José", "Zoë"]
    declared = '<?xml version="1.0" encoding="ISO-8859-1"?>' + TEXTS["graphml"].replace('"1"', '"é"')
    assert read(declared.encode("latin-1")).labels == ["é", "2", "3"]


@pytest.mark.parametrize("encoding", ["klingon", "base64", "rot13", "punycode", "undefined", "", "a\0"])
def test_an_encoding_must_be_one_for_text(encoding):
    with pytest.raises(InvalidInputError, match="not a text encoding"):
        read(FILES["csv"], encoding=encoding)


@pytest.mark.parametrize("weights", list(itertools.permutations([1e17, 1, -1e17])))
def test_repeats_add_up_exactly_in_any_order(weights):
    edges = [(0, 1, weight) for weight in weights]
    graph = networkx.MultiGraph([(i, j, {"weight": weight}) for i, j, weight in edges])
    matrix = scipy.sparse.coo_array((weights, ([0] * 3, [1] * 3)), shape=(2, 2))
    for thing in ({"type": "maxcut", "n": 2, "edges": edges}, graph, matrix):
        assert best(to_problem(thing)) == 1


def test_rounded_whole_numbers_that_cancel_are_refused():
    with pytest.raises(InvalidInputError, match=r"past 2\^53"):
        to_problem({"type": "maxcut", "n": 2, "edges": [[0, 1, 2**53 + 1], [0, 1, -(2**53)]]})


BIG = [(0, 1, 10**17 + 1), (1, 0, -(10**17))]


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: to_problem({"type": "maxcut", "n": 2, "edges": BIG}),
        lambda: to_problem({"type": "maxcut", "n": 2, "edges": iter(BIG)}),
        lambda: to_problem({"type": "pauli", "n": 1, "terms": [("Z", [0], value) for *_, value in BIG]}),
        lambda: parse(PROBLEM, json.dumps({"type": "qubo", "n": 2, "terms": BIG}).encode()),
        lambda: read(json.dumps({"type": "qubo", "n": 2, "terms": BIG})),
        lambda: read("p qubo 0 2 0 2 / 0 1 100000000000000001 / 0 1 -100000000000000000"),
        lambda: read("a b 1.00000000000000001e17 / a b -1e17", type="qubo"),
        lambda: read('a,b,"100,000,000,000,000,001" / a,b,-1e17', type="qubo"),
        lambda: read("*Vertices 2 / *Edges / 1 2 100000000000000001 / 1 2 -1e17"),
        lambda: to_problem(np.array([[0, 10**17 + 1], [-(10**17), 0]]), type="qubo"),
        lambda: to_problem(scipy.sparse.coo_array(([10**17 + 1, -(10**17)], ([0, 0], [1, 1])), (2, 2))),
    ],
)
def test_a_lost_digit_never_decides_a_sum(attempt):
    with pytest.raises(InvalidInputError, match=r"past 2\^53"):
        attempt()


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_lost_digit_never_decides_the_sum_of_parallel_edges(container):
    with pytest.raises(InvalidInputError, match=r"past 2\^53"):
        CONTAINERS[container](networkx.MultiGraph([(i, j, {"weight": weight}) for i, j, weight in BIG]))


def test_large_numbers_that_lose_no_digit_may_cancel():
    text = "a b 100000000000000000 / a b -0.3333333333333333 / a b -1.000000000000000000e+17"
    assert best(read(text, type="qubo")) == -1 / 3


@pytest.mark.parametrize(
    ("text", "cause", "as_edges"),
    [
        ("1 37 52 / 2 49 49 / 3 52 64", "points", 165),
        ("1,565.0,575.0 / 2,25.0,185.0 / 3,345.0,750.0", "points", 1510),
        ("1 9 20 / 2 9 30 / 3 12 20 / 4 12 30 / 5 9 40", "points", 140),
        ("x,y / 37,52 / 49,48 / 52,64 / 20,26", "points", 4),
        ("5 3 / 3 5", "matrix for a small matrix", 1),
        ("0 5 / 7 0", "matrix for a small matrix", 2),
        ("Graph number 7 / A B 1 / B C 2", "line 1: 'Graph'", 10),
        ("A B 1 / B C 2 / Total weight 7", "line 3: 'Total'", 10),
        ("# graph 1 / 1 2 1 / 2 3 1 / # graph 2 / 3 4 5", "several graphs", 7),
        ("graph,source,target / 7,a,b / 7,b,c / 8,c,d", "which graph", 3),
        ("% bip unweighted / 1 2 / 3 2 / 3 4", "bipartite", 3),
    ],
)
def test_a_table_that_is_unlike_one_graph_needs_its_format(text, cause, as_edges):
    with pytest.raises(InvalidInputError, match=cause):
        read(text, filename="table.csv")
    assert best(read(text, format="csv")) == as_edges


@pytest.mark.parametrize(
    "text", ["Id,Label,Degree / n7,Anna,2 / n9,Bert,3", "latitude,longitude / 4,5 / 5,6 / 4,6"]
)
def test_a_list_of_vertices_is_refused(text):
    with pytest.raises(InvalidInputError, match="not of edges"):
        read(text)


def test_two_edges_say_that_they_could_be_a_matrix():
    problem = read("1 2 / 2 3")
    assert best(problem) == 2
    assert "format matrix" in " ".join(problem.source.notes)


YED = (
    '<graphml xmlns:y="http://www.yworks.com/xml/graphml"><key for="edge" id="d" yfiles.type="edgegraphics"/>'
    '<graph><node id="a"/><node id="b"/><edge source="a" target="b"><data key="d"><y:PolyLineEdge>'
    "<y:EdgeLabel>{}</y:EdgeLabel></y:PolyLineEdge></data></edge></graph></graphml>"
)


@pytest.mark.parametrize(
    ("text", "n", "value"),
    [
        ("1 2 / 3 4 / 5 6", 6, 3),
        ("c PACE / p tw 4 2 / 1 2 / 2 3", 4, 2),
        ("1,2 / 0,5 / 5,0", 2, 5),
        ('"","V1","V2" / "1",0,5 / "2",5,0', 2, 5),
        ('"V1" "V2" / "1" 0 5 / "2" 5 0', 2, 5),
        ('"","V1","V2","V3" / "1",0,1,2 / "2",1,0,2 / "3",2,2,0', 3, 4),
        ('"","X1","X2","X3","X4" / "1",0,1,0,0 / "2",1,0,2,0 / "3",0,2,0,4 / "4",0,0,4,0', 4, 7),
        ('"","V1","V2","V3" / "1",1,2,5 / "2",2,3,6 / "3",3,4,7', 4, 18),
        ("V1,V2,V3 / 0,1,2 / 1,0,2 / 2,2,0", 3, 4),
        ("V1,V2,V3,V4 / 0,1,0,0 / 1,0,2,0 / 0,2,0,4 / 0,0,4,0", 4, 7),
        ("v1,v2,v3 / 1,2,5 / 2,3,6 / 3,1,7", 3, 13),
        ("# Edges from to / 1 2 5 / 2 3 1", 3, 6),
        ("# u weight v / 1 5 2 / 2 7 3 / 3 9 4", 4, 21),
        ("# source,target,time / 1,2,1600000000 / 2,3,1600000007", 3, 2),
        ("% from to year weight / a b 1999 2 / b c 2004 3", 3, 5),
        ("c sense : max / p qubo 0 2 2 1 / 0 0 -1 / 1 1 -3 / 0 1 5", 2, 1),
        (YED.format(5), 2, 5),
        (YED.format("knows"), 2, 1),
        ('Creator "yFiles" graph [ node [ id 0 ] node [ id 1 ] edge [ source 0 target 1 label "5" ] ]', 2, 5),
        ('{"nodes": [{"id": 7}, {"id": 9}], "edges": [{"from": 7, "to": 9, "value": 4}]}', 2, 4),
        ('{"nodes": [{"key": "a"}, {"key": "b"}], "edges": [{"source": "a", "target": "b"}]}', 2, 1),
    ],
)
def test_the_habits_of_other_programs(text, n, value):
    problem = read(text)
    assert (problem.n, best(problem)) == (n, value)

"""A graph, in every layout that other libraries write, reads back as that graph or is refused."""

import json
import pickle
from functools import partial

import igraph
import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from metavmc.errors import InvalidInputError
from metavmc.formats.files import read_problem

pytestmark = pytest.mark.filterwarnings("ignore")

NAMES = {"from 0": range(9), "from 1": range(1, 10), "gaps": range(11, 99, 7), "words": "abcdefghk"}
WEIGHTS = {"small": [1, 2, 3], "signed": [-7, -2, 5, 40], "decimal": [0.25, -1.5, 1e-7, 1234.5]}


def graphs():
    """Rings, stars, complete and random graphs, since each has a layout that looks like another."""
    rng = np.random.default_rng(0)
    for names in NAMES.values():
        for weights in WEIGHTS.values():
            n = int(rng.integers(3, 9))
            random = nx.compose(nx.gnp_random_graph(n, 0.4, seed=n), nx.path_graph(n))
            shapes = [nx.cycle_graph(n), nx.star_graph(n - 1), nx.complete_graph(3 + n % 3), random]
            for shape in (shapes[k] for k in rng.permutation(4)[:2]):
                graph = nx.Graph()
                graph.add_nodes_from(names[: len(shape)])
                for i, j in shape.edges:
                    graph.add_edge(names[i], names[j], weight=weights[rng.integers(len(weights))])
                yield graph


def as_json(convert):
    return lambda graph, path: path.write_text(json.dumps(convert(graph)))


def as_lines(generate):
    return lambda graph, path: path.write_text("\n".join(generate(graph)))


def by_igraph(method, **options):
    def write(graph, path):
        other = igraph.Graph.from_networkx(graph)
        other.vs["name"] = list(map(str, graph))
        del other.vs["_nx_name"]
        getattr(other, method)(str(path), **options)

    return write


def by_matrix(save, layout="csr", **options):
    def write(graph, path):
        matrix = nx.to_scipy_sparse_array(graph, dtype=float)
        with path.open("wb") as file:
            save(file, matrix.toarray() if layout == "dense" else matrix.asformat(layout), **options)

    return write


def by_pandas(frame, method, **options):
    return lambda graph, path: getattr(frame(graph), method)(path, **options)


def edge_frame(*columns):
    return lambda graph: nx.to_pandas_edgelist(graph).set_axis(list(columns), axis=1)


def stacked(graph):
    pairs = nx.to_pandas_adjacency(graph).stack()
    return pairs[pairs != 0]


READ = {
    "networkx edge list": nx.write_edgelist,
    "networkx edge list, commas": partial(nx.write_edgelist, delimiter=","),
    "networkx gml": nx.write_gml,
    "networkx graphml": nx.write_graphml,
    "networkx graphml, named keys": partial(nx.write_graphml, named_key_ids=True, infer_numeric_types=True),
    "networkx pajek": nx.write_pajek,
    "networkx node-link": as_json(partial(nx.node_link_data, edges="edges")),
    "networkx node-link, names": as_json(partial(nx.node_link_data, edges="links", name="name")),
    "igraph gml": by_igraph("write_gml"),
    "igraph graphml": by_igraph("write_graphml"),
    "igraph graphmlz": by_igraph("write_graphmlz"),
    "igraph pajek": by_igraph("write_pajek"),
    "igraph adjacency": by_igraph("write_adjacency", attribute="weight"),
    "scipy mmwrite": by_matrix(scipy.io.mmwrite),
    "scipy mmwrite, general": by_matrix(scipy.io.mmwrite, symmetry="general"),
    "scipy mmwrite, dense": by_matrix(scipy.io.mmwrite, "dense"),
    "numpy save": by_matrix(np.save, "dense"),
    "numpy savetxt": by_matrix(np.savetxt, "dense"),
}
READ |= {f"networkx gexf {v}": partial(nx.write_gexf, version=v) for v in ("1.1draft", "1.2draft")}
READ |= {f"scipy {k}": by_matrix(scipy.sparse.save_npz, k) for k in ("csr", "csc", "coo", "bsr", "dia")}

READ_OR_REFUSED = {
    "networkx weighted edge list": nx.write_weighted_edgelist,
    "networkx adjacency list": nx.write_adjlist,
    "networkx adjacency list, bare": as_lines(nx.generate_adjlist),
    "networkx multiline adjacency list": nx.write_multiline_adjlist,
    "networkx multiline adjacency list, bare": as_lines(nx.generate_multiline_adjlist),
    "networkx graph6": nx.write_graph6,
    "networkx sparse6": partial(nx.write_sparse6, header=False),
    "networkx latex": lambda graph, path: nx.write_latex(graph, str(path)),
    "networkx network text": as_lines(nx.generate_network_text),
    "networkx adjacency json": as_json(nx.adjacency_data),
    "networkx cytoscape json": as_json(nx.cytoscape_data),
    "networkx tree json": as_json(lambda g: nx.tree_data(nx.bfs_tree(g, min(g)), min(g))),
    "networkx dict of dicts": as_json(nx.to_dict_of_dicts),
    "pickle": lambda graph, path: path.write_bytes(pickle.dumps(graph)),
    "igraph dimacs": by_igraph("write_dimacs", source=0, target=1, capacity="weight"),
    "scipy harwell-boeing": lambda graph, path: scipy.io.hb_write(
        path, scipy.sparse.csc_matrix(nx.to_numpy_array(graph))
    ),
    "scipy matlab": by_matrix(lambda file, matrix: scipy.io.savemat(file, {"A": matrix})),
}
READ_OR_REFUSED |= {
    f"igraph {name}": by_igraph(f"write_{name}") for name in ("ncol", "lgl", "dot", "leda", "picklez", "svg")
}

FRAMES = {
    "edges": nx.to_pandas_edgelist,
    "edges, other names": edge_frame("a", "b", "cost"),
    "edges, no names": edge_frame(0, 1, 2),
    "edges, reset index": lambda graph: nx.to_pandas_edgelist(graph).reset_index(),
    "edges, by ends": lambda graph: nx.to_pandas_edgelist(graph).set_index(["source", "target"]),
    "edges, reversed": lambda graph: nx.to_pandas_edgelist(graph).iloc[::-1, ::-1],
    "edges, transposed": lambda graph: nx.to_pandas_edgelist(graph).T,
    "adjacency": nx.to_pandas_adjacency,
    "adjacency, stacked": stacked,
    "adjacency, stacked and reset": lambda graph: stacked(graph).reset_index(),
}
CSV_OPTIONS = [{}, {"sep": "\t"}, {"sep": ";", "decimal": ","}, {"sep": " "}, {"quoting": 2}]
for name, frame in FRAMES.items():
    plain = (
        READ if name in ("edges", "edges, reset index", "edges, by ends", "adjacency") else READ_OR_REFUSED
    )
    for options in CSV_OPTIONS:
        (READ_OR_REFUSED if options.get("sep") == " " else plain)[f"pandas {name} {options}"] = by_pandas(
            frame, "to_csv", **options
        )
    READ_OR_REFUSED[f"pandas {name}, no index label"] = by_pandas(frame, "to_csv", index_label=False)
    READ_OR_REFUSED[f"pandas {name}, as text"] = by_pandas(frame, "to_string")
# Without the header or the index, the other frames would lose an end, or the meaning of their columns.
for name in ("edges", "edges, other names", "edges, no names", "adjacency"):
    for options in ({"index": False}, {"header": False}, {"index": False, "header": False}):
        READ_OR_REFUSED[f"pandas {name} {options}"] = by_pandas(FRAMES[name], "to_csv", **options)
for name in ("edges", "adjacency"):
    for orient in ("columns", "index", "records", "split", "table", "values"):
        READ_OR_REFUSED[f"pandas {name}, json {orient}"] = by_pandas(FRAMES[name], "to_json", orient=orient)
    for method in ("to_html", "to_pickle", "to_stata"):
        READ_OR_REFUSED[f"pandas {name} {method}"] = by_pandas(FRAMES["edges"], method)
READ_OR_REFUSED["pandas xml"] = by_pandas(FRAMES["edges"], "to_xml", parser="etree")


def matrix_of(problem, graph):
    """The weights in the order of the graph's nodes: by name, or by position if the names were not kept."""
    matrix = np.zeros((problem.n, problem.n))
    matrix[problem.edges.rows, problem.edges.cols] = problem.edges.values
    labels, nodes = list(map(str, problem.labels or range(problem.n))), list(map(str, graph))
    order = list(map(labels.index, nodes)) if set(labels) == set(nodes) else range(problem.n)
    return (matrix + matrix.T)[np.ix_(order, order)]


@pytest.mark.parametrize("layout", READ | READ_OR_REFUSED)
def test_a_graph_reads_back_or_is_refused(layout, tmp_path):
    for graph in graphs():
        (READ | READ_OR_REFUSED)[layout](graph, path := tmp_path / "graph")
        try:
            problem = read_problem(path.read_bytes())
        except InvalidInputError as error:
            refusal = str(error)
        else:
            assert np.array_equal(matrix_of(problem, graph), nx.to_numpy_array(graph)), path.read_bytes()
            continue
        assert layout not in READ, (refusal, path.read_bytes())

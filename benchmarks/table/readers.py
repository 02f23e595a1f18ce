"""One weighted graph of mean degree 10 in each format, beside the readers of other libraries.

Our time ends with a checked problem in canonical form. A peer's ends with a graph or a sparse matrix.
"""

import gzip
import json
import math
import tempfile
from functools import lru_cache
from pathlib import Path

import dimod
import networkx
import numpy as np
import scipy.io
import scipy.sparse
from benchmarks.table.figures import measured, median_time

from metavmc.formats.files import read_file

_SLOW_PEERS_UP_TO = 50_000
_GRAPHML = (
    '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">'
    '<key id="w" for="edge" attr.name="weight" attr.type="double"/><graph edgedefault="undirected">\n'
)


class _Graph:
    """Distinct edges in random order, between vertices that count from 1, with weights of four decimals."""

    def __init__(self, m, dense):
        rng, n = np.random.default_rng(0), math.isqrt(3 * m) if dense else m // 5
        first, second = np.sort(rng.integers(n, size=(2, 3 * m if dense else m + m // 5)), axis=0)
        keys = np.sort((first * n + second)[first != second])
        keys = rng.permutation(keys[np.append(True, keys[1:] > keys[:-1])])[:m]
        self.matrix = scipy.sparse.coo_array((rng.uniform(0.1, 10, m).round(4), np.divmod(keys, n)), (n, n))
        self.n, self.m = n, m

    def columns(self, base=1, part=slice(None)):
        matrix = self.matrix
        return (
            (matrix.row[part] + base).tolist(),
            (matrix.col[part] + base).tolist(),
            matrix.data[part].tolist(),
        )

    def edges(self, row, base=1):
        parts = (slice(start, start + 10**5) for start in range(0, self.m, 10**5))
        return "".join("".join(map(row.format, *self.columns(base, part))) for part in parts)

    def nodes(self, row, base=1):
        return "".join(map(row.format, range(base, self.n + base)))

    @property
    def listing(self):
        return f"{self.n} {self.m}\n" + self.edges("{} {} {}\n")

    def bqm(self):
        names = ("quadratic_head", "quadratic_tail", "quadratic_biases")
        model = {"type": "BinaryQuadraticModel", "version": {"bqm_schema": "3.0.0"}, "use_bytes": False}
        model |= {"variable_labels": list(range(self.n)), "linear_biases": [0] * self.n, "offset": 0}
        return json.dumps(model | {"variable_type": "SPIN"} | dict(zip(names, self.columns(0), strict=True)))


_graph = lru_cache(maxsize=4)(_Graph)


def _table(skip=0, named=False, **options):
    def read(path):
        import pandas

        frame = pandas.read_csv(path, skiprows=skip, header=None, **options).to_dict("series")
        ends = np.concatenate([frame.pop(column) for column in list(frame)[:2]])
        first, second = (pandas.factorize(ends)[0] if named else ends).reshape(2, -1)
        weights = next(iter(frame.values()), np.ones(len(first)))
        return scipy.sparse.csr_array((weights, (first, second)))

    return {"pandas": read}


def _igraph(method):
    def read(path):
        import igraph

        return getattr(igraph.Graph, method)(str(path))

    return {"igraph": read}


def _dimod_model(text):
    return dimod.BQM.from_serializable(json.loads(text))


def _json(path):
    first, second, weights = np.array(json.loads(path.read_bytes())["edges"]).T
    return scipy.sparse.csr_array((weights, (first.astype(int), second.astype(int))))


_SPACED = _table(1, sep=" ")
FILES = {
    "rudy": (lambda g: g.listing, _SPACED),
    "rudy, gzip": (lambda g: gzip.compress(g.listing.encode(), 1), _table(1, sep=" ", compression="gzip")),
    "biqmac-sparse": (lambda g: g.listing, _SPACED),
    "mqlib-qubo": (lambda g: g.listing, _SPACED),
    "orlib-bqp": (lambda g: "1\n" + g.listing, _table(2, sep=" ")),
    "qbsolv": (lambda g: f"p qubo 0 {g.n} 0 {g.m}\n" + g.edges("{} {} {}\n", 0), _SPACED),
    "dimod-coo": (lambda g: "# vartype=SPIN\n" + g.edges("{} {} {}\n", 0), _SPACED),
    "latfile": (lambda g: f"{g.n}\n" + g.nodes("{0} {0} 0\n", 0) + g.edges("{} {} {}\n", 0), _SPACED),
    "ijJ-list": (lambda g: g.edges("{} {} {}\n", 0), _table(sep=" ")),
    "dimacs-col": (
        lambda g: f"p edge {g.n} {g.m}\n" + g.edges("e {} {}\n"),
        _table(1, sep=" ", usecols=[1, 2]),
    ),
    "snap-edgelist": (lambda g: f"# Nodes: {g.n} Edges: {g.m}\n" + g.edges("{}\t{}\n"), _table(1, sep="\t")),
    "matrix-market": (
        lambda g: f"%%MatrixMarket matrix coordinate real general\n{g.n} {g.listing}",
        {"SciPy": lambda path: scipy.io.mmread(path).tocsr()},
    ),
    "csv": (lambda g: "source,target,weight\n" + g.edges("{},{},{}\n"), _table(1)),
    "csv, names": (lambda g: "source,target,weight\n" + g.edges("user{},user{},{}\n"), _table(1, True)),
    "csv, quoted names and decimal commas": (
        lambda g: '"from";"to";"weight"\r\n' + g.edges('"Köln {}";"Köln {}";{}\r\n').replace(".", ","),
        _table(1, True, sep=";", decimal=","),
    ),
    "matrix": (
        lambda g: "\n".join(",".join(map(str, row)) for row in g.matrix.toarray().tolist()),
        {"NumPy": lambda path: scipy.sparse.csr_array(np.loadtxt(path, delimiter=","))},
    ),
    "npy": (None, {"NumPy": lambda path: scipy.sparse.csr_array(np.load(path))}),
    "npz": (None, {"SciPy": scipy.sparse.load_npz}),
    "json": (
        lambda g: f'{{"type": "maxcut", "n": {g.n}, "edges": [' + g.edges("[{}, {}, {}],", 0)[:-1] + "]}",
        {"json, SciPy": _json},
    ),
    "dimod-bqm-json": (_Graph.bqm, {"dimod": lambda path: _dimod_model(path.read_bytes())}),
    "dimod-bqm": (
        lambda g: _dimod_model(g.bqm()).to_file().read(),
        {"dimod": lambda path: dimod.BQM.from_file(path.read_bytes())},
    ),
    "node-link-json": (
        lambda g: (
            '{"nodes": [' + g.nodes('{{"id": {}}},')[:-1] + '], "edges": ['
            + g.edges('{{"source": {}, "target": {}, "weight": {}}},')[:-1] + "]}"
        ),
        {"NetworkX": lambda path: networkx.node_link_graph(json.loads(path.read_bytes()), multigraph=False)},
    ),
    "graphml": (
        lambda g: (
            _GRAPHML + g.nodes('<node id="{}"/>\n')
            + g.edges('<edge source="{}" target="{}"><data key="w">{}</data></edge>\n') + "</graph></graphml>"
        ),
        _igraph("Read_GraphML") | {"NetworkX": networkx.read_graphml},
    ),
    "gexf": (
        lambda g: (
            '<gexf xmlns="http://www.gexf.net/1.2draft"><graph><nodes>\n' + g.nodes('<node id="{}"/>\n')
            + "</nodes><edges>\n" + g.edges('<edge source="{}" target="{}" weight="{}"/>\n')
            + "</edges></graph></gexf>"
        ),
        {"NetworkX": networkx.read_gexf},
    ),
    "pajek": (lambda g: f"*Vertices {g.n}\n*Edges\n" + g.edges("{} {} {}\n"), _igraph("Read_Pajek")),
    "gml": (
        lambda g: (
            "graph [\n" + g.nodes("node [\n id {}\n]\n")
            + g.edges("edge [\n source {}\n target {}\n weight {}\n]\n") + "]\n"
        ),
        _igraph("Read_GML") | {"NetworkX": lambda path: networkx.read_gml(path, label=None)},
    ),
}  # fmt: skip
"""The content of each file, and its peers. The name begins with the format."""


def write(name, edges):
    graph, path = _graph(edges, name in ("matrix", "npy")), Path(tempfile.gettempdir(), "graph")
    with path.open("wb") as file:
        if name == "npy":
            np.save(file, graph.matrix.toarray())
        elif name == "npz":
            scipy.sparse.save_npz(file, graph.matrix.tocsr(), compressed=False)
        else:
            content = FILES[name][0](graph)
            file.write(content if isinstance(content, bytes) else content.encode())
    return path


def reading(name, edges):
    path = write(name, edges)
    figures, problem = measured(read_file, path, format=name.partition(",")[0])
    assert len(problem.pairs) == edges
    figures.work, peers = edges, FILES[name][1]
    for peer, read in peers.items():
        if peer != "NetworkX" or len(peers) == 1 or edges < _SLOW_PEERS_UP_TO:
            figures.peers[peer] = median_time(read, path)[0]
    return figures

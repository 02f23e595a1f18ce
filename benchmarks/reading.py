"""Time and memory to read one random graph from each kind of file, beside NetworkX's own readers.

python -m benchmarks.reading [--edges 100000 1000000] [--cases rudy csv-names] [--networkx]
"""

import argparse
import gzip
import io
import json
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import networkx
import numpy as np
import scipy.sparse

from metavmc.formats.files import read_file

DEGREE = 10


def _lines(row, edges):
    return "".join(row.format(*edge) for edge in edges)


def _nodes(row, n):
    return "".join(row.format(node) for node in range(1, n + 1))


def _rudy(n, edges):
    return f"{n} {len(edges)}\n" + _lines("{} {} {}\n", edges)


def _npz(n, edges):
    first, second, weights = np.array(edges).T
    matrix = scipy.sparse.coo_array((weights, (first.astype(int) - 1, second.astype(int) - 1)), (n, n))
    scipy.sparse.save_npz(stream := io.BytesIO(), matrix.tocsr())
    return stream.getvalue()


_BANNER = "%%MatrixMarket matrix coordinate real general"
_KEY = '<key id="w" for="edge" attr.name="weight" attr.type="double"/>'
_GRAPHML = f'<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{_KEY}<graph edgedefault="undirected">'
WRITERS = {
    "rudy": _rudy,
    "rudy-gzip": lambda n, edges: gzip.compress(_rudy(n, edges).encode(), 6),
    "dimacs": lambda n, edges: f"p edge {n} {len(edges)}\n" + _lines("e {} {}\n", edges),
    "matrix-market": lambda n, edges: f"{_BANNER}\n{n} " + _rudy(n, edges),
    "csv": lambda n, edges: "source,target,weight\n" + _lines("{},{},{}\n", edges),
    "csv-names": lambda n, edges: "source,target,weight\n" + _lines("user{},user{},{}\n", edges),
    "csv-quoted": lambda n, edges: (
        '"from";"to";"weight"\r\n' + _lines('"Köln {}";"Köln {}";{}\r\n', edges).replace(".", ",")
    ),
    "npz": _npz,
    "json": lambda n, edges: json.dumps({"type": "maxcut", "n": n + 1, "edges": edges}),
    "node-link": lambda n, edges: json.dumps(
        {
            "nodes": [{"id": node} for node in range(1, n + 1)],
            "edges": [{"source": i, "target": j, "weight": weight} for i, j, weight in edges],
        }
    ),
    "graphml": lambda n, edges: (
        _GRAPHML
        + _nodes('<node id="{}"/>\n', n)
        + _lines('<edge source="{}" target="{}"><data key="w">{}</data></edge>\n', edges)
        + "</graph></graphml>"
    ),
    "gml": lambda n, edges: (
        "graph [\n"
        + _nodes("node [\n id {}\n]\n", n)
        + _lines("edge [\n source {}\n target {}\n weight {}\n]\n", edges)
        + "]\n"
    ),
}
NETWORKX = {
    "csv": lambda path: networkx.read_weighted_edgelist(path, "source", ",", nodetype=int),
    "csv-names": lambda path: networkx.read_weighted_edgelist(path, "source", ","),
    "node-link": lambda path: networkx.node_link_graph(json.loads(path.read_bytes()), multigraph=False),
    "graphml": networkx.read_graphml,
    "gml": lambda path: networkx.read_gml(path, label=None),
}


def random_graph(count):
    """Distinct edges in random order, between vertices that count from 1, with weights of four decimals."""
    rng, n = np.random.default_rng(0), 2 * count // DEGREE
    first, second = np.sort(rng.integers(n, size=(2, count + count // 10)), axis=0)
    keys = rng.permutation(np.unique((first * n + second)[first != second]))[:count]
    weights = rng.uniform(0.1, 10, count).round(4)
    return n, list(zip((keys // n + 1).tolist(), (keys % n + 1).tolist(), weights.tolist(), strict=True))


def _megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _measure(path, peer):
    before, start = _megabytes("VmRSS"), time.perf_counter()
    edges = NETWORKX[path.name](path).edges if peer else read_file(path).pairs
    return time.perf_counter() - start, _megabytes("VmHWM") - before, len(edges)


def measure(path, count, peer=False):
    """Seconds and the growth of peak memory, in a fresh process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, megabytes, edges = pool.submit(_measure, path, peer).result()
    assert edges == count, f"{path.name} gave {edges} edges"
    return f"{seconds:.2f} s, {megabytes:.0f} MB"


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--cases", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--networkx", action="store_true", help="time NetworkX too, which takes minutes")
    options = parser.parse_args(argv)
    print("| File | Edges | MB | metavmc | NetworkX |\n|---|---|---|---|---|")
    for count in options.edges:
        n, edges = random_graph(count)
        for case in options.cases:
            with tempfile.TemporaryDirectory() as folder:
                path, content = Path(folder, case), WRITERS[case](n, edges)
                size = path.write_bytes(content if isinstance(content, bytes) else content.encode())
                ours = measure(path, count)
                peer = measure(path, count, peer=True) if options.networkx and case in NETWORKX else ""
                print(f"| {case} | {count:,} | {size / 2**20:.0f} | {ours} | {peer} |", flush=True)


if __name__ == "__main__":
    main()

"""One triangle, with the weights 5, -2 and 1 on (1, 2), (2, 3) and (1, 3), in every format."""

import io
import json

import dimod
import numpy as np
import scipy.sparse

MATRIX = np.array([[0, 5, 1], [5, 0, -2], [1, -2, 0]])
TRIANGLE = [(0, 1, 5.0), (0, 2, 1.0), (1, 2, -2.0)]
EDGES = [(1, 2, 5), (2, 3, -2), (1, 3, 1)]


def saved(save, *arrays, **named):
    save(stream := io.BytesIO(), *arrays, **named)
    return stream.getvalue()


def listed(row, shift=0):
    return "".join(row.format(i + shift, j + shift, weight) for i, j, weight in EDGES)


_NODE_LINK = {
    "nodes": [{"id": node} for node in (1, 2, 3)],
    "links": [{"source": i, "target": j, "weight": weight} for i, j, weight in EDGES],
}
_BQM = {
    "type": "BinaryQuadraticModel",
    "variable_labels": [1, 2, 3],
    "variable_type": "SPIN",
    "offset": 0,
    "linear_biases": [0, 0, 0],
    "quadratic_biases": [5, -2, 1],
    "quadratic_head": [0, 1, 0],
    "quadratic_tail": [1, 2, 2],
}

TEXTS = {
    "rudy": "3 3\n" + listed("{} {} {}\n"),
    "biqmac-sparse": "3 3\n" + listed("{} {} {}\n"),
    "mqlib-qubo": "3 3\n" + listed("{} {} {}\n"),
    "orlib-bqp": "1\n3 3\n" + listed("{} {} {}\n"),
    "qbsolv": "c a triangle\np qubo 0 3 0 3\n" + listed("{} {} {}\n", -1),
    "dimod-coo": "# vartype=SPIN\n" + listed("{} {} {}\n", -1),
    "dimacs-col": "c a triangle\np edge 3 3\n" + listed("e {} {} {}\n"),
    "matrix-market": "%%MatrixMarket matrix coordinate real symmetric\n3 3 3\n" + listed("{1} {0} {2}\n"),
    "latfile": "3\n0 0 0\n1 1 0\n2 2 0\n" + listed("{} {} {}\n", -1),
    "ijJ-list": listed("{} {} {}\n", -1),
    "snap-edgelist": "# Nodes: 3 Edges: 3\n" + listed("{}\t{}\t{}\n"),
    "csv": listed("{},{},{}\n"),
    "matrix": "0,5,1\n5,0,-2\n1,-2,0\n",
    "gml": "graph [\n node [ id 1 ]\n node [ id 2 ]\n node [ id 3 ]\n"
    + listed(" edge [ source {} target {} weight {} ]\n")
    + "]\n",
    "graphml": '<graphml>\n<key id="w" for="edge" attr.name="weight"/>\n<graph>\n'
    + '<node id="1"/><node id="2"/><node id="3"/>\n'
    + listed('<edge source="{}" target="{}"><data key="w">{}</data></edge>\n')
    + "</graph></graphml>\n",
    "gexf": '<gexf>\n<graph>\n<nodes><node id="1"/><node id="2"/><node id="3"/></nodes>\n<edges>\n'
    + listed('<edge source="{}" target="{}" weight="{}"/>\n')
    + "</edges></graph></gexf>\n",
    "pajek": "*Vertices 3\n*Edges\n" + listed("{} {} {}\n"),
    "node-link-json": json.dumps(_NODE_LINK),
    "dimod-bqm-json": json.dumps(_BQM),
    "json": json.dumps({"type": "maxcut", "n": 3, "edges": TRIANGLE}),
}
FILES = {format: text.encode() for format, text in TEXTS.items()} | {
    "dimod-bqm": dimod.BQM({}, {(i, j): weight for i, j, weight in EDGES}, 0, "SPIN").to_file().read(),
    "npy": saved(np.save, MATRIX),
    "npz": saved(scipy.sparse.save_npz, scipy.sparse.csr_array(MATRIX), compressed=False),
}

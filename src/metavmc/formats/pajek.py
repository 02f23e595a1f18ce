"""Pajek's `.net`, row by row.

NetworkX's reader takes `*Edgeslist` for weighted edges, drops a weight that it cannot parse, and needs a
line for each vertex, which igraph and Pajek leave out.
"""

import re

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import Entries, Reading, add_parallel, check_size, quote
from metavmc.formats.graphs import from_edges, node_labels
from metavmc.formats.numbers import PLAIN_NUMBER
from metavmc.formats.table import Table

_SIZE = re.compile(r"(?i)\*vertices\s+(\d{1,18})(\s+\d+)?")
_VERTEX = re.compile(r'(\d{1,18})(?:\s+(?:"([^"]*)"|(\S+)).*)?')
_EDGE = re.compile(rf"(\d{{1,18}})\s+(\d{{1,18}})(\s+{PLAIN_NUMBER})?(\s+(?i:(?!nan|inf)[a-z]+)\s.*)?")


def read_pajek(text: str, reading: Reading) -> Entries:
    labels: dict[int, str | None] = {}
    section, edges = "", []
    for row, line in zip(*Table(text).take(), strict=True):
        row = row.strip()
        if not section and (size := _SIZE.fullmatch(row)):
            check_size(int(size[1]))
            section, labels = "vertices", dict.fromkeys(range(1, int(size[1]) + 1))
        elif section and row.lower() in ("*edges", "*arcs"):
            section = "edges"
        elif section == "vertices" and (vertex := _VERTEX.fullmatch(row)) and int(vertex[1]) in labels:
            labels[int(vertex[1])] = vertex[2] or vertex[3]
        elif section == "edges" and (edge := _EDGE.fullmatch(row)):
            edges.append((int(edge[1]), int(edge[2]), {"weight": edge[3]} if edge[3] else {}))
        elif not row.lower().startswith("*network"):
            raise InvalidInputError(
                f"line {line}: {quote(row)} is not read: of Pajek's format, only '*Vertices n' with its "
                "vertices is, and '*Edges' or '*Arcs' with rows 'i j weight'"
            )
    if section != "edges":
        raise InvalidInputError("the Pajek file has no '*Edges' or '*Arcs': it may be cut off")
    entries = from_edges(list(labels), edges, reading)
    entries.names = node_labels(labels)
    return add_parallel(entries, reading)  # As in GraphML, the way back is the same edge.

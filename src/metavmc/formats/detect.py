"""Tell a file's format from its content, or failing that from its name."""

import re

import numpy as np

from metavmc.formats import foreign
from metavmc.formats.edge_lists import SNAP_SIZES
from metavmc.formats.entries import Reading, ask_format
from metavmc.formats.headers import above_row_numbers, is_plain_header, named_header
from metavmc.formats.listings import HEAD, PROGRAM, VARTYPE
from metavmc.formats.matrices import row_names_start
from metavmc.formats.matrix_market import BANNER
from metavmc.formats.numbers import are_numbers, to_floats
from metavmc.formats.table import Table, titles

_MAGIC = {b"\x93NUMPY": "npy", b"PK\x03\x04": "npz", b"DIMODBQM": "dimod-bqm"}
_JSON = re.compile(r'\s*+(\{\s*["}]|\[\s*[\[{])')
_XML_ROOT = re.compile(r"(?s)\s*+(?:<!--.*?-->\s*+|<[?!][^>]*+>[\s\]>]*+)*+<(?:[\w.-]++:)?([\w.-]++)[\s>/]")
_R_HEADER = re.compile(r"(?i),?[vx]1,[vx]2(,[vx]\d+)*")
"""What R writes for columns without names."""
_SIGNATURES = {
    "gml": re.compile(r"(?m)^[^#\n]{0,200}?\bgraph\s{0,200}\[\s{0,200}(\w+\s++(?!=)|[\]#]|\Z)"),
    "matrix-market": BANNER,
    "dimod-coo": VARTYPE,
    "pajek": re.compile(r"(?im)^[ \t]*\*vertices\s+\d"),
}
_ENDINGS = {f".{name}": name for name in ("json", "graphml", "gexf", "gml")}
_ENDINGS |= {".mtx": "matrix-market", ".col": "dimacs-col"}


def binary_format(data: bytes) -> str:
    return next((name for magic, name in _MAGIC.items() if data.startswith(magic)), "")


def json_format(document: object) -> str:
    fields = document if isinstance(document, dict) else {}
    if fields.get("type") == "BinaryQuadraticModel":
        return "dimod-bqm-json"
    if isinstance(fields.get("nodes"), list) and fields.keys() & {"links", "edges"}:
        return "node-link-json"
    return "json" if fields.keys() & {"type", "n"} else foreign.refuse_json(fields)


def text_format(text: str, reading: Reading) -> str:
    head = text[:HEAD]
    if _JSON.match(head):
        return "json"
    if (root := _XML_ROOT.match(head)) and re.search(r"</|/>|<[?!]|<graphml|<gexf", head):
        return root[1] if root[1] in ("graphml", "gexf") else foreign.refuse_xml(root[1])
    if format := next((name for name, pattern in _SIGNATURES.items() if pattern.search(head)), None):
        return format
    if program := PROGRAM.search(head):
        return "qbsolv" if program[1].lower() == "qubo" else "dimacs-col"
    if SNAP_SIZES.search(head):
        return "snap-edgelist"
    foreign.refuse_text(text if len(text) <= 2**14 else text[: text.rfind("\n", 0, 2**14) + 1], reading)
    if format := next((name for ending, name in _ENDINGS.items() if reading.named(ending)), None):
        return format
    format = _table_format(Table(text))
    if format == "rudy" and reading.named(".sparse") and reading.type in (None, "qubo"):
        return "biqmac-sparse"
    return "dimod-coo" if format != "rudy" and reading.named(".qubo", ".coo") else format


def _table_format(table: Table) -> str:
    """The format that the shape of the first rows fits. An edge list is checked further by its reader."""
    rows = table.peek()
    if rows and above_row_numbers(rows[0]):
        return "matrix" if _is_small_matrix(table, [row.cells[1:] for row in rows], True) else "csv"
    if rows[1:] and _R_HEADER.fullmatch(",".join(rows[0].cells)) and are_numbers(rows[1].cells):
        n = len(list(filter(None, rows[0].cells)))
        cells, row_numbers = [row.cells[-n:] for row in rows[1:]], len(rows[1].cells) > n
        return "matrix" if n > 3 or _is_small_matrix(table, cells, row_numbers) else "csv"
    if row_names_start(rows) is not None:
        return "matrix"
    above = titles(rows)
    data = [row.cells for row in rows[len(above) :]]
    if named_header(rows) is not None or any(map(is_plain_header, above)) or not data:
        return "csv"
    widths = list(map(len, data))
    if 3 < widths[0] == widths[-1] and are_numbers(data[-1]):
        return "matrix"  # Even with a damaged cell in the first row, which its reader names.
    if not are_numbers(data[0]) or rows[-1].is_title:
        return "csv"
    if widths[:3] == [1, 2, 3]:
        return "orlib-bqp"
    if widths[:2] == [1, 3] and all(row[:1] == row[1:2] for row in data[1 : 2 if data[0] == ["1"] else 3]):
        return "latfile"
    if widths[0] == 1 and widths[1:]:
        foreign.refuse("QAPLIB, or another list of numbers below its size")
    if widths[:2] == [2, 3]:
        return "rudy"
    if len(set(widths)) > 2:
        foreign.refuse("an adjacency list such as METIS, or other rows of unequal length")
    return "matrix" if widths[0] > 3 or _is_small_matrix(table, data) else "csv"


def _is_small_matrix(table: Table, rows: list[list[str]], row_numbers: bool = False) -> bool:
    """A matrix of order 2 or 3 has the shape of a short edge list."""
    n = len(rows[0])
    # The first row may hold the numbers of the vertices.
    mirrored = n == 3 and list(map(tuple, rows[1:])) == list(zip(*rows[1:], strict=False))
    counts = rows[0] == list(map(str, range(n))) or (n == 2 and rows[0] == ["1", "2"] and rows[-1][-1] == "0")
    numbered = len(rows) == n + 1 and (counts or (mirrored and not rows[1][0].strip("0.,")))
    cells = [cell for row in rows[numbered:] for cell in row]
    if [len(row) for row in rows[numbered:]] != [n] * n or not are_numbers(cells):
        return False
    matrix = to_floats(cells, table.separator, lambda k: table.peek()[k // n - n].line).reshape(n, n)
    triangular = not np.tril(matrix, -1).any() or not np.triu(matrix, 1).any()
    shaped = triangular or np.allclose(matrix, matrix.T, rtol=1e-9, atol=0)
    if shaped and not matrix.diagonal().any():
        return True
    ends = matrix[:, :2]
    if (shaped or row_numbers or not numbered) and (np.any(ends < 0) or np.any(ends != np.floor(ends))):
        return True
    # `1 2` above `2 3` is taken for a path, but two edges seldom leave gaps between their vertices.
    gaps = n == 2 and not numbered and ends.max() > len(np.unique(ends))
    if gaps or (shaped and (n == 3 or row_numbers)):
        ask_format("matrix for a small matrix, or csv for an edge list")
    return False

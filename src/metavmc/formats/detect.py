"""Tell the format of a text from its content, and ask where the content could be either of two."""

import re
from typing import NoReturn

import numpy as np

from metavmc.errors import InvalidInputError
from metavmc.formats.edge_lists import SNAP_SIZES, named_header
from metavmc.formats.entries import Entries, Reading
from metavmc.formats.frames import above_row_numbers
from metavmc.formats.listings import BANNER, HEAD, VARTYPE, program_line
from metavmc.formats.matrices import row_names_start
from metavmc.formats.table import Row, Table, in_ascii, is_number

_EDGE_LIST_ENDINGS = (".csv", ".tsv", ".edges", ".edgelist", ".el")
_GML = re.compile(r"(?m)^[^#\n]{0,200}?\bgraph\s{0,200}\[\s{0,200}(\w+\s|[\]#]|\Z)")


def text_format(text: str, reading: Reading) -> str:
    head = text[:HEAD]
    if re.match(r"\s*(\{\s*[\"}]|\[\s*[\[{])", head) or reading.named(".json"):
        return "json"
    if re.match(r"\s*<(\?xml|!|graphml)", head) or reading.named(".graphml"):
        return "graphml"
    if ("[" in head and _GML.search(head)) or reading.named(".gml"):
        return "gml"
    if ("%" in head and BANNER.search(head)) or reading.named(".mtx"):
        return "matrix-market"
    if "#" in head and VARTYPE.search(head):
        return "dimod-coo"
    if program := program_line(text):
        return "qbsolv" if program[1].lower() == "qubo" else "dimacs-col"
    if reading.named(".col"):
        return "dimacs-col"
    if reading.named(".qubo", ".coo"):
        return "dimod-coo"
    if "#" in head and SNAP_SIZES.search(head):
        return "snap-edgelist"
    return _table_format(Table(text))


def _table_format(table: Table) -> str:
    rows = table.peek()
    if rows and above_row_numbers(rows[0]):
        unnumbered = [Row(line, cells[1:]) for line, cells in rows]
        return "matrix" if _is_small_matrix(unnumbered, row_numbers=True) else "csv"
    if row_names_start(rows) is not None:
        return "matrix"
    if named_header(rows) is not None:
        return "csv"
    table.skip_titles()
    numeric = table.peek()
    last = numeric[-1].cells if numeric else []
    if 3 < len(last) == len(numeric[0].cells) and all(map(is_number, last)):
        return "matrix"  # Even with a damaged cell in the first row, which its reader names.
    if not numeric or not all(map(is_number, numeric[0].cells)) or not numeric[-1].numeric:
        return "csv"
    widths = [len(row.cells) for row in numeric]
    if widths[:3] == [1, 2, 3]:
        return "orlib-bqp"
    if widths[:2] == [1, 3] and numeric[1].cells[0] == numeric[1].cells[1]:
        return "latfile"
    if widths[:2] == [2, 3]:
        return "rudy"
    return "matrix" if widths[0] > 3 or _is_small_matrix(numeric) else "csv"


def _is_small_matrix(rows: list[Row], row_numbers: bool = False) -> bool:
    """A matrix of order 2 or 3 has the shape of a short edge list."""
    n = len(rows[0].cells)
    numbered = len(rows) == n + 1 and rows[0].cells == list(map(str, range(n)))
    cells = [row.cells for row in rows[numbered:]]
    if len(cells) != n or not all(len(row) == n and all(map(is_number, row)) for row in cells):
        return False
    matrix = np.array([list(map(in_ascii, row)) for row in cells], float)
    shaped = np.array_equal(matrix, matrix.T) or not np.tril(matrix, -1).any() or not np.triu(matrix, 1).any()
    if shaped and not matrix.diagonal().any():
        return True
    ends = matrix[:, :2]
    if (shaped or row_numbers or not numbered) and (np.any(ends < 0) or np.any(ends != np.floor(ends))):
        return True
    if shaped and (n == 3 or row_numbers):
        _ask("a small matrix", "matrix", "an edge list", "csv")
    return False


def confirm(format: str, text: str, entries: Entries, reading: Reading) -> str:
    """The format once all the entries are known. Some formats share a layout and differ in meaning."""
    diagonal = bool(np.any(entries.first == entries.second))
    if format == "rudy":
        if diagonal and reading.named(".sparse") and reading.type in (None, "qubo"):
            return "biqmac-sparse"
        if reading.type == "qubo" or (reading.type is None and (diagonal or reading.named(".sparse"))):
            _ask("a graph", "rudy", "a QUBO whose entries off the diagonal count twice", "biqmac-sparse")
    if format != "csv":
        return format
    table = Table(text)
    rows = table.peek()
    if (
        not rows
        or named_header(rows) is not None
        or not all(type(name) is int for name in entries.names or ())
    ):
        return format
    table.skip_titles()
    first = next(iter(table.peek(1)), rows[0]).cells
    first = first[above_row_numbers(rows[0]) :]
    if reading.type in ("qubo", "ising") and len(first) == len(entries.values):
        _ask("a small matrix", "matrix", "a list of terms", "csv")
    if reading.named(*_EDGE_LIST_ENDINGS) or not entries.names:
        return format
    last = entries.names[np.maximum(entries.first, entries.second)[1:].max(initial=0)]
    sizes = first[-1] == str(len(entries.values) - 1) and first[0] == first[-2] and first[0].isdecimal()
    if sizes and isinstance(last, int) and int(first[0]) >= last:
        _ask("a list below a line of sizes 'n m'", "rudy", "a list whose first line is an edge too", "csv")
    if reading.type is None and len(first) == 3 and table.separator in (None, "\t"):
        signed = entries.values.min() < 0 and 0 in entries.names and table.separator is None
        if signed or diagonal:
            raise InvalidInputError(
                "the lines 'i j value' could be a graph, a spin glass or a QUBO: give format csv for a "
                "graph, format ijJ-list for H = -sum J s s, or type qubo or ising for the values as written"
            )
    return format


def _ask(one: str, one_format: str, other: str, other_format: str) -> NoReturn:
    raise InvalidInputError(
        f"the file could be {one} or {other}: give format, {one_format} for the first "
        f"or {other_format} for the second"
    )

"""Matrix Market, through SciPy. The rows are checked first, as SciPy reads `3,5` and `3x` as 3."""

import io
import re
from dataclasses import replace
from typing import Any

import numpy as np

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import Entries, Reading, check_size, quote, refuse_first
from metavmc.formats.listings import HEAD, expect_count, expect_end
from metavmc.formats.matrices import from_dense, from_sparse
from metavmc.formats.numbers import PLAIN_NUMBER
from metavmc.formats.packing import damage_as_error
from metavmc.formats.table import Table

BANNER = re.compile(r"(?im)^[ \t]*%{1,2}[ \t]*MatrixMarket\b(.*)")

_KIND = re.compile(r"matrix (coordinate|array) (real|double|[a-z-]*integer|pattern) (general|symmetric)")


@damage_as_error("Matrix Market")
def read_matrix_market(text: str, reading: Reading) -> Entries:
    import scipy.io

    if not (banner := BANNER.search(text, 0, HEAD)):
        raise InvalidInputError("line 1: expected the banner '%%MatrixMarket matrix ...'")
    line = text.count("\n", 0, banner.end()) + 1
    if not (kind := _KIND.fullmatch(" ".join(re.findall(r"[\w-]+", banner[1].lower())))):
        raise InvalidInputError(f"line {line}: expected real, integer or pattern, and general or symmetric")
    sparse, pattern, symmetric = kind[1] == "coordinate", kind[2] == "pattern", kind[3] == "symmetric"
    table = Table(body := "\n" * (line - 1) + text[banner.end() :])
    if pattern and [len(row.cells) for row in table.peek(1)] == [2]:
        # The Network Repository comments the size line out.
        table = Table(re.sub(r"(?m)^%+(?=([ \t]*\d+[ \t]+\d+[ \t]+\d+[ \t]*)$)", "", body, count=1))
    sizes = table.counts("rows columns entries" if sparse else "rows columns")
    if (n := sizes[0]) != sizes[1]:
        raise InvalidInputError(f"line {table.line}: the matrix must be square, not {n} by {sizes[1]}")
    check_size(n, count := sizes[2] if sparse else n * (n + 1) // 2 if symmetric else n * n)
    # SciPy names a faulty line by its place in what it is given, and would round 2.5 if told `integer`.
    header = f"%%MatrixMarket matrix {kind[1]} {'pattern' if pattern else 'real'} "
    header += ("general" if sparse else kind[3]) + "\n" * max(1, table.line - 1) + " ".join(map(str, sizes))
    rows = _checked_rows(table, count, [r"\d++"] * 2 * sparse + [PLAIN_NUMBER] * (not pattern))
    matrix: Any = scipy.io.mmread(io.BytesIO(f"{header}\n{rows}\n".encode()))
    entries = (from_sparse if sparse else from_dense)(matrix, reading, range(1, n + 1))
    # Some symmetric files list both triangles, which SciPy would double.
    return replace(entries, repeats="once", mirrored=True) if symmetric and sparse else entries


def _checked_rows(table: Table, count: int, cells: list[str]) -> str:
    """The entries, with blanks between their cells and with decimal points."""
    rows, lines = table.take(count)
    expect_count(table, len(rows), count)
    expect_end(table)
    separator = table.separator if len(cells) > 1 else None
    plain = "\n".join(rows).replace(separator or " ", " ").translate(str.maketrans("\t\u2212", " -", '"+'))
    plain = re.sub(r",(?!\d{3}\b)", ".", plain)  # `1,200` could hold thousands, and is refused.
    is_entry = re.compile(f" *+{' ++'.join(cells)} *+", re.ASCII).fullmatch
    faulty = np.array([not is_entry(row) for row in plain.split("\n")[:count]], bool)
    refuse_first(faulty, lambda k: f"line {lines[k]}: expected {len(cells)} numbers, found {quote(rows[k])}")
    return plain

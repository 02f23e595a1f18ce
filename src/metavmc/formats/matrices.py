"""Dense and sparse matrices, in memory and as text."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import (
    Entries,
    Reading,
    add_parallel,
    ask_type_of_diagonal,
    check_size,
    differ,
    refuse_first,
)
from metavmc.formats.names import typed_names
from metavmc.formats.numbers import is_number
from metavmc.formats.table import Row, Table, titles

Names = Sequence[Hashable] | None


def from_dense(matrix: NDArray[Any], reading: Reading, names: Names = None) -> Entries:
    epsilon = _checked_precision(matrix)
    check_size(len(matrix), np.count_nonzero(matrix) / 2)
    first, second = np.nonzero(matrix)
    given = matrix[first, second]
    reading.given = reading.given or given
    entries = Entries(len(matrix), first, second, values := given.astype(np.float64), names)
    if reading.type != "qubo" and (first < second).any() and (first > second).any():
        facing = matrix[second, first].astype(np.float64)
        refuse_first(
            differ(values, facing, epsilon),
            lambda k: (
                f"the entry {entries.place(k)} is {values[k]}, but its mirror image is {facing[k]}: "
                "a graph's matrix is symmetric or triangular; for a QUBO, give type qubo"
            ),
        )
        upper = first <= second
        entries = Entries(len(matrix), first[upper], second[upper], values[upper], names)
        reading.notes.append("The matrix is symmetric, so each pair counts once.")
    ask_type_of_diagonal(entries, reading, "the matrix")
    return entries


def from_sparse(matrix: Any, reading: Reading, names: Names = None) -> Entries:
    """Entries at one place add up, as SciPy defines them."""
    epsilon, listed = _checked_precision(matrix), matrix.tocoo()
    stored, reading.given = listed.data != 0, reading.given or listed.data
    first, second, values = listed.row[stored], listed.col[stored], listed.data[stored].astype(np.float64)
    entries = add_parallel(Entries(matrix.shape[0], first, second, values, names, epsilon=epsilon), reading)
    ask_type_of_diagonal(entries, reading, "the matrix")
    return entries


def _checked_precision(matrix: Any) -> float:
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InvalidInputError(f"a matrix must be square, but this one has the shape {matrix.shape}")
    if matrix.dtype.kind not in "biuf":
        raise InvalidInputError(f"a matrix must hold real numbers, but this one holds {matrix.dtype.name}")
    check_size(matrix.shape[0])
    return float(np.finfo(matrix.dtype).eps) if matrix.dtype.kind == "f" else 0.0


def row_names_start(rows: list[Row]) -> int | None:
    """The position of the header, if each row below it begins with another of its names."""
    for position, (_, _, header) in enumerate(rows[: len(titles(rows)) + 1][: len(rows) - 2]):
        below = rows[position + 1 :]
        size = len(below[0].cells) - 1
        # `1,2,3` above `2,3,5` and `3,1,4` is three edges, and `3 2` above two such rows is rudy.
        fits = len(header) == size > 2 or (len(header) in (size, size + 1) and not is_number(header[0]))
        names, firsts = set(map(_folded, header[-size:])), {_folded(row.cells[0]) for row in below}
        measured = any(is_number(name) and not name.isdigit() for name in names)
        listed = len(firsts & names) >= min(len(names), len(below))
        if fits and len(set(header[-size:])) == size > 1 and listed and not measured:
            return position
    return None


def read_text_matrix(text: str, reading: Reading) -> Entries:
    rows = (table := Table(text)).peek()
    named = (start := row_names_start(rows)) is not None
    table.skip(above := titles(rows) if start is None else rows[: start + 1], reading)
    if len(above) == len(rows) or (n := len(rows[len(above)].cells) - named) < 2:
        raise InvalidInputError(f"line {rows[-1].line if rows else 1}: expected a row of numbers")
    values, lines, names = table.read(n + named, named=[0] * named)
    matrix = values[:, named:]
    counts = any(np.array_equal(matrix[0], np.arange(n) + base) for base in (0, 1))
    if not named and len(matrix) == n + 1 and (counts or np.array_equal(matrix[1:], matrix[1:].T)):
        names, matrix = rows[len(above)].cells, matrix[1:]
        reading.notes.append(f"Line {lines[0]} numbers the columns.")
    elif not named and above and len(above[-1].cells) == len(set(above[-1].cells)) == n:
        names = above[-1].cells
    if len(matrix) != n:
        raise InvalidInputError(
            f"line {lines[-1]}: the file ends after {len(matrix):,} rows of {n:,} numbers, but a matrix is "
            "square; an edge list with more than three columns needs a header: source, target, weight"
        )
    if named:
        matrix = matrix[:, _column_order(above[-1], names, n)]
    refuse_first(~np.isfinite(matrix).all(axis=1), lambda k: f"line {lines[k - n]}: a number is not finite")
    return from_dense(matrix, reading, typed_names(names) if names else None)


def _folded(name: str) -> str:
    """Some headers are typed in capitals, and R calls the column of the row 1 `V1` or `X1`."""
    return re.sub(r"^[vx](?=\d+$)", "", name.casefold())


def _column_order(header: Row, names: list[str], n: int) -> list[int]:
    """The column of each row's name."""
    for spelling in (str, _folded):
        columns = {spelling(name): column for column, name in enumerate(header.cells[-n:])}
        if len(columns) == n and sorted(columns) == sorted(map(spelling, names)):
            return [columns[spelling(name)] for name in names]
    raise InvalidInputError(f"line {header.line}: rows and columns have different names")

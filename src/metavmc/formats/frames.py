"""The header that pandas writes for columns without names: `0,1,2`, which also reads as an edge."""

import numpy as np

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import Entries, Reading
from metavmc.formats.table import Row, Table, in_ascii

_COLUMNS = (["0", "1"], ["0", "1", "2"])
_MANY_ROWS = 10


def counts_columns(row: Row) -> bool:
    return row.cells in _COLUMNS or above_row_numbers(row)


def above_row_numbers(row: Row) -> bool:
    """`,0,1` is no edge, so it is always a header."""
    return not row.cells[0] and row.cells[1:] in _COLUMNS


def begins_with_header(text: str, entries: Entries, reading: Reading) -> bool:
    """Whether the first of `entries`, which hold every row of the text as an edge, is such a header."""
    if entries.lines is None or entries.names is None or str(entries.names[entries.second[0]]) != "1":
        return False
    rows = (table := Table(text)).peek()
    if len(rows) < 2 or rows[0].cells not in _COLUMNS or entries.lines[0] != rows[0].line:
        return False
    first, *below = rows
    names = entries.names
    ends = np.stack([entries.first, entries.second], axis=1)
    edge, others = ends[0], ends[1:]
    weights = [in_ascii(cell) for row in below for cell in row.cells[2:]]
    decimals = ["." in weight or "e" in weight for weight in weights]
    mirror = entries.values[1:][(others == edge[::-1]).all(axis=1)]
    apart = not np.isin(others, edge).any() and 2 not in names and "2" not in names
    signs = {
        "its vertices are unlike the others": apart and (isinstance(names[0], str) or len(names) < ends.size),
        "that pair is listed again": (others == edge).all(axis=1).any()
        or (reading.type != "qubo" and (mirror != entries.values[0]).any()),
        "every weight below it has decimals": all(decimals)
        and (len(weights) >= _MANY_ROWS or any(weight.endswith(".0") for weight in weights)),
    }
    if sign := next(filter(signs.get, signs), None):
        reading.notes.append(f"Line {first.line} numbers the columns and is no edge, since {sign}.")
        return True
    # A data frame writes a whole column with decimals or without, and by default no blanks between cells.
    mixed = any(decimals) and not all(decimals)
    if weights and table.separator and not mixed and not (mirror == entries.values[0]).any():
        raise InvalidInputError(
            f"line {first.line}: 0,1,2 could be an edge or the header that pandas writes for unnamed "
            "columns: put the line source,target,weight above it if it is an edge, or in its place if not"
        )
    reading.notes.append(f"Line {first.line} is taken as an edge, not as a header that numbers the columns.")
    return False

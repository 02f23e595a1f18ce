"""The formats that list numbered variables, one coefficient to a line."""

import re
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import (
    Entries,
    Indices,
    ProblemType,
    Reading,
    check_size,
    from_ids,
    whole_numbers,
)
from metavmc.formats.matrices import from_dense
from metavmc.formats.rows import MAX_LINES
from metavmc.formats.table import Row, Table
from metavmc.spec.base import MAX_PROBLEMS

VARTYPE = re.compile(r"(?im)^[ \t]*#.{0,40}?vartype[ \t]*[:=][ \t]*(spin|binary)")
BANNER = re.compile(r"(?im)^[ \t]*%{1,2}[ \t]*MatrixMarket\b(.*)")
_PROGRAM = re.compile(r"(?im)^[ \t]*p[ \t]+(qubo|edges?|col)[ \t]+\w+[ \t]+\d")
HEAD = 2**18
"""Headers are looked for in this many characters."""


def program_line(text: str) -> re.Match[str] | None:
    """The search is slow, so it stops soon after the head's last `p`."""
    last = max(text.rfind("p", 0, HEAD), text.rfind("P", 0, HEAD))
    return _PROGRAM.search(text, 0, last + 1000)


def read_rudy(text: str, reading: Reading) -> Entries:
    table = Table(text)
    table.skip_titles(reading)
    n, count = table.counts("n m")
    entries = _listed(table, n, count, base=1, widths=(3, 2))
    _expect_end(table)
    return entries


def read_biqmac(text: str, reading: Reading) -> Entries:
    return replace(read_rudy(text, reading), type="qubo", repeats="once", mirrored=True)


def read_orlib(text: str, reading: Reading) -> Entries:
    table = Table(text)
    table.skip_titles(reading)
    (count,) = table.counts("number_of_problems")
    if not 1 <= count <= MAX_PROBLEMS:
        raise InvalidInputError(f"line {table.line}: a file holds 1 to {MAX_PROBLEMS:,} problems")
    wanted = reading.choose(count)
    for position in range(count):  # All of them, since a lost line in one shifts those after it.
        n, terms = table.counts("n m")
        entries = _listed(table, n, terms, base=1)
        if position == wanted:
            chosen = entries
    _expect_end(table)
    return replace(chosen, type="qubo", sense="max", repeats="once", mirrored=True)


def read_qbsolv(text: str, reading: Reading) -> Entries:
    table = _at_program_line(text, reading)
    n, diagonals, couplers = table.counts("p qubo topology maxNodes nDiagonals nCouplers", skipped=3)
    entries = _listed(table, n, diagonals + couplers, base=0)
    _expect_end(table)
    if reading.sense is None and re.search(r"(?im)^c\b.*(beasley|or-?lib)", text[:HEAD]):
        raise InvalidInputError(
            "a file with a line 'p qubo' is minimised, but this one's comments name Beasley's OR-Library, "
            "whose problems are maximised: give sense, min or max"
        )
    return replace(entries, type="qubo")


def read_dimacs(text: str, reading: Reading) -> Entries:
    table = _at_program_line(text, reading)
    n, count = table.counts("p edge n lines", skipped=2)
    entries = _listed(table, n, MAX_LINES, base=1, widths=(2, 3), tag="e", exact=False)
    # Where each edge is listed both ways, headers count either the lines or the edges.
    if len(entries.values) != 2 * count:
        _expect_count(table, len(entries.values), count)
    return replace(entries, repeats="once")


def read_coo(text: str, reading: Reading) -> Entries:
    kind: ProblemType | None = reading.type if reading.type != "maxcut" else None
    if vartype := VARTYPE.search(text, 0, HEAD):
        kind = "ising" if vartype[1].lower() == "spin" else "qubo"
    if program_line(text):
        entries = read_qbsolv(text, reading)  # Its header tells whether the file is whole.
        return replace(entries, type=kind or "qubo", repeats="add")
    if kind is None:
        raise InvalidInputError("the file has no line '# vartype=SPIN' or 'BINARY': give type, ising or qubo")
    return replace(_by_id(Table(text, ("#", "%", "c")), reading), type=kind, repeats="add")


def read_latfile(text: str, reading: Reading) -> Entries:
    table = Table(text)
    table.skip_titles(reading)
    (n,) = table.counts("n")
    entries = _listed(table, n, MAX_LINES, base=0, exact=False)
    fields = np.count_nonzero(entries.first == entries.second)
    if fields != n:
        raise InvalidInputError(f"line {table.line}: the file ends with {fields} of {n} field lines 'i i h'")
    return replace(entries, type="ising")


def read_bonds(text: str, reading: Reading) -> Entries:
    entries = _by_id(Table(text), reading)
    reading.notes.append("The file's energy is H = -sum J s_i s_j, so its values were negated.")
    return replace(entries, values=-entries.values, type="ising")


def read_matrix_market(text: str, reading: Reading) -> Entries:
    if not (banner := BANNER.search(text, 0, HEAD)):
        raise InvalidInputError("line 1: expected the banner '%%MatrixMarket matrix ...'")
    line, words = text.count("\n", 0, banner.end()) + 1, " ".join(re.findall(r"[\w-]+", banner[1].lower()))
    if not re.fullmatch(
        r"matrix (coordinate|array) (real|double|integer|pattern) (general|symmetric)", words
    ):
        raise InvalidInputError(
            f"line {line}: expected a real, integer or pattern matrix, general or symmetric"
        )
    _, layout, number, symmetry = words.split()
    # The Network Repository comments the size line out, right below the banner. A real one has three cells.
    body = "\n" * (line - 1) + text[banner.end() :] if line > 1 else text
    table = Table(body)
    if number == "pattern" and [len(row.cells) for row in table.peek(1)] == [2]:
        table = Table(re.sub(r"(?m)^%+(?=([ \t]*\d+[ \t]+\d+[ \t]+\d+[ \t]*)$)", "", body, count=1))
    n, columns, *count = table.counts("rows columns entries" if layout == "coordinate" else "rows columns")
    if n != columns:
        raise InvalidInputError(f"line {table.line}: the matrix must be square, not {n} by {columns}")
    if count:
        entries = _listed(table, n, count[0], base=1, widths=(2,) if number == "pattern" else (3,))
        entries.matrix = True
    else:
        check_size(n, size := n * n if symmetry == "general" else n * (n + 1) // 2)
        (values,), _ = table.numbers(1, size)
        _expect_count(table, len(values), size)
        matrix = np.zeros((n, n))
        matrix.T[np.triu_indices(n, 0 if symmetry == "symmetric" else -n)] = values
        entries = from_dense(matrix, reading, range(1, n + 1))
    _expect_end(table)
    return replace(entries, repeats="once", mirrored=True) if symmetry == "symmetric" else entries


def _at_program_line(text: str, reading: Reading) -> Table:
    table = Table(text, ("c", "C", "#", "%"))

    def is_title(row: Row) -> bool:
        return row.cells[0].lower().split()[:1] != ["p"] and not row.numeric

    if all(map(is_title, table.peek(1))):
        titles = list(takewhile(is_title, rows := table.peek()))
        table.skip(titles if len(titles) < len(rows) else [], reading)
    return table


def _listed(
    table: Table,
    n: int,
    count: int,
    base: int,
    widths: tuple[int, ...] = (3,),
    tag: str = "",
    exact: bool = True,
) -> Entries:
    """`count` rows `i j value` with indices from `base`. The first row chooses among the `widths`."""
    check_size(n, count if exact else 0)
    found = [len(row.cells) - len(tag) for row in table.peek(1)]
    width = found[0] if found and found[0] in widths else widths[0]
    columns, lines = table.numbers(width, count, tag, ends=(0, 1))
    if exact:
        _expect_count(table, len(lines), count)
    first, second = (ends.astype(np.int32, copy=False) for ends in _ends(columns, lines, base, n - 1 + base))
    if base:
        first -= base
        second -= base
    values = columns[2] if width == 3 else np.ones(len(lines))
    return Entries(n, first, second, values, range(1, n + 1) if base else None, lines)


def _by_id(table: Table, reading: Reading) -> Entries:
    table.skip_titles(reading)
    columns, lines = table.numbers(3, ends=(0, 1))
    if not len(lines):
        raise InvalidInputError(f"line {table.line + 1}: the file ends where 'i j value' should follow")
    return from_ids(_ends(columns, lines, 0, 2**53 - 1), columns[2], lines)


def _ends(columns: list[NDArray[Any]], lines: Indices, lowest: int, highest: int) -> list[Indices]:
    if (ends := whole_numbers(columns[:2], lowest, highest)) is None:
        given = np.transpose(columns[:2])
        row, column = np.argwhere((given < lowest) | (given > highest) | (given != np.floor(given)))[0]
        raise InvalidInputError(
            f"line {lines[row]}: the index {given[row, column]:.15g} is not a whole number "
            f"from {lowest} to {highest}"
        )
    return ends


def _expect_count(table: Table, found: int, announced: int) -> None:
    if found != announced:
        cause = ": it may be cut off" if found < announced else ""
        raise InvalidInputError(
            f"line {table.line}: the file ends after {found:,} entries, but its header "
            f"announces {announced:,}{cause}"
        )


def _expect_end(table: Table) -> None:
    if extra := table.peek(1):
        raise InvalidInputError(f"line {extra[0].line}: the file goes on after all that its header announces")

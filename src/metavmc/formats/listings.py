"""The formats that list numbered variables, one coefficient to a line."""

import re
from dataclasses import replace

import numpy as np

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import (
    Entries,
    Floats,
    Indices,
    ProblemType,
    Reading,
    ask_format,
    check_size,
    refuse_first,
)
from metavmc.formats.numbers import is_number, to_floats
from metavmc.formats.table import COMMENT, MAX_LINES, Table, titles
from metavmc.spec.base import MAX_PROBLEMS
from metavmc.spec.problems import Sense
from metavmc.spec.terms import MAX_EXACT

HEAD = 2**18
"""Headers are looked for in this many characters."""
VARTYPE = re.compile(r"(?im)^[ \t]*#.{0,40}?vartype[ \t]*[:=][ \t]*(spin|binary)")
PROGRAM = re.compile(r"(?im)^[ \t]*p[ \t]+(qubo|edges?|col|tw|tdp|ds|cep)[ \t]+\w+[ \t]+\d")

_CONSTANT = re.compile(r"(?im)^[ \t]*[c#][ \t]*(scale|offset)[ \t]*[:=][ \t]*(\S+)[ \t]*$")
_SENSE = re.compile(r"(?im)^[ \t]*[c#][ \t]*sense[ \t]*[:=][ \t]*(min|max)")
_C_COMMENT = f"[cC]|{COMMENT}"


def read_rudy(text: str, reading: Reading) -> Entries:
    table = _below_titles(text, reading)
    n, count = table.counts("n m")
    entries = _listed(table, n, count, base=1, weights_optional=True)
    expect_end(table)
    diagonal = bool((entries.first == entries.second).any())
    like_qubo = reading.type == "qubo" if reading.type else diagonal or reading.named(".sparse", ".qubo")
    if reading.format is None and like_qubo and not (diagonal and reading.named(".sparse")):
        ask_format(
            "rudy for a graph, biqmac-sparse for Biq Mac's QUBO layout, which is minimised, "
            "or mqlib-qubo for MQLib's, which is maximised"
        )
    return entries


def read_biqmac(text: str, reading: Reading, sense: Sense = "min") -> Entries:
    """MQLib's layout is the same, and is maximised."""
    entries = replace(read_rudy(text, reading), type="qubo", sense=sense, repeats="once", mirrored=True)
    return _with_constants(entries, text, reading)


def read_orlib(text: str, reading: Reading) -> Entries:
    table = _below_titles(text, reading)
    (count,) = table.counts("number_of_problems")
    if not 1 <= count <= MAX_PROBLEMS:
        raise InvalidInputError(f"line {table.line}: a file holds 1 to {MAX_PROBLEMS:,} problems")
    wanted = reading.choose(count)
    for position in range(count):  # All of them, since a lost line in one shifts those after it.
        n, terms = table.counts("n m")
        entries = _listed(table, n, terms, base=1)
        if position == wanted:
            chosen = entries
    expect_end(table)
    return replace(chosen, type="qubo", sense="max", repeats="once", mirrored=True)


def read_qbsolv(text: str, reading: Reading) -> Entries:
    table = _below_titles(text, reading, _C_COMMENT)
    n, diagonals, couplers = table.counts("p qubo topology maxNodes nDiagonals nCouplers", skipped=3)
    entries = _listed(table, n, diagonals + couplers, base=0)
    expect_end(table)
    if reading.sense is None and re.search(r"(?im)^c\b.*(beasley|or-?lib)", text[:HEAD]):
        raise InvalidInputError(
            "a file with a line 'p qubo' is minimised, but this one's comments name Beasley's OR-Library, "
            "whose problems are maximised: give sense, min or max"
        )
    return _with_constants(replace(entries, type="qubo"), text, reading)


def read_dimacs(text: str, reading: Reading) -> Entries:
    if re.search(r"\n[ \t]*n[ \t]", text):
        if reading.type not in (None, "maxcut"):
            raise InvalidInputError(f"the lines 'n id value' have no meaning in type {reading.type}")
        reading.notes.append("The vertex weights 'n id value' were left out: no cut or colouring uses them.")
    table = _below_titles(re.sub(r"\n[ \t]*+[eE][ \t]", "\n", text), reading, rf"n\s+\d|{_C_COMMENT}")
    n, count = table.counts("p edge n lines", skipped=2)
    entries = _listed(table, n, None, base=1, weights_optional=True)
    if len(entries.values) != 2 * count:  # Where each edge is listed both ways, some headers count it once.
        expect_count(table, len(entries.values), count)
    return replace(entries, repeats="once")


def read_coo(text: str, reading: Reading) -> Entries:
    kind: ProblemType | None = reading.type if reading.type != "maxcut" else None
    if vartype := VARTYPE.search(text, 0, HEAD):
        kind = "ising" if vartype[1].lower() == "spin" else "qubo"
    if PROGRAM.search(text, 0, HEAD):  # That header tells whether the file is whole.
        return replace(read_qbsolv(text, reading), type=kind or "qubo", repeats="add")
    if kind is None:
        raise InvalidInputError("the file has no line '# vartype=SPIN' or 'BINARY': give type, ising or qubo")
    entries = by_id(*_below_titles(text, reading, _C_COMMENT).read(3)[:2])
    return _with_constants(replace(entries, type=kind, repeats="add"), text, reading)


def read_latfile(text: str, reading: Reading) -> Entries:
    table = _below_titles(text, reading)
    (n,) = table.counts("n")
    entries = _listed(table, n, None, base=0)
    if (fields := np.count_nonzero(entries.first == entries.second)) != n:
        raise InvalidInputError(f"line {table.line}: the file ends with {fields} of {n} field lines 'i i h'")
    return replace(entries, type="ising")


def read_bonds(text: str, reading: Reading) -> Entries:
    entries = by_id(*_below_titles(text, reading).read(3)[:2])
    reading.notes.append("The file's energy is H = -sum J s_i s_j, so its values were negated.")
    return replace(entries, values=-entries.values, type="ising")


def expect_count(table: Table, found: int, announced: int) -> None:
    if found != announced:
        cause = ": it may be cut off" if found < announced else ""
        raise InvalidInputError(
            f"line {table.line}: the file ends after {found:,} entries, but its header "
            f"announces {announced:,}{cause}"
        )


def expect_end(table: Table) -> None:
    if extra := table.peek(1):
        raise InvalidInputError(f"line {extra[0].line}: the file goes on after all that its header announces")


def _with_constants(entries: Entries, text: str, reading: Reading) -> Entries:
    """Comments may give the sense, and QUBOTools' `scale : a` and `offset : b` mean `a (sum + b)`."""
    if sense := _SENSE.search(text, 0, HEAD):
        entries = replace(entries, sense="max" if sense[1].lower() == "max" else "min")
    found = {name.lower(): value for name, value in _CONSTANT.findall(text, 0, HEAD) if is_number(value)}
    scale, offset = to_floats([found.get("scale", "1"), found.get("offset", "0")], None).tolist()
    if (scale, offset) == (1, 0):
        return entries
    reading.notes.append(f"By the file's comments, the objective is {scale:g} * (the sum + {offset:g}).")
    return replace(entries, values=scale * entries.values, offset=scale * offset + 0.0)


def _below_titles(text: str, reading: Reading, comment: str = COMMENT) -> Table:
    table = Table(text, comment)
    table.skip(titles(table.peek()), reading)
    return table


def _listed(table: Table, n: int, count: int | None, base: int, weights_optional: bool = False) -> Entries:
    """`count` rows `i j value`, or all that are left, with indices from `base`."""
    check_size(n, count or 0)
    width = 2 if weights_optional and any(len(row.cells) == 2 for row in table.peek(1)) else 3
    values, lines, _ = table.read(width, MAX_LINES if count is None else count)
    if count is not None:
        expect_count(table, len(lines), count)
    first, second = _indices(values, lines, base, n - 1 + base) - base
    return Entries(n, first, second, weights_of(values), range(1, n + 1) if base else None, lines)


def by_id(values: Floats, lines: Indices) -> Entries:
    """Rows `i j value` whose variables are the numbers that occur."""
    ids, ends = np.unique(_indices(values, lines, 0, MAX_EXACT - 1), return_inverse=True)
    first, second = ends.reshape(2, -1)
    return Entries(len(ids), first, second, weights_of(values), ids.tolist(), lines)


def weights_of(values: Floats) -> Floats:
    return values[:, 2] if values.shape[1] == 3 else np.ones(len(values))


def _indices(values: Floats, lines: Indices, lowest: int, highest: int) -> Indices:
    ends = values[:, :2]
    wrong = (ends < lowest) | (ends > highest) | (ends != np.floor(ends))
    cause = f"is not a whole number from {lowest} to {highest}"
    refuse_first(wrong, lambda k: f"line {lines[k // 2]}: the index {ends.flat[k]:.15g} {cause}")
    return ends.T.astype(np.int64, order="C")

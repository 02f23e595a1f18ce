"""With Arrow or without, a file gives the same problem or the same error."""

from unittest import mock

import numpy as np
import pytest

from metavmc.errors import MetaVMCError
from metavmc.formats import arrow, rows, table
from metavmc.formats.files import read_problem

EDGES = 240
LAYOUTS = {
    "rudy": ("rudy", f"999 {EDGES}\n", "{} {} {}"),
    "padded": ("orlib-bqp", f"1\n999 {EDGES}\n", " {} {} {} "),
    "tagged": ("dimacs-col", f"c a graph\np edge 999 {EDGES}\n", "e {} {}"),
    "long ids": ("ijJ-list", "", "1000000000{}\t1000000000{}\t{}"),
    "numbered": ("csv", "weight,source,target\n", "{2},{0},{1}"),
    "indented": ("csv", ",source,target,weight,,\n", ",{},{},{},,"),
    "named": ("csv", "source,target,label,weight\n", "u{0}, u{1},,{2}"),
    "unweighted": ("csv", "source,target\n", '"u,{}","u,{}"'),
    "blanks": ("csv", "", "u{} u{} {}"),
    "decimal commas": ("csv", "from;to;weight\n", '"Köln {}";"Köln {}";{}'),
}
ODD_CELLS = [
    "",
    "0x10",
    "1.5",
    "1,5",
    "1,500",
    "+7",
    "007",
    "1e2",
    "nan",
    "1_0",
    "9" * 20,
    "a\tb",
    '"5',
    ' "5"',
]
ODD_ROWS = ["", " ", "# note", ",,", ";;", "|,|", "7", "7 8 9 10", "7,8,9,10,11,12,13"]


@pytest.fixture(autouse=True)
def short_stretches(monkeypatch):
    for name, size in {"_FIRST_BLOCK": 50, "_BLOCK": 100, "_STRETCH": 700}.items():
        monkeypatch.setattr(rows, name, size)
    monkeypatch.setattr(table, "_WORTH_ARROW", 0)


def outcome(text, format, installed):
    with mock.patch.object(arrow, "installed", return_value=installed):
        try:
            return read_problem(text.encode(), format=format)
        except MetaVMCError as error:
            return str(error)


def listing(layout):
    weights = np.random.default_rng(0).uniform(1, 9, EDGES).round(2).astype(str)
    weights = np.char.replace(weights, ".", ",") if layout == "decimal commas" else weights
    return [[k % 97 + 1, k + 100, weight] for k, weight in enumerate(weights)]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("end", ["", "\n", "\n\n"])
def test_arrow_takes_all_rows_of_a_plain_file(layout, end):
    format, head, row = LAYOUTS[layout]
    text = head + "\n".join(row.format(*cells) for cells in listing(layout)) + end
    expected = outcome(text, format, installed=False)
    with mock.patch.object(np, "loadtxt", side_effect=AssertionError):
        assert outcome(text, format, installed=True) == expected
    assert len(expected.pairs) == EDGES


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_odd_cell_or_row_is_read_or_refused_alike(layout):
    format, head, row = LAYOUTS[layout]
    edges, rng = listing(layout), np.random.default_rng(1)
    lines = [row.format(*cells) for cells in edges]
    odd_cells = [row.format(*cells) for odd in ODD_CELLS for cells in ((odd, 900, 1), (1, 900, odd))]
    for odd in odd_cells + ODD_ROWS:
        at = rng.integers(100, EDGES)
        changed = [*lines[:at], odd, *lines[at + (odd in odd_cells) :]]
        for last in (changed[-1], row.format(2, 901, "1e200")):  # Its error shows the count of lines.
            text = head + "\n".join([*changed[:-1], last])
            assert outcome(text, format, True) == outcome(text, format, False), odd

"""Rows and cells, behind every line-based format.

NumPy parses a table. What it turns down is split row by row, which also finds the line of a fault.
"""

import csv
import re
from array import array
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress, count, takewhile
from operator import not_
from typing import Any, NamedTuple

import numpy as np

from metavmc.errors import InvalidInputError, TooLargeError
from metavmc.formats.entries import Floats, Indices, Reading, check_size, quote
from metavmc.formats.numbers import are_numbers, is_number, to_floats
from metavmc.spec.base import MAX_TERMS
from metavmc.spec.limits import limits

MAX_LINES, MAX_LINE, MAX_COLUMNS = 2 * MAX_TERMS, 2**20, 20_000
SAMPLE = 60
"""The layout of a file is told from this many rows."""
COMMENT = r"%|#(?!N/A|[A-Z/0]+[!?])"  # A spreadsheet's errors, such as #REF!, are no comments.

_BLOCK, _WORDS = 2**16, 100
_NUMBERS_AND_COMMENT = re.compile(r"([-+.,;\seE\d]++)(?<=\s)#\s")
_THOUSANDS_GAP = re.compile(r"(?<=\d)[\xa0\u2009\u202f](?=\d{3}\b)")
# Markup, `*Edges`, `p cnf 4 3`, `n 1 s`, `NODE_COORD_SECTION` and `offset = 5`.
_SYNTAX = re.compile(r"(?i)[{}]|^(<|[*\\]\w|p (\w+ ){,2}\d|[a-z] \d+ \w$|\w+_SECTION|offset\W+\d)")


class Row(NamedTuple):
    line: int
    text: str
    cells: list[str]

    @property
    def is_title(self) -> bool:
        """Whether the row is prose: mostly words, and without the syntax of a program's input."""
        words = " ".join(self.cells).split()[:_WORDS]
        numbers = list(map(is_number, words))
        return 2 * sum(numbers) <= len(words) and not all(numbers[:2]) and not _SYNTAX.search(" ".join(words))


class Table:
    """A cursor over the rows of a text, without its empty rows and comments."""

    def __init__(self, text: str, comment: str = COMMENT) -> None:
        self._text, self._line_count = text, text.count("\n")
        if self._line_count > MAX_LINES:
            raise TooLargeError(f"the file has more than the limit of {MAX_LINES:,} lines")
        self._left_out = re.compile(rf'(?m)^(?:[ \t]*+(?:{comment})|(?:[;,|"#%\x1a\ufeff]|[^\S\n])*+$)')
        self._start, self._next_line = 0, 1
        self._rows: list[str] = []
        self._lines = array("i")
        self.line = 0
        """The last line that was taken."""
        self._fill(SAMPLE)
        sample = self._rows[:SAMPLE]
        body = sample[len(sample) // 2 :] if len(sample) > 2 else sample  # Below any titles.
        self.separator = _separator(body)
        self._indent = self.separator if all(row[0] == self.separator for row in body) else ""

    def peek(self, most: int = SAMPLE) -> list[Row]:
        self._fill(most)
        rows = self._rows[:most]
        return list(map(Row, self._lines, rows, map(self._split, rows)))

    def comment_above(self, row: Row) -> Row | None:
        """The line before one of the first rows, without its sign, if it is a comment."""
        above = "".join(self._text[:_BLOCK].split("\n")[row.line - 2 : row.line - 1])
        text = above.lstrip("#% \t")
        return Row(row.line - 1, text, self._split(text)) if above.startswith(("#", "%")) else None

    def take(self, most: int = MAX_LINES) -> tuple[list[str], Indices]:
        """Up to `most` rows, and their lines."""
        if min(most, self._line_count) > limits().max_terms:  # Counting the rows takes no memory.
            left_out = sum(1 for _ in self._left_out.finditer(self._text))
            check_size(0, self._line_count - left_out - self.line)
        self._fill(most)
        rows, lines = self._rows[:most], np.array(self._lines[:most])
        del self._rows[:most], self._lines[:most]
        self.line = int(lines[-1]) if rows else self.line
        return rows, lines

    def skip(self, rows: Sequence[Row], reading: Reading) -> None:
        if rows:
            lines = f"Line {rows[0].line}" if len(rows) == 1 else f"Lines {rows[0].line} to {rows[-1].line}"
            reading.notes.append(f"{lines}: taken as a title or a header ({quote(rows[0].text.strip())}).")
        self.take(len(rows))

    def counts(self, layout: str, skipped: int = 0) -> list[int]:
        """The whole numbers of a header row such as `n m`, after its first `skipped` words."""
        if not (rows := self.peek(1)):
            raise InvalidInputError(f"line {self.line + 1}: the file ends where '{layout}' should follow")
        self.take(1)
        cells = " ".join(rows[0].cells).split("#")[0].split()
        found = [re.fullmatch(r"\+?(\d{1,18})([.,]0*)?", cell) for cell in cells[skipped:]]
        if len(cells) != len(layout.split()) or not all(found):
            raise InvalidInputError(f"line {self.line}: expected '{layout}', found {quote(' '.join(cells))}")
        return [int(number[1]) for number in found if number]

    def read(
        self, width: int, most: int = MAX_LINES, named: Sequence[int] = (), unused: Sequence[int] = ()
    ) -> tuple[Floats, Indices, list[str]]:
        """Up to `most` rows as numbers, the line of each, and the distinct names as they first occur.

        In the columns `named`, the numbers are positions among the names.
        """
        rows, lines = self.take(most)
        check_size(0, len(rows) * width // 3)
        numeric = [k for k in range(width) if k not in named and k not in unused]
        if rows and not self._indent and list(named) == sorted(named):
            # Between semicolons a point may mark thousands, which NumPy would not notice.
            if self.separator != ";" or "." not in self._text:
                with suppress(ValueError):
                    return self._load(rows, lines, width, named, unused, [])
            with suppress(ValueError):
                return self._load(rows, lines, width, named, unused, numeric)
        names: defaultdict[str, int] = defaultdict(count().__next__)
        fewest, positions, numbers = max([*named, *numeric]) + 1, [], []
        for row, line in zip(rows, lines, strict=True):
            if not fewest <= len(cells := self._split(row)) <= width:
                found = f"{len(cells)} in {quote(row.strip())}"
                raise InvalidInputError(f"line {line}: expected {width} values, found {found}")
            positions += [names[cells[k]] for k in named]
            numbers += [cells[k] for k in numeric]
        values = np.zeros((len(rows), width))
        values[:, list(named)] = np.reshape(positions, (len(rows), len(named)))
        floats = to_floats(numbers, self.separator, lambda k: lines[k // len(numeric)])
        values[:, numeric] = floats.reshape(len(rows), len(numeric))
        return values, lines, list(names)

    def _load(
        self,
        rows: list[str],
        lines: Indices,
        width: int,
        named: Sequence[int],
        unused: Sequence[int],
        local: list[int],
    ) -> tuple[Floats, Indices, list[str]]:
        """`read`, by NumPy. The columns `local` hold numbers that it cannot parse, such as `2,5`."""
        names: defaultdict[str, int] = defaultdict(count().__next__)
        numbers: defaultdict[str, int] = defaultdict(count().__next__)
        converters: Any = dict.fromkeys(unused, len) | dict.fromkeys(named, names.__getitem__)
        converters |= dict.fromkeys(local, numbers.__getitem__)
        values = np.loadtxt(rows, float, None, self.separator, converters, quotechar='"', ndmin=2)
        if values.shape != (len(rows), width) or '"' in "".join(names):
            raise ValueError("the rows need splitting one by one")
        values[:, local] = to_floats(list(numbers), self.separator)[values[:, local].astype(int)]
        return values, lines, list(map(str.strip, names))

    def _fill(self, wanted: int) -> None:
        """Split the text a block at a time, so that a look at its first rows costs little."""
        while len(self._rows) < wanted and self._start < len(self._text):
            end = self._text.find("\n", self._start + _BLOCK)
            end = len(self._text) if end < 0 else end
            rows = self._text[self._start : end].split("\n")
            kept = list(map(not_, map(self._left_out.match, rows)))
            self._rows += compress(rows, kept)
            self._lines.extend(compress(count(self._next_line), kept))
            self._start, self._next_line = end + 1, self._next_line + len(rows)
            if len(rows[-1]) > MAX_LINE:
                raise TooLargeError(f"line {self._next_line - 1} is longer than {MAX_LINE:,} characters")

    def _split(self, row: str) -> list[str]:
        """The cells of a row, without the empty ones that spreadsheets pad it with."""
        row = row.lstrip(self._indent)
        if "#" in row and (commented := _NUMBERS_AND_COMMENT.match(row)):
            row = commented[1]
        if self.separator is None and " " in row:
            row = _THOUSANDS_GAP.sub("'", row).replace("\t", " ").strip()
        cells = row.split(self.separator)
        if self.separator == "\t" and " " in row and not are_numbers(cells) and are_numbers(row.split()):
            return row.split()
        if '"' in row:
            with suppress(csv.Error):
                quoted = row if self.separator else row.replace("\t", " ")
                cells = next(csv.reader([quoted], delimiter=self.separator or " ", skipinitialspace=True))
        if len(cells) > MAX_COLUMNS:
            raise TooLargeError(f"a row has more than the limit of {MAX_COLUMNS:,} columns")
        cells = list(map(str.strip, cells))
        while len(cells) > 1 and not cells[-1]:
            cells.pop()
        return cells


def titles(rows: list[Row]) -> list[Row]:
    return list(takewhile(lambda row: row.is_title, rows))


def _separator(rows: list[str]) -> str | None:
    """The separator that most rows hold, or None for blanks. One that sets a number apart comes first."""
    rows = [re.sub(r'"[^"]*"', "0", _THOUSANDS_GAP.sub("", row)).strip() for row in rows]

    def spaced(row: str) -> bool:  # Such as `1 2 0,5` and `a b 0,5`, where a comma is no separator.
        words = row.split()
        named = len(words) == 3 and is_number(words[2]) and not re.search(r"[\t;,|]", row.rpartition(" ")[0])
        grouped = "\t" in row and are_numbers(row.split("\t")[:_WORDS])
        return " " in row and not grouped and (named or are_numbers(words[:_WORDS]))

    def ends_in_numbers(mark: str) -> bool:
        lasts = (row.rstrip(mark).rpartition(mark)[2].strip() for row in rows)
        return all(row.count(mark) > 1 for row in rows) and are_numbers(lasts)

    held = [mark for mark in ";\t|," if 2 * sum(mark in row for row in rows) > len(rows)]
    if not held or all(map(spaced, rows)):
        return None
    # Names can hold these two, as in `sp|P1,sp|P2,5`.
    return next(filter(ends_in_numbers, held), held[0]) if held[0] in ";|" else held[0]

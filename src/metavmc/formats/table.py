"""The one reader of rows and cells, behind every line-based format.

It takes the text a block at a time, so memory follows the arrays and not the count of lines. A block of
plain numbers goes to NumPy's parser. Any other goes cell by cell, which also finds the line of a fault.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from metavmc.errors import InvalidInputError, TooLargeError
from metavmc.formats.entries import Floats, Indices, Reading, check_size, quote
from metavmc.formats.names import Numbering
from metavmc.spec.base import MAX_TERMS

MAX_LINE = 2**20
MAX_COLUMNS = 20_000
MAX_LINES = 2 * MAX_TERMS
SAMPLE = 60
"""The layout of a file is told from this many rows."""

_BLOCK = 2**16
_EMPTY = ';,|"#%\x1a\ufeff' + "".join(filter(str.isspace, map(chr, range(0x3001))))
_EMPTY_ROW = re.compile(f"\n[{_EMPTY}]*?\n")
_CELL_ERRORS = ("#N/A", "#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!")  # A spreadsheet's, no comments.
_NUMBER = re.compile(r"[-+\u2212]?(\d++(\.\d*+|,\d++)?|[.,]\d++)([eE][-+]?\d+)?")
_NUMBERS_AND_COMMENT = re.compile(r"([-+.,;\seE\d]++)(?<=\s)#\s")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def in_ascii(numbers: str) -> str:
    """Numbers as Python reads them: with a decimal point and a plain minus."""
    return numbers.replace(",", ".").replace("\u2212", "-")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def numeric(self) -> bool:
        """Whether this is a row of numbers, perhaps a damaged one, and not a title."""
        numbers = list(map(is_number, self.cells))
        return all(numbers[:2]) or 2 * sum(numbers) > len(numbers)


class Table:
    """A cursor over the rows of a text, without its empty rows and comments."""

    def __init__(self, text: str, comments: tuple[str, ...] = ("#", "%")) -> None:
        self._blocks = _blocks(text, comments)
        self._rows: list[str] = []
        self._lines: Indices = np.empty(0, np.int32)
        self.line = 0
        """The last line that was taken."""
        self._marks: dict[str, tuple[int, str]] = {}
        self._may_be_grouped = True
        self._fill(SAMPLE)
        sample = self._rows[:SAMPLE]
        body = sample[len(sample) // 2 :] if len(sample) > 2 else sample  # Below any titles.
        self.separator = _separator(body)
        self._indented = all(row.startswith(self.separator or " ") for row in body)

    def peek(self, most: int = SAMPLE) -> list[Row]:
        self._fill(most)
        return list(map(Row, self._lines[:most].tolist(), map(self._split, self._rows[:most])))

    def skip(self, rows: Sequence[Row], reading: Reading | None = None) -> None:
        """Pass rows that were peeked at. With `reading`, note that they were left out."""
        if rows and reading:
            shown = quote(" ".join(rows[0].cells).strip())
            lines = f"Line {rows[0].line}" if len(rows) == 1 else f"Lines {rows[0].line} to {rows[-1].line}"
            reading.notes.append(f"{lines}: taken as a title or a header ({shown}).")
        self._pop(len(rows))

    def skip_titles(self, reading: Reading | None = None) -> None:
        self.skip(list(takewhile(lambda row: not row.numeric, self.peek())), reading)

    def counts(self, layout: str, skipped: int = 0) -> list[int]:
        """The whole numbers of a header row such as `n m`, after its first `skipped` words."""
        if not (rows := self.peek(1)):
            raise InvalidInputError(f"line {self.line + 1}: the file ends where '{layout}' should follow")
        self.skip(rows)
        cells = " ".join(rows[0].cells).split("#")[0].split()
        found = [re.fullmatch(r"\+?(\d{1,18})([.,]0*)?", cell) for cell in cells[skipped:]]
        if len(cells) != len(layout.split()) or not all(found):
            raise InvalidInputError(f"line {self.line}: expected '{layout}', found {quote(' '.join(cells))}")
        return [int(number[1]) for number in found if number]

    def numbers(self, width: int, most: int = MAX_LINES, tag: str = "") -> tuple[Floats, Indices]:
        """Up to `most` rows of numbers, and their lines. Each row may have to begin with a letter, `tag`."""
        parts, numbered, total = [np.empty((0, width))], [self._lines[:0]], 0
        for rows, lines in self._take(most):
            if tag:
                rows = [row.lstrip().removeprefix(tag).lstrip(_EMPTY) or row for row in rows]
            part = None
            # In a file with semicolons a point may mark thousands, so `floats` has to see it.
            if self.separator != ";":
                with suppress(ValueError):
                    part = np.loadtxt(rows, delimiter=self.separator, comments=None, ndmin=2)
            if part is None or part.shape != (len(rows), width):
                cells = self._cells(
                    [row.replace("\t#", " #").partition(" #")[0] for row in rows], lines, width, width
                )
                part = self._floats(cells, lines)
            elif "." not in self._marks and (fractions := part > np.floor(part)).any():
                self._marks["."] = lines[int(fractions.argmax()) // width], ""
            parts.append(part.reshape(-1, width))
            numbered.append(lines)
            check_size(0, total := total + part.size // 3)
        self._check_marks()
        return np.concatenate(parts), np.concatenate(numbered)

    def named_rows(
        self, width: int, named: Sequence[int], numeric: Sequence[int]
    ) -> tuple[list[str], Indices, Floats, Indices]:
        """The distinct names in the columns `named`, their positions, the `numeric` columns and the lines."""
        names, values, numbered, total = Numbering(), [], [], 0
        for rows, lines in self._take(MAX_LINES):
            cells = self._cells(rows, lines, max([*named, *numeric]) + 1, width)
            names.add(_columns(cells, width, named))
            values.append(self._floats(_columns(cells, width, numeric), lines).reshape(len(rows), -1))
            numbered.append(lines)
            check_size(0, total := total + len(cells) // 3)
        if not values:
            raise InvalidInputError(f"line {self.line + 1}: the file ends before its first row of data")
        self._check_marks()
        distinct, positions = names.finish()
        return distinct, positions.reshape(-1, len(named)), np.concatenate(values), np.concatenate(numbered)

    def _fill(self, wanted: int) -> None:
        while len(self._rows) < wanted and (block := next(self._blocks, None)):
            self._rows += block[0]
            self._lines = np.append(self._lines, block[1])

    def _pop(self, most: int) -> tuple[list[str], Indices]:
        rows, lines = self._rows[:most], self._lines[:most]
        self._rows, self._lines = self._rows[most:], self._lines[most:]
        self.line = int(lines[-1]) if rows else self.line
        return rows, lines

    def _take(self, most: int) -> Iterator[tuple[list[str], Indices]]:
        while most and self.peek(1):
            rows, lines = self._pop(most)
            most -= len(rows)
            yield rows, lines

    def _split(self, row: str) -> list[str]:
        """The cells of a row, without the empty ones that spreadsheets pad it with."""
        row = row.lstrip(self.separator) if self._indented else row
        row = commented[1] if (commented := _NUMBERS_AND_COMMENT.match(row)) else row
        if self.separator == "\t" and " " in row and all(map(is_number, row.split())):
            return row.split()
        cells = row.split(self.separator)
        if '"' in row:
            quoted = row if self.separator else row.replace("\t", " ")
            with suppress(csv.Error):
                cells = next(csv.reader([quoted], delimiter=self.separator or " ", skipinitialspace=True))
        if len(cells) > MAX_COLUMNS:
            raise TooLargeError(f"a row has more than the limit of {MAX_COLUMNS:,} columns")
        cells = list(map(str.strip, cells))
        while len(cells) > 1 and not cells[-1]:
            cells.pop()
        return cells

    def _cells(self, rows: list[str], lines: Indices, fewest: int, width: int) -> list[str]:
        """The cells of all rows in one list, `width` to a row. Rows need at least `fewest`."""
        if not (self._indented and self.separator):
            with suppress(ValueError):
                plain = np.loadtxt(rows, object, None, self.separator, quotechar='"', ndmin=2)
                found = list(map(str.strip, plain.ravel().tolist()))
                if plain.shape == (len(rows), width) and '"' not in "".join(found):
                    return found
        cells: list[str] = []
        for row, line in zip(rows, lines, strict=True):
            if not fewest <= len(split := self._split(row)) <= width:
                raise InvalidInputError(
                    f"line {line}: expected {width} values, found {len(split)} in {quote(row.strip())}"
                )
            cells += split + [""] * (width - len(split))
        return cells

    def _floats(self, cells: list[str], lines: Indices) -> Floats:
        text, width = "\n".join(cells), len(cells) // len(lines)
        for mark in ".,":
            if mark in text and mark not in self._marks:
                position = text.count("\n", 0, text.index(mark))
                self._marks[mark] = lines[position // width], cells[position]
        if self._may_be_grouped and ("." in text or "," in text):
            self._may_be_grouped = all(_GROUPED.fullmatch(c) for c in cells if "." in c or "," in c)
        if "_" not in text:  # Python would read 1_000.
            with suppress(ValueError):
                plain = in_ascii(text).split("\n") if cells else []
                return np.array(plain, np.float64)
        position = next(k for k, cell in enumerate(cells) if not is_number(cell))
        raise InvalidInputError(f"line {lines[position // width]}: {quote(cells[position])} is not a number")

    def _check_marks(self) -> None:
        """Refuse numbers in which a point or a comma could mark thousands."""
        if len(self._marks) == 2:
            raise InvalidInputError(
                f"line {self._marks[','][0]} has a number with a comma and line {self._marks['.'][0]} one "
                "with a point: use one decimal mark, and no separator for thousands"
            )
        unusual = self._marks.get("." if self.separator == ";" else ",")
        if unusual and self._may_be_grouped:
            raise InvalidInputError(
                f"line {unusual[0]}: {quote(unusual[1])} could hold decimals or thousands: write it "
                "without a separator for thousands, or with a fourth decimal"
            )


def _columns(cells: list[str], width: int, columns: Sequence[int]) -> list[str]:
    """The chosen columns, still row after row."""
    chosen = [""] * (len(cells) // width * len(columns))
    for position, column in enumerate(columns):
        chosen[position :: len(columns)] = cells[column::width]
    return chosen


def _blocks(text: str, comments: tuple[str, ...]) -> Iterator[tuple[list[str], Indices]]:
    if len(text) > MAX_LINES and text.count("\n") > MAX_LINES:
        raise TooLargeError(f"the file has more than the limit of {MAX_LINES:,} lines")
    start, line = 0, 1
    while start < len(text):
        end = text.find("\n", start + _BLOCK)
        end = len(text) if end < 0 else end
        block = text[start:end]
        rows = block.split("\n")
        if len(rows[-1]) > MAX_LINE:
            raise TooLargeError(f"line {line + len(rows) - 1} is longer than {MAX_LINE:,} characters")
        lines = np.arange(line, line + len(rows), dtype=np.int32)
        start, line = end + 1, line + len(rows)
        if block.isspace():
            continue
        if any(comment[0] in block for comment in comments) or _has_empty_row(f"\n{block}\n"):
            kept = [
                k
                for k, row in enumerate(map(str.lstrip, rows))
                if row.strip(_EMPTY) and (not row.startswith(comments) or row.startswith(_CELL_ERRORS))
            ]
            rows, lines = [rows[k] for k in kept], lines[kept]
        yield rows, lines


def _has_empty_row(block: str) -> bool:
    """The search is slow, and needless where each row begins with a letter or a digit."""
    codes = np.frombuffer(block.encode(), np.uint8)
    starts = codes[1:].take(np.flatnonzero(codes[:-1] == ord("\n")))
    return not starts.tobytes().isalnum() and _EMPTY_ROW.search(block) is not None


def _separator(rows: list[str]) -> str | None:
    """The separator that most rows hold, or None for blanks. One that sets a number apart comes first."""
    rows = [re.sub(r'"[^"]*"', "0", row).strip() for row in rows]

    def spaced(row: str) -> bool:  # Such as `1 2 0,5` and `a b 0,5`, where a comma is no separator.
        words = row.split()
        named = len(words) == 3 and is_number(words[2]) and not re.search(r"[\t;,|]", row.rpartition(" ")[0])
        return " " in row and (named or all(map(is_number, words)))

    if all(map(spaced, rows)):
        return None
    held = [mark for mark in ";\t|," if 2 * sum(mark in row for row in rows) > len(rows)]

    def ends_in_numbers(mark: str) -> bool:
        return all(
            row.count(mark) > 1 and is_number(row.rstrip(mark).rpartition(mark)[2].strip()) for row in rows
        )

    if held and held[0] in ";|":  # Names can hold these two, as in `sp|P1,sp|P2,5`.
        return next(filter(ends_in_numbers, held), held[0])
    return held[0] if held else None

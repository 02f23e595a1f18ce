"""The one reader of rows and cells, behind every line-based format.

A long stretch of like rows goes to Arrow's parser, and a block of plain numbers to NumPy's. Any other
goes cell by cell, which also finds the line of a fault.
"""

import csv
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metavmc.errors import InvalidInputError, TooLargeError
from metavmc.formats import arrow
from metavmc.formats.entries import Floats, Indices, Reading, check_size, quote
from metavmc.formats.names import numbered
from metavmc.formats.rows import EMPTY, MAX_LINES, Rows, has_empty_row

MAX_COLUMNS = 20_000
SAMPLE = 60
"""The layout of a file is told from this many rows."""

_WORTH_ARROW, _ARROW_COLUMNS = 2**12, 64
_QUOTED = re.compile(r'"[^"]*"')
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
        self._rows = Rows(text, comments)
        self._marks: dict[str, tuple[int, str]] = {}
        self._may_be_grouped = True
        self._rows.fill(SAMPLE)
        sample = self._rows.waiting[:SAMPLE]
        body = sample[len(sample) // 2 :] if len(sample) > 2 else sample  # Below any titles.
        self.separator = _separator(body)
        self._indented = all(row.startswith(self.separator or " ") for row in body)

    @property
    def line(self) -> int:
        """The last line that was taken."""
        return self._rows.line

    def peek(self, most: int = SAMPLE) -> list[Row]:
        rows = self._rows
        rows.fill(most)
        return list(map(Row, rows.lines[:most].tolist(), map(self._split, rows.waiting[:most])))

    def skip(self, rows: Sequence[Row], reading: Reading | None = None) -> None:
        """Pass rows that were peeked at. With `reading`, note that they were left out."""
        if rows and reading:
            shown = quote(" ".join(rows[0].cells).strip())
            lines = f"Line {rows[0].line}" if len(rows) == 1 else f"Lines {rows[0].line} to {rows[-1].line}"
            reading.notes.append(f"{lines}: taken as a title or a header ({shown}).")
        self._rows.pop(len(rows))

    def skip_titles(self, reading: Reading | None = None) -> None:
        if not all(row.numeric for row in self.peek(1)):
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

    def numbers(
        self, width: int, most: int = MAX_LINES, tag: str = "", ends: Sequence[int] = ()
    ) -> tuple[list[NDArray[Any]], Indices]:
        """The columns of up to `most` rows of numbers, and their lines.

        Each row may begin with a letter, `tag`. The columns `ends` are floats or, more quickly, integers.
        """
        kinds = ["int32" if column in ends else "float64" for column in range(width)]
        blocks, lines = self._read(kinds, most, tag, partial(self._numbers, width, tag))
        return [_joined(blocks, column) for column in range(width)], lines

    def matrix(self, width: int) -> tuple[Floats, Indices]:
        """All rows of numbers, and their lines."""
        blocks, lines = self._read([""] * width, MAX_LINES, "", partial(self._numbers, width, ""))
        return np.concatenate([block.T for block in blocks]), lines

    def named_rows(
        self, width: int, named: Sequence[int], numeric: Sequence[int]
    ) -> tuple[list[str], Indices, list[Floats], Indices]:
        """The distinct names in the columns `named`, their positions, the `numeric` columns and the lines."""

        def by_cell(rows: list[str], lines: Indices) -> list[Any]:
            cells = self._cells(rows, lines, max([*named, *numeric]) + 1, width)
            values = self._floats(_columns(cells, width, numeric), lines).reshape(len(rows), -1)
            floats = dict(zip(numeric, values.T, strict=True))
            return [
                list(map(sys.intern, cells[k::width])) if k in named else floats.get(k) for k in range(width)
            ]

        kinds = ["string" if k in named else "float64" if k in numeric else "binary" for k in range(width)]
        blocks, lines = self._read(kinds, MAX_LINES, "", by_cell)
        if not blocks:
            raise InvalidInputError(f"line {self.line + 1}: the file ends before its first row of data")
        names, positions = numbered([[block[k] for k in named] for block in blocks])
        return names, positions, [_joined(blocks, k) for k in numeric], lines

    def _read(
        self, kinds: list[str], most: int, tag: str, by_cell: Callable[[list[str], Indices], Any]
    ) -> tuple[list[Any], Indices]:
        """Blocks of up to `most` rows in all, each by column, and their lines. Arrow needs the `kinds`."""
        blocks, lines, total = [], [self._rows.lines[:0]], 0
        while total < most and self._rows.fill(1):
            if not (found := self._stretch(kinds, most - total, tag)):
                rows, at = self._rows.pop(most - total)
                found = by_cell(rows, at), at
            blocks.append(found[0])
            lines.append(found[1])
            total += len(found[1])
            check_size(0, total * len(kinds) // 3)
        self._check_marks()
        return blocks, np.concatenate(lines)

    def _stretch(self, kinds: list[str], most: int, tag: str) -> tuple[list[Any], Indices] | None:
        """Many rows at once, if they are laid out as the first is, and Arrow reads them as we would."""
        rows, delimiter = self._rows, self.separator or " "
        suited = (
            arrow.installed() and all(kinds) and len(kinds) <= _ARROW_COLUMNS and len(rows.waiting) <= most
        )
        block = rows.offer() if suited else None
        plain = "string" not in kinds and self.separator != ";"  # NumPy is as quick on a short one.
        if block is None or len(block) < _WORTH_ARROW * (8 if plain else 1):
            return None
        first, blank = _QUOTED.sub("0", rows.waiting[0]), self.separator is None
        indent = len(first) - len(first.lstrip(delimiter)) if blank or self._indented else 0
        before, cells = ["null"] * indent + ["bool"] * len(tag), first.split(delimiter)
        if not 0 <= (after := len(cells) - len(before) - len(kinds)) <= _ARROW_COLUMNS - indent:
            return None
        if "string" in kinds and (rows.may_hold_comment(block) or (blank and not _only_blanks(block))):
            return None
        if "string" in kinds and "float64" not in kinds and has_empty_row(block.removesuffix("\n")):
            return None
        if "int32" in kinds:
            hexadecimal = "x" in block or "X" in block  # Arrow would read 0x10 as an integer.
            kinds = [
                "float64" if kind != "int32" or hexadecimal or not cell.strip().isdigit()
                else "int32" if len(cell) < 9 else "int64"
                for kind, cell in zip(kinds, cells[len(before) :], strict=False)
            ]  # fmt: skip
        if not (mark := self._decimal_mark(block, kinds)):
            return None
        table = arrow.parse(block, before + kinds + ["null"] * after, delimiter, mark, tag)
        if table is None or len(table) > most:
            return None
        columns, lines = table.columns[len(before) :], rows.accept(len(table))
        for k, kind in enumerate(kinds):
            if kind not in ("string", "binary"):
                columns[k] = arrow.arrays(columns[k], kind)
        if mark not in self._marks and mark in block:
            at = lines
            for floats in zip(*compress(columns, map("float64".__eq__, kinds)), strict=True):
                if mark not in self._marks:
                    self._note_point(np.transpose(floats), at)
                at = at[len(floats[0]) :]
        return columns, lines

    def _decimal_mark(self, block: str, kinds: list[str]) -> str | None:
        """That of the block, or None while it could mark thousands, which only `_floats` can tell."""
        if self._may_be_grouped and (self.separator == ";" or (self.separator != "," and "," in block)):
            for line, cells in self.peek(min(8, len(self._rows.waiting))):
                numbers = [cell for cell, kind in zip(cells, kinds, strict=False) if kind == "float64"]
                if all(map(is_number, numbers)):
                    self._floats(numbers, np.array([line]))
        mark = "," if "," in self._marks and self.separator != "," else "."
        doubtful = self._may_be_grouped and (mark == "," or self.separator == ";")
        return None if doubtful and mark in block else mark

    def _numbers(self, width: int, tag: str, rows: list[str], lines: Indices) -> Floats:
        """By column."""
        if tag:
            rows = [row.lstrip().removeprefix(tag).lstrip(EMPTY) or row for row in rows]
        # In a file with semicolons a point may mark thousands, so `_floats` has to see it.
        if self.separator != ";":
            with suppress(ValueError):
                plain = np.loadtxt(rows, delimiter=self.separator, comments=None, ndmin=2)
                if plain.shape == (len(rows), width):
                    self._note_point(plain, lines)
                    return plain.T
        rows = [row.replace("\t#", " #").partition(" #")[0] for row in rows]
        return self._floats(self._cells(rows, lines, width, width), lines).reshape(-1, width).T

    def _note_point(self, rows: Floats, lines: Indices) -> None:
        if "." not in self._marks and (fractions := rows > np.floor(rows)).any():
            self._marks["."] = lines[int(fractions.argmax()) // rows.shape[1]], ""

    def _split(self, row: str) -> list[str]:
        """The cells of a row, without the empty ones that spreadsheets pad it with."""
        row = row.lstrip(self.separator) if self._indented else row
        if "#" in row and (commented := _NUMBERS_AND_COMMENT.match(row)):
            row = commented[1]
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


def _joined(blocks: list[Any], column: int) -> NDArray[Any]:
    """One column of all the blocks. Arrow's blocks hold it as a list of pieces."""
    pieces: list[Any] = []
    for block in blocks:
        pieces += block[column] if isinstance(block[column], list) else [block[column]]
    return np.concatenate(pieces or [np.empty(0)])


def _only_blanks(block: str) -> bool:
    """Whether the block holds no other white space that would end a name."""
    return block.isascii() and not any(space in block for space in "\t\v\f\x1c\x1d\x1e\x1f")


def _separator(rows: list[str]) -> str | None:
    """The separator that most rows hold, or None for blanks. One that sets a number apart comes first."""
    if not re.search(r"[\t;,|]", "".join(rows)):
        return None
    rows = [_QUOTED.sub("0", row).strip() for row in rows]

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

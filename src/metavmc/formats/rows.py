"""A text as a queue of numbered rows, without its empty rows and comments."""

import re

import numpy as np

from metavmc.errors import TooLargeError
from metavmc.formats.entries import Indices
from metavmc.spec.base import MAX_TERMS

MAX_LINE = 2**20
MAX_LINES = 2 * MAX_TERMS
EMPTY = ';,|"#%\x1a\ufeff' + "".join(filter(str.isspace, map(chr, range(0x3001))))

_FIRST_BLOCK, _BLOCK, _STRETCH = 2**10, 2**16, 2**22
_EMPTY_ROW = re.compile(f"\n[{EMPTY}]*?\n")
_CELL_ERRORS = ("#N/A", "#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!")  # A spreadsheet's, no comments.


class Rows:
    """It splits a block at a time, so memory does not follow the count of lines."""

    def __init__(self, text: str, comments: tuple[str, ...]) -> None:
        self.waiting: list[str] = []
        self.lines: Indices = np.empty(0, np.int32)
        self.line = 0
        """The last line that was taken."""
        self._text, self._comments = text, comments
        self._start, self._next_line = 0, 1
        self._block, self._stretch, self._offered = _FIRST_BLOCK, _STRETCH, 0
        self._end = len(text) - len(tail := text[-100:]) + len(tail.rstrip("\n"))
        self._may_be_too_long = len(text) > MAX_LINES

    def fill(self, wanted: int) -> bool:
        """Have this many rows waiting, or all that are left. Whether there are any."""
        while len(self.waiting) < wanted and self._start < self._end:
            self._split_block()
        return bool(self.waiting)

    def pop(self, most: int) -> tuple[list[str], Indices]:
        rows, lines = self.waiting[:most], self.lines[:most]
        self.waiting, self.lines = self.waiting[most:], self.lines[most:]
        self.line = int(lines[-1]) if rows else self.line
        return rows, lines

    def offer(self) -> str | None:
        """The waiting rows and a long stretch after them, unsplit. No stretch is offered twice."""
        if self._start < self._offered or self._offered > self._end:
            return None
        self._offered = self._after(self._stretch)
        self._stretch = self._block = _BLOCK  # Unless this one is accepted, so that an odd row costs little.
        return "\n".join([*self.waiting, self._text[self._start : min(self._offered, self._end)]])

    def accept(self, count: int) -> Indices:
        """Pass what was offered, in which each of `count` lines was a row. Gives their numbers."""
        beyond = self._next_line + count - len(self.waiting)
        lines = np.arange(beyond - count, beyond, dtype=np.int32)
        _, split = self.pop(count)
        lines[: len(split)] = split
        self._stretch = min(_STRETCH, 8 * max(_BLOCK, self._offered - self._start))
        self._start, self._next_line, self._block, self.line = self._offered, beyond, 0, int(lines[-1])
        return lines

    def may_hold_comment(self, block: str) -> bool:
        return any(comment[0] in block for comment in self._comments)

    def _after(self, size: int) -> int:
        """The start of the first line that lies more than `size` ahead."""
        end = self._text.find("\n", self._start + size, self._end)
        return (self._end if end < 0 else end) + 1

    def _split_block(self) -> None:
        if self._may_be_too_long and self._block == _BLOCK:  # Counting is worth it before a slow read only.
            self._may_be_too_long = False
            if self._text.count("\n") > MAX_LINES:
                raise TooLargeError(f"the file has more than the limit of {MAX_LINES:,} lines")
        after = self._after(self._block)
        block, self._start = self._text[self._start : after - 1], after
        self._block = min(_BLOCK, max(_FIRST_BLOCK, 2 * self._block))
        rows = block.split("\n")
        lines = np.arange(self._next_line, self._next_line + len(rows), dtype=np.int32)
        self._next_line += len(rows)
        if len(rows[-1]) > MAX_LINE:
            raise TooLargeError(f"line {lines[-1]} is longer than {MAX_LINE:,} characters")
        if block.isspace():
            return
        if self.may_hold_comment(block) or has_empty_row(block):
            kept = [
                k
                for k, row in enumerate(map(str.lstrip, rows))
                if row.strip(EMPTY) and (not row.startswith(self._comments) or row.startswith(_CELL_ERRORS))
            ]
            rows, lines = [rows[k] for k in kept], lines[kept]
        self.waiting += rows
        self.lines = np.append(self.lines, lines)


def has_empty_row(block: str) -> bool:
    """The search is slow, and needless where each row begins with a letter or a digit."""
    block = f"\n{block}\n"
    codes = np.frombuffer(block.encode(), np.uint8)
    starts = codes[1:].take(np.flatnonzero(codes[:-1] == ord("\n")))
    return not starts.tobytes().isalnum() and _EMPTY_ROW.search(block) is not None

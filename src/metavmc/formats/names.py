"""The names of vertices and of columns in a table."""

import re
from collections.abc import Hashable, Sequence
from itertools import compress

import numpy as np

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import Indices, check_size, quote

WHOLE = re.compile(r"0|-?[1-9][0-9]{0,19}")
"""A name that is the same as a number. `007` is not."""

_END = r"(node|vertex|id|name|label)*"
SOURCE = re.compile(rf"{_END}(source|src|from|start|origin){_END}|(node|vertex|id|v|n)(1|a)|u|i|row")
TARGET = re.compile(
    rf"{_END}(target|tgt|dst|dest|destination|to|end){_END}|(node|vertex|id|v|n)(2|b)|v|j|col"
)
WEIGHT = re.compile(r"(edge)?(weights?|wt|w)")
NO_WEIGHT = re.compile(r"|unnamed0|index|key|type|label|name|year|time|timestamp|timeset|date|(edge)?id")


def column_word(cell: str) -> str:
    """A header cell without its letter case, punctuation or unit."""
    return re.sub(r"[\W_]", "", re.split(r"(?<=\w) *[(\[]", cell[:100].lower())[0])


def typed_names(names: Sequence[str]) -> Sequence[Hashable]:
    """Whole numbers if all the names are, or else the names as they were written."""
    if "\ufffd" in "".join(names):
        name = next(name for name in names if "\ufffd" in name)
        raise InvalidInputError(f"the name {quote(name)} is not valid UTF-8: save the file as UTF-8")
    return list(map(int, names)) if all(map(WHOLE.fullmatch, names)) else names


class Numbering:
    """Numbers names in the order in which they first occur.

    A dict of millions of names misses the cache on every look-up. Sorting their hashes does not.
    Two hashes make 128 bits, so distinct names are told apart as surely as problems are by their ids.
    """

    def __init__(self) -> None:
        self._blocks: list[str] = []
        self._hashes: list[Indices] = []

    def add(self, names: list[str]) -> None:
        self._blocks.append(block := "\n".join(names))
        salted = (block + "\n").replace("\n", " \n").split("\n")[:-1]
        self._hashes.append(np.fromiter(map(hash, names + salted), np.int64).reshape(2, -1))

    def finish(self) -> tuple[list[str], Indices]:
        """The distinct names, and the number of each name that was added."""
        sizes = [block.shape[1] for block in self._hashes]
        hashes = np.concatenate(self._hashes, axis=1)
        self._hashes.clear()
        order = np.argsort(hashes[0])
        differs = [np.diff(row[order]) != 0 for row in hashes]
        if np.any(differs[1] & ~differs[0]):  # Two names share their first hash.
            order = np.lexsort(hashes)
            differs = [np.diff(row[order]) != 0 for row in hashes]
        del hashes
        starts = np.flatnonzero(np.append(True, differs[0] | differs[1]))
        check_size(len(starts))
        firsts = np.minimum.reduceat(order, starts)
        is_first, numbers = np.zeros(len(order), bool), np.empty(len(order), np.int32)
        is_first[firsts] = True
        ranks = np.cumsum(is_first, dtype=np.int32)[firsts] - 1
        numbers[order] = np.repeat(ranks, np.diff(starts, append=len(order)))
        names: list[str] = []
        for block, wanted in zip(self._blocks, np.split(is_first, np.cumsum(sizes)[:-1]), strict=True):
            names += compress(block.split("\n"), wanted.tolist())
        return names, numbers

"""The names of vertices and of columns in a table."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, count
from typing import Any

import numpy as np

from metavmc.errors import InvalidInputError
from metavmc.formats import arrow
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


def numbered(blocks: Sequence[Sequence[Any]]) -> tuple[list[str], Indices]:
    """The distinct names in the order in which they first occur, and their numbers by row and column.

    Each block is a list of columns, which are lists or Arrow's. Blanks around a name do not count.
    """
    columns = [block[k] for k in range(len(blocks[0])) for block in blocks]
    if all(isinstance(column, list) for column in columns):
        names, numbers = _distinct(chain.from_iterable(columns))
    else:
        names, numbers = arrow.encode(columns)
        if (stripped := list(map(str.strip, names))) != names:
            names, merged = _distinct(stripped)
            numbers = merged.take(numbers)
    check_size(len(names))
    numbers = numbers.reshape(len(blocks[0]), -1)
    firsts = np.full(len(names), numbers.size, np.int32)
    for k, column in enumerate(numbers):
        np.minimum.at(firsts, column, np.arange(k, numbers.size, len(numbers), dtype=np.int32))
    order, ranks = np.argsort(firsts), np.empty_like(firsts)
    ranks[order] = np.arange(len(order))
    return list(map(names.__getitem__, order.tolist())), ranks.take(numbers).T


def _distinct(names: Iterable[str]) -> tuple[list[str], Indices]:
    known: defaultdict[str, int] = defaultdict(count().__next__)
    numbers = np.fromiter(map(known.__getitem__, names), np.int32)
    return list(known), numbers

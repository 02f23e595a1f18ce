"""The names of vertices and of columns in a table."""

import re
from collections.abc import Hashable, Sequence

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import quote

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

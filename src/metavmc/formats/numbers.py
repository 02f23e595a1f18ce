"""Numbers as people write them: with a decimal point or comma, and with or without marks for thousands."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import Floats, quote

PLAIN_NUMBER = r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"

_GAPS = " '\u2019\xa0\u2009\u202f"
_OTHER_MARK = {".": ",", ",": "."}
_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"[-+\u2212]?(?:(?:[1-9]\d?\d?([{other}{_GAPS}])\d{{3}}(?:\1\d{{3}})*|\d++)(?:[{mark}]\d*+)?"
        rf"|[{mark}]\d++)(?:[eE][-+]?\d++)?(?<!,)"
    )
    for mark, other in _OTHER_MARK.items()
}


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _BY_DECIMAL_MARK.values())


def are_numbers(cells: Iterable[str]) -> bool:
    return all(map(is_number, cells))


def to_floats(cells: list[str], separator: str | None, line: Callable[[int], int] = int) -> Floats:
    """The numbers of one table, which share a decimal mark. `line` gives the line of a cell's position."""
    mark = _decimal_mark(
        list(dict.fromkeys(cells)), separator, lambda cell: f"line {line(cells.index(cell))}"
    )
    plain = str.maketrans(mark + "\u2212", ".-", _OTHER_MARK[mark] + _GAPS)
    return np.array("\n".join(cells).translate(plain).split(), np.float64)


def _decimal_mark(cells: list[str], separator: str | None, place: Callable[[str], str]) -> str:
    fitting = [mark for mark, pattern in _BY_DECIMAL_MARK.items() if all(map(pattern.fullmatch, cells))]
    if not fitting and (words := [cell for cell in cells if not is_number(cell)]):
        raise InvalidInputError(f"{place(words[0])}: {quote(words[0])} is not a number")
    point, comma = (next((cell for cell in cells if mark in cell), "") for mark in ".,")
    # Only a number with two marks proves that a file with both kinds uses one of them for thousands.
    if not fitting or (point and comma and not any(cell.count(".") + cell.count(",") > 1 for cell in cells)):
        raise InvalidInputError(
            f"{place(comma)} has a number with a comma and {place(point)} one with a point: "
            "use one decimal mark, and no separator for thousands"
        )
    if len(fitting) == 2 and (unclear := comma or (point if separator == ";" else "")):
        raise InvalidInputError(
            f"{place(unclear)}: {quote(unclear)} could hold decimals or thousands: write it "
            "without a separator for thousands, or with a fourth decimal"
        )
    return fitting[0]

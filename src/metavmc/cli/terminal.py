"""Plain text for people on stdout, and remarks on stderr. Users' text is only ever text."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import compress
from typing import TextIO

from metavmc.summary.values import Number, Styled, number_text


def _printable(text: str) -> str:
    """With control characters spelt out, so that a name cannot move the cursor or break a line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _write(line: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    print(_printable(line).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def say(line: str = "") -> None:
    _write(line, sys.stdout)


def tell(line: str) -> None:
    _write(line, sys.stderr)


def say_json(value: object) -> None:
    """As UTF-8, whatever the terminal's encoding."""
    from pydantic_core import to_json

    sys.stdout.buffer.write(to_json(value) + b"\n")
    sys.stdout.flush()


def text_of(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case float():
            return number_text(value)
        case Number():
            return text_of(value.digits) + (f" +- {value.error}" if value.error else "")
        case Styled():
            return value.plain or text_of(value.content)
        case list():
            return "".join(text_of(part) for part in value if part is not None)
        case datetime():
            return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    return _printable(str(value))


def say_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    """Aligned columns. Nothing is wrapped or cut short, so ids can be copied and lines can be searched.

    A column with no value in any row is left out.
    """
    from rich.cells import cell_len

    rows = list(rows)
    filled = [any(value is not None for value in column) for column in zip(*rows, strict=True)]
    cells = [list(map(text_of, compress(row, filled) if rows else row)) for row in (header, *rows) if row]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        say("  ".join(padded).rstrip())


def say_fields(fields: Mapping[str, object]) -> None:
    """A line for each field that has a value."""
    say_table((name, value) for name, value in fields.items() if value is not None)

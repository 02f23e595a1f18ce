"""Solutions as CSV, under the user's own labels."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metavmc.errors import InvalidInputError
from metavmc.spec.problems import Label
from metavmc.spec.results import ProblemResult

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")
_VECTORISED_ROWS = 500


def as_cell(label: Label) -> Label:
    """A label that no spreadsheet runs as a formula: risky text gets an apostrophe in front."""
    if isinstance(label, str) and (label.startswith(_FORMULA_STARTS) or label.lstrip().startswith("=")):
        return "'" + label
    return label


def csv_bytes(text: str) -> bytes:
    """Excel takes a file without a byte-order mark for the local code page; plain ASCII needs none."""
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def solutions_csv(problems: Sequence[ProblemResult]) -> bytes:
    """The rows `problem,variable,value` of each best solution. A problem without one has no rows.

    Further kept solutions are the columns `value_2`, `value_3` and so on, empty where a problem has fewer.
    """
    most = max((len(problem.solutions or ()) for problem in problems), default=0)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(("problem", "variable", "value", *(f"value_{rank}" for rank in range(2, most + 1))))
    for position, problem in enumerate(problems):
        if problem.solution is not None:
            names = problem.labels or range(problem.n)
            others = (other.solution for other in (problem.solutions or [])[1:])
            kept = [solution.tolist() for solution in (problem.solution, *others)]
            gaps = [repeat("")] * (most - len(kept))
            if str in set(map(type, problem.labels or ())):
                writer.writerows(zip(repeat(position), map(as_cell, names), *kept, *gaps, strict=False))
            elif problem.labels is None and most <= 1 and problem.n > _VECTORISED_ROWS:
                text.write(_numbered_rows(position, problem.solution))
            else:  # Numbers need no quoting, and one format call is several times faster.
                row = f"{position}{',%d' * (1 + len(kept))}{',' * len(gaps)}\r\n"
                text.write(row * problem.n % tuple(chain.from_iterable(zip(names, *kept, strict=True))))
    return csv_bytes(text.getvalue())


def _numbered_rows(position: int, solution: NDArray[Any]) -> str:
    """Built as a table of bytes, since formatting each row can take as long as a trained solve."""
    low, head, n = int(solution.min()), f"{position},".encode(), len(solution)
    tails = np.array([f",{value}\r\n" for value in range(low, int(solution.max()) + 1)], "S")
    table = np.zeros((n, len(head) + len(str(n)) + tails.itemsize), np.uint8)
    table[:, : len(head)] = np.frombuffer(head, np.uint8)
    for place in range(len(str(n))):
        digits = np.resize(np.arange(48, 58, dtype=np.uint8).repeat(10**place), n)
        first = 10**place if place else 0
        table[first:, -tails.itemsize - 1 - place] = digits[first:]
    table[:, -tails.itemsize :] = tails[solution - low].view(np.uint8).reshape(n, -1)
    return table.tobytes().replace(b"\0", b"").decode()


def read_solutions(data: bytes) -> list[dict[str, int]]:
    """Each problem's best solution by label, from what `solutions_csv` wrote. `problem` may be left out."""
    solutions: dict[str | None, dict[str, int]] = {}
    try:
        rows = csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline=""))
        if not {"variable", "value"} <= set(rows.fieldnames or ()):
            raise InvalidInputError("a table of solutions needs the header problem,variable,value")
        for row in rows:
            name, value = row["variable"] or "", (row["value"] or "").strip()
            name = name[1:] if name and as_cell(name[1:]) == name else name
            if not re.fullmatch(r"[+-]?\d{1,9}", value):
                raise InvalidInputError(f"line {rows.line_num}: the value must be a whole number")
            if solutions.setdefault(row.get("problem"), {}).setdefault(name, int(value)) != int(value):
                raise InvalidInputError(f"line {rows.line_num}: the variable {name[:100]!r} has two values")
    except (UnicodeDecodeError, csv.Error) as error:
        raise InvalidInputError(f"this is not a CSV file in UTF-8: {error}") from None
    if not solutions:
        raise InvalidInputError("the table has no rows")
    return list(solutions.values())

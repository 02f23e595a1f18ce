"""Solutions as CSV, under the user's own labels."""

import csv
import io
from collections.abc import Sequence
from itertools import chain, repeat

from metavmc.spec.problems import Label
from metavmc.spec.results import ProblemResult

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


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
            else:  # Numbers need no quoting, and one format call is several times faster.
                row = f"{position}{',%d' * (1 + len(kept))}{',' * len(gaps)}\r\n"
                text.write(row * problem.n % tuple(chain.from_iterable(zip(names, *kept, strict=True))))
    return csv_bytes(text.getvalue())

"""Read a problem from a file's bytes."""

from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np

from metavmc.errors import InvalidInputError
from metavmc.spec.problems import MaxCut, Problem, Sense, Source
from metavmc.spec.terms import Terms

ProblemType = Literal["maxcut", "qubo", "ising"]
FORMATS = ("rudy",)


def read_problem(
    data: bytes,
    *,
    filename: str | None = None,
    format: str | None = None,
    sense: Sense | None = None,
    index: int | None = None,
    type: ProblemType | None = None,
) -> Problem:
    try:
        header, *lines = data.decode("utf-8-sig").strip().splitlines()
        n, count = map(int, header.split())
        table = np.loadtxt(lines, ndmin=2).reshape(count, 3)
        edges = Terms.of(table[:, 0] - 1, table[:, 1] - 1, table[:, 2])
        return MaxCut(n=n, edges=edges, source=Source(filename=filename, format="rudy", lines=count))
    except ValueError as error:
        raise InvalidInputError(f"not a rudy file: {error}") from None


def read_file(
    path: str | PathLike[str],
    *,
    format: str | None = None,
    sense: Sense | None = None,
    index: int | None = None,
    type: ProblemType | None = None,
) -> Problem:
    path = Path(path)
    return read_problem(
        path.read_bytes(), filename=path.name, format=format, sense=sense, index=index, type=type
    )

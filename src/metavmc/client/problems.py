"""The service's stored problems."""

import os
from collections.abc import Iterator
from pathlib import Path

from metavmc.client.connection import Connection, read, route
from metavmc.errors import InvalidInputError
from metavmc.formats.entries import ProblemType
from metavmc.formats.objects import coerce_problems, to_problem
from metavmc.spec.ensembles import Draw, ProblemRef
from metavmc.spec.problems import PROBLEM, Problem, Sense
from metavmc.spec.records import Page, ProblemInfo


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None


class Problems:
    """`client.problems`. The same problem always gets the same id."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(
        self,
        problem: object,
        *,
        type: ProblemType | None = None,
        sense: Sense | None = None,
        colors: int | None = None,
    ) -> ProblemInfo:
        """Store a dict, a typed problem, a NetworkX graph, a NumPy or SciPy matrix, or a dimod model.

        `{"ensemble": ..., "seed": 3}` stores what a job would draw, and `{"id": ...}` gives a stored one.
        """
        body: object
        if isinstance(problem, Draw | ProblemRef) or (isinstance(problem, dict) and "type" not in problem):
            if type or sense or colors:
                raise InvalidInputError(
                    "type, sense and colors say how to read a graph or a matrix; a draw or an id takes none"
                )
            body = coerce_problems(problem)
        else:
            body = to_problem(problem, type=type, sense=sense, colors=colors)
        return read(ProblemInfo, self._connection.post(route("problems"), body).content)

    def upload(
        self,
        file: str | os.PathLike[str] | bytes,
        *,
        filename: str | None = None,
        format: str | None = None,
        type: ProblemType | None = None,
        sense: Sense | None = None,
        colors: int | None = None,
        index: int | None = None,
        encoding: str | None = None,
    ) -> ProblemInfo:
        """Store the problem in a file, given by its path or its bytes.

        `index` counts from 1. `encoding` names the codec of a text that is not UTF-8, such as `cp1252`.
        """
        if not isinstance(file, bytes):
            filename = filename or Path(file).name
            file = read_bytes(file)
        name = os.fsencode(filename or "upload").decode(errors="replace")
        query = {
            "filename": name,
            "format": format,
            "type": type,
            "sense": sense,
            "colors": colors,
            "index": index,
            "encoding": encoding,
        }
        response = self._connection.send("POST", route("problems"), query, file)
        return read(ProblemInfo, response.content)

    def list(self) -> Iterator[ProblemInfo]:
        return self._connection.items(Page[ProblemInfo], route("problems"))

    def get(self, problem_id: str) -> ProblemInfo:
        return self._connection.get(ProblemInfo, route("problems", problem_id))

    def content(self, problem_id: str) -> Problem:
        """The problem itself, with its coefficients and labels."""
        return self._connection.get(PROBLEM, route("problems", problem_id, "content"))

    def delete(self, problem_id: str) -> None:
        """Raises ConflictError while a job uses the problem."""
        self._connection.delete(route("problems", problem_id))

"""Routes for problems."""

import re
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import ProblemType
from metavmc.formats.files import read_problem
from metavmc.spec.base import Request, Text, parse
from metavmc.spec.ensembles import Draw, OneProblem, ProblemRef
from metavmc.spec.problems import PROBLEM, Problem, Sense
from metavmc.spec.records import Page, ProblemInfo
from metavmc_service.api.parts import SEND_AS_IT_IS, JsonText, ListWindow, RawBody, TheBackend
from metavmc_service.api.schema import ONE_PROBLEM, takes
from metavmc_service.db import problems
from metavmc_service.jobs import submission

router = APIRouter(prefix="/v1/problems", tags=["problems"])

_NEEDS_NO_LINES = re.compile(rb"(\xef\xbb\xbf)?\s*([{\[<]|graph\s*\[|$)")


class FileOptions(Request):
    filename: Text | None = None
    """Marks the body as a file. Its ending may tell the format."""
    format: Text | None = None
    sense: Sense | None = None
    type: ProblemType | None = None
    """What a graph, an edge list or a matrix stands for."""
    colors: int | None = None
    """Makes a graph a colouring problem."""
    index: int | None = None
    """Which problem to take from a file of several."""


@router.post("", status_code=201, openapi_extra=takes("OneProblem", file=True))
def add_problem(
    backend: TheBackend,
    options: Annotated[FileOptions, Query()],
    body: RawBody,
    response: Response,
    content_type: Annotated[str, Header(include_in_schema=False)] = "",
) -> ProblemInfo:
    """Store a problem, given as JSON, as a file or as a draw. The same problem always gets the same id."""
    _check_line_ends(body, content_type)
    problem: OneProblem
    if options.filename is not None or options.format is not None:
        problem = read_problem(body, **options.model_dump(exclude_none=True))
    elif options != FileOptions():
        raise InvalidInputError("these query parameters describe a file, so they need filename or format")
    else:
        # Through the union, a large problem takes three times as long to parse.
        inline = b'"ensemble"' not in body and b'"id"' not in body
        problem = parse(PROBLEM, body) if inline else parse(ONE_PROBLEM, body)
    if isinstance(problem, Draw):
        problem = submission.draw(backend.database, problem)
    named = problem if isinstance(problem, ProblemRef) else problems.Packed.of(problem)
    with backend.database.write() as connection:
        if isinstance(named, problems.Packed):
            problems.add(connection, named)
        info = problems.info(connection, named.id)
    response.headers["Location"] = f"{router.prefix}/{info.id}"
    return info


def _check_line_ends(body: bytes, content_type: str) -> None:
    """`curl -d` strips line ends and NULs. The rest may even read: the edges 1,2 and 2,3 become 1,22,3."""
    as_form = content_type.startswith("application/x-www-form-urlencoded")
    if as_form and not re.search(rb"[\r\n\0]", body) and not _NEEDS_NO_LINES.match(body):
        raise InvalidInputError(f"the body has no line end, and curl -d strips them: {SEND_AS_IT_IS}")


@router.get("")
def list_problems(backend: TheBackend, window: ListWindow) -> Page[ProblemInfo]:
    """Newest first."""
    with backend.database.read() as connection:
        return problems.page(connection, window)


@router.get("/{id}")
def get_problem(backend: TheBackend, id: str) -> ProblemInfo:
    with backend.database.read() as connection:
        return problems.info(connection, id)


@router.get("/{id}/content", response_model=Problem)
def get_problem_content(backend: TheBackend, id: str) -> Response:
    """The problem itself, in the form that a job or an upload takes."""
    with backend.database.read() as connection:
        problem = problems.load(connection, id)
    return JsonText(problem.model_dump_json())


@router.delete("/{id}", status_code=204)
def delete_problem(backend: TheBackend, id: str) -> None:
    """Refused while a job or an initialization names the problem."""
    with backend.database.write() as connection:
        problems.remove(connection, id)

"""Routes for problems."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import ProblemType
from metavmc.formats.files import read_problem
from metavmc.spec.base import Request, Text, parse
from metavmc.spec.problems import PROBLEM, Problem, Sense
from metavmc.spec.records import Page, ProblemInfo
from metavmc_service.api.parts import JsonText, ListWindow, RawBody, TheBackend
from metavmc_service.api.schema import takes
from metavmc_service.db import problems

router = APIRouter(prefix="/v1/problems", tags=["problems"])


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


@router.post("", status_code=201, openapi_extra=takes("Problem", file=True))
def add_problem(
    backend: TheBackend, options: Annotated[FileOptions, Query()], body: RawBody, response: Response
) -> ProblemInfo:
    """Store a problem, given as JSON or as a file. The same problem always gets the same id."""
    if options.filename is not None or options.format is not None:
        problem = read_problem(body, **options.model_dump(exclude_none=True))
    elif options != FileOptions():
        raise InvalidInputError("these query parameters describe a file, so they need filename or format")
    else:
        problem = parse(PROBLEM, body)
    packed = problems.Packed.of(problem)
    with backend.database.write() as connection:
        problems.add(connection, packed)
        response.headers["Location"] = f"{router.prefix}/{packed.id}"
        return problems.info(connection, packed.id)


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

"""Routes for problems."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from metavmc.spec.problems import Problem
from metavmc.spec.records import Page, ProblemInfo
from metavmc_service.api.parts import JsonText, ListWindow, TheBackend, TheUpload
from metavmc_service.api.schema import takes
from metavmc_service.db import problems
from metavmc_service.jobs import intake
from metavmc_service.jobs.bodies import FileOptions

TERMS_AT_ONCE = 50_000

router = APIRouter(prefix="/v1/problems", tags=["problems"])


@router.post("", status_code=201, openapi_extra=takes("OneProblem", file=True))
def add_problem(
    backend: TheBackend, options: Annotated[FileOptions, Query()], upload: TheUpload, response: Response
) -> ProblemInfo:
    """Store a problem, given as JSON, as a file or as a draw. The same problem always gets the same id."""
    info = intake.add_problem(backend, upload, options)
    response.headers["Location"] = f"{router.prefix}/{info.id}"
    return info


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
    return StreamingResponse(_in_pieces(problem), media_type=JsonText.media_type)


def _in_pieces(problem: Problem) -> Iterator[str]:
    """As Python objects, the terms take ten times their stored size, so only some exist at a time."""
    field, pairs = problem.pairs_field, problem.pairs
    yield f'{problem.model_dump_json(exclude={field})[:-1]},"{field}":['
    for first in range(0, len(pairs), TERMS_AT_ONCE):
        run = slice(first, first + TERMS_AT_ONCE)
        some = replace(pairs, rows=pairs.rows[run], cols=pairs.cols[run], values=pairs.values[run])
        listed = problem.model_copy(update={field: some}).model_dump_json(include={field})
        yield ("," if first else "") + listed.partition("[")[2].removesuffix("]}")
    yield "]}"


@router.delete("/{id}", status_code=204)
def delete_problem(backend: TheBackend, id: str) -> None:
    """Refused while a job or an initialization names the problem."""
    with backend.database.write() as connection:
        problems.remove(connection, id)

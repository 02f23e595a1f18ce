"""Routes for problems."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from metavmc.spec.problems import Problem
from metavmc.spec.records import Page, ProblemInfo
from metavmc_service.api.parts import Caller, JsonText, ListWindow, TheBackend, TheUpload
from metavmc_service.api.schema import takes
from metavmc_service.db import problems
from metavmc_service.jobs import downloads, intake
from metavmc_service.jobs.bodies import FileOptions

router = APIRouter(prefix="/v1/problems", tags=["problems"])


@router.post("", status_code=201, openapi_extra=takes("OneProblem", file=True))
def add_problem(
    backend: TheBackend,
    caller: Caller,
    options: Annotated[FileOptions, Query()],
    upload: TheUpload,
    response: Response,
) -> ProblemInfo:
    """Store a problem, given as JSON, as a file or as a draw. The same problem always gets the same id."""
    info = intake.add_problem(backend, upload, options, caller.name)
    response.headers["Location"] = f"{router.prefix}/{info.id}"
    return info


@router.get("")
def list_problems(backend: TheBackend, caller: Caller, window: ListWindow) -> Page[ProblemInfo]:
    """Newest first."""
    with backend.database.read() as connection:
        return problems.page(connection, window, caller.name)


@router.get("/{id}")
def get_problem(backend: TheBackend, caller: Caller, id: str) -> ProblemInfo:
    with backend.database.read() as connection:
        return problems.info(connection, id, caller.name)


@router.get("/{id}/content", response_model=Problem)
async def get_problem_content(backend: TheBackend, caller: Caller, id: str) -> Response:
    """The problem itself, in the form that a job or an upload takes."""
    return StreamingResponse(
        await downloads.problem_json(backend.database, id, caller.name), media_type=JsonText.media_type
    )


@router.delete("/{id}", status_code=204)
def delete_problem(backend: TheBackend, id: str) -> None:
    """Refused while a job or an initialization names the problem."""
    with backend.database.write() as connection:
        problems.remove(connection, id)

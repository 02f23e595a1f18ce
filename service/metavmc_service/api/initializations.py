"""Routes for initializations."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from metavmc.spec.records import FINISHED, Job, Page
from metavmc.spec.results import MatchResult
from metavmc.spec.starts import Initialization, export_start
from metavmc_service.api.errors import error_reply
from metavmc_service.api.jobs import once_ended
from metavmc_service.api.parts import (
    Caller,
    Download,
    JsonText,
    ListWindow,
    TheBackend,
    TheUpload,
    TheWaitingRoom,
    Wait,
)
from metavmc_service.api.schema import takes
from metavmc_service.backend import Backend
from metavmc_service.db import initializations, jobs
from metavmc_service.jobs import control, intake

router = APIRouter(prefix="/v1/initializations", tags=["initializations"])


@router.get("")
def list_initializations(
    backend: TheBackend, window: ListWindow, name: str | None = None
) -> Page[Initialization]:
    """Every version, newest first."""
    with backend.database.read() as connection:
        return initializations.page(connection, window, name)


@router.post(
    "/match",
    response_model=MatchResult,
    responses={202: {"model": Job, "description": "No worker answered in time; the job goes on"}},
    openapi_extra=takes("MatchRequest"),
)
async def match_initialization(
    backend: TheBackend,
    room: TheWaitingRoom,
    request: Request,
    caller: Caller,
    upload: TheUpload,
    wait: Wait = 30,
) -> Response:
    """Rank the stored starts for one problem, and give the best one's weights for it."""
    job = await run_in_threadpool(intake.submit_job, backend, upload, None, caller.name, match=True)
    job = await once_ended(backend, room, request, job, wait)
    if job.status not in FINISHED:
        return JsonText(job.model_dump_json(), 202, {"Location": f"/v1/jobs/{job.id}"})
    return await run_in_threadpool(_result_or_error, backend, job.id)


def _result_or_error(backend: Backend, job_id: str) -> Response:
    with backend.database.read() as connection:
        state = jobs.state(connection, job_id)
    if state.error:
        return error_reply(state.error_status or 500, state.error)
    return JsonText(control.result(backend, job_id))


@router.post("/import", status_code=201, openapi_extra=takes(file=True))
def import_initialization(
    backend: TheBackend, upload: TheUpload, name: Annotated[str | None, Query(max_length=100)] = None
) -> Initialization:
    """Store an exported start as the next version under `name`, by default its own."""
    return intake.add_initialization(backend, upload, name)


@router.get("/{ref}")
def get_initialization(backend: TheBackend, ref: str) -> Initialization:
    """`ref` is an id, `name` for the newest version, or `name@3`."""
    with backend.database.read() as connection:
        return initializations.find(connection, ref)


@router.get("/{ref}/weights", response_class=Download)
def get_weights(backend: TheBackend, ref: str) -> Response:
    """A safetensors file. For a conditioned start it holds the map; a match gives one problem's weights."""
    with backend.database.read() as connection:
        found = initializations.find(connection, ref)
        weights = initializations.weights(connection, found.id)
    return Download(weights, f"{found.name}-{found.version}.safetensors")


@router.get("/{ref}/export", response_class=Download)
def export_initialization(backend: TheBackend, ref: str) -> Response:
    """The weights and their description in one file, for an import elsewhere."""
    with backend.database.read() as connection:
        start = initializations.load(connection, ref)
    return Download(export_start(start), f"{start.name}.safetensors")


@router.delete("/{ref}", status_code=204)
def delete_initialization(backend: TheBackend, ref: str) -> None:
    """Delete one version. Refused while a job that uses it has not ended or can be resumed."""
    with backend.database.write() as connection:
        initializations.remove(connection, ref)

"""Routes for jobs."""

import asyncio
import json
import logging
from asyncio import create_task
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Annotated, get_args

from fastapi import APIRouter, Header, Query, Request, Response
from sqlalchemy import exc
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.concurrency import run_in_threadpool

from metavmc.errors import InvalidInputError, NotFoundError
from metavmc.spec.jobs import JobSpec
from metavmc.spec.records import FINISHED, Identity, Job, Metric, Page, Progress, Status
from metavmc.spec.results import Result
from metavmc_service.api.parts import (
    Caller,
    Cursor,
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
from metavmc_service.db import jobs, outputs
from metavmc_service.db.database import Window
from metavmc_service.jobs import control, intake
from metavmc_service.jobs.waiting import WaitingRoom

EVENT_PAUSE_SECONDS = 0.2
EVENT_BATCH = 5000
KINDS = sorted({spec.model_fields["kind"].default for spec in get_args(JobSpec)})

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])
log = logging.getLogger(__name__)


@router.post("", status_code=202, openapi_extra=takes("JobSpec"))
def submit_job(
    backend: TheBackend,
    caller: Caller,
    upload: TheUpload,
    response: Response,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> Job:
    """Queue a job. The same request with the same `Idempotency-Key` gives the same job."""
    job = intake.submit_job(backend, upload, idempotency_key, caller.name)
    response.headers["Location"] = f"{router.prefix}/{job.id}"
    return job


@router.get("")
def list_jobs(
    backend: TheBackend,
    window: ListWindow,
    status: Status | None = None,
    kind: Annotated[str | None, Query(json_schema_extra={"enum": KINDS})] = None,
    parent: str | None = None,
) -> Page[Job]:
    """Newest first. Child jobs are listed only under their `parent`. Large specs are abridged."""
    if kind not in (None, *KINDS):
        raise InvalidInputError(f"kind: must be one of {', '.join(KINDS)}")
    with backend.database.read() as connection:
        return jobs.page(connection, window, status, kind, parent)


@router.get("/{id}")
async def get_job(
    backend: TheBackend, room: TheWaitingRoom, request: Request, id: str, wait: Wait = 0
) -> Job:
    return await once_ended(backend, room, request, await run_in_threadpool(control.get, backend, id), wait)


async def once_ended(backend: Backend, room: WaitingRoom, request: Request, job: Job, seconds: float) -> Job:
    if job.status in FINISHED or not seconds:
        return job
    # A caller who has hung up must not be waited for, perhaps for a day.
    ended = create_task(room.wait(job.id, job.created_at.timestamp(), seconds))
    gone = create_task(_hang_up(request))
    try:
        await asyncio.wait((ended, gone), return_when=asyncio.FIRST_COMPLETED)
    finally:
        ended.cancel()
        gone.cancel()
    return await run_in_threadpool(control.get, backend, job.id)


async def _hang_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


@router.get("/{id}/result", response_model=Result)
def get_result(backend: TheBackend, id: str) -> Response:
    """409 while there is none. A cancelled job may have a partial one."""
    return JsonText(control.result(backend, id))


@router.get("/{id}/best", response_model=Result)
def get_best(backend: TheBackend, id: str) -> Response:
    """The best answer so far, or the result once there is one."""
    return JsonText(control.result(backend, id, or_best=True))


@router.get("/{id}/artifacts/{name}", response_class=Download)
def get_artifact(backend: TheBackend, id: str, name: str) -> Response:
    """One of the files that the result lists."""
    return Download(control.artifact(backend, id, name), name)


@router.get("/{id}/metrics", response_model=Page[Metric])
def get_metrics(
    backend: TheBackend,
    id: str,
    limit: Annotated[int, Query(ge=1, le=1_000_000)] = 100_000,
    cursor: Cursor = None,
) -> Response:
    """The job's curves, in the order of their steps. The cursor is a step."""
    with backend.database.read() as connection:
        jobs.state(connection, id)
        points = outputs.points(connection, id, Window(limit + 1, cursor))
    following = str(points[-2][0]) if len(points) > limit else None
    items = ",".join(point for _, point in points[:limit])
    return JsonText(f'{{"items":[{items}],"next":{json.dumps(following)}}}')


@router.get("/{id}/events", response_class=EventSourceResponse)
async def stream_events(
    backend: TheBackend,
    room: TheWaitingRoom,
    id: str,
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**63)] = None,
) -> Response:
    """Server-sent events: `metric` with its step as the id, `progress`, and a last one, `job`."""
    job = await run_in_threadpool(control.get, backend, id)
    return EventSourceResponse(_events(backend, room, job, last_event_id))


async def _events(backend: Backend, room: WaitingRoom, job: Job, step: int | None) -> AsyncIterator[bytes]:
    def look() -> tuple[Job | None, Progress | None, list[outputs.Point]]:
        with backend.database.read() as connection:
            # The status is read first, so a job that shows as ended has no points still to come.
            state = jobs.state(connection, job.id)
            ended = jobs.get(connection, job.id) if state.status in FINISHED else None
            points = outputs.points(connection, job.id, Window(EVENT_BATCH, step))
            return ended, jobs.progress(connection, state), points

    shown = None
    while not room.closed:
        try:
            ended, progress, points = await run_in_threadpool(look)
        except NotFoundError:
            return
        except (exc.OperationalError, exc.TimeoutError):  # The stream outlasts an outage.
            await asyncio.sleep(EVENT_PAUSE_SECONDS)
            continue
        if points:
            step = points[-1][0]
            # Each point is one line of JSON. ServerSentEvent would take ten times as long over them.
            yield "".join(
                f"id: {at}\r\nevent: metric\r\ndata: {point}\r\n\r\n" for at, point in points
            ).encode()
        if len(points) == EVENT_BATCH:
            continue
        if progress and progress != shown:
            yield ServerSentEvent(progress.model_dump_json(), event="progress").encode()
            shown = progress
        if ended:
            yield ServerSentEvent(ended.model_dump_json(), event="job").encode()
            return
        await room.wait(job.id, job.created_at.timestamp(), EVENT_PAUSE_SECONDS)


@router.post("/{id}/cancel")
def cancel_job(backend: TheBackend, caller: Caller, id: str) -> Job:
    """Stop a job and its children. A running job takes a moment to save what it has."""
    with _logged("cancel", id, caller):
        return control.cancel(backend, id)


@router.post("/{id}/resume")
def resume_job(backend: TheBackend, caller: Caller, id: str) -> Job:
    """Go on with a cancelled or failed job, from its last checkpoint."""
    with _logged("resume", id, caller):
        return control.resume(backend, id)


@router.delete("/{id}", status_code=204)
def delete_job(backend: TheBackend, caller: Caller, id: str) -> None:
    """Stop and delete a job with its children and its outputs. An initialization that it made stays."""
    with _logged("delete", id, caller):
        control.delete(backend, id)


@contextmanager
def _logged(action: str, id: str, caller: Identity) -> Iterator[None]:
    """Any token that may write can steer anyone's job, so the log tells which did."""
    yield
    log.info(
        "Job %s: a request to %s it is granted", id, action, extra={"job_id": id, "asked_by": caller.name}
    )

"""Request bodies, from their bytes to stored rows.

Parsing holds the interpreter's lock, and can take many times the body's size. So the API reads only light
bodies itself. The same code reads the others in a child process, under a cap on memory and time.
"""

import logging
import threading
from dataclasses import dataclass
from typing import IO, Any, TypeVar

from metavmc.errors import BusyError, MetaVMCError
from metavmc.spec.base import Reply
from metavmc.spec.records import Job, ProblemInfo
from metavmc.spec.starts import Initialization
from metavmc_service.backend import Backend
from metavmc_service.failures import database_error
from metavmc_service.jobs import readers
from metavmc_service.jobs.bodies import LIGHT_BYTES, FileOptions, Reader, looks_light
from metavmc_service.jobs.submission import HeavyError

CHILDREN, MOST_WAITING = 2, 16
"""Those that wait each hold one of the API's 40 threads."""

Stored = TypeVar("Stored", bound=Reply)

_places = threading.Semaphore(CHILDREN + MOST_WAITING)
_children = threading.Semaphore(CHILDREN)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Upload:
    file: IO[bytes]
    size: int
    content_type: str


def submit_job(
    backend: Backend, upload: Upload, key: str | None, submitted_by: str | None, match: bool = False
) -> Job:
    job = _read(backend, upload, Job, "job", key=key, submitted_by=submitted_by, match=match)
    backend.broker.wake(str(job.spec["device"]))
    fields = {"job_id": job.id, "kind": job.kind, "submitted_by": submitted_by}
    log.info("Job %s is submitted", job.id, extra=fields)
    return job


def add_problem(backend: Backend, upload: Upload, options: FileOptions, user: str | None) -> ProblemInfo:
    given = {"content_type": upload.content_type, "options": options.model_dump(exclude_none=True)}
    return _read(backend, upload, ProblemInfo, "problem", user=user, **given)


def add_initialization(backend: Backend, upload: Upload, name: str | None) -> Initialization:
    return _read(backend, upload, Initialization, "initialization", name=name)


def _read(backend: Backend, upload: Upload, shape: type[Stored], task: str, **arguments: Any) -> Stored:
    upload.file.seek(0)
    if upload.size <= LIGHT_BYTES and looks_light(body := upload.file.read()):
        reader = Reader(backend.database, backend.settings, light=True)
        try:
            stored: Stored = getattr(reader, task)(body, **arguments)
        except HeavyError:
            pass
        else:
            return stored
    if not _places.acquire(blocking=False):
        raise BusyError(f"{MOST_WAITING} large requests are waiting to be read", retry_after=2)
    try:
        with _children:
            return shape.model_validate(_in_child(backend, upload, {"task": task, "arguments": arguments}))
    finally:
        _places.release()


def _in_child(backend: Backend, upload: Upload, order: dict[str, object]) -> object:
    answer = readers.ask(backend, order | {"size": upload.size}, upload.file)
    if "stored" in answer:
        return answer["stored"]
    if "database" in answer:
        raise database_error(answer["database"])
    if answer["status"] == BusyError.status:
        raise BusyError(answer["detail"], answer["retry_after"])
    error = MetaVMCError(answer["detail"])
    error.status = answer["status"]
    raise error

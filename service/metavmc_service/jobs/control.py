"""What users may do with a job, and when."""

from metavmc.errors import ConflictError, NotFoundError
from metavmc.spec.records import Job
from metavmc_service.backend import Backend
from metavmc_service.db import families, jobs, outputs, pruning, workers
from metavmc_service.db.tables import RESUMABLE, UNFINISHED
from metavmc_service.jobs.cancelled import answers_so_far
from metavmc_service.output_names import ARTIFACTS, BEST, RESULT


def get(backend: Backend, id: str) -> Job:
    with backend.database.read() as connection:
        return jobs.get(connection, id)


def cancel(backend: Backend, id: str) -> Job:
    """A job that has ended stays as it is, since a cancel can always come a moment too late."""
    with backend.database.write() as connection:
        able = workers.count_able(connection, jobs.state(connection, id).device)
        if not (able and families.cancel_after_gathering(connection, id)):
            families.cancel(connection, id)
        return jobs.get(connection, id)


def resume(backend: Backend, id: str) -> Job:
    with backend.database.write() as connection:
        state = jobs.state(connection, id)
        if state.status not in RESUMABLE:
            raise ConflictError(
                f"only a failed or cancelled job can resume, and this one's status is {state.status}"
            )
        families.resume(connection, id)
        job = jobs.get(connection, id)
    backend.broker.wake(state.device)
    return job


def delete(backend: Backend, id: str) -> None:
    """Children go with their parent. A worker that runs one of them finds its lease gone, and stops."""
    with backend.database.write() as connection:
        if parent_id := jobs.state(connection, id).parent_id:
            raise ConflictError(f"the job is part of the job {parent_id}; delete that one")
        if reader := pruning.reader_of(connection, id):
            raise ConflictError(
                f"the job's wavefunction is in use by the job {reader}, which has not ended or can be "
                "resumed; delete that job first"
            )
        jobs.remove(connection, id)


def result(backend: Backend, id: str, *, or_best: bool = False) -> bytes:
    """The result as JSON."""
    with backend.database.read() as connection:
        state = jobs.state(connection, id)
        content = outputs.get(connection, id, *((RESULT, BEST) if or_best else (RESULT,)))
        if state.status == "cancelled" and not outputs.has(connection, id, RESULT):
            content = answers_so_far(connection, id)
    if content is None:
        cause = f" ({state.error})" if state.error else ""
        raise ConflictError(f"the job has no result: its status is {state.status}{cause}")
    return content


def artifact(backend: Backend, id: str, name: str) -> bytes:
    with backend.database.read() as connection:
        state = jobs.state(connection, id)
        content = outputs.get(connection, id, ARTIFACTS + name)
    if content is not None:
        return content
    if state.status in UNFINISHED:
        raise ConflictError(f"the job has no artifacts yet: its status is {state.status}")
    raise NotFoundError(f"the job has no artifact named {name!r}")

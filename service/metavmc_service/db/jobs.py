"""Job rows, as users make, read and steer them. Each change names the statuses that it starts from."""

import json
import uuid
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Row, Select, case, delete, func, insert, select, update

from metavmc.errors import NotFoundError
from metavmc.spec.admission import Admitted
from metavmc.spec.records import FINISHED, Job, Page, Progress, Status
from metavmc_service.db import outputs
from metavmc_service.db.database import Window, newest_first, upsert
from metavmc_service.db.tables import Now, job_initializations, job_problems, jobs

UNFINISHED: tuple[Status, ...] = ("queued", "running")
RESUMABLE: tuple[Status, ...] = ("failed", "cancelled")


def add(connection: Connection, admitted: Admitted, **columns: object) -> Job | None:
    """Queue a job, unless its idempotency key is taken."""
    spec, id = admitted.spec, uuid.uuid4().hex
    values = {
        "id": id,
        "kind": spec.kind,
        "device": spec.device,
        "priority": spec.priority,
        "spec": spec.model_dump_json(),
    }
    statement = upsert(connection, jobs).on_conflict_do_nothing(index_elements=["idempotency_key"])
    if (row := connection.execute(statement.returning(jobs), values | columns).first()) is None:
        return None
    for table, column, used in (
        (job_problems, "problem_id", admitted.problem_ids),
        (job_initializations, "initialization_id", admitted.initialization_ids),
    ):
        if used:
            connection.execute(insert(table), [{"job_id": id, column: each} for each in used])
    return _record(connection, row)


def get(connection: Connection, id: str) -> Job:
    return _record(connection, _row(connection, select(jobs), id))


def state(connection: Connection, id: str) -> Row[Any]:
    """The row without its spec, which can be large."""
    columns = (column for column in jobs.c if column.name not in ("spec", "choices"))
    return _row(connection, select(*columns), id)


def by_key(connection: Connection, idempotency_key: str) -> "Row[Any, Any] | None":
    query = select(jobs.c.id, jobs.c.request_hash).where(jobs.c.idempotency_key == idempotency_key)
    return connection.execute(query).first()


def page(
    connection: Connection, window: Window, status: Status | None, kind: str | None, parent_id: str | None
) -> Page[Job]:
    query = select(jobs).where(jobs.c.parent_id == parent_id)
    for column, wanted in ((jobs.c.status, status), (jobs.c.kind, kind)):
        if wanted is not None:
            query = query.where(column == wanted)
    return newest_first(connection, query, window, lambda row: _record(connection, row))


def children(connection: Connection, parent_id: str, batch: str) -> "Sequence[Row[Any, Any, Any]]":
    query = select(jobs.c.id, jobs.c.status, jobs.c.error).order_by(jobs.c.seq)
    return connection.execute(query.where(jobs.c.parent_id == parent_id, jobs.c.batch == batch)).all()


def unfinished_among(connection: Connection, ids: Collection[str]) -> set[str]:
    rows = connection.execute(select(jobs.c.id, jobs.c.status).where(jobs.c.id.in_(ids)))
    return {row.id for row in rows if row.status in UNFINISHED}


def count_by_status(connection: Connection) -> dict[str, int]:
    rows = connection.execute(select(jobs.c.status, func.count()).group_by(jobs.c.status))
    return {row[0]: row[1] for row in rows}


def cancel(connection: Connection, id: str) -> None:
    """End the job and its descendants where they are queued, and tell their workers where they run."""
    queued = jobs.c.status == "queued"
    for generation in _generations(connection, id):
        connection.execute(
            update(jobs)
            .where(jobs.c.id.in_(generation), jobs.c.status.in_(UNFINISHED))
            .values(
                cancel_requested=True,
                status=case((queued, "cancelled"), else_=jobs.c.status),
                finished_at=case((queued, Now())),
            )
        )


def resume(connection: Connection, id: str) -> None:
    """Queue the job and its descendants again where they failed or were cancelled."""
    for generation in _generations(connection, id):
        among = jobs.c.id.in_(generation)
        # First, because it locks the rows: a child that is still stopping either goes on or has stopped.
        connection.execute(update(jobs).where(among).values(cancel_requested=False))
        stopped = among & jobs.c.status.in_(RESUMABLE)
        outputs.withdraw_results(connection, select(jobs.c.id).where(stopped))
        connection.execute(
            update(jobs)
            .where(stopped)
            .values(status="queued", failures=0, error=None, error_status=None, finished_at=None)
        )


def remove(connection: Connection, id: str) -> None:
    connection.execute(delete(jobs).where(jobs.c.id == id))


def progress(connection: Connection, row: Row[Any]) -> Progress | None:
    """What the job last reported or, if it is queued, what it waits for."""
    reported = Progress.model_validate_json(row.progress) if row.progress else None
    if row.status != "queued":
        return reported
    if row.started_at is not None:
        counts = select(func.count(), func.count().filter(jobs.c.status.in_(FINISHED)))
        total, ended = connection.execute(counts.where(jobs.c.parent_id == row.id)).one()
        if ended < total:
            return Progress(stage="waiting for child jobs", fraction=ended / total, step=ended)
    if row.device == "cuda":
        return Progress(stage="waiting for a CUDA worker", fraction=reported.fraction if reported else 0)
    return reported


def _generations(connection: Connection, id: str) -> Iterator[Select[str]]:
    """The job, its children, theirs and so on. Each is looked for once the one before has been changed."""
    generation = select(jobs.c.id).where(jobs.c.id == id).correlate(None)
    while connection.scalar(generation.limit(1)):
        yield generation
        generation = select(jobs.c.id).where(jobs.c.parent_id.in_(generation)).correlate(None)


def _row(connection: Connection, query: Select[Any], id: str) -> Row[Any]:
    if (row := connection.execute(query.where(jobs.c.id == id)).first()) is None:
        raise NotFoundError(f"no job has the id {id!r}")
    return row


def _record(connection: Connection, row: Row[Any]) -> Job:
    parsed = {"spec": json.loads(row.spec), "choices": json.loads(row.choices)}
    return Job.model_validate(row._asdict() | parsed | {"progress": progress(connection, row)})

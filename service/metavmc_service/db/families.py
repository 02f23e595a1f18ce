"""Parents and their children: what reaches a job's descendants, and what they add up to."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, bindparam, case, delete, exists, select, update

from metavmc.spec.records import Progress
from metavmc.spec.settings import Part
from metavmc_service.db import outputs, tables
from metavmc_service.db.tables import PATIENCE_SECONDS, RESUMABLE, UNFINISHED, Now, jobs
from metavmc_service.output_names import PART, PART_BATCH

WAITING = "waiting for child jobs"
_BOOST = 1000
"""Lifts a job above every priority that a user can give."""

_PROGRESS_OF_CHILDREN = (
    select(*jobs.c["id", "batch", "status", "lease", "progress", "awaits_children"])
    .where(jobs.c.parent_id == bindparam("parent"))
    .order_by(jobs.c.seq)
)


def children(connection: Connection, parent_id: str) -> Sequence[Row[Any]]:
    query = select(*jobs.c["id", "batch", "status", "error"]).order_by(jobs.c.seq)
    return connection.execute(query.where(jobs.c.parent_id == parent_id)).all()


def parts(connection: Connection, parent_id: str) -> list[tuple[str, Part]]:
    """The children among which a job's problems were split, in order: each one's id and range."""
    query = select(jobs.c.id, jobs.c.spec).where(
        jobs.c.parent_id == parent_id, jobs.c.batch.startswith(PART_BATCH)
    )
    rows = connection.execute(query.order_by(jobs.c.seq))
    return [(row.id, Part.model_validate_json(json.dumps(json.loads(row.spec)["part"]))) for row in rows]


def progress(connection: Connection, row: Row[Any]) -> Progress | None:
    """What the job last reported, joined with what its children have done."""
    own = Progress.model_validate_json(row.progress) if row.progress else None
    if row.status == "succeeded" or not row.lease:
        return own
    if not (rows := connection.execute(_PROGRESS_OF_CHILDREN, {"parent": row.id}).all()):
        return own
    split = rows[-1].batch.startswith(PART_BATCH)
    # A stage's children are submitted under its name.
    if own and not split and not (rows := [child for child in rows if child.batch == own.stage]):
        return own
    own = own or Progress(stage="child jobs", fraction=0)
    going = [child for child in rows if child.status != "succeeded"]
    ended = len(rows) - len(going)
    done = ended + sum(made.fraction for child in going if (made := progress(connection, child)))
    changes: dict[str, object]
    if split:  # The parent works on a part of its own.
        changes = {"fraction": (own.fraction + done) / (1 + len(rows))}
    else:
        changes = {"fraction": own.fraction + ((own.until or 1) - own.fraction) * done / len(rows)}
    if row.awaits_children and any(child.status in UNFINISHED for child in going):
        changes |= {"stage": WAITING, "step": ended}
    return own.model_copy(update=changes)


def cancel(connection: Connection, id: str) -> None:
    """End the job and its descendants where they are queued, and tell their workers where they run."""
    _cancel(connection, jobs.c.id == id)


def cancel_after_gathering(connection: Connection, id: str) -> bool:
    """Let a split job that is queued run once more, before all others, to keep its parts' answers."""
    child = jobs.alias("child")
    split = exists().where(child.c.parent_id == id, child.c.batch.startswith(PART_BATCH))
    waiting = update(jobs).where(jobs.c.id == id, jobs.c.status == "queued", split)
    statement = waiting.where(~jobs.c.cancel_requested).values(
        cancel_requested=True, awaits_children=True, priority=jobs.c.priority + _BOOST
    )
    if gathers := connection.execute(statement).rowcount > 0:
        _cancel(connection, jobs.c.parent_id == id)
    return gathers


def _cancel(connection: Connection, roots: ColumnElement[bool]) -> None:
    queued = jobs.c.status == "queued"
    for generation in _generations(connection, roots):
        connection.execute(
            update(jobs)
            .where(jobs.c.id.in_(generation), jobs.c.status.in_(UNFINISHED))
            .values(
                cancel_requested=True,
                status=case((queued, "cancelled"), else_=jobs.c.status),
                finished_at=case((queued, Now())),
            )
        )


def stop_relatives(connection: Connection, id: str) -> None:
    """If the job has failed, the work of its children and of its siblings can lead nowhere."""
    failed = select(jobs.c.parent_id).where(jobs.c.id == id, jobs.c.status == "failed")
    if row := connection.execute(failed).first():
        _cancel(connection, jobs.c.parent_id.in_([row.parent_id or id, id]))


def resume(connection: Connection, id: str) -> None:
    """Queue the job and its descendants again where they failed or were cancelled."""
    cleared = {"failures": 0, "error": None, "error_status": None, "finished_at": None}
    unboosted = jobs.c.priority - case((jobs.c.priority > _BOOST // 2, _BOOST), else_=0)
    for generation in _generations(connection, jobs.c.id == id):
        among = jobs.c.id.in_(generation)
        # First, because it locks the rows: a child that is still stopping either goes on or has stopped.
        connection.execute(update(jobs).where(among).values(cancel_requested=False, priority=unboosted))
        stopped = among & jobs.c.status.in_(RESUMABLE)
        outputs.withdraw_results(connection, select(jobs.c.id).where(stopped))
        connection.execute(
            update(jobs).where(stopped).values(status="queued", asks_at=Now() + PATIENCE_SECONDS, **cleared)
        )


def drop_parts(connection: Connection, parent_id: str) -> None:
    """A parent that has succeeded holds all that its parts handed it."""
    theirs = tables.outputs.c.job_id.in_(select(jobs.c.id).where(jobs.c.parent_id == parent_id))
    connection.execute(delete(tables.outputs).where(theirs, tables.outputs.c.name == PART))


def _generations(connection: Connection, roots: ColumnElement[bool]) -> Iterator[Select[str]]:
    """The jobs, their children, theirs and so on. Each is looked for once the one before has been changed."""
    generation = select(jobs.c.id).where(roots).correlate(None)
    while connection.scalar(generation.limit(1)):
        yield generation
        generation = select(jobs.c.id).where(jobs.c.parent_id.in_(generation)).correlate(None)

"""Figures about the jobs, for operators. They come from the database, so they cover every worker."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, func, select

from metavmc_service.db.tables import Now, jobs

_OF_USERS = jobs.c.parent_id.is_(None)


def queue_is_full(connection: Connection, most: int) -> bool:
    """Whether this many of the users' own jobs are queued. Child jobs do not count."""
    queued = jobs.c.status == "queued"
    newest, oldest = select(func.max(jobs.c.seq)), select(func.min(jobs.c.seq)).where(queued)
    # Two looks at an index nearly always spare the count.
    span = connection.scalar(select(newest.scalar_subquery() - oldest.scalar_subquery() + 1))
    return (span or 0) >= most and (
        connection.scalar(select(func.count()).where(queued, _OF_USERS)) or 0
    ) >= most


def unstarted(connection: Connection) -> "Sequence[Row[Any, int, float]]":
    """For each device that is asked for: the jobs that no worker has begun, and the age of the oldest."""
    query = select(
        jobs.c.device, func.count().label("jobs"), (Now() - func.min(jobs.c.created_at)).label("age")
    )
    query = query.where(jobs.c.status == "queued", jobs.c.started_at.is_(None))
    return connection.execute(query.group_by(jobs.c.device)).all()


def ended_between(connection: Connection, after: float, until: float) -> Sequence[Row[Any]]:
    """The users' own jobs that ended in this time."""
    columns = ("kind", "status", "attempts", "created_at", "started_at", "finished_at")
    query = select(*(jobs.c[name] for name in columns)).where(jobs.c.finished_at > after)
    return connection.execute(query.where(jobs.c.finished_at <= until, _OF_USERS)).all()

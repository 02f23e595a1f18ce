"""Which queued job runs next, and which running job makes way for it."""

from functools import cache
from typing import Any

from sqlalchemy import Connection, Row, Select, Update, bindparam, case, exists, func, select, update

from metavmc_service.db.tables import UNFINISHED, Now, jobs

PROMISE_SECONDS = 3
"""How long a job that one worker is making way for leaves the other workers in peace."""

_waiting, _child = jobs.alias("waiting"), jobs.alias("child")


# Workers ask these questions all the time, so each statement is built once.
@cache
def _runnable(cuda: bool, oldest: bool = False) -> Select[Any]:
    """A waiting parent is runnable once its last child has ended, so nobody has to remember to wake it."""
    live_child = exists().where(_child.c.parent_id == _waiting.c.id, _child.c.status.in_(UNFINISHED))
    query = select(*_waiting.c["seq", "priority", "served", "device"]).where(
        _waiting.c.status == "queued", ~_waiting.c.awaits_children | ~live_child
    )
    if not cuda:
        query = query.where(_waiting.c.device != "cuda")
    turn = () if oldest else (_waiting.c.served,)
    return query.order_by(_waiting.c.priority.desc(), *turn, _waiting.c.seq).limit(1)


@cache
def _claiming(cuda: bool, oldest: bool) -> Update:
    best = _runnable(cuda, oldest).with_only_columns(_waiting.c.seq)
    best = best.with_for_update(skip_locked=True, key_share=True, of=_waiting)
    statement = update(jobs).where(jobs.c.seq == best.scalar_subquery())
    return statement.returning(jobs).values(
        status="running",
        worker_id=bindparam("worker"),
        awaits_children=False,
        lease=jobs.c.lease + 1,
        lease_expires=Now() + bindparam("seconds"),
        started_at=case((jobs.c.started_at.is_(None), Now()), else_=jobs.c.started_at),
    )


@cache
def _rivalling(cuda: bool) -> Select[Any]:
    return _runnable(cuda).where(
        _waiting.c.priority >= bindparam("priority"),
        _waiting.c.asks_at < Now(),
        func.coalesce(_waiting.c.parent_id, "").not_in([bindparam("job"), bindparam("family")]),
    )


def count_rivals(connection: Connection, job_id: str, device: str, most: int) -> int:
    """The other jobs that hold or want a worker which this one could use, counted up to `most`."""
    rivals = select(jobs.c.seq).where(
        jobs.c.status.in_(UNFINISHED), ~jobs.c.awaits_children, jobs.c.id != job_id
    )
    # Queued CUDA jobs may wait for a GPU that never comes, and jobs of the other kinds leave GPUs free.
    rivals = rivals.where((jobs.c.device == "cuda") == (device == "cuda"))
    return connection.execute(select(func.count()).select_from(rivals.limit(most).subquery())).scalar_one()


def claim(
    connection: Connection, worker_id: str, device: str, seconds: float, *, oldest: bool
) -> Row[Any] | None:
    """Among the most urgent jobs that this device can run, take the one that has run least, or the oldest."""
    values = {"worker": worker_id, "seconds": seconds}
    return connection.execute(_claiming(device != "cpu", oldest), values).first()


def first_in_line(connection: Connection, device: str) -> Row[Any] | None:
    """The oldest among the most urgent jobs that this device can run."""
    return connection.execute(_runnable(device != "cpu", True)).first()


def rival(connection: Connection, device: str, job: Row[Any]) -> Row[Any] | None:
    """The next job that is at least as urgent, and has found no idle worker. Relatives are no rivals."""
    values = {"priority": job.priority, "job": job.id, "family": job.parent_id or job.id}
    return connection.execute(_rivalling(device != "cpu"), values).first()


def promise(connection: Connection, seq: int) -> bool:
    """Whether the caller is the one worker that makes way for this job."""
    asking = update(jobs).where(jobs.c.seq == seq, jobs.c.status == "queued", jobs.c.asks_at < Now())
    return connection.execute(asking.values(asks_at=Now() + PROMISE_SECONDS)).rowcount > 0

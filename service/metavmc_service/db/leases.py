"""Job rows, as workers hold them. Every write names a lease, and fails once that lease has been lost."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, Update, case, exists, select, update

from metavmc.spec.records import Status
from metavmc_service.db.jobs import UNFINISHED
from metavmc_service.db.tables import Now, jobs

PATIENCE_SECONDS = 0.25
"""How long a queued job is left to the worker that its message wakes."""

_waiting, _child = jobs.alias("waiting"), jobs.alias("child")


class LeaseLostError(Exception):
    """The job was deleted, or given to another worker."""


@dataclass(frozen=True)
class Lease:
    job_id: str
    number: int
    seconds: float

    @property
    def held(self) -> ColumnElement[bool]:
        return (jobs.c.id == self.job_id) & (jobs.c.lease == self.number) & (jobs.c.status == "running")


def _runnable(device: str) -> Select[int]:
    """A parent is runnable as soon as its last child has ended, so nobody has to remember to wake it."""
    has_live_child = exists().where(_child.c.parent_id == _waiting.c.id, _child.c.status.in_(UNFINISHED))
    query = select(_waiting.c.seq).where(_waiting.c.status == "queued", ~has_live_child)
    if not device.startswith("cuda"):
        query = query.where(_waiting.c.device != "cuda")
    return query.order_by(_waiting.c.priority.desc(), _waiting.c.seq).limit(1)


def claim(connection: Connection, worker_id: str, device: str, seconds: float) -> Row[Any] | None:
    """Take the most urgent and then the oldest job that this device can run."""
    best = _runnable(device).with_for_update(skip_locked=True, key_share=True, of=_waiting)
    statement = update(jobs).where(jobs.c.seq == best.scalar_subquery())
    statement = statement.values(
        status="running",
        worker_id=worker_id,
        lease=jobs.c.lease + 1,
        lease_expires=Now() + seconds,
        started_at=case((jobs.c.started_at.is_(None), Now()), else_=jobs.c.started_at),
    )
    return connection.execute(statement.returning(jobs)).first()


def has_waited(connection: Connection, device: str, above_priority: int | None = None) -> bool:
    """Whether a job that this device can run has found no idle worker."""
    query = _runnable(device).where(_waiting.c.created_at < Now() - PATIENCE_SECONDS)
    if above_priority is not None:
        query = query.where(_waiting.c.priority > above_priority)
    return connection.scalar(query) is not None


def cancel_requested(connection: Connection, lease: Lease) -> bool:
    return _still_held(connection.scalar(select(jobs.c.cancel_requested).where(lease.held)))


def renew(connection: Connection, lease: Lease, **columns: object) -> bool:
    """Extend the lease, and lock the row until the transaction ends. Tells whether a cancel was requested."""
    statement = update(jobs).where(lease.held).values(lease_expires=Now() + lease.seconds, **columns)
    return _still_held(connection.scalar(statement.returning(jobs.c.cancel_requested)))


def release(
    connection: Connection,
    lease: Lease,
    status: Status,
    error: str | None = None,
    error_status: int | None = None,
) -> None:
    """End the job, or with the status `queued` hand it back."""
    statement = update(jobs).where(lease.held)
    statement = statement.values(
        status=status,
        lease_expires=None,
        finished_at=None if status == "queued" else Now(),
        error=error and error.replace("\0", ""),
        error_status=error_status,
    )
    _still_held(connection.scalar(statement.returning(jobs.c.cancel_requested)))


def count_loss(connection: Connection, lease: Lease, max_attempts: int, cause: str) -> None:
    connection.execute(_losing(max_attempts, cause).where(lease.held))


def any_expired(connection: Connection) -> bool:
    return connection.scalar(_expired().limit(1)) is not None


def count_expired_as_lost(connection: Connection, max_attempts: int) -> list[Row[Any]]:
    expired = _expired().with_for_update(skip_locked=True, key_share=True).correlate(None)
    statement = _losing(max_attempts, "its worker stopped answering").where(jobs.c.seq.in_(expired))
    return list(connection.execute(statement.returning(jobs.c.id, jobs.c.status, jobs.c.device)))


def _expired() -> Select[int]:
    return select(jobs.c.seq).where(jobs.c.status == "running", jobs.c.lease_expires < Now())


def _losing(max_attempts: int, cause: str) -> Update:
    """Queue a job whose worker is gone, unless it was being cancelled or has used up its attempts."""
    cancelled = jobs.c.cancel_requested
    given_up = ~cancelled & (jobs.c.failures + 1 >= max_attempts)
    return update(jobs).values(
        status=case((cancelled, "cancelled"), (given_up, "failed"), else_="queued"),
        failures=jobs.c.failures + 1,
        attempts=jobs.c.attempts + case((cancelled | given_up, 0), else_=1),
        error=case((given_up, f"gave up after attempt {max_attempts} of {max_attempts}: {cause}")),
        finished_at=case((cancelled | given_up, Now())),
        lease_expires=None,
    )


def _still_held(cancel_requested: bool | None) -> bool:
    if cancel_requested is None:
        raise LeaseLostError
    return cancel_requested

"""Job rows, as workers hold them. Every write names a lease, and fails once that lease has been lost."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, Select, Update, bindparam, case, select, update

from metavmc.spec.records import Status
from metavmc_service.db.tables import PATIENCE_SECONDS, Now, jobs

_HELD = (jobs.c.id == bindparam("job")) & (jobs.c.lease == bindparam("number")) & (jobs.c.status == "running")
_CANCEL_REQUESTED = select(jobs.c.cancel_requested).where(_HELD)
_CHANGE = update(jobs).where(_HELD).returning(jobs.c.cancel_requested)
_RENEW = _CHANGE.values(lease_expires=Now() + bindparam("seconds"))
_RELEASE = _CHANGE.values(lease_expires=None, served=jobs.c.served + bindparam("seconds"))
_HAND_BACK = _RELEASE.values(asks_at=Now() + PATIENCE_SECONDS)
_END = _RELEASE.values(finished_at=Now())


class LeaseLostError(Exception):
    """The job was deleted, or given to another worker."""


@dataclass(frozen=True)
class Lease:
    job_id: str
    number: int
    seconds: float

    @property
    def key(self) -> dict[str, object]:
        return {"job": self.job_id, "number": self.number}


def cancel_requested(connection: Connection, lease: Lease) -> bool:
    return _still_held(connection.scalar(_CANCEL_REQUESTED, lease.key))


def renew(connection: Connection, lease: Lease, **columns: object) -> bool:
    """Extend the lease, and lock the row until the transaction ends. Tells whether a cancel was requested."""
    return _still_held(connection.scalar(_RENEW, lease.key | {"seconds": lease.seconds} | columns))


def release(connection: Connection, lease: Lease, status: Status, seconds: float, **columns: object) -> None:
    """After a run of so many seconds, end the job, or with the status `queued` hand it back."""
    values = lease.key | {"status": status, "seconds": seconds} | columns
    _still_held(connection.scalar(_HAND_BACK if status == "queued" else _END, values))


def count_loss(connection: Connection, lease: Lease, max_attempts: int, cause: str) -> None:
    connection.execute(_losing(max_attempts, cause).where(_HELD), lease.key)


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
        asks_at=Now() + PATIENCE_SECONDS,
    )


def _still_held(cancel_requested: bool | None) -> bool:
    if cancel_requested is None:
        raise LeaseLostError
    return cancel_requested

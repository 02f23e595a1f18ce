"""See a command's jobs through: submit them, wait for them, and deal with Ctrl-C."""

import signal
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import typer

from metavmc.cli.delivery import Delivery, DoubtfulResultError
from metavmc.cli.local import connect, standing_url
from metavmc.cli.terminal import say, say_json, tell
from metavmc.errors import ConflictError, InvalidInputError, JobError, UnavailableError

if TYPE_CHECKING:
    from metavmc.client import Client
    from metavmc.spec.records import Job

_INTERRUPTED = 130
_CANCEL_SECONDS = 20


@dataclass
class Order:
    """A job that a command is to run."""

    spec: dict[str, Any]
    delivery: Delivery
    add_problems: Callable[["Client"], dict[str, Any]] = lambda _: {}
    """Stores the command's files, and gives the fields of the request that name them."""
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def submit(self, client: "Client") -> "Job":
        """The key makes every call give the same job."""
        return client.submit(self.spec, idempotency_key=self.key)


def run_jobs(orders: Sequence[Order], wait: bool) -> None:
    """Queue all the jobs, and then deliver each in turn. Ctrl-C cancels those that are left."""
    for order in orders:
        order.delivery.check(order.spec.get("kind"), wait)
    fate = "No job was submitted."
    try:
        with _terminate_as_interrupt(), connect() as client:
            for order in orders:
                order.spec |= order.add_problems(client)
            fate = "To see what became of the job: metavmc jobs list"
            left: list[Order] = []
            try:
                jobs = _submit_all(client, orders, left)
                _deliver_all(client, jobs, left) if wait else announce(jobs, orders[0].delivery)
            except KeyboardInterrupt:
                # If a reply was cut off, the key finds the job that the service may have made.
                _cancel(client, {order.submit(client).id: order.delivery for order in left})
                raise typer.Exit(_INTERRUPTED) from None
    except KeyboardInterrupt:
        tell(f"Interrupted. {fate}")
        raise


def watch_job(client: "Client", job_id: str, delivery: Delivery, timeout: float | None = None) -> None:
    """Wait for a job that was there before. Ctrl-C leaves it alone."""
    try:
        result = client.wait(job_id, timeout=timeout, progress=not delivery.quiet)
    except KeyboardInterrupt:
        tell(f"Stopped waiting. Job {job_id} was not cancelled; to do so: metavmc jobs cancel {job_id}")
        _remark_if_temporary(job_id)
        raise typer.Exit(_INTERRUPTED) from None
    delivery.hand_over(client, result)


def announce(jobs: Sequence["Job"], delivery: Delivery) -> None:
    """In place of results, for a user who does not wait."""
    for job in jobs:
        say_json(job) if delivery.as_json else say(job.id)
    _remark_if_temporary(jobs[-1].id)


def _submit_all(client: "Client", orders: Sequence[Order], sent: list[Order]) -> list["Job"]:
    """All or none, so that the mended command runs no job twice."""
    jobs: list[Job] = []
    for order in orders:
        sent.append(order)
        try:
            jobs.append(order.submit(client))
        except InvalidInputError as error:
            for job in jobs:
                client.delete(job)
            if len(orders) == 1:
                raise
            raise InvalidInputError(f"{order.delivery.inputs[len(jobs)]}: {error}") from None
    return jobs


def _deliver_all(client: "Client", jobs: Sequence["Job"], left: list[Order]) -> None:
    failures: list[JobError] = []
    for job in jobs:
        delivery = left[0].delivery
        try:
            delivery.hand_over(client, client.wait(job, progress=not delivery.quiet))
        except JobError as error:
            failures.append(error)
        except UnavailableError as error:
            raise UnavailableError(f"{error}; the job is kept, for: metavmc jobs wait {job.id}") from None
        left.pop(0)
    if failures:
        worst = max(failures, key=lambda error: not isinstance(error, DoubtfulResultError))
        raise type(worst)("; ".join(map(str, failures)), worst.job_id)


def _cancel(client: "Client", deliveries: dict[str, Delivery]) -> None:
    for job_id in deliveries:
        tell(f"Cancelling job {job_id}")
        client.cancel(job_id)
    for job_id, delivery in deliveries.items():
        status = client.job(job_id, wait=_CANCEL_SECONDS).status
        with suppress(ConflictError, InvalidInputError, JobError):
            delivery.hand_over(client, client.result(job_id))
        if status == "cancelled":
            tell(f"Job {job_id} was cancelled. To go on from where it stopped: metavmc jobs resume {job_id}")
        elif status in ("queued", "running"):
            tell(f"Job {job_id} stops after its present step. To see it: metavmc jobs show {job_id}")
        else:
            tell(f"Job {job_id} had already {status}.")


def _remark_if_temporary(job_id: str) -> None:
    if not standing_url():
        tell(f"No service stays running, so the job waits for: metavmc jobs wait {job_id} (or metavmc serve)")


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """Or a command that `timeout` ends would leave its job in the way of the next one."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)

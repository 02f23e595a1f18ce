"""One claimed job, supervised until it ends, yields or is lost."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from sqlalchemy import Row
from sqlalchemy.exc import DBAPIError

from metavmc.errors import MetaVMCError
from metavmc_service.backend import Backend
from metavmc_service.db import leases
from metavmc_service.db.database import describe_failure
from metavmc_worker.process import ComputeProcess
from metavmc_worker.records import Records
from metavmc_worker.wire import Message, WireClosedError

LOOK_SECONDS = 0.1
RETRY_SECONDS = 0.3
MOST_REFUSALS = 3

T = TypeVar("T")
log = logging.getLogger(__name__)


class Attempt:
    def __init__(
        self, backend: Backend, compute: ComputeProcess, job: Row[Any], stopping: threading.Event
    ) -> None:
        self._backend, self._compute, self._job, self._stopping = backend, compute, job, stopping
        self._records = Records(backend, job)
        self._renewed_at = time.monotonic()
        self._interruption: str | None = None
        self._kill_at = math.inf
        self._computing = False

    def run(self) -> None:
        log.info("Job %s: running %s, attempt %d", self._job.id, self._job.kind, self._job.attempts)
        try:
            self._run_to_an_end()
        except leases.LeaseLostError:
            log.info("Job %s: deleted, or given to another worker", self._job.id)
        finally:
            self._abandon()

    def _run_to_an_end(self) -> None:
        try:
            ending = self._supervise()
            self._patiently(self._records.store, ending)
        except WireClosedError:
            self._computing = False
            cause = self._compute.post_mortem()
            log.warning("Job %s: %s", self._job.id, cause)
            self._patiently(self._records.count_loss, cause)
            return
        except MetaVMCError as error:
            ending = Message.failure(error)
            self._patiently(self._records.store, ending)
        log.info("Job %s: %s", self._job.id, ending.verb)
        if ending.fields.get("restart"):
            self._compute.kill()

    def _supervise(self) -> Message:
        """Serve the compute process until it sends the message that ends the attempt."""
        wire = self._compute.wire
        wire.send(self._patiently(self._records.order))
        self._computing = True
        next_look = time.monotonic() + LOOK_SECONDS
        while time.monotonic() < self._kill_at:
            if wire.ready(max(0, next_look - time.monotonic())):
                message = wire.receive()
                if message.verb == "ask":
                    self._answer(message)
                elif message.verb == "news":
                    self._store_news(message)
                else:
                    self._computing = False
                    return message
            if time.monotonic() >= next_look:
                self._look_around()
                next_look = time.monotonic() + LOOK_SECONDS
        log.warning("Job %s did not stop in time, so its compute process is replaced", self._job.id)
        self._compute.kill()
        self._computing = False
        return Message("yielded")

    def _answer(self, question: Message) -> None:
        reply = Message.failure(MetaVMCError("the worker has given the job up"))
        try:
            reply = self._patiently(lambda: self._records.answer(**question.fields))
        finally:
            self._compute.wire.send(reply)

    def _store_news(self, news: Message) -> None:
        self._patiently(self._records.store, news)
        self._renewed_at = time.monotonic()

    def _look_around(self) -> None:
        """Keep the lease, and pass on any reason to stop."""
        if time.monotonic() - self._renewed_at > self._records.lease.seconds / 4:
            self._store_news(Message("news"))
        if self._stopping.is_set():
            self._interrupt("yield", firmly=True)
        # The job goes on computing through an outage, and the next look tries again.
        with suppress(DBAPIError), self._backend.database.read() as connection:
            if leases.cancel_requested(connection, self._records.lease):
                self._interrupt("cancel", firmly=True)
            elif leases.has_waited(connection, self._compute.warm_device(), self._job.priority):
                self._interrupt("yield", firmly=False)

    def _interrupt(self, reason: str, *, firmly: bool) -> None:
        if self._interruption not in (reason, "cancel"):
            self._interruption = reason
            self._compute.wire.send(Message("interrupt", {"reason": reason}))
        if firmly:
            self._kill_at = min(self._kill_at, time.monotonic() + self._backend.settings.grace_seconds)

    def _abandon(self) -> None:
        """Stop a computation whose results nobody will store, and keep its process warm if it obeys."""
        if not self._computing:
            return
        wire = self._compute.wire
        with suppress(WireClosedError):
            self._interrupt("cancel", firmly=True)
            while (left := self._kill_at - time.monotonic()) > 0 and wire.ready(left):
                verb = wire.receive().verb
                if verb == "ask":
                    wire.send(Message.failure(MetaVMCError("the worker has given the job up")))
                elif verb != "news":
                    return
        self._compute.kill()

    def _patiently(self, action: Callable[..., T], *arguments: object) -> T:
        """Sit out an outage of any length. A database that answers and still refuses fails the job."""
        refusals = 0
        while True:
            try:
                return action(*arguments)
            except DBAPIError as error:
                refusals += self._backend.database.reachable()
                if refusals == MOST_REFUSALS:
                    raise MetaVMCError(
                        f"the database refused the job's data: {describe_failure(error)}"
                    ) from None
            time.sleep(RETRY_SECONDS)

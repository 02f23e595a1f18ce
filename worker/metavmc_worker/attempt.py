"""One claimed job, supervised until it ends, yields or is lost."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from sqlalchemy import Connection, Row
from sqlalchemy.exc import DBAPIError

from metavmc.errors import MetaVMCError
from metavmc_service.backend import Backend
from metavmc_service.db import leases, queue
from metavmc_service.db.database import describe_failure, is_full, is_passing
from metavmc_worker.answers import Answers
from metavmc_worker.presence import Presence
from metavmc_worker.process import ComputeProcess, Pulse
from metavmc_worker.records import Records
from metavmc_worker.turns import Turn
from metavmc_worker.wire import Message, WireClosedError

LOOK_SECONDS = 0.1
RETRY_SECONDS = 0.3
MOST_REFUSALS = 3
STALL_LEASES = 4
"""How long a compute process may neither speak nor compute."""

T = TypeVar("T")
log = logging.getLogger(__name__)


class Attempt:
    def __init__(
        self,
        backend: Backend,
        compute: ComputeProcess,
        presence: Presence,
        job: Row[Any],
        turn: Turn,
        stopping: threading.Event,
    ) -> None:
        self._backend, self._compute, self._presence = backend, compute, presence
        self._job, self._turn, self._stopping = job, turn, stopping
        self._records = Records(backend, job, turn)
        self._answers = Answers(backend, job, self._records.lease)
        self._log_fields = {"job_id": job.id, "worker_id": presence.id}
        self._log = logging.LoggerAdapter(log, self._log_fields)
        self._threads = presence.threads
        self._renewed_at = time.monotonic()
        self._interruption: str | None = None
        self._kill_at = math.inf
        self._computing = False
        self.is_workers_fault = False
        """The next job would likely fare no better on this worker, as with a full disk."""

    def run(self, task_id: str | None) -> None:
        job, fields = self._job, self._log_fields | {"task_id": task_id}
        log.info("Job %s: running %s, attempt %d", job.id, job.kind, job.attempts, extra=fields)
        try:
            self._run_to_an_end()
        except leases.LeaseLostError:
            self._log.info("Job %s: deleted, or given to another worker", self._job.id)
        except Exception as error:
            self._log.exception("Job %s: the worker met an error of its own", self._job.id)
            self.is_workers_fault = True
            self._count_loss(f"its worker met an error of its own ({type(error).__name__}); see its log")
        finally:
            self._abandon()

    def _run_to_an_end(self) -> None:
        try:
            ending = self._supervise()
            if "trace" in ending.fields:
                self._log.error("Job %s: %s", self._job.id, ending.fields["trace"])
            if ending.fields.get("restart"):
                self._compute.kill()
            status = self._patiently(self._records.store, ending)
        except WireClosedError:
            self._computing = False
            cause = self._compute.post_mortem()
            self._log.warning("Job %s: %s", self._job.id, cause)
            self._count_loss(cause)
            return
        except MetaVMCError as error:
            self._log.warning("Job %s: %s", self._job.id, error)
            status = self._patiently(self._records.store, Message.failure(error), most=math.inf)
        self._log.info("Job %s: %s after %.2f s", self._job.id, status, self._turn.seconds)
        if status == "failed":
            self._patiently(self._records.stop_relatives)
        elif status == "queued" and self._interruption:
            self._backend.broker.wake(self._job.device)

    def _count_loss(self, cause: str) -> None:
        self._patiently(self._records.count_loss, cause, most=math.inf)
        self._patiently(self._records.stop_relatives)

    def _supervise(self) -> Message:
        """Serve the compute process until it sends the message that ends the attempt."""
        wire = self._compute.wire
        wire.send(self._patiently(self._records.order, self._threads))
        self._computing = True
        pulse = Pulse(self._compute, STALL_LEASES * self._records.lease.seconds, LOOK_SECONDS)
        next_look = time.monotonic() + LOOK_SECONDS
        while time.monotonic() < self._kill_at:
            if wire.ready(max(0, next_look - time.monotonic())):
                message = wire.receive()
                pulse.note_life()
                if message.verb == "ask":
                    self._answer(message)
                elif message.verb == "news":
                    self._store_news(message)
                else:
                    self._computing = False
                    return message
            if time.monotonic() >= next_look:
                pulse.check()
                self._look_around()
                next_look = time.monotonic() + LOOK_SECONDS
        self._log.warning("Job %s did not stop in time, so its compute process is replaced", self._job.id)
        self._compute.kill()
        self._computing = False
        return Message("yielded")

    def _answer(self, question: Message) -> None:
        reply = Message.failure(MetaVMCError("the worker has given the job up"))
        try:
            reply = self._patiently(lambda: self._answers.answer(**question.fields))
        finally:
            self._compute.wire.send(reply)

    def _store_news(self, news: Message) -> None:
        self._renewed_at = (
            time.monotonic()
        )  # The lease runs from the start of a write, however long it takes.
        self._patiently(self._records.store, news)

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
            elif not self._interruption and self._should_make_way(connection):
                self._interrupt("yield", firmly=False)

    def _should_make_way(self, connection: Connection) -> bool:
        rival = queue.rival(connection, self._compute.device, self._job)
        if rival and self._turn.gives_way_to(rival.served, more_urgent=rival.priority > self._job.priority):
            with self._backend.database.write() as writing:
                return queue.promise(writing, rival.seq)
        # A job takes its threads when it starts, so it starts again when workers have come or gone.
        return self._turn.is_over and self._presence.threads != self._threads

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

    def _patiently(self, action: Callable[..., T], *arguments: object, most: float = MOST_REFUSALS) -> T:
        """Sit out an outage of any length. A database that refuses the data fails the job."""
        refusals = 0
        while True:
            try:
                return action(*arguments)
            except DBAPIError as error:
                refusals += not is_passing(error)
                if refusals >= most:
                    self.is_workers_fault = is_full(error) and not self._has_room()
                    raise MetaVMCError(f"cannot store the job's data: {describe_failure(error)}") from None
            time.sleep(RETRY_SECONDS)

    def _has_room(self) -> bool:
        """Whether other jobs' data may fit, though this job's did not."""
        with suppress(DBAPIError):
            return bool(self._backend.database.has_room())
        return False

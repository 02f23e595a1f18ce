"""A worker runs one job at a time, each inside a Celery task for as long as the broker delivers them."""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Row
from sqlalchemy.exc import DBAPIError

from metavmc.errors import MetaVMCError
from metavmc_service.backend import Backend
from metavmc_service.broker import WAKE_TASK, queue_for
from metavmc_service.db import queue
from metavmc_service.db.database import describe_failure
from metavmc_worker.attempt import Attempt
from metavmc_worker.devices import Device
from metavmc_worker.presence import Presence
from metavmc_worker.process import ComputeProcess
from metavmc_worker.turns import Turns

IDLE_LOOK_SECONDS = 0.5
MOST_UNANSWERED_LOOKS = 10
"""After so many looks at a queued job without any task, the worker's connection counts as lost."""
MOST_FAILED_STARTS = 3

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, backend: Backend, compute: ComputeProcess, device: Device) -> None:
        self._backend, self._compute, self._device = backend, compute, device.id
        self._presence = Presence(backend, device)
        self._turns = Turns(backend.settings.turn_seconds)
        self._busy, self._holding_job = threading.Lock(), threading.Lock()
        self._stopping = threading.Event()
        self._failed_starts = self._unanswered_looks = 0
        self._last_failure: str | None = None
        self.dismissed = False
        """Celery's `shutdown` command has come, and the last task has ended."""

    @property
    def broken(self) -> bool:
        """No compute process starts any more, as when the GPU has failed."""
        return self._failed_starts >= MOST_FAILED_STARTS

    def start(self) -> None:
        """Wait for the compute process, then work in other threads."""
        app = self._backend.broker.app
        app.set_default()  # The pool's thread runs the tasks of the default app.

        @app.task(name=WAKE_TASK)
        def wake() -> str | None:
            """Gives the id of the job that it ran, for Flower to show."""
            log.debug("A message has come")
            self._unanswered_looks = 0
            job_id = None
            with self._logging_errors(), self._busy:
                if job_id := self._run_next_job(task_id=wake.request.id):
                    self._wake_for_queued_job()
            return job_id

        from celery.worker import WorkController  # Loaded while the compute process warms up.

        log.info("A worker is starting on %s; after an install, it first compiles its kernels", self._device)
        self._compute.await_warm()
        self._presence.enter()
        consumer = WorkController(
            app=app,
            hostname=f"{self._presence.id}@{socket.gethostname()}",
            pool="threads",
            concurrency=1,
            queues=list({queue_for("cpu"), queue_for(self._device)}),
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=not app.conf.worker_enable_remote_control,
        )

        def consume() -> None:
            consumer.start()
            self.dismissed = consumer.exitcode == os.EX_OK

        threading.Thread(target=consume, name="celery", daemon=True).start()
        threading.Thread(target=self._watch_queue, name="queue", daemon=True).start()
        log.info("A worker is ready on %s", self._device, extra={"worker_id": self._presence.id})

    def stop(self) -> None:
        """Have the job in hand checkpoint and go back to the queue."""
        self._stopping.set()
        leaving = threading.Thread(target=self._presence.leave, daemon=True)  # The database may be away.
        leaving.start()
        self._holding_job.acquire(timeout=self._backend.settings.grace_seconds + 0.7)
        leaving.join(1)

    def _watch_queue(self) -> None:
        """Replace messages that were lost or never sent. If no task comes of that, run the jobs here."""
        while not self._stopping.is_set():
            if not self._busy.locked():
                with self._logging_errors():
                    self._look_at_queue()
            self._stopping.wait(IDLE_LOOK_SECONDS)

    def _look_at_queue(self) -> None:
        with self._busy:
            self._warm_up()
        if not self._wake_for_queued_job():
            # A connection that counts as lost does so until a task comes.
            if self._unanswered_looks <= MOST_UNANSWERED_LOOKS:
                self._unanswered_looks = 0
            return
        self._unanswered_looks += 1
        while self._gets_no_tasks():
            with self._busy:
                if not (self._run_next_job(task_id=None) and self._wake_for_queued_job()):
                    return

    def _gets_no_tasks(self) -> bool:
        """At the first look, the broker's last failure may be long past."""
        return self._unanswered_looks > (1 if self._backend.broker.failing else MOST_UNANSWERED_LOOKS)

    def _wake_for_queued_job(self) -> bool:
        with self._backend.database.read() as connection:
            first = queue.first_in_line(connection, self._device)
        if first is None:
            self._last_failure = None
        else:
            self._backend.broker.wake(first.device)
        return first is not None

    @contextmanager
    def _logging_errors(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            # It is tried again twice a second, which must not flood the log.
            if (cause := describe_failure(error)) != self._last_failure:
                log.warning("No job can be claimed: %s", cause)
            self._last_failure = cause
        except MetaVMCError as error:
            log.error("%s", error)
        except Exception:
            log.exception("The worker met an error of its own")

    def _run_next_job(self, task_id: str | None) -> str | None:
        """Gives the job's id, if there was one to run."""
        self._warm_up()  # No job is claimed that could not begin at once.
        with self._holding_job:
            if self._stopping.is_set() or (claimed := self._claim()) is None:
                return None
            job, passes_older = claimed
            turn = self._turns.begin(job.setback)
            attempt = Attempt(self._backend, self._compute, self._presence, job, turn, self._stopping)
            attempt.run(task_id)
        self._turns.end(turn.seconds, passed_older=passes_older)
        if attempt.is_workers_fault:  # Otherwise the whole queue would fail within moments.
            self._stopping.wait(self._backend.settings.lease_seconds)
        return str(job.id)

    def _warm_up(self) -> None:
        if not self._compute.alive:
            self._compute.wire.close()
            self._compute.start()
        try:
            self._compute.await_warm()
        except MetaVMCError:
            self._compute.kill()
            self._failed_starts += 1
            raise
        self._failed_starts = 0

    def _claim(self) -> tuple[Row[Any], bool] | None:
        """The next job, and whether an older one waits."""
        seconds, oldest = self._backend.settings.lease_seconds, self._turns.favour_oldest
        with self._backend.database.read() as connection:
            # A read first, since most looks find nothing and SQLite has one lock for all writers.
            first = queue.first_in_line(connection, self._device)
            if first is None:
                return None
            self._presence.count_threads(connection)
        with self._backend.database.write() as connection:
            job = queue.claim(connection, self._presence.id, self._device, seconds, oldest=oldest)
        self._last_failure = None
        return None if job is None else (job, job.served < first.served)

"""A worker runs one job at a time, for as long as the queue holds one that it can run."""

import logging
import threading

from sqlalchemy.exc import SQLAlchemyError

from metavmc.errors import MetaVMCError
from metavmc_service.backend import Backend
from metavmc_service.broker import WAKE_TASK, queue_for
from metavmc_service.db import leases
from metavmc_worker.attempt import Attempt
from metavmc_worker.presence import Presence
from metavmc_worker.process import ComputeProcess

IDLE_LOOK_SECONDS = 0.5

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, backend: Backend, compute: ComputeProcess) -> None:
        self._backend, self._compute = backend, compute
        self._busy, self._holding_job = threading.Lock(), threading.Lock()
        self._stopping = threading.Event()

    def start(self) -> None:
        """Wait for the compute process, then work in other threads."""
        app = self._backend.broker.app

        @app.task(name=WAKE_TASK)
        def wake() -> None:
            self._work()

        from celery.worker import WorkController  # Loaded while the compute process warms up.

        self._device = self._compute.warm_device()
        self._presence = Presence(self._backend, self._device, self._device)
        self._presence.enter()
        threading.Thread(target=self._watch_queue, name="queue", daemon=True).start()
        consumer = WorkController(
            app=app,
            pool="threads",
            concurrency=1,
            queues=list({queue_for("cpu"), queue_for(self._device)}),
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        threading.Thread(target=consumer.start, name="celery", daemon=True).start()
        log.info("A worker is ready on %s", self._device)

    def stop(self) -> None:
        """Have the job in hand checkpoint and go back to the queue."""
        self._stopping.set()
        self._holding_job.acquire(timeout=self._backend.settings.grace_seconds + 0.7)

    def _watch_queue(self) -> None:
        """Run the jobs whose message was lost or never sent, so that none depends on the broker."""
        self._work()
        while not self._stopping.wait(IDLE_LOOK_SECONDS):
            if not self._busy.locked() and (not self._compute.alive or self._a_job_has_waited()):
                self._work()

    def _a_job_has_waited(self) -> bool:
        try:
            with self._backend.database.read() as connection:
                return leases.has_waited(connection, self._device)
        except SQLAlchemyError:
            return False

    def _work(self) -> None:
        try:
            with self._busy:
                while not self._stopping.is_set() and self._run_next_job():
                    pass
        except SQLAlchemyError as error:
            log.warning("The database does not answer (%s)", type(error).__name__)
        except MetaVMCError as error:
            log.error("%s", error)
        except Exception:
            log.exception("The worker met an error of its own")

    def _run_next_job(self) -> bool:
        if not self._compute.alive:
            self._compute.start()
        self._compute.warm_device()  # No job is claimed that could not begin at once.
        with self._holding_job:
            if self._stopping.is_set():
                return False
            with self._backend.database.write() as connection:
                job = leases.claim(
                    connection, self._presence.id, self._device, self._backend.settings.lease_seconds
                )
            if job is not None:
                Attempt(self._backend, self._compute, job, self._stopping).run()
        return job is not None

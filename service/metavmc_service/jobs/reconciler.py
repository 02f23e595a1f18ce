"""Takes jobs back from workers that stopped answering. It runs in the API and in every worker."""

import logging
import math
import threading
import time

from sqlalchemy.exc import SQLAlchemyError

from metavmc_service.backend import Backend
from metavmc_service.db import families, leases

log = logging.getLogger(__name__)


class Reconciler:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._lease_seconds = backend.settings.lease_seconds
        self._last_look = -math.inf
        self._judge_from = math.inf

    def start(self) -> None:
        threading.Thread(target=self._run, name="reconciler", daemon=True).start()

    def look(self) -> None:
        database = self._backend.database
        now = database.now()
        # After an outage, a suspended machine or a fresh start, live workers may not have renewed yet.
        if now - self._last_look > self._lease_seconds / 2:
            self._judge_from = now + self._lease_seconds
        self._last_look = now
        with database.read() as connection:
            if now < self._judge_from or not leases.any_expired(connection):
                return
        asked = time.monotonic()
        with database.write() as connection:
            if time.monotonic() - asked > self._lease_seconds / 2:
                return  # Whatever held this write up has held up the renewals too.
            lost = leases.count_expired_as_lost(connection, self._backend.settings.max_attempts)
            for job in lost:
                families.stop_relatives(connection, job.id)
        for job in lost:
            fields = {"job_id": job.id, "status": job.status}
            log.warning("Job %s lost its worker, and its status is now %s", job.id, job.status, extra=fields)
            self._backend.broker.wake(job.device)

    def _run(self) -> None:
        while True:
            try:
                self.look()
            except SQLAlchemyError:
                if self._last_look > -math.inf:
                    log.warning(
                        "The database does not answer or is full; no lease is judged until it is back"
                    )
                self._last_look = -math.inf
            time.sleep(min(1, self._lease_seconds / 5))

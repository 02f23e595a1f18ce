"""What Prometheus is told."""

import threading
import time
from collections import Counter as Tally
from itertools import product
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics, generate_latest
from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from metavmc.spec.jobs import JobSpec
from metavmc.spec.records import FINISHED, Status
from metavmc_service.backend import Backend
from metavmc_service.db import jobs, statistics, workers

COMMIT_SECONDS = 2
"""A job is counted this long after its end, by when its last transaction is visible."""
_BUCKETS = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3600, 4 * 3600, 24 * 3600)

UP = Gauge("metavmc_up", "Whether the database and the broker answer", ["part"])
JOBS = Gauge("metavmc_jobs", "Stored jobs, with child jobs", ["status"])
QUEUE = Gauge("metavmc_queue_jobs", "Jobs that no worker has begun", ["device"])
QUEUE_AGE = Gauge(
    "metavmc_queue_oldest_seconds", "Age of the oldest job that no worker has begun", ["device"]
)
WORKERS = Gauge("metavmc_workers", "Live workers", ["device", "status"])
ENDED = Counter("metavmc_jobs_ended", "Jobs that ended since the API started", ["kind", "status"])
LOST = Counter("metavmc_jobs_retries", "Further attempts that those jobs needed for lost workers")
WAITED = Histogram("metavmc_job_wait_seconds", "From submission to the first start", buckets=_BUCKETS)
RAN = Histogram("metavmc_job_run_seconds", "From the first start to success", ["kind"], buckets=_BUCKETS)
REQUESTS = Histogram("metavmc_request_seconds", "Time until the reply begins", ["route", "status"])


class Monitor:
    def __init__(self, backend: Backend) -> None:
        # They would double the series.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._backend = backend
        self._counted_until = backend.database.now()
        self._lock = threading.Lock()
        # Prometheus sees no increase in a series that begins with its first failure.
        for spec, status in product(get_args(JobSpec), FINISHED):
            ENDED.labels(spec.model_fields["kind"].default, status)

    def report(self) -> bytes:
        UP.labels("broker").set(self._backend.broker.reachable())
        with self._lock:
            try:
                now = self._backend.database.now()
                with self._backend.database.read() as connection:
                    self._measure(connection)
                    self._count_ended(connection, now - COMMIT_SECONDS)
                UP.labels("database").set(1)
            except SQLAlchemyError:
                UP.labels("database").set(0)
                for unknown in (JOBS, QUEUE, QUEUE_AGE, WORKERS):
                    unknown.clear()
            return generate_latest()

    def _measure(self, connection: Connection) -> None:
        counts = jobs.count_by_status(connection)
        for status in get_args(Status):
            JOBS.labels(status).set(counts.get(status, 0))
        queues = {row.device: (row.jobs, row.age) for row in statistics.unstarted(connection)}
        for device in ("auto", "cpu", "cuda"):
            for gauge, value in zip((QUEUE, QUEUE_AGE), queues.get(device, (0, 0)), strict=True):
                gauge.labels(device).set(value)
        live = Tally[tuple[str, str]](
            (worker.device.partition(":")[0], worker.status) for worker in workers.every(connection)
        )
        for labels in product(("cpu", "cuda"), ("idle", "busy")):
            WORKERS.labels(*labels).set(live[labels])

    def _count_ended(self, connection: Connection, until: float) -> None:
        for job in statistics.ended_between(connection, self._counted_until, until):
            ENDED.labels(job.kind, job.status).inc()
            LOST.inc(job.attempts - 1)
            if job.started_at is not None:
                WAITED.observe(job.started_at - job.created_at)
                if job.status == "succeeded":
                    RAN.labels(job.kind).observe(job.finished_at - job.started_at)
        self._counted_until = max(self._counted_until, until)


class Stopwatch:
    """Times every request, by the name of its route."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()

        async def timed_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "name", "none")
                REQUESTS.labels(route, message["status"]).observe(time.perf_counter() - began)
            await send(message)

        await self._app(scope, receive, timed_send)

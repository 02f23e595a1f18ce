"""Jobs: submit them, follow them and read what they made."""

import math
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, overload

import httpx
from pydantic import TypeAdapter

from metavmc.client.connection import Connection, read, route
from metavmc.client.initializations import Initializations
from metavmc.client.problems import Problems
from metavmc.client.progress import progress_bar
from metavmc.errors import (
    JobCancelledError,
    JobFailedError,
    MetaVMCError,
    UnavailableError,
    WaitTimeoutError,
)
from metavmc.formats.objects import coerce_problems
from metavmc.formats.samples import to_arviz
from metavmc.paths import DEFAULT_PORT
from metavmc.spec.jobs import FineTune, JobSpec, MetaTrain, Sample, Study
from metavmc.spec.records import FINISHED, Job, Metric, Page, Progress, Status
from metavmc.spec.results import RESULT, FineTuneResult, MetaTrainResult, Result, SampleResult, StudyResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Body = JobSpec | Mapping[str, Any]
JobRef = Job | str
"""A job, or its id."""
Event = Metric | Progress | Job

_EVENTS: dict[str, TypeAdapter[Event]] = {
    "metric": TypeAdapter(Metric),
    "progress": TypeAdapter(Progress),
    "job": TypeAdapter(Job),
}
_LONG_POLL_SECONDS = 20.0
_REDRAW_SECONDS = 0.2


def _job_route(job: JobRef, *rest: str) -> str:
    return route("jobs", job if isinstance(job, str) else job.id, *rest)


class Client:
    """A metavmc service. Every failure is a `MetaVMCError`.

    `url` defaults to METAVMC_URL, then to the address of a plain `metavmc serve`, and `token` to
    METAVMC_TOKEN. `timeout` is the longest silence within one request, in seconds. A request that is
    safe to repeat is tried `retries` more times. Following a job outlasts an outage of `patience` seconds.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        timeout: float = 60.0,
        retries: int = 3,
        patience: float = 60.0,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        url = url or os.environ.get("METAVMC_URL") or f"http://127.0.0.1:{DEFAULT_PORT}"
        token = os.environ.get("METAVMC_TOKEN", "") if token is None else token
        self._connection = Connection(url, token.strip(), timeout, retries, transport)
        self._patience = patience
        self.url = self._connection.url
        self.problems = Problems(self._connection)
        self.initializations = Initializations(self._connection, self.wait)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    @overload
    def run(self, spec: FineTune, *, progress: bool = False) -> FineTuneResult: ...
    @overload
    def run(self, spec: MetaTrain, *, progress: bool = False) -> MetaTrainResult: ...
    @overload
    def run(self, spec: Study, *, progress: bool = False) -> StudyResult: ...
    @overload
    def run(self, spec: Sample, *, progress: bool = False) -> SampleResult: ...
    @overload
    def run(self, spec: Body, *, progress: bool = False) -> Result: ...
    def run(self, spec: Body, *, progress: bool = False) -> Result:
        """Submit a job and wait for its result. Ctrl-C cancels the job."""
        job = self.submit(spec)
        try:
            return self.wait(job, progress=progress)
        except KeyboardInterrupt as interrupt:
            with suppress(MetaVMCError):
                self.cancel(job)
                interrupt.add_note(f"Job {job.id} was cancelled.")
            raise

    def submit(self, spec: Body, *, idempotency_key: str | None = None) -> Job:
        """Queue a job. A second submission with the same key gives the first one's job."""
        key = idempotency_key or uuid.uuid4().hex
        return read(Job, self._connection.post(route("jobs"), coerce_problems(spec), key=key).content)

    def wait(self, job: JobRef, *, timeout: float | None = None, progress: bool = False) -> Result:
        """The job's result, once it has succeeded. `progress` draws a bar on stderr.

        Raises JobFailedError, JobCancelledError or, after `timeout` seconds, WaitTimeoutError.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        interval = _REDRAW_SECONDS if progress else _LONG_POLL_SECONDS
        with progress_bar(progress) as show:
            current = self._poll(job, deadline, interval, show)
        if current.status == "failed":
            raise JobFailedError(f"job {current.id} failed: {current.error}", current.id)
        if current.status == "cancelled":
            raise JobCancelledError(f"job {current.id} was cancelled", current.id)
        if current.status != "succeeded":
            raise WaitTimeoutError(f"job {current.id} is still {current.status}", current.id)
        return self.result(current)

    def job(self, job: JobRef, *, wait: float | None = None) -> Job:
        """The job as it is now, or once it ends if that is within `wait` seconds."""
        return self._connection.get(Job, _job_route(job), wait=wait)

    def jobs(
        self, *, status: Status | None = None, kind: str | None = None, parent: str | None = None
    ) -> Iterator[Job]:
        """The jobs that match, newest first."""
        return self._connection.items(Page[Job], route("jobs"), status=status, kind=kind, parent=parent)

    def result(self, job: JobRef) -> Result:
        """The result of a finished job; a cancelled one may have a partial result. Else ConflictError."""
        return self._connection.get(RESULT, _job_route(job, "result"))

    def best(self, job: JobRef) -> Result:
        """The best answer so far, also while the job runs. ConflictError while there is none."""
        return self._connection.get(RESULT, _job_route(job, "best"))

    def cancel(self, job: JobRef) -> Job:
        """Ask the job to stop. A running job does so at its next step, and keeps what it has."""
        return read(Job, self._connection.send("POST", _job_route(job, "cancel")).content)

    def resume(self, job: JobRef) -> Job:
        """Queue a cancelled or failed job again. It goes on from its checkpoint."""
        return read(Job, self._connection.send("POST", _job_route(job, "resume")).content)

    def delete(self, job: JobRef) -> None:
        """Stop the job if need be, and delete it with its outputs. A start that it learned stays."""
        self._connection.send("DELETE", _job_route(job))

    def artifact(self, job: JobRef, name: str) -> bytes:
        """One of the files that the result's `artifacts` lists."""
        return self._connection.download(_job_route(job, "artifacts", name))

    def arviz(self, job: JobRef) -> Any:
        """A sampling job's draws as the xarray DataTree that ArviZ reads."""
        return to_arviz(self.artifact(job, "samples.npz"))

    def metrics(self, job: JobRef) -> Iterator[Metric]:
        """The job's curves so far, by step."""
        return self._connection.items(Page[Metric], _job_route(job, "metrics"))

    def events(self, job: JobRef) -> Iterator[Event]:
        """Each metric and each change of progress as it happens, and last the finished job."""
        last_id = None
        outage = _Outage(self._connection, self._patience)
        while True:
            try:
                for fields in self._connection.events(_job_route(job, "events"), last_id):
                    outage.end()
                    last_id = fields.get("id", last_id)
                    if shape := _EVENTS.get(fields.get("event", "")):
                        yield read(shape, fields["data"])
                    if fields.get("event") == "job":
                        return
                raise UnavailableError(f"the service at {self.url} ended the event stream early")
            except UnavailableError as error:
                outage.endure(error)

    def plot(self, job: JobRef) -> "Figure":
        """The job's curves as a Matplotlib figure."""
        from metavmc.client.plots import plot_metrics

        return plot_metrics(list(self.metrics(job)))

    def _poll(self, job: JobRef, deadline: float, interval: float, show: Callable[[Job], None]) -> Job:
        outage = _Outage(self._connection, self._patience, deadline)
        while True:
            try:
                current = self.job(job, wait=round(max(0.0, min(interval, deadline - time.monotonic())), 3))
            except UnavailableError as error:
                outage.endure(error)
                continue
            outage.end()
            show(current)
            if current.status in FINISHED or time.monotonic() >= deadline:
                return current


class _Outage:
    """A job outlives a restart of the service, so whoever follows it keeps trying for a while."""

    def __init__(self, connection: Connection, patience: float, deadline: float = math.inf) -> None:
        self._connection = connection
        self._patience = patience
        self._deadline = deadline
        self._began = math.inf

    def end(self) -> None:
        self._began = math.inf

    def endure(self, error: UnavailableError) -> None:
        now = time.monotonic()
        self._began = min(self._began, now)
        # A service that has never answered is more likely a wrong URL than a restart.
        if not self._connection.has_answered or now >= min(self._began + self._patience, self._deadline):
            raise error
        time.sleep(0.2)

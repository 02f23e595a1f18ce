"""Jobs: submit them, follow them and read what they made."""

import math
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self, overload

import httpx
from pydantic import TypeAdapter

from metavmc.client.connection import Connection, read, route
from metavmc.client.initializations import Initializations
from metavmc.client.problems import Problems
from metavmc.client.progress import progress_bar
from metavmc.errors import (
    ConflictError,
    JobCancelledError,
    JobFailedError,
    MetaVMCError,
    WaitTimeoutError,
)
from metavmc.formats.objects import coerce_problems
from metavmc.formats.samples import to_arviz
from metavmc.paths import DEFAULT_PORT
from metavmc.spec.jobs import FineTune, JobSpec, MetaTrain, Sample, Study
from metavmc.spec.outputs import Curves, curves_of
from metavmc.spec.records import FINISHED, Job, Metric, Page, Progress, Status, Worker
from metavmc.spec.results import RESULT, FineTuneResult, MetaTrainResult, Result, SampleResult, StudyResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Body = JobSpec | Mapping[str, Any]
JobRef = Job | Result | str
"""A job, its result, or its id."""
Event = Metric | Progress | Job

_EVENTS: dict[str, TypeAdapter[Event]] = {
    "metric": TypeAdapter(Metric),
    "progress": TypeAdapter(Progress),
    "job": TypeAdapter(Job),
}
_LONG_POLL_SECONDS = 20.0
_REDRAW_SECONDS = 0.2
_CANCEL_SECONDS = 2.0


def _job_route(job: JobRef, *rest: str) -> str:
    if not isinstance(job, str):
        job = job.id if isinstance(job, Job) else job.job_id or ""
    return route("jobs", job, *rest)


class Client:
    """A metavmc service. Every failure is a `MetaVMCError`.

    `url` defaults to METAVMC_URL, then to the address of a plain `metavmc serve`, and `token` to
    METAVMC_TOKEN. `timeout` is the longest silence within one request, in seconds. Every call outlasts an
    outage of `patience` seconds, and none does its work twice.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        timeout: float = 60.0,
        patience: float = 60.0,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        url = url or os.environ.get("METAVMC_URL") or f"http://127.0.0.1:{DEFAULT_PORT}"
        token = os.environ.get("METAVMC_TOKEN", "") if token is None else token
        self._connection = Connection(url, token.strip(), timeout, patience, transport)
        self.url = self._connection.url
        self.problems = Problems(self._connection)
        self.initializations = Initializations(self._connection, partial(self.run, progress=False))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    @overload
    def run(self, spec: FineTune, *, progress: bool | None = None) -> FineTuneResult: ...
    @overload
    def run(self, spec: MetaTrain, *, progress: bool | None = None) -> MetaTrainResult: ...
    @overload
    def run(self, spec: Study, *, progress: bool | None = None) -> StudyResult: ...
    @overload
    def run(self, spec: Sample, *, progress: bool | None = None) -> SampleResult: ...
    @overload
    def run(self, spec: Body, *, progress: bool | None = None) -> Result: ...
    def run(self, spec: Body, *, progress: bool | None = None) -> Result:
        """Submit a job and wait for its result. Ctrl-C cancels the job."""
        job = self.submit(spec)
        try:
            return self.wait(job, progress=progress)
        except KeyboardInterrupt as interrupt:
            try:
                deadline = time.monotonic() + _CANCEL_SECONDS
                self._connection.send("POST", _job_route(job, "cancel"), deadline=deadline)
                interrupt.add_note(f"Job {job.id} was cancelled.")
            except MetaVMCError as error:
                interrupt.add_note(f"Job {job.id} could not be cancelled: {error}")
            raise

    def submit(self, spec: Body, *, idempotency_key: str | None = None) -> Job:
        """Queue a job. A second submission with the same key gives the first one's job."""
        key = idempotency_key or uuid.uuid4().hex
        return read(Job, self._connection.post(route("jobs"), coerce_problems(spec), key=key).content)

    def wait(self, job: JobRef, *, timeout: float | None = None, progress: bool | None = None) -> Result:
        """The job's result, once it has succeeded.

        A bar shows its progress in a terminal or a notebook. `progress=True` also writes lines to a log.
        Raises JobFailedError, JobCancelledError or, after `timeout` seconds, WaitTimeoutError.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with progress_bar(progress) as show:
            while True:
                longest = _REDRAW_SECONDS if show else _LONG_POLL_SECONDS
                query = {"wait": round(max(0.0, min(longest, deadline - time.monotonic())), 3)}
                current = read(
                    Job, self._connection.send("GET", _job_route(job), query, deadline=deadline).content
                )
                if current.status in FINISHED or time.monotonic() >= deadline:
                    break
                if show:
                    show(current)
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
        return self._result(job, "result")

    def best(self, job: JobRef) -> Result:
        """The best answer so far, also while the job runs. ConflictError while there is none."""
        return self._result(job, "best")

    def cancel(self, job: JobRef) -> Job:
        """Ask the job to stop. A running job does so at its next step, and keeps what it has."""
        return read(Job, self._connection.send("POST", _job_route(job, "cancel")).content)

    def resume(self, job: JobRef) -> Job:
        """Queue a cancelled or failed job again. It goes on from its checkpoint."""
        response = self._connection.send("POST", _job_route(job, "resume"), done_if=409)
        return read(Job, response.content) if response.is_success else self.job(job)

    def delete(self, job: JobRef) -> None:
        """Stop the job if need be, and delete it with its outputs. A start that it learned stays."""
        self._connection.delete(_job_route(job))

    def artifact(self, job: JobRef, name: str) -> bytes:
        """One of the files that the result's `artifacts` lists."""
        return self._connection.download(_job_route(job, "artifacts", name))

    def arviz(self, job: JobRef) -> Any:
        """A sampling job's draws as the xarray DataTree that ArviZ reads."""
        return to_arviz(self.artifact(job, "samples.npz"))

    def metrics(self, job: JobRef) -> Iterator[Metric]:
        """The job's curves so far, by step."""
        return self._connection.items(Page[Metric], _job_route(job, "metrics"))

    def curves(self, job: JobRef) -> Curves:
        """The metrics so far as arrays, as in `curves["variational"]["mean"]`."""
        return curves_of(self.metrics(job))

    def events(self, job: JobRef) -> Iterator[Event]:
        """Each metric and each change of progress as it happens, and last the finished job."""
        for fields in self._connection.events(_job_route(job, "events")):
            if shape := _EVENTS.get(fields.get("event", "")):
                yield read(shape, fields["data"])
            if fields.get("event") == "job":
                return

    def plot(self, job: JobRef) -> "Figure":
        """A Matplotlib figure of the job's result, or of its curves while it has none."""
        from metavmc.plots.results import plot, plot_curves

        try:
            result = self.result(job)
        except ConflictError:
            return plot_curves(self.curves(job))
        return plot(result)

    def workers(self) -> Iterator[Worker]:
        """The live workers, with their devices and their jobs."""
        return self._connection.items(Page[Worker], route("workers"))

    def _result(self, job: JobRef, which: str) -> Result:
        result: Result = self._connection.get(RESULT, _job_route(job, which))
        return result.with_outputs(partial(self.artifact, job), partial(self.metrics, job))

"""What the compute process may ask of the database while it runs a job."""

import math
import time
from typing import Any

from sqlalchemy import Connection, Row

from metavmc.errors import MetaVMCError, NotFoundError
from metavmc.spec.base import parse
from metavmc.spec.jobs import JOB_SPEC
from metavmc.spec.starts import export_start
from metavmc_service.backend import Backend
from metavmc_service.db import families, initializations, leases, outputs, problems, queue, workers
from metavmc_service.db.tables import UNFINISHED
from metavmc_service.jobs import child_jobs
from metavmc_service.output_names import ARTIFACTS, CHECKPOINT, PART, PART_BATCH
from metavmc_worker.outcomes import START
from metavmc_worker.wire import Message


class Answers:
    """A question can be asked again after a database error."""

    def __init__(self, backend: Backend, job: Row[Any], lease: leases.Lease) -> None:
        self._backend, self._database, self._job, self._lease = backend, backend.database, job, lease
        self._gather_until = math.inf

    def answer(self, question: str, arguments: dict[str, Any]) -> Message:
        """The reply to one of the context's questions. Each is a method below."""
        try:
            with self._database.read() as connection:
                reply: Message = getattr(self, f"_{question}")(connection, **arguments)
        except MetaVMCError as error:
            return Message.failure(error)
        return reply

    def _load_problem(self, connection: Connection, id: str) -> Message:
        return Message("reply", blobs={"problem": problems.load_packed(connection, id)})

    def _list_initializations(self, connection: Connection) -> Message:
        items = [item.model_dump(mode="json") for item in initializations.every(connection)]
        return Message("reply", {"items": items})

    def _load_initialization(self, connection: Connection, ref: str) -> Message:
        found = initializations.find(connection, ref)
        with self._database.write() as writing:  # What `auto` chose must still be there after a resume.
            leases.renew(writing, self._lease)
            initializations.mark_used(writing, found.id, self._job.id)
        weights = initializations.weights(connection, found.id)
        return Message("reply", found.model_dump(mode="json"), {"weights": weights})

    def _load_artifact(self, connection: Connection, job_id: str, name: str) -> Message:
        if (content := outputs.get(connection, job_id, ARTIFACTS + name)) is None:
            raise NotFoundError(f"no job with the id {job_id!r} has an artifact named {name!r}")
        return Message("reply", blobs={"artifact": content})

    def _workers(self, connection: Connection, free: bool) -> Message:
        count = workers.count_able(connection, self._job.device)
        if free:
            count -= queue.count_rivals(connection, self._job.id, self._job.device, count)
        return Message("reply", {"count": max(1, count)})

    def _run_children(self, connection: Connection, batch: str, specs: list[str], cancelled: bool) -> Message:
        family = families.children(connection, self._job.id)
        asked = [child for child in family if child.batch == batch]
        if specs and not asked:
            requests = [parse(JOB_SPEC, spec.encode()) for spec in specs]
            child_jobs.submit(self._backend, self._job, self._lease, batch, requests)
            return Message("waiting")
        if cancelled and batch.startswith(PART_BATCH):
            return self._cancelled_parts(connection, asked)
        if any(child.status in UNFINISHED for child in asked):
            return Message("waiting")
        if stopped := [child for child in asked if child.status != "succeeded"]:
            if leases.cancel_requested(connection, self._lease):  # The job has not heard of it yet.
                return Message("waiting")
            # A child that fails has its siblings cancelled, so it is the one to name.
            cause = next((child for child in family if child.status == "failed"), stopped[0])
            fate = f"failed: {cause.error}" if cause.error else "was cancelled"
            raise MetaVMCError(f"the child job {cause.id} {fate}")
        return Message("reply", {"ids": [child.id for child in asked]})

    def _cancelled_parts(self, connection: Connection, parts: list[Row[Any]]) -> Message:
        """Parts that stop with their parent hand over what they have, which takes them a moment."""
        self._gather_until = min(
            self._gather_until, time.monotonic() + self._backend.settings.grace_seconds / 2
        )
        if any(part.status == "running" for part in parts):
            return Message("stopping" if time.monotonic() < self._gather_until else "waiting")
        if not all(outputs.has(connection, part.id, PART) for part in parts):
            return Message("waiting")
        return Message("reply", {"ids": [part.id for part in parts]})

    def _load_part_checkpoint(self, connection: Connection, batch: str) -> Message:
        part = next((row for row in families.children(connection, self._job.id) if row.batch == batch), None)
        checkpoint = outputs.get(connection, part.id, CHECKPOINT) if part else None
        return Message("reply", blobs={CHECKPOINT: checkpoint} if checkpoint else {})

    def _load_outcome(self, connection: Connection, id: str) -> Message:
        blobs = outputs.final(connection, id)
        if made := initializations.made_by(connection, id):
            blobs[START] = export_start(initializations.load(connection, made))
        return Message("reply", blobs=blobs)

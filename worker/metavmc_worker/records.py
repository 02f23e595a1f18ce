"""The database's side of one attempt: it answers the compute process and stores what that sends."""

import json
from typing import Any

from sqlalchemy import Connection, Row

from metavmc.errors import MetaVMCError, NotFoundError
from metavmc.spec.base import parse
from metavmc.spec.jobs import JOB_SPEC
from metavmc.spec.records import Progress, Status
from metavmc.spec.starts import export_start, import_start
from metavmc_service.backend import Backend
from metavmc_service.db import initializations, jobs, leases, outputs, problems, workers
from metavmc_service.jobs.submission import submit_children
from metavmc_service.output_names import ARTIFACTS, BEST, CHECKPOINT, RESULT
from metavmc_worker.outcomes import START
from metavmc_worker.wire import Message

_DONE = Progress(stage="done", fraction=1)


class Records:
    """Every method can be tried again after a database error."""

    def __init__(self, backend: Backend, job: Row[Any]) -> None:
        self._backend, self._database, self._job = backend, backend.database, job
        self._progress: str | None = job.progress
        self.lease = leases.Lease(job.id, job.lease, backend.settings.lease_seconds)

    def order(self) -> Message:
        """What the compute process needs to start the job, or to go on with it."""
        settings, job = self._backend.settings, self._job
        blobs = {"spec": job.spec.encode()}
        if job.lease > 1:
            with self._database.read() as connection:
                if (checkpoint := outputs.get(connection, job.id, CHECKPOINT)) is not None:
                    blobs[CHECKPOINT] = checkpoint
        fields = {"job_id": job.id, "choices": job.choices}
        return Message("run", fields | settings.model_dump(include={"threads", "checkpoint_seconds"}), blobs)

    def store(self, message: Message) -> None:
        """Renew the lease and write the news. Any verb but `news` also ends the attempt."""
        id, blobs = self._job.id, dict(message.blobs)
        columns = dict(message.fields.get("columns", {}))
        self._progress = columns.get("progress", self._progress)
        if message.verb == "succeeded":
            last = Progress.model_validate_json(self._progress) if self._progress else _DONE
            columns["progress"] = last.model_copy(update={"fraction": 1.0}).model_dump_json()
        with self._database.write() as connection:
            cancel_requested = leases.renew(connection, self.lease, **columns)
            if START in blobs:
                blobs[RESULT] = self._register(connection, blobs.pop(START), blobs[RESULT])
            outputs.add_points(connection, id, message.fields.get("points", ()))
            outputs.put(connection, id, blobs)
            status: Status
            match message.verb:
                case "news":
                    return
                case "succeeded":
                    status = "succeeded"
                    outputs.drop(connection, id, BEST, CHECKPOINT)
                case "cancelled":
                    outputs.drop(connection, id, BEST)
                    status = "cancelled" if cancel_requested else "queued"
                    if not cancel_requested:  # It was resumed while it stopped.
                        outputs.withdraw_results(connection, [id])
                case "yielded":
                    status = "cancelled" if cancel_requested else "queued"
                case _:
                    status = "failed"
            leases.release(
                connection, self.lease, status, message.fields.get("error"), message.fields.get("status")
            )

    def count_loss(self, cause: str) -> None:
        with self._database.write() as connection:
            leases.count_loss(connection, self.lease, self._backend.settings.max_attempts, cause)

    def answer(self, question: str, arguments: dict[str, Any]) -> Message:
        """The reply to one of the context's questions. Each is a method below."""
        try:
            with self._database.read() as connection:
                reply: Message = getattr(self, f"_{question}")(connection, **arguments)
        except MetaVMCError as error:
            return Message.failure(error)
        return reply

    def _register(self, connection: Connection, start: bytes, result: bytes) -> bytes:
        stored = initializations.add(connection, import_start(start), self._job.id)
        named = {"initialization": stored.ref.model_dump()}
        return json.dumps(json.loads(result) | named).encode()

    def _load_problem(self, connection: Connection, id: str) -> Message:
        packed, source = problems.load_packed(connection, id)
        return Message("reply", {"source": source.model_dump() if source else None}, {"problem": packed})

    def _list_initializations(self, connection: Connection) -> Message:
        items = [item.model_dump(mode="json") for item in initializations.every(connection)]
        return Message("reply", {"items": items})

    def _load_initialization(self, connection: Connection, ref: str) -> Message:
        found = initializations.find(connection, ref)
        with self._database.write() as writing:  # What `auto` chose must still be there after a resume.
            initializations.mark_used(writing, found.id, self._job.id)
        weights = initializations.weights(connection, found.id)
        return Message("reply", found.model_dump(mode="json"), {"weights": weights})

    def _load_artifact(self, connection: Connection, job_id: str, name: str) -> Message:
        if (content := outputs.get(connection, job_id, ARTIFACTS + name)) is None:
            raise NotFoundError(f"no job with the id {job_id!r} has an artifact named {name!r}")
        return Message("reply", blobs={"artifact": content})

    def _workers(self, connection: Connection) -> Message:
        return Message("reply", {"count": max(1, workers.count_able(connection, self._job.device))})

    def _run_children(self, connection: Connection, batch: str, specs: list[str]) -> Message:
        children = jobs.children(connection, self._job.id, batch)
        if specs and not children:
            requests = [parse(JOB_SPEC, spec.encode()) for spec in specs]
            submit_children(self._backend, self.lease, self._job.priority, batch, requests)
            return Message("waiting")
        for child in children:
            if child.status in jobs.UNFINISHED:
                return Message("waiting")
            if child.status != "succeeded":
                fate = f"failed: {child.error}" if child.error else "was cancelled"
                raise MetaVMCError(f"the child job {child.id} {fate}")
        return Message("reply", {"ids": [child.id for child in children]})

    def _load_outcome(self, connection: Connection, id: str) -> Message:
        blobs = outputs.final(connection, id)
        if made := initializations.made_by(connection, id):
            blobs[START] = export_start(initializations.load(connection, made))
        return Message("reply", blobs=blobs)

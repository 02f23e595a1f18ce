"""The database's side of one attempt: the order for the compute process, and storing what that sends."""

import json
from typing import Any

from sqlalchemy import Connection, Row

from metavmc.spec.records import Progress, Status
from metavmc.spec.starts import import_start
from metavmc_service.backend import Backend
from metavmc_service.db import families, initializations, leases, outputs
from metavmc_service.output_names import BEST, CHECKPOINT, RESULT
from metavmc_worker.outcomes import START
from metavmc_worker.turns import Turn
from metavmc_worker.wire import Message

_DONE = Progress(stage="done", fraction=1)
FORGIVING_LEASES = 40
"""A job that saves its work after running this long is not what killed its earlier workers."""


class Records:
    """Every method can be tried again after a database error."""

    def __init__(self, backend: Backend, job: Row[Any], turn: Turn) -> None:
        self._backend, self._database, self._job, self._turn = backend, backend.database, job, turn
        self._progress = Progress.model_validate_json(job.progress) if job.progress else None
        self.lease = leases.Lease(job.id, job.lease, backend.settings.lease_seconds)

    def order(self, threads: int) -> Message:
        """What the compute process needs to start the job, or to go on with it."""
        job, seconds = self._job, self._backend.settings.checkpoint_seconds
        blobs = {"spec": job.spec.encode()}
        if job.lease > 1:
            with self._database.read() as connection:
                if (checkpoint := outputs.get(connection, job.id, CHECKPOINT)) is not None:
                    blobs[CHECKPOINT] = checkpoint
        fields = {"job_id": job.id, "choices": job.choices, "threads": threads, "checkpoint_seconds": seconds}
        return Message("run", fields | {"reason": "cancel" if job.cancel_requested else None}, blobs)

    def store(self, message: Message) -> Status:
        """Renew the lease and write the news. Any verb but `news` also ends the attempt."""
        id, blobs = self._job.id, dict(message.blobs)
        columns = {"choices": message.fields["choices"]} if "choices" in message.fields else {}
        if reported := message.fields.get("progress"):
            self._advance(Progress.model_validate_json(reported))
        if CHECKPOINT in blobs and self._turn.seconds > FORGIVING_LEASES * self.lease.seconds:
            columns["failures"] = 0
        # A split job waits only once its own part is done.
        if message.verb == "succeeded" or (message.verb == "waiting" and message.fields["has_parts"]):
            self._progress = (self._progress or _DONE).model_copy(update={"fraction": 1.0})
        if self._progress:
            columns["progress"] = self._progress.model_dump_json()
        with self._database.write() as connection:
            cancel_requested = leases.renew(connection, self.lease, **columns)
            if START in blobs:
                blobs[RESULT] = self._register(connection, blobs.pop(START), blobs[RESULT])
            outputs.add_points(connection, id, message.fields.get("points", ()))
            outputs.put(connection, id, blobs)
            return "running" if message.verb == "news" else self._end(connection, message, cancel_requested)

    def _advance(self, progress: Progress) -> None:
        """A resumed job passes through what it has reported before, which is no progress."""
        if self._progress is None or (
            progress != self._progress and progress.fraction >= self._progress.fraction
        ):
            self._progress = progress
            self._turn.note_progress()

    def _end(self, connection: Connection, ending: Message, cancel_requested: bool) -> Status:
        id = self._job.id
        status: Status = "cancelled" if cancel_requested else "queued"
        columns: dict[str, object] = {"setback": self._turn.lost_seconds if ending.verb == "yielded" else 0}
        match ending.verb:
            case "succeeded":
                status = "succeeded"
                outputs.drop(connection, id, BEST, CHECKPOINT)
                if ending.fields["has_parts"]:
                    families.drop_parts(connection, id)
            case "cancelled":
                outputs.drop(connection, id, BEST)
                if not cancel_requested:  # It was resumed while it stopped.
                    outputs.withdraw_results(connection, [id])
            case "waiting":
                columns["awaits_children"] = True
            case "failed":
                status = "failed"
                error = ending.fields["error"].replace("\0", "")
                columns |= {"error": error, "error_status": ending.fields["status"]}
        leases.release(connection, self.lease, status, self._turn.seconds, **columns)
        return status

    def count_loss(self, cause: str) -> None:
        with self._database.write() as connection:
            leases.count_loss(connection, self.lease, self._backend.settings.max_attempts, cause)

    def stop_relatives(self) -> None:
        """Apart from the failure itself, or two siblings that fail together would wait for each other."""
        with self._database.write() as connection:
            families.stop_relatives(connection, self._job.id)

    def _register(self, connection: Connection, start: bytes, result: bytes) -> bytes:
        stored = initializations.add(connection, import_start(start), self._job.id)
        named = {"initialization": stored.ref.model_dump()}
        return json.dumps(json.loads(result) | named).encode()

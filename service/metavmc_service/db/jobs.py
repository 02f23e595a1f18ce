"""Job rows, as users make, read and steer them. Each change names the statuses that it starts from."""

import json
import uuid
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from typing import Any

from sqlalchemy import Connection, Insert, Row, Select, bindparam, case, delete, func, insert, select

from metavmc.errors import NotFoundError
from metavmc.spec.admission import Admitted
from metavmc.spec.records import Job, Page, Progress, Status
from metavmc_service.db import families, workers
from metavmc_service.db.abridged import LARGE_CHARACTERS, abridged
from metavmc_service.db.database import Window, newest_first, upsert_in
from metavmc_service.db.tables import UNFINISHED, job_initializations, job_problems, jobs, outputs, problems
from metavmc_service.output_names import BEST, RESULT

_BY_ID = select(jobs).where(jobs.c.id == bindparam("id"))
_JSON_COLUMNS = ("spec", "choices")
_STATE_BY_ID = _BY_ID.with_only_columns(*(c for c in jobs.c if c.name not in _JSON_COLUMNS))
_LISTED = select(
    *_STATE_BY_ID.selected_columns,
    *(case((func.length(c) <= LARGE_CHARACTERS, c)).label(c.name) for c in jobs.c[_JSON_COLUMNS]),
)
_STATUSES = select(jobs.c.id, jobs.c.status).where(jobs.c.id.in_(bindparam("ids")))
# A job that was cancelled between two turns on a worker has only its best answer so far.
_TUNING_RESULTS = (
    select(jobs.c.id, func.length(outputs.c.content).label("size"))
    .join(outputs)
    .where(jobs.c.kind == "fine_tune", jobs.c.status.not_in(UNFINISHED), outputs.c.name.in_([RESULT, BEST]))
)

_MOST_ABRIDGED_SPECS = 2000
_abridged_specs: dict[str, object] = {}
"""By job id. A spec never changes, and the dashboard asks for the same page every few seconds."""


def add(connection: Connection, admitted: Admitted, **columns: object) -> Job | None:
    """Queue a job, unless its idempotency key is taken."""
    row = connection.execute(_adding(connection.dialect.name), _values(admitted) | columns).first()
    if row is None:
        return None
    _add_uses(connection, {row.id: admitted})
    return _Reader(connection).record(row)


def add_many(
    connection: Connection, admitted: Sequence[Admitted], columns: Sequence[Mapping[str, object]]
) -> None:
    rows = [{**_values(job), **own} for job, own in zip(admitted, columns, strict=True)]
    connection.execute(insert(jobs), rows)
    _add_uses(connection, {row["id"]: job for row, job in zip(rows, admitted, strict=True)})


def get(connection: Connection, id: str) -> Job:
    return _Reader(connection).record(_row(connection, _BY_ID, id))


def state(connection: Connection, id: str) -> Row[Any]:
    """The row without its spec, which can be large."""
    return _row(connection, _STATE_BY_ID, id)


def by_key(connection: Connection, idempotency_key: str) -> "Row[Any, Any] | None":
    query = select(jobs.c.id, jobs.c.request_hash).where(jobs.c.idempotency_key == idempotency_key)
    return connection.execute(query).first()


def page(
    connection: Connection, window: Window, status: Status | None, kind: str | None, parent_id: str | None
) -> Page[Job]:
    """Large specs and choices are abridged."""
    query = _LISTED.where(jobs.c.parent_id == parent_id)
    for column, wanted in ((jobs.c.status, status), (jobs.c.kind, kind)):
        if wanted is not None:
            query = query.where(column == wanted)
    return newest_first(connection, query, window, _Reader(connection).listed)


def result_size(connection: Connection, id: str) -> int | None:
    """In bytes, if this is a fine-tuning job with a result."""
    row = connection.execute(_TUNING_RESULTS.where(jobs.c.id == id)).first()
    return None if row is None else int(row.size)


def recent_result_sizes(connection: Connection, n: int, count: int) -> dict[str, int]:
    """By id, of the newest fine-tuning jobs that name a problem of `n` variables."""
    users = select(job_problems.c.job_id).join(problems).where(problems.c.n == n)
    query = _TUNING_RESULTS.where(jobs.c.id.in_(users)).order_by(jobs.c.seq.desc()).limit(count)
    return {row.id: row.size for row in connection.execute(query)}


def unfinished_among(connection: Connection, ids: Collection[str]) -> set[str]:
    return {id for id, status in connection.execute(_STATUSES, {"ids": list(ids)}) if status in UNFINISHED}


def count_by_status(connection: Connection) -> dict[str, int]:
    rows = connection.execute(select(jobs.c.status, func.count()).group_by(jobs.c.status))
    return {row[0]: row[1] for row in rows}


def remove(connection: Connection, id: str) -> None:
    connection.execute(delete(jobs).where(jobs.c.id == id))


def progress(connection: Connection, row: Row[Any]) -> Progress | None:
    return _Reader(connection).progress(row)


class _Reader:
    """Makes records of rows. A page of them asks only once which workers there are."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._able = cache(partial(workers.count_able, connection))

    def record(self, row: Row[Any]) -> Job:
        return self._job(row, json.loads(row.spec), json.loads(row.choices))

    def listed(self, row: Row[Any]) -> Job:
        """The row lacks its spec and its choices if they are large."""
        spec = json.loads(row.spec) if row.spec else self._abridged_spec(row.id)
        choices = json.loads(row.choices) if row.choices else self._abridged(row.id, "choices")
        return self._job(row, spec, choices)

    def _job(self, row: Row[Any], spec: object, choices: object) -> Job:
        parsed = {"spec": spec, "choices": choices, "progress": self.progress(row)}
        return Job.model_validate(row._asdict() | parsed)

    def _abridged_spec(self, id: str) -> object:
        if (spec := _abridged_specs.get(id)) is None:
            if len(_abridged_specs) >= _MOST_ABRIDGED_SPECS:
                _abridged_specs.clear()
            spec = _abridged_specs[id] = self._abridged(id, "spec")
        return spec

    def _abridged(self, id: str, column: str) -> object:
        text = self._connection.scalar(select(jobs.c[column]).where(jobs.c.id == id))
        return abridged(json.loads(text or "{}"))  # The job may just have been deleted.

    def progress(self, row: Row[Any]) -> Progress | None:
        """How far the job has come. If it is queued, the stage says what it waits for."""
        made = families.progress(self._connection, row)
        if row.status != "queued":
            return made
        awaited = "waiting for a CUDA worker" if row.device == "cuda" else "waiting for a worker"
        if not self._able(row.device):
            awaited += ": none is ready" + (
                "" if row.device == "cuda" else " (a new one first compiles its kernels)"
            )
        elif made and made.stage == families.WAITING:
            return made
        return made.model_copy(update={"stage": awaited}) if made else Progress(stage=awaited, fraction=0)


@cache
def _adding(dialect: str) -> Insert:
    return upsert_in(dialect, jobs).on_conflict_do_nothing(index_elements=["idempotency_key"]).returning(jobs)


def _values(admitted: Admitted) -> dict[str, Any]:
    spec = admitted.spec
    return {
        "id": uuid.uuid4().hex,
        "kind": spec.kind,
        "device": spec.device,
        "priority": spec.priority,
        "spec": spec.model_dump_json(),
    }


def _add_uses(connection: Connection, by_id: Mapping[str, Admitted]) -> None:
    for table, column in ((job_problems, "problem_id"), (job_initializations, "initialization_id")):
        uses = [
            {"job_id": id, column: used} for id, job in by_id.items() for used in getattr(job, f"{column}s")
        ]
        if uses:
            connection.execute(insert(table), uses)


def _row(connection: Connection, query: Select[Any], id: str) -> Row[Any]:
    if (row := connection.execute(query, {"id": id}).first()) is None:
        raise NotFoundError(f"no job has the id {id!r}")
    return row

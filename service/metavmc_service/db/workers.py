"""The workers that are alive. Each renews its own row, as it does a job's lease."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, func, select

from metavmc.spec.records import Worker
from metavmc_service.db.database import upsert
from metavmc_service.db.tables import Now, jobs, workers

_ALIVE = workers.c.expires > Now()
_COUNT = select(func.count()).where(_ALIVE)
_COUNT_CUDA = _COUNT.where(workers.c.device != "cpu")
_LIVE = select(workers).where(_ALIVE).order_by(workers.c.started_at, workers.c.id)
_NEIGHBOURS = _LIVE.where(workers.c.machine == bindparam("machine"))


def announce(connection: Connection, description: Mapping[str, object], seconds: float) -> None:
    """The worker counts as alive for this much longer."""
    times = {"seen_at": Now(), "expires": Now() + seconds}
    statement = upsert(connection, workers).values({**description, **times, "started_at": Now()})
    connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=times))


def withdraw(connection: Connection, id: str) -> None:
    """Remove this worker, and those that died without a word."""
    connection.execute(delete(workers).where((workers.c.id == id) | ~_ALIVE))


def count_able(connection: Connection, device: str) -> int:
    """How many live workers could run a job that asks for this device."""
    return connection.execute(_COUNT_CUDA if device == "cuda" else _COUNT).scalar_one()


def threads(connection: Connection, id: str, machine: str) -> int | None:
    """The worker's share of its machine. None if it has not been heard of lately."""
    return _shares(connection.execute(_NEIGHBOURS, {"machine": machine}).all()).get(id)


def every(connection: Connection) -> list[Worker]:
    rows = connection.execute(_LIVE).all()
    shares = _shares(rows)
    running = select(jobs.c.worker_id, jobs.c.id).where(jobs.c.status == "running")
    held = {row.worker_id: row.id for row in connection.execute(running.order_by(jobs.c.lease_expires))}
    return [
        Worker.model_validate(
            row._asdict()
            | {
                "threads": shares[row.id],
                "status": "busy" if row.id in held else "idle",
                "job_id": held.get(row.id),
            }
        )
        for row in rows
    ]


def _shares(rows: Sequence[Row[Any]]) -> dict[str, int]:
    """Deal out each machine's cores, each to the worker with the fewest among those that may use it."""
    shares: Counter[str] = Counter()
    users: dict[tuple[str, int], list[Row[Any]]] = {}
    for row in rows:
        for core in json.loads(row.cores):
            users.setdefault((row.machine, core), []).append(row)
    for rivals in sorted(users.values(), key=len):
        if wanting := [row.id for row in rivals if row.threads is None or shares[row.id] < row.threads]:
            shares[min(wanting, key=shares.__getitem__)] += 1
    return {row.id: row.threads or max(1, shares[row.id]) for row in rows}

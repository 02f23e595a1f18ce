"""What jobs leave behind: results, artifacts, checkpoints and curves."""

import json
from collections.abc import Mapping, Sequence

from sqlalchemy import (
    JSON,
    BigInteger,
    Connection,
    Select,
    Text,
    cast,
    delete,
    func,
    insert,
    literal,
    select,
    update,
)

from metavmc_service.db.database import Window, upsert
from metavmc_service.db.tables import metrics, outputs
from metavmc_service.output_names import ARTIFACTS, BEST, RESULT

Point = tuple[int, str]
"""A metric's step, and the metric as JSON."""


def put(connection: Connection, job_id: str, contents: Mapping[str, bytes]) -> None:
    for name, content in contents.items():
        statement = upsert(connection, outputs)
        replaced = {column: statement.excluded[column] for column in ("format_version", "content")}
        connection.execute(
            statement.on_conflict_do_update(index_elements=["job_id", "name"], set_=replaced),
            {"job_id": job_id, "name": name, "content": content},
        )


def get(connection: Connection, job_id: str, *names: str) -> bytes | None:
    """The output that has one of these names."""
    query = select(outputs.c.content).where(outputs.c.job_id == job_id, outputs.c.name.in_(names))
    content: bytes | None = connection.scalar(query)
    return content


def final(connection: Connection, job_id: str) -> dict[str, bytes]:
    """The result and the artifacts of a job that succeeded."""
    rows = connection.execute(select(outputs.c.name, outputs.c.content).where(outputs.c.job_id == job_id))
    return {row.name: row.content for row in rows}


def drop(connection: Connection, job_id: str, *names: str) -> None:
    connection.execute(delete(outputs).where(outputs.c.job_id == job_id, outputs.c.name.in_(names)))


def withdraw_results(connection: Connection, job_ids: Select[str] | list[str]) -> None:
    """Make the partial results of jobs that go on their best answers so far."""
    theirs = outputs.c.job_id.in_(job_ids)
    connection.execute(delete(outputs).where(theirs, outputs.c.name.startswith(ARTIFACTS)))
    connection.execute(update(outputs).where(theirs, outputs.c.name == RESULT).values(name=BEST))


def add_points(connection: Connection, job_id: str, points: Sequence[Point]) -> None:
    """Extend the curves. They replace whatever a lost attempt wrote from their first step on."""
    if by_step := dict(points):
        connection.execute(delete(metrics).where(metrics.c.job_id == job_id, metrics.c.step >= min(by_step)))
        # Fast jobs report thousands of points a second, so they go as one parameter and not row by row.
        batch = json.dumps(by_step)
        if connection.dialect.name == "sqlite":
            pairs = func.json_each(batch).table_valued("key", "value")
        else:
            pairs = func.json_each_text(cast(literal(batch, Text), JSON)).table_valued("key", "value")
        rows = select(literal(job_id), cast(pairs.c["key"], BigInteger), pairs.c["value"])
        connection.execute(insert(metrics).from_select(["job_id", "step", "point"], rows))


def points(connection: Connection, job_id: str, window: Window) -> list[Point]:
    query = select(metrics.c.step, metrics.c.point).where(metrics.c.job_id == job_id)
    if window.cursor is not None:
        query = query.where(metrics.c.step > window.cursor)
    rows = connection.execute(query.order_by(metrics.c.step).limit(window.limit)).all()
    return [(step, point) for step, point in rows]

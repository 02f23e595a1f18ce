"""What jobs leave behind: results, artifacts, checkpoints and curves."""

import json
from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy import Connection, Select, delete, insert, select, update

from metavmc.errors import TooLargeError
from metavmc_service.db.database import Window, upsert
from metavmc_service.db.tables import metrics, outputs
from metavmc_service.output_names import ARTIFACTS, BEST, RESULT

POINTS_PER_ROW = 2000
MOST_BYTES = 999_000_000
"""SQLite holds 10^9 bytes in a row, and Postgres 2^30."""

Point = tuple[int, str]
"""A metric's step, and the metric as JSON."""


def put(connection: Connection, job_id: str, contents: Mapping[str, bytes]) -> None:
    for name, content in contents.items():
        # Postgres would drop the connection, which passes for an outage.
        if len(content) > MOST_BYTES:
            raise TooLargeError(
                f"the job's {name.removeprefix(ARTIFACTS)} takes {len(content):,} bytes, and at most "
                f"{MOST_BYTES:,} can be stored; keep fewer samples, or give each job fewer problems"
            )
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


def has(connection: Connection, job_id: str, name: str) -> bool:
    query = select(outputs.c.name).where(outputs.c.job_id == job_id, outputs.c.name == name)
    return connection.scalar(query) is not None


def final(connection: Connection, job_id: str) -> dict[str, bytes]:
    """The result and the artifacts of a job that has ended."""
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
    if not (by_step := dict(points)):
        return
    first = min(by_step)
    overtaken = delete(metrics).where(metrics.c.job_id == job_id, metrics.c.last_step >= first)
    for row in connection.execute(overtaken.returning(metrics.c.steps, metrics.c.points)).all():
        by_step |= {step: point for step, point in _unpacked(*row) if step < first}
    ordered = sorted(by_step)
    runs = (ordered[start : start + POINTS_PER_ROW] for start in range(0, len(ordered), POINTS_PER_ROW))
    rows = [
        {"last_step": run[-1], "steps": json.dumps(run), "points": "\n".join(map(by_step.__getitem__, run))}
        for run in runs
    ]
    connection.execute(insert(metrics).values(job_id=job_id), rows)


def points(connection: Connection, job_id: str, window: Window) -> list[Point]:
    found: list[Point] = []
    after = -1 if window.cursor is None else window.cursor
    query = select(metrics.c.steps, metrics.c.points).where(metrics.c.job_id == job_id)
    # Rows hold from one point to thousands, so each read goes by the size of those before it.
    wanted, read = window.limit // POINTS_PER_ROW + 2, 0
    while True:
        later = query.where(metrics.c.last_step > after).order_by(metrics.c.last_step)
        rows = connection.execute(later.limit(wanted)).all()
        found += [point for row in rows for point in _unpacked(*row) if point[0] > after]
        if len(rows) < wanted or len(found) >= window.limit:
            return found[: window.limit]
        after, read = found[-1][0], read + wanted
        wanted = min(16 * read, (window.limit - len(found)) * read // len(found) + 2)


def _unpacked(steps: str, lines: str) -> Iterator[Point]:
    return zip(json.loads(steps), lines.split("\n"), strict=True)

"""Backup and restore. A backup is one SQLite file, whichever database it came from."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from sqlalchemy import Connection, Table, case, delete, func, insert, literal, select, tuple_, update
from sqlalchemy.exc import DatabaseError

from metavmc.errors import ConflictError, InvalidInputError
from metavmc.spec.starts import builtin_starts
from metavmc_service.db.database import Database
from metavmc_service.db.migrate import check_known, migrate, stored_revision
from metavmc_service.db.tables import (
    REVISION,
    Now,
    initializations,
    jobs,
    metadata,
    problems,
    tokens,
    workers,
)

_MARK = int.from_bytes(b"mvmc")
"""The `application_id` of a whole backup. A mere copy of a live database may lack its latest rows."""
_TABLES = [table for table in metadata.sorted_tables if table is not workers]
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 1000, 16 * 2**20

Counts = dict[str, int]
Key = tuple[object, ...]


@contextmanager
def backup(database: Database, folder: Path) -> Iterator[tuple[Path, Counts]]:
    """A temporary file under `folder` with the database as it was at one moment. Writers are not held up."""
    with _scratch(folder) as (copy, file), _snapshot(database) as source:
        check_known(revision := stored_revision(source), "the database")
        if revision != REVISION:
            raise ConflictError(
                "the database is from an older metavmc; back it up with that version"
                if revision
                else "the database holds no metavmc data"
            )
        migrate(copy)
        with copy.write() as target:
            counts = _copy(source, target)
        with copy.read() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = DELETE")  # Leaves one file.
            connection.exec_driver_sql(f"PRAGMA application_id = {_MARK}")
        file.chmod(0o600)
        yield file, counts


def restore(database: Database, content: IO[bytes], folder: Path) -> Counts:
    """Fill a database that holds nothing of its users, wholly or not at all."""
    with _scratch(folder) as (copy, file):
        with file.open("wb") as draft:
            shutil.copyfileobj(content, draft)
        _check_backup(copy)
        migrate(copy)
        migrate(database)
        with _snapshot(copy) as source, database.write() as target:
            _make_room(target)
            counts = _copy(source, target)
            _take_up(target)
        return counts


@contextmanager
def _scratch(folder: Path) -> Iterator[tuple[Database, Path]]:
    with TemporaryDirectory(prefix=".metavmc-", dir=folder) as name:
        database = Database(None, Path(name))
        assert database.file
        try:
            yield database, database.file
        finally:
            database.engine.dispose()


@contextmanager
def _snapshot(database: Database) -> Iterator[Connection]:
    with database.read() as connection, connection.begin():
        if database.file:
            connection.exec_driver_sql("BEGIN")
        else:
            connection.exec_driver_sql("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            _allow_pauses(connection)
        yield connection


def _allow_pauses(connection: Connection) -> None:
    for timeout in ("idle_in_transaction_session_timeout", "statement_timeout"):
        connection.exec_driver_sql(f"SET LOCAL {timeout} = 0")


def _check_backup(copy: Database) -> None:
    try:
        with copy.read() as connection:
            if connection.exec_driver_sql("PRAGMA application_id").scalar() != _MARK:
                raise InvalidInputError("this file was not made by metavmc backup")
            check_known(stored_revision(connection), "the backup")
            whole = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar() == "ok"
    except DatabaseError:
        whole = False
    if not whole:
        raise InvalidInputError("this file is damaged or cut off, or was not made by metavmc backup")


def _make_room(target: Connection) -> None:
    """A service that has only been started holds the shipped starts. The backup's own replace them."""
    if target.dialect.name == "postgresql":
        _allow_pauses(target)
        target.exec_driver_sql(f"LOCK {', '.join(table.name for table in _TABLES)} IN EXCLUSIVE MODE")
    own = initializations.c.name.not_in([start.name for start in builtin_starts()])
    for table, which in ((jobs, ()), (problems, ()), (initializations, (own,)), (tokens, ())):
        if count := target.scalar(select(func.count()).select_from(table).where(*which)):
            raise ConflictError(
                f"the database already holds {table.name} ({count:,}), and nothing is overwritten: "
                "restore into a new data folder or an empty database"
            )
    for table in reversed(_TABLES):
        target.execute(delete(table))


def _copy(source: Connection, target: Connection) -> Counts:
    """Parents come before their children, in the order of the tables and of `seq`."""
    counts = dict.fromkeys((table.name for table in _TABLES), 0)
    for table in _TABLES:
        key, ordered = tuple_(*table.primary_key), select(table).order_by(*table.primary_key)
        for first, last in _runs(source, table):
            rows = source.execute(ordered.where(key >= first, key <= last))
            target.execute(insert(table), run := [row._asdict() for row in rows])
            counts[table.name] += len(run)
    return counts


def _runs(source: Connection, table: Table) -> Iterator[tuple[Key, Key]]:
    """The first and the last key of each run of rows that memory can well hold."""
    large = (func.length(table.c[name]) for name in ("content", "spec", "points") if name in table.c)
    sizes = select(next(large, literal(0)), *table.primary_key).order_by(*table.primary_key)
    keys: list[Key] = []
    held = 0
    for size, *key in source.execute(sizes.execution_options(yield_per=_ROWS_AT_ONCE)):
        keys.append(tuple(key))
        if (held := held + size) > _BYTES_AT_ONCE or len(keys) == _ROWS_AT_ONCE:
            yield keys[0], keys[-1]
            keys, held = [], 0
    if keys:
        yield keys[0], keys[-1]


def _take_up(target: Connection) -> None:
    """Jobs that were running go on from their checkpoints, and new rows are numbered after the old."""
    stopping = jobs.c.cancel_requested
    target.execute(
        update(jobs)
        .where(jobs.c.status == "running")
        .values(
            status=case((stopping, "cancelled"), else_="queued"),
            finished_at=case((stopping, Now())),
            lease_expires=None,
        )
    )
    if target.dialect.name == "postgresql":
        for table in _TABLES:
            if "seq" in table.c:
                sequence = func.pg_get_serial_sequence(table.name, "seq")
                target.execute(select(func.setval(sequence, func.max(table.c.seq))))

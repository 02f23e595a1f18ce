"""Connections and transactions, and the few places where SQLite and Postgres differ."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from sqlalchemy import URL, Connection, Engine, Row, Select, Table, create_engine, event, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError, OperationalError, SQLAlchemyError

from metavmc.spec.records import Page
from metavmc_service.db.sqlite_space import Space
from metavmc_service.db.tables import Now

Item = TypeVar("Item")

FULL = "the database's disk is full: delete old jobs or make room"

# A lost connection, a transaction that was idle or in a deadlock, no free connection, a shutdown, a lock.
_PASSING_STATES = ("08", "25P03", "40", "53300", "57P", "SQLITE_BUSY", "SQLITE_PROTOCOL")

_ENGINE_OPTIONS = {
    "isolation_level": "AUTOCOMMIT",  # `write` begins its transactions itself.
    "pool_size": 8,
    "max_overflow": 16,
    "hide_parameters": True,
}
_SQLITE_SETUP = """
    PRAGMA busy_timeout = 30000;
    PRAGMA foreign_keys = ON;
    PRAGMA journal_size_limit = 67108864;
    -- Some builds overwrite what is deleted, so that a deletion needs as much room as it frees.
    PRAGMA secure_delete = FAST;
"""
_BEGIN = {
    # SQLite does not wait for a lock that a transaction asks for after its first read.
    "sqlite": "BEGIN IMMEDIATE",
    # A worker that is frozen inside a transaction must not keep its job's row locked for ever.
    "postgresql": "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '60s'",
}


class Database:
    def __init__(self, url: str | None, data: Path) -> None:
        """Postgres at `url`, or else SQLite in the data folder."""
        self.file = None if url else data / "metavmc.sqlite"
        self.space = Space(self.file) if self.file else None
        if self.space:
            self.engine = _sqlite_engine(str(self.file), self.space)
        else:
            from metavmc_service.db.postgres import postgres_engine  # SQLite's users need not load psycopg.

            self.engine = postgres_engine(str(url), **_ENGINE_OPTIONS)

    def read(self) -> Connection:
        return self.engine.connect()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        if self.space is None:
            with self.read() as connection, transaction(connection):
                yield connection
            return
        self.space.prepare_write()
        try:
            with (
                self.read() as connection,
                transaction(connection),
                _wrapping_errors(),
                self.space.checking_growth(_driver(connection)),
            ):
                yield connection
        except DBAPIError as error:
            if is_full(error):
                self.space.reclaim()
            raise

    def now(self) -> float:
        with self.read() as connection:
            return connection.execute(select(Now())).scalar_one()

    def reachable(self) -> bool:
        try:
            self.now()
        except SQLAlchemyError:
            return False
        return True

    def has_room(self) -> bool | None:
        """None for Postgres, which does not tell how full its disk is."""
        if self.space is None:
            return None
        self.space.prepare_write()
        with self.read() as connection, _wrapping_errors():
            return self.space.has_room(_driver(connection))


def _sqlite_engine(file: str, space: Space) -> Engine:
    engine = create_engine(URL.create("sqlite", database=file), **_ENGINE_OPTIONS)
    event.listen(engine, "connect", lambda connection, _: connection.executescript(_SQLITE_SETUP))

    @event.listens_for(engine, "before_cursor_execute", named=True)
    def check_space(cursor: sqlite3.Cursor, parameters: Any, **_: object) -> None:
        if cursor.connection.in_transaction:
            rows = parameters if isinstance(parameters, list) else [parameters]
            with _wrapping_errors():
                space.check_statement(cursor.connection, rows)

    return engine


def _driver(connection: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.driver_connection)


@contextmanager
def _wrapping_errors() -> Iterator[None]:
    """Raise the driver's errors as SQLAlchemy would."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise OperationalError(None, None, error) from None


@contextmanager
def transaction(connection: Connection) -> Iterator[None]:
    with connection.begin():
        connection.exec_driver_sql(_BEGIN[connection.dialect.name])
        yield


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An insert that offers `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return upsert_in(connection.dialect.name, table)


def upsert_in(dialect: str, table: Table) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


def is_passing(error: DBAPIError) -> bool:
    """Whether the database was away or busy, so that the error says nothing of what was asked."""
    state = getattr(error.orig, "sqlstate", None) or getattr(error.orig, "sqlite_errorname", None)
    if state is None:  # No server answered.
        return isinstance(error, OperationalError)
    return error.connection_invalidated or state.startswith(_PASSING_STATES)


def is_full(error: DBAPIError) -> bool:
    """Whether the database's disk has no room for the write."""
    full = getattr(error.orig, "sqlite_errorname", None) in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")
    return full or getattr(error.orig, "sqlstate", None) == "53100"


def describe_failure(error: DBAPIError) -> str:
    """The driver's own first line, which holds neither the statement nor a password."""
    return FULL if is_full(error) else str(error.orig).partition("\n")[0]


def without_content(table: Table) -> Select[Any]:
    return select(*(column for column in table.c if column.name != "content"))


@dataclass(frozen=True)
class Window:
    """The part of a list that is asked for."""

    limit: int
    cursor: int | None = None


def newest_first(
    connection: Connection, query: Select[Any], window: Window, record: Callable[[Row[Any]], Item]
) -> Page[Item]:
    seq = query.selected_columns.seq
    if window.cursor is not None:
        query = query.where(seq < window.cursor)
    rows = connection.execute(query.order_by(seq.desc()).limit(window.limit + 1)).all()
    following = str(rows[-2].seq) if len(rows) > window.limit else None
    return Page(items=[record(row) for row in rows[: window.limit]], next=following)

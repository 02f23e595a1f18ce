"""Connections and transactions, and the few places where SQLite and Postgres differ."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Row, Select, Table, create_engine, event, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError

from metavmc.errors import InvalidInputError
from metavmc.spec.records import Page
from metavmc_service.db.tables import Now

Item = TypeVar("Item")

FULL = "the database's disk is full: delete old jobs or make room"

# A lost connection, a transaction that was idle or in a deadlock, no free connection, a shutdown, a lock.
_PASSING_STATES = ("08", "25P03", "40", "53300", "57P", "SQLITE_BUSY", "SQLITE_PROTOCOL")

_SESSION_SETUP = {
    "sqlite": [
        "PRAGMA busy_timeout = 30000",
        "PRAGMA foreign_keys = ON",
        "PRAGMA journal_size_limit = 67108864",
    ],
    "postgresql": [
        # A worker that is frozen inside a transaction must not keep its job's row locked for ever.
        "SET idle_in_transaction_session_timeout = '60s'",
        # A plan made for any status walks through all the finished jobs to find a queued one.
        "SET plan_cache_mode = force_custom_plan",
    ],
}


class Database:
    def __init__(self, url: str | None, data: Path) -> None:
        """Postgres at `url`, or else SQLite in the data folder."""
        self.file = None if url else data / "metavmc.sqlite"
        self.engine = create_engine(
            _postgres_url(url) if url else URL.create("sqlite", database=str(self.file)),
            isolation_level="AUTOCOMMIT",  # `write` begins its transactions itself.
            pool_size=8,
            max_overflow=16,
            pool_pre_ping=bool(url),
            hide_parameters=True,
        )

        @event.listens_for(self.engine, "connect")
        def set_up(connection: Any, _: object) -> None:
            for statement in _SESSION_SETUP[self.engine.name]:
                connection.execute(statement)
            if url:  # As text, large contents would travel in hexadecimal.
                connection.cursor_factory = _binary_cursor()

    def read(self) -> Connection:
        return self.engine.connect()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self.engine.connect() as connection, transaction(connection):
            yield connection

    def now(self) -> float:
        with self.read() as connection:
            return connection.execute(select(Now())).scalar_one()

    def reachable(self) -> bool:
        try:
            self.now()
        except DBAPIError:
            return False
        return True


@cache
def _binary_cursor() -> type:
    import psycopg

    class BinaryCursor(psycopg.Cursor[Any]):
        def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
            # Not for every query: SQLAlchemy cannot read the system catalogues in this form.
            return super().execute(query, params, **{"binary": ".content" in str(query), **options})

    return BinaryCursor


def _postgres_url(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    # An unescaped @ would put the end of the password into the host's name, and so into error messages.
    if url is None or url.get_backend_name() not in ("postgres", "postgresql") or "@" in (url.host or ""):
        raise InvalidInputError(
            "METAVMC_DATABASE_URL must look like postgresql://user:password@host/database, "
            "with special characters percent-encoded"
        )
    timeouts = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "20000"}
    return url.set(drivername="postgresql+psycopg", query={**timeouts, **url.query})


@contextmanager
def transaction(connection: Connection) -> Iterator[None]:
    with connection.begin():
        # SQLite does not wait for a lock that a transaction asks for after its first read.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.dialect.name == "sqlite" else "BEGIN")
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

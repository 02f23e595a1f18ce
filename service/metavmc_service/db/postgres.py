"""Connections to Postgres that notice a frozen server, and keep no state in their session.

A frozen server's kernel still acknowledges every packet, so no TCP timeout fires. A fixed time limit would
end long migrations and deletions. So a statement that meets silence waits only while the server answers
on a second connection.
"""

import math
import threading
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import timeout_from_conninfo
from psycopg.errors import ConnectionTimeout
from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from metavmc.errors import InvalidInputError

_DEFAULTS = {"connect_timeout": "3", "keepalives_idle": "10", "tcp_user_timeout": "20000"}
_SILENT = "the server does not answer"


def postgres_engine(url: str, **options: Any) -> Engine:
    engine = create_engine(_parse(url), pool_pre_ping=True, **options)
    _, parameters = engine.dialect.create_connect_args(engine.url)
    server = _Server(dict(parameters))
    event.listen(engine, "do_connect", lambda *_: server.connect())

    # The pool pings before this event, so a ping that meets silence fails without a second opinion.
    @event.listens_for(engine, "checkout")
    def allow_long_statements(connection: _Connection, *_: object) -> None:
        connection.may_wait = server.answers

    @event.listens_for(engine, "checkin")
    def expect_quick_answers(connection: _Connection | None, *_: object) -> None:
        if connection is not None:
            connection.may_wait = None

    return engine


def _parse(text: str) -> URL:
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
    return url.set(
        drivername="postgresql+psycopg", query={**_DEFAULTS, **url.query, "client_encoding": "utf8"}
    )


class _BinaryCursor(psycopg.Cursor[Any]):
    """As text, large contents would travel in hexadecimal."""

    def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
        # Not for every query: SQLAlchemy cannot read the system catalogues in this form.
        return super().execute(query, params, **{"binary": ".content" in str(query), **options})


class _Connection(psycopg.Connection[Any]):
    timeout = math.inf
    may_wait: Callable[[], bool] | None = None
    """Asked after each `timeout` seconds of silence. Without it, the first silence ends the connection."""

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        """All of psycopg's waiting passes through here. It is undocumented, so the version is capped."""
        return super().wait(self._watched(gen), *arguments, **options)

    def _watched(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg resumes an exchange when its socket is ready, and otherwise with 0 ten times a second."""
        heard, ready = time.monotonic(), None
        while True:
            try:
                awaited = exchange.send(ready)
            except StopIteration as end:
                return end.value
            if ready := (yield awaited):
                heard = time.monotonic()
            elif time.monotonic() - heard > self.timeout:
                if not (self.may_wait and self.may_wait()):
                    self.close()
                    raise ConnectionTimeout(_SILENT)
                heard = time.monotonic()


class _Server:
    def __init__(self, parameters: dict[str, Any]) -> None:
        self._parameters = parameters
        self._silent = False
        self._retrying = threading.Lock()

    def connect(self) -> _Connection:
        """While the server is silent, one caller at a time waits for it, and the others fail at once."""
        if not self._silent:
            return self._connect()
        if not self._retrying.acquire(blocking=False):
            raise ConnectionTimeout(_SILENT)
        try:
            return self._connect()
        finally:
            self._retrying.release()

    def answers(self) -> bool:
        with suppress(psycopg.OperationalError):  # A refusal, as for too many connections, is an answer.
            self.connect().close()
        return not self._silent

    def _connect(self) -> _Connection:
        silent = False
        try:
            # Behind PgBouncer, the next transaction may run in a session that lacks a prepared statement.
            connection = _Connection.connect(
                **self._parameters, autocommit=True, prepare_threshold=None, cursor_factory=_BinaryCursor
            )
            connection.timeout = timeout_from_conninfo(self._parameters)
            connection.execute("SELECT 1")  # PgBouncer lets clients in without asking the server.
        except ConnectionTimeout:
            silent = True
            raise ConnectionTimeout(_SILENT) from None
        finally:
            self._silent = silent
        return connection

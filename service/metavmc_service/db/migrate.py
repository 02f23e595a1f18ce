"""Bring a database up to the schema. Any number of processes may try at once."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock
from sqlalchemy import Connection, inspect

from metavmc.errors import MetaVMCError
from metavmc_service.db.database import Database, transaction
from metavmc_service.db.tables import REVISION, metadata

_POSTGRES_LOCK = int.from_bytes(b"metavmc")


def migrate(database: Database) -> None:
    with schema_change(database) as connection:
        _check_encoding(connection)
        check_known(stored := stored_revision(connection), "the database")
        if stored != REVISION:
            # Imported here, because most starts have nothing to migrate.
            from alembic import command, config

            setup = config.Config(attributes={"connection": connection})
            setup.set_main_option("script_location", "metavmc_migrations:.")
            command.upgrade(setup, REVISION)
        _check_tables(connection)


def _check_encoding(connection: Connection) -> None:
    """SQL_ASCII stores the bytes of any text. The other encodings cannot hold every name or label."""
    if connection.dialect.name != "postgresql":
        return
    encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise MetaVMCError(
            f"the database has the encoding {encoding}, which cannot hold all text. Make one with "
            "createdb -E UTF8 -T template0, and move any data there with metavmc backup and restore"
        )


def _check_tables(connection: Connection) -> None:
    """Otherwise the service would start, and take every failed query for an outage."""
    stored = inspect(connection).get_multi_columns(filter_names=list(metadata.tables))
    for name, table in metadata.tables.items():
        columns = {column["name"] for column in stored.get((None, name), ())}
        if missing := [column.name for column in table.c if column.name not in columns]:
            lack = f"the column {name}.{missing[0]}" if columns else f"the table {name}"
            raise MetaVMCError(
                f"the database does not match its schema {REVISION}: it lacks {lack}; "
                "restore a backup into an empty database"
            )


def stored_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    return revision


def check_known(revision: str | None, what: str) -> None:
    if revision is not None and not re.fullmatch("(?!0000)[0-9]{4}", revision):
        raise MetaVMCError(f"{what} belongs to another program: its schema is {revision!r}")
    if revision is not None and revision > REVISION:
        raise MetaVMCError(
            f"{what} has schema {revision} from a newer metavmc; this one knows only {REVISION}"
        )


@contextmanager
def schema_change(database: Database) -> Iterator[Connection]:
    """One transaction, beside which no other process changes the schema."""
    if database.file is None or database.space is None:
        with database.write() as connection:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_POSTGRES_LOCK})")
            yield connection
        return
    database.space.prepare_write()
    # SQLite's own lock is not enough: the switch to WAL fails rather than waits for it.
    with FileLock(database.file.with_suffix(".lock")), database.read() as connection:
        connection.detach()  # It must not go back to the pool with foreign keys off.
        if not connection.exec_driver_sql("PRAGMA page_count").scalar():  # Only a new file can choose it.
            connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        # Alembic alters a table by dropping it and making it anew, which would cascade.
        connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
        connection.commit()
        with transaction(connection):
            yield connection

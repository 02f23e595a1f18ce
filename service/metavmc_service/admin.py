"""The operator's commands. They work on the database itself, whether or not a service runs."""

import re
import shutil
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from metavmc.errors import ConflictError, InvalidInputError, NotFoundError, UnavailableError
from metavmc_service import backups
from metavmc_service.access import FRESH_SECONDS, OWN_TOKEN_NAME
from metavmc_service.db import tokens, workers
from metavmc_service.db.database import Database, describe_failure
from metavmc_service.db.migrate import migrate
from metavmc_service.jobs import pruning
from metavmc_service.settings import NAMED_TOKEN_PREFIX, load_settings


def create_token(data: Path, name: str, read_only: bool) -> str:
    if not re.fullmatch(r"\w[\w .@-]{0,99}(?<! )", name) or name == OWN_TOKEN_NAME:
        raise InvalidInputError("a token's name has 1 to 100 letters, digits, spaces and . _ @ -")
    with _changing_tokens(data, create=True) as database, database.write() as connection:
        return tokens.add(connection, name, read_only)


def revoke_token(data: Path, name: str) -> None:
    if name.startswith(NAMED_TOKEN_PREFIX):  # The refusal for an unknown name would repeat the secret.
        raise InvalidInputError("give the token's name, as metavmc tokens list shows it, not the token")
    with _changing_tokens(data) as database, database.write() as connection:
        tokens.revoke(connection, name)


def list_tokens(data: Path) -> list[tokens.Token]:
    with _database(data) as database:
        migrate(database)
        with database.read() as connection:
            return list(tokens.by_hash(connection).values())


def backup(data: Path, file: Path | None) -> backups.Counts:
    """Without a file, to standard output."""
    if file and file.exists():
        raise ConflictError(f"{file} exists, and nothing is overwritten")
    if file and not file.parent.is_dir():
        raise NotFoundError(f"the folder {file.parent} does not exist")
    with _database(data) as database, backups.backup(database, file.parent if file else _made(data)) as made:
        draft, counts = made
        if file:
            draft.rename(file)
        else:
            with draft.open("rb") as content:
                shutil.copyfileobj(content, sys.stdout.buffer)
        return counts


def restore(data: Path, file: Path | None) -> backups.Counts:
    """Without a file, from standard input."""
    with (
        file.open("rb") if file else nullcontext(sys.stdin.buffer) as content,
        _database(data, create=True) as database,
    ):
        return backups.restore(database, content, data)


def prune(data: Path, days: float, problems: bool, dry_run: bool) -> dict[str, int]:
    with _database(data) as database:
        migrate(database)
        return pruning.prune(database, days, problems=problems, dry_run=dry_run)


def check_worker(data: Path) -> None:
    with _database(data) as database, database.read() as connection:
        if socket.gethostname() not in {worker.host for worker in workers.every(connection)}:
            raise UnavailableError("no worker on this host has been heard of lately")


@contextmanager
def _changing_tokens(data: Path, create: bool = False) -> Iterator[Database]:
    with _database(data, create) as database:
        migrate(database)
        yield database
    time.sleep(FRESH_SECONDS)  # From now on, every running service goes by the change.


@contextmanager
def _database(data: Path, create: bool = False) -> Iterator[Database]:
    database = Database(load_settings().postgres_url, _made(data) if create else data)
    if database.file and not (create or database.file.exists()):
        raise NotFoundError(f"{data} holds no database; give --data or set METAVMC_DATABASE_URL")
    try:
        yield database
    except DBAPIError as error:
        raise UnavailableError(f"the database failed: {describe_failure(error)}") from None
    finally:
        database.engine.dispose()


def _made(data: Path) -> Path:
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    return data

"""A stored problem as JSON. A child process writes a large one to a file, so the API never holds it."""

import asyncio
import errno
import logging
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from metavmc.errors import UnavailableError
from metavmc.spec.problems import Problem
from metavmc_service.db import problems
from metavmc_service.db.database import Database
from metavmc_service.failures import DiskFullError
from metavmc_service.settings import load_settings

LIGHT_TERMS = 300_000
TERMS_AT_ONCE = 50_000
BYTES_AT_ONCE = 2**18

_children = asyncio.Semaphore(2)

log = logging.getLogger(__name__)


async def problem_json(database: Database, id: str, user: str | None = None) -> Iterator[bytes]:
    def look() -> Problem | None:
        with database.read() as connection:
            info = problems.info(connection, id, user)
            light = 10 * info.n + info.terms <= LIGHT_TERMS  # Each label becomes a Python object.
            return problems.load(connection, id, info.source) if light else None

    if problem := await asyncio.to_thread(look):
        return _in_pieces(problem)
    file = TemporaryFile()  # noqa: SIM115
    async with _children:
        command = ("-P", "-m", __name__, id, database.file.parent if database.file else "", user or "")
        child = await asyncio.create_subprocess_exec(
            sys.executable, *command, stdout=file, stderr=asyncio.subprocess.PIPE
        )
        _, said = await child.communicate()
    if not child.returncode:
        return _read_once(file)
    file.close()
    if child.returncode == errno.ENOSPC:
        raise DiskFullError("the temporary folder's disk is full")
    log.warning("The problem %s was not written out: %s", id, said.decode(errors="replace")[-1000:])
    raise UnavailableError("the problem could not be written out; the service's log has the cause")


def _read_once(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while piece := file.read(BYTES_AT_ONCE):
            yield piece


def _in_pieces(problem: Problem) -> Iterator[bytes]:
    """As Python objects, the terms take ten times their stored size, so only some exist at a time."""
    field, pairs = problem.pairs_field, problem.pairs
    yield f'{problem.model_dump_json(exclude={field})[:-1]},"{field}":['.encode()
    for first in range(0, len(pairs), TERMS_AT_ONCE):
        run = slice(first, first + TERMS_AT_ONCE)
        some = replace(pairs, rows=pairs.rows[run], cols=pairs.cols[run], values=pairs.values[run])
        listed = problem.model_copy(update={field: some}).model_dump_json(include={field})
        yield (("," if first else "") + listed.partition("[")[2].removesuffix("]}")).encode()
    yield b"]}"


def _write_out(id: str, data: Path, user: str) -> None:
    with Database(load_settings().postgres_url, data).read() as connection:
        problem = problems.load(connection, id, problems.info(connection, id, user).source)
    try:
        with open(sys.stdout.fileno(), "wb", closefd=False) as out:
            out.writelines(_in_pieces(problem))
    except OSError as error:
        sys.exit(error.errno)


if __name__ == "__main__":
    _write_out(sys.argv[1], Path(sys.argv[2]), sys.argv[3])

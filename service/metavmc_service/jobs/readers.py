"""The processes that read heavy bodies. They wait for the next one, since a start takes half a second."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from contextlib import suppress
from typing import IO, Any, cast

from metavmc.errors import TooLargeError, UnavailableError
from metavmc_service.backend import Backend
from metavmc_service.db.database import Database
from metavmc_service.settings import Settings

_WARM_UP_SECONDS = 5.0
"""The workers start first, and a service that is gone by then needs no child."""
# Each thread and each of its arenas sets memory aside, which counts against the cap.
_FEW_THREADS = {"OPENBLAS_NUM_THREADS": "1", "OMP_THREAD_LIMIT": "4", "MALLOC_ARENA_MAX": "1"}

_idle: weakref.WeakKeyDictionary[Database, list["_Child"]] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


class _Child:
    """It ends when its input does, so it never outlives the API."""

    def __init__(self, database: Database) -> None:
        module, data = "metavmc_service.jobs.reading_process", database.file.parent if database.file else ""
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, data],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ | _FEW_THREADS,
        )

    def ask(self, order: dict[str, object], body: IO[bytes]) -> bytes:
        """The answer, which lacks its line end if the process died."""
        pipe = cast(IO[bytes], self.process.stdin)
        body.seek(0)
        with suppress(BrokenPipeError):
            pipe.write(json.dumps(order).encode() + b"\n")
            shutil.copyfileobj(body, pipe)
            pipe.flush()
        return cast(IO[bytes], self.process.stdout).readline()

    def end(self) -> str:
        """Gives what it wrote to its standard error."""
        self.process.communicate()
        with self._errors:
            self._errors.seek(0)
            return self._errors.read().decode(errors="replace")[-4000:]


def warm_up(backend: Backend) -> None:
    timer = threading.Timer(_WARM_UP_SECONDS, _have_one, [backend.database])
    timer.daemon = True
    timer.start()


def ask(backend: Backend, order: dict[str, object], body: IO[bytes]) -> dict[str, Any]:
    child = _take(backend.database)
    answer: dict[str, Any] = {"last": True}
    try:
        if (line := child.ask(order, body)).endswith(b"\n"):
            answer = dict(json.loads(line))
            return answer
    finally:
        if answer["last"]:
            errors = child.end()
            warm_up(backend)
        else:
            with _lock:
                _idle[backend.database].append(child)
    raise _failure(child.process.returncode, errors, backend.settings)


def _have_one(database: Database) -> None:
    with _lock, suppress(OSError):  # The next request tries again, and reports it.
        if not _idle.setdefault(database, []):
            _idle[database].append(_Child(database))


def _take(database: Database) -> _Child:
    with _lock:
        while _idle.setdefault(database, []):
            if (child := _idle[database].pop()).process.poll() is None:
                return child
            child.end()
    return _Child(database)


def _failure(code: int, errors: str, settings: Settings) -> Exception:
    if code == -signal.SIGALRM:
        return TooLargeError(
            f"reading it takes more than the limit of {settings.max_read_seconds} s "
            "(METAVMC_MAX_READ_SECONDS)"
        )
    if code == -signal.SIGABRT:
        return TooLargeError(
            f"reading it takes more than the limit of {settings.max_read_memory_gb:g} GiB of memory "
            "(METAVMC_MAX_READ_MEMORY_GB)"
        )
    if -code in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        return UnavailableError("the process that read the request was stopped, perhaps for want of memory")
    return RuntimeError(f"the reading process ended with {code}: {errors}")

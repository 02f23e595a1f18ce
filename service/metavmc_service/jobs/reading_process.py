"""The child process that reads heavy bodies, one after another, until its standard input ends.

Each follows a line of JSON that says what to do with it, and gets one in answer.
"""

import gc
import json
import os
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path

from sqlalchemy import event, exc

from metavmc.errors import MetaVMCError
from metavmc_service.db.database import Database, describe_failure
from metavmc_service.jobs.bodies import Reader
from metavmc_service.settings import load_settings

_WORN_RSS = 2**19 * (1024 if sys.platform == "darwin" else 1)
"""A process that has once held half a GiB leaves, since it may never give all of it back."""


def main(data: Path) -> None:
    settings = load_settings()
    database = Database(settings.postgres_url, data)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # What is about to be stored must not be reported as refused.
    event.listen(database.engine, "commit", lambda _: signal.alarm(0))
    reader, worn = Reader(database, settings, light=False), False
    gc.freeze()
    while not worn and (order := sys.stdin.buffer.readline()):
        _allow_memory(int(settings.max_read_memory_gb * 2**30))
        signal.alarm(settings.max_read_seconds)
        gc.disable()  # A body's millions of lists hold no cycle.
        answer = _read(reader, **json.loads(order))
        signal.alarm(0)
        worn = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > _WORN_RSS
        print(json.dumps(answer | {"last": worn}), flush=True)
        gc.collect()


def _allow_memory(size: int) -> None:
    """On top of what the process holds, so that its libraries and earlier bodies take nothing from this one.

    The cap is on data: the address space would also count the code of libraries that a format loads.
    """
    with suppress(FileNotFoundError):  # Only Linux says.
        size += 1024 * int(Path("/proc/self/status").read_text().partition("VmData:")[2].split()[0])
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    with suppress(ValueError):  # A lower cap holds already.
        resource.setrlimit(resource.RLIMIT_DATA, (size, hard))


def _read(reader: Reader, task: str, size: int, arguments: dict[str, object]) -> dict[str, object]:
    try:
        if len(body := sys.stdin.buffer.read(size)) < size:
            sys.exit()  # The API has ended. The first part of a file may read as another problem.
        stored = getattr(reader, task)(body, **arguments)
        return {"stored": stored.model_dump(mode="json")}
    except MetaVMCError as error:
        return {"status": error.status, "detail": str(error), "retry_after": getattr(error, "retry_after", 0)}
    except exc.OperationalError as error:
        return {"database": describe_failure(error)}
    except BaseException as error:
        # Rust's parsers abort where memory runs out, or panic where Python has none for them.
        if isinstance(error, MemoryError) or type(error).__name__ == "PanicException":
            os.abort()
        raise


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    os._exit(0)

"""The child process that reads one heavy body from its standard input, and answers in JSON."""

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


def main(data: Path, task: str, arguments: dict[str, object]) -> dict[str, object]:
    settings = load_settings()
    url = settings.database_url.get_secret_value() if settings.database_url else None
    database = Database(url, data)
    with suppress(ValueError):  # A lower cap holds already.
        resource.setrlimit(resource.RLIMIT_AS, (int(settings.max_read_memory_gb * 2**30),) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.alarm(settings.max_read_seconds)
    # What is about to be stored must not be reported as refused.
    event.listen(database.engine, "commit", lambda _: signal.alarm(0))
    try:
        stored = getattr(Reader(database, settings, light=False), task)(sys.stdin.buffer.read(), **arguments)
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
    print(json.dumps(main(Path(sys.argv[1]), **json.loads(os.environ["METAVMC_ORDER"]))), flush=True)
    os._exit(0)  # Freeing a large problem object by object would keep the caller waiting.

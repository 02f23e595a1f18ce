"""Pruning, on command or by `METAVMC_KEEP_DAYS`."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from metavmc_service.db import pruning
from metavmc_service.db.database import Database

DAY = 86_400
AT_ONCE = 200
"""Transactions stay short, so that a running service never waits for long."""

log = logging.getLogger(__name__)


def prune(
    database: Database, days: float, *, problems: bool = False, dry_run: bool = False
) -> dict[str, int]:
    """Delete the jobs that ended more than `days` ago, and then perhaps the unused problems of that age."""
    before = database.now() - days * DAY

    def sweep(
        find: Callable[[Connection, float], Sequence[str]],
        remove: Callable[[Connection, Sequence[str], float], int],
    ) -> int:
        with database.read() as connection:
            ids = find(connection, before)
        if dry_run:
            return len(ids)
        removed = 0
        for first in range(0, len(ids), AT_ONCE):
            began = time.monotonic()
            with database.write() as connection:
                removed += remove(connection, ids[first : first + AT_ONCE], before)
            time.sleep(time.monotonic() - began)  # SQLite's other writers only poll for its lock.
        return removed

    counts = {"jobs": sweep(pruning.old_jobs, pruning.remove_jobs)}
    if problems:
        counts["problems"] = sweep(pruning.unused_problems, pruning.remove_problems)
    return counts


def keep_pruning(database: Database, days: float) -> None:
    def run() -> None:
        while True:
            try:
                if count := prune(database, days)["jobs"]:
                    log.info("Pruned %d jobs that ended more than %g days ago", count, days)
            except SQLAlchemyError as error:
                log.warning("Pruning is put off, as the database failed (%s)", type(error).__name__)
            time.sleep(min(3600, max(1, days * DAY / 10)))

    threading.Thread(target=run, name="pruning", daemon=True).start()

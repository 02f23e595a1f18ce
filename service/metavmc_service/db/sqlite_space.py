"""Keeps SQLite's disk from filling so far that nothing can be deleted any more.

A write first goes to the write-ahead log, and a checkpoint later copies it into the database file. The log
can be emptied only after that copy. A disk that is too full for the copy would stay full for good,
so a write is refused unless its copy will fit too. If another program fills the disk, a reserve file is
given up, which makes room for the copy and for deletions.
"""

import os
import shutil
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

RESERVE_BYTES = 4 * 2**20
"""SQLite checkpoints by itself once its log holds 1,000 pages, so that much may be left to copy."""
HEADROOM_BYTES = 10 * 2**20
"""What stays free for the log and for deletions, counting the reserve."""
SMALL_WRITE_BYTES = 16 * 2**10
LEAST_BYTES = 2 * 2**20
"""Small writes may use the headroom down to this, so that a job can still record that it failed."""
RECLAIM_SECONDS = 1


class Space:
    def __init__(self, file: Path) -> None:
        self._file, self._log, self._reserve = file, Path(f"{file}-wal"), file.with_suffix(".reserve")

    def has_room(self, connection: sqlite3.Connection) -> bool:
        reusable = _bytes_in(connection, "freelist_count")
        return self._room(_bytes_in(connection, "page_count")) + reusable >= HEADROOM_BYTES

    @contextmanager
    def checking_growth(self, connection: sqlite3.Connection) -> Iterator[None]:
        """For use inside a transaction. Raises SQLite's own error if what it added will not fit."""
        before = _bytes_in(connection, "page_count")
        yield
        if (after := _bytes_in(connection, "page_count")) > before:
            needed = HEADROOM_BYTES if after - before > SMALL_WRITE_BYTES else LEAST_BYTES
            if self._room(after) < needed:
                raise _full()

    def check_statement(self, connection: sqlite3.Connection, rows: Iterable[Iterable[object]]) -> None:
        """Refuse values that would fill the disk before their transaction could be judged."""
        size = sum(len(value) for row in rows for value in row if isinstance(value, memoryview | bytes | str))
        if size > SMALL_WRITE_BYTES:
            room = self._room(_bytes_in(connection, "page_count")) - _size(self._reserve)
            if room - size < LEAST_BYTES or not self.has_room(connection):
                raise _full()

    def prepare_write(self) -> None:
        if self._free() < _size(self._log) + RESERVE_BYTES:
            self.reclaim()
        if _size(self._reserve) < RESERVE_BYTES and self._free() >= RESERVE_BYTES + HEADROOM_BYTES:
            with suppress(OSError):  # Random bytes, since some file systems give zeros no room.
                self._reserve.write_bytes(os.urandom(RESERVE_BYTES))

    def reclaim(self) -> None:
        """Give the disk back the log and the pages of deleted rows, as far as other connections allow."""
        deadline = time.monotonic() + RECLAIM_SECONDS
        with suppress(OSError, sqlite3.Error):
            if self._free() < RESERVE_BYTES:
                self._reserve.unlink(missing_ok=True)
            with closing(sqlite3.connect(self._file, RECLAIM_SECONDS, isolation_level=None)) as connection:
                shrinks = connection.execute("PRAGMA auto_vacuum").fetchone()[0]
                while time.monotonic() < deadline:
                    if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                        time.sleep(0.01)  # SQLite does not wait for another connection's checkpoint.
                    elif shrinks and _bytes_in(connection, "freelist_count"):
                        # In small steps, as the pages that it moves pass through the log.
                        connection.executescript("PRAGMA incremental_vacuum(128)")
                    else:
                        break

    def _room(self, database_bytes: int) -> int:
        """What is free once the log has been copied."""
        return self._free() + _size(self._reserve) - max(0, database_bytes - _size(self._file))

    def _free(self) -> int:
        return shutil.disk_usage(self._file.parent).free


def _full() -> sqlite3.OperationalError:
    error = sqlite3.OperationalError("database or disk is full")
    error.sqlite_errorname = "SQLITE_FULL"
    return error


def _bytes_in(connection: sqlite3.Connection, pages: str) -> int:
    count, size = (connection.execute(f"PRAGMA {name}").fetchall()[0][0] for name in (pages, "page_size"))
    return int(count * size)


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0

"""A registry of live processes, in a folder."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


class Registry:
    """Each process holds a file lock of its own, which the system releases however the process ends."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        for level in (folder.parent, folder):
            level.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.lock = FileLock(folder / "lock")
        """While one thread holds it, no other joins or reads. Two readers would take each other for alive."""

    @contextmanager
    def registered(self, note: str = "") -> Iterator[None]:
        entry = self._folder / f"{uuid.uuid4().hex}.entry"
        own = FileLock(entry.with_suffix(".lock"), thread_local=False)
        try:
            with self.lock:
                own.acquire()
                entry.write_text(note)
            yield
        finally:
            own.release()  # The next reader removes the files.

    def notes(self) -> list[str]:
        """Those of the live processes, in the order in which they joined."""
        with self.lock:
            entries = sorted(self._folder.glob("*.entry"), key=lambda entry: entry.stat().st_mtime_ns)
            return [entry.read_text() for entry in entries if _keep_if_alive(entry)]


def _keep_if_alive(entry: Path) -> bool:
    lock_file = entry.with_suffix(".lock")
    try:
        with FileLock(lock_file, timeout=0):
            entry.unlink()
    except Timeout:
        return True
    lock_file.unlink(missing_ok=True)
    return False

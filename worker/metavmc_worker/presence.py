"""A worker's entry in the list of workers."""

import json
import math
import os
import socket
import threading
import uuid
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from metavmc_service.backend import Backend
from metavmc_service.db import workers
from metavmc_worker.devices import Device

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_CPU_LIMIT = Path("/sys/fs/cgroup/cpu.max")


def _quota(cores: int) -> int | None:
    """The cores' worth of time that this container may use, if that is less than it sees."""
    with suppress(OSError, ValueError):  # Without a limit, the first word is "max".
        allowed, period = map(int, _CPU_LIMIT.read_text().split())
        if allowed < cores * period:
            return math.ceil(allowed / period)
    return None


class Presence:
    def __init__(self, backend: Backend, device: Device) -> None:
        self._database, self._seconds = backend.database, backend.settings.lease_seconds
        self._leaving, self._writing = threading.Event(), threading.Lock()
        self.id = uuid.uuid4().hex
        host = socket.gethostname()
        # Containers have host names of their own, but share the kernel and its cores.
        self._machine = _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else host
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
        fixed = backend.settings.threads or _quota(len(cores))
        self.threads = fixed or len(cores)
        """Its share of the machine's cores, as last counted."""
        self._description = {
            "id": self.id,
            "host": host,
            "machine": self._machine,
            "cores": json.dumps(sorted(cores)),
            "device": device.id,
            "device_name": device.name,
            "threads": fixed,
            "version": version("metavmc"),
        }

    def enter(self) -> None:
        self._withdraw()  # That clears away the workers that died.
        self._announce()
        threading.Thread(target=self._stay, name="presence", daemon=True).start()

    def leave(self) -> None:
        self._leaving.set()
        self._withdraw()

    def _withdraw(self) -> None:
        with self._writing, suppress(SQLAlchemyError), self._database.write() as connection:
            workers.withdraw(connection, self.id)

    def count_threads(self, connection: Connection) -> int:
        self.threads = workers.threads(connection, self.id, self._machine) or self.threads
        return self.threads

    def _announce(self) -> None:
        with self._writing, suppress(SQLAlchemyError), self._database.write() as connection:
            if not self._leaving.is_set():
                workers.announce(connection, self._description, self._seconds)
                self.count_threads(connection)

    def _stay(self) -> None:
        while not self._leaving.wait(self._seconds / 4):
            self._announce()

"""A worker's entry in the list of workers."""

import json
import os
import socket
import threading
import uuid
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from sqlalchemy.exc import SQLAlchemyError

from metavmc_service.backend import Backend
from metavmc_service.db import workers

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Presence:
    def __init__(self, backend: Backend, device: str, device_name: str) -> None:
        self._database, self._seconds = backend.database, backend.settings.lease_seconds
        self._leaving, self._writing = threading.Event(), threading.Lock()
        self.id, self.device = uuid.uuid4().hex, device
        host = socket.gethostname()
        # Containers have host names of their own, but share the kernel and its cores.
        self._machine = _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else host
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
        self._threads = backend.settings.threads or len(cores)
        self._description = {
            "id": self.id,
            "host": host,
            "machine": self._machine,
            "cores": json.dumps(sorted(cores)),
            "device": device,
            "device_name": device_name,
            "threads": backend.settings.threads,
            "version": version("metavmc"),
            "started_at": self._database.now(),
        }

    def enter(self) -> None:
        self._announce()
        threading.Thread(target=self._stay, name="presence", daemon=True).start()

    def leave(self) -> None:
        self._leaving.set()
        with self._writing, suppress(SQLAlchemyError), self._database.write() as connection:
            workers.withdraw(connection, self.id)

    def threads(self) -> int:
        """This worker's share of the cores, among the workers that are on its machine now."""
        with self._database.read() as connection:
            self._threads = workers.threads(connection, self.id, self._machine) or self._threads
        return self._threads

    def _announce(self) -> None:
        with self._writing, suppress(SQLAlchemyError), self._database.write() as connection:
            if not self._leaving.is_set():
                workers.announce(connection, self._description, self._seconds)

    def _stay(self) -> None:
        while not self._leaving.wait(self._seconds / 4):
            self._announce()

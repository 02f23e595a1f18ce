"""The workers that `serve` runs beside the API."""

import logging
import subprocess
import sys
import threading
import time
from pathlib import Path

from metavmc_service.settings import Settings

LONGEST_PAUSE_SECONDS = 30

log = logging.getLogger(__name__)


class LocalWorkers:
    """Replaces workers that die. Each stops when its standard input closes, so none outlives this process."""

    def __init__(self, settings: Settings, data: Path, count: int) -> None:
        self._command = [sys.executable, "-P", "-m", "metavmc_worker", str(data)]
        self._patience = settings.grace_seconds + 1
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self._processes = [self._spawn() for _ in range(count)]
        for index in range(count):
            threading.Thread(target=self._keep_alive, args=(index,), daemon=True).start()

    def ask_to_stop(self) -> None:
        with self._lock:
            self._stopping.set()
            for process in self._processes:
                process.terminate()

    def close(self) -> None:
        self.ask_to_stop()
        deadline = time.monotonic() + self._patience
        for process in self._processes:
            try:
                process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def _spawn(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(self._command, stdin=subprocess.PIPE)

    def _keep_alive(self, index: int) -> None:
        pause = 0.25
        while True:
            began = time.monotonic()
            code = self._processes[index].wait()
            lasted = time.monotonic() - began > LONGEST_PAUSE_SECONDS
            pause = 0.5 if lasted else min(2 * pause, LONGEST_PAUSE_SECONDS)
            self._stopping.wait(pause)
            with self._lock:
                if self._stopping.is_set():
                    return
                log.warning("A worker ended with code %d; starting another", code)
                self._processes[index] = self._spawn()

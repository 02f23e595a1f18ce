"""The worker's handle on its compute process."""

import logging
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO

from metavmc.errors import MetaVMCError
from metavmc_worker.wire import Wire, WireClosedError

MID_MESSAGE_SECONDS = 120
"""How long a process that freezes in the middle of a message can hold its worker up."""
IDLE_SHARE = 0.005
"""Of one core. A process that is waiting uses less, even with its threads' timers."""

# Like the libraries' own loggers, it passes warnings whatever METAVMC_LOG_LEVEL says.
output_log = logging.getLogger("compute")


class ComputeProcess:
    """A fresh interpreter, never a fork, so that it alone sets up CUDA and the thread pools."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.start()

    def start(self) -> None:
        ours, theirs = socket.socketpair()
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            ours.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", MID_MESSAGE_SECONDS, 0))
        # It inherits the blocked signals: one sent to the whole group must leave it time to checkpoint.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "metavmc_worker.compute", str(theirs.fileno()), self.device],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
            )
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.wire = Wire(ours)
        self._relay = threading.Thread(target=_log_output, args=[self._process.stdout], daemon=True)
        self._warm = False
        self.hung = False

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def await_warm(self) -> None:
        """Wait until the numerics are loaded."""
        if not self._warm:
            if self._relay.ident is None:  # No earlier, as the process starts before the log is set up.
                self._relay.start()
            try:
                self.wire.ready(None)  # Compiling the kernels can take minutes.
                self.wire.receive().raise_failure()
            except WireClosedError:
                raise MetaVMCError(f"while it started, {self.post_mortem()}") from None
            self._warm = True

    def cpu_seconds(self) -> float | None:
        """All that it has used. None where the system does not say."""
        try:
            fields = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()
        except OSError:
            return None
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def post_mortem(self) -> str:
        """Why the process closed its end of the wire."""
        try:
            code = self._process.wait(5)
        except subprocess.TimeoutExpired:
            self.kill()
            self.hung = True
        self._relay.join(1)  # Its last lines may name the cause.
        if self.hung:
            return "the compute process hung"
        if code == -signal.SIGKILL:
            return "the compute process was killed, most likely for want of memory"
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return f"the compute process crashed ({cause})"


def _log_output(output: IO[bytes]) -> None:
    """Warnings and tracebacks, also those of compiled code, may quote users' text. The log escapes it."""
    with output:
        for line in output:
            if text := line.decode(errors="backslashreplace").rstrip():
                output_log.warning("The compute process says: %s", text)


class Pulse:
    """Ends a compute process that has neither spoken nor computed for so many seconds: it is stuck."""

    def __init__(self, compute: ComputeProcess, seconds: float, interval: float) -> None:
        self._compute, self._seconds = compute, seconds
        # Checks are counted rather than seconds, since the whole machine may have been paused.
        self._most_checks = round(seconds / interval)
        self._checks = 0
        self._used: float | None = None

    def note_life(self) -> None:
        self._checks = 0

    def check(self) -> None:
        self._checks += 1
        if self._checks == 1:
            self._used = self._compute.cpu_seconds()
        elif self._checks > self._most_checks:
            before, now = self._used, self._compute.cpu_seconds()
            if before is not None and now is not None and now - before < IDLE_SHARE * self._seconds:
                self._compute.hung = True
                self._compute.kill()
            self.note_life()

"""The worker's handle on its compute process."""

import signal
import socket
import subprocess
import sys

from metavmc.errors import MetaVMCError
from metavmc_worker.wire import Wire, WireClosedError


class ComputeProcess:
    """A fresh interpreter, never a fork, so that it alone sets up CUDA and the thread pools."""

    def __init__(self, device: str) -> None:
        self._wanted = device
        self.start()

    def start(self) -> None:
        ours, theirs = socket.socketpair()
        # It inherits the blocked signals: one sent to the whole group must leave it time to checkpoint.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "metavmc_worker.compute", str(theirs.fileno()), self._wanted],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
            )
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.wire = Wire(ours.detach())
        self._device: str | None = None

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def warm_device(self) -> str:
        """Wait until the numerics are loaded, and give the device that they run on."""
        if self._device is None:
            try:
                message = self.wire.receive()
            except WireClosedError:
                raise MetaVMCError(f"while it started, {self.post_mortem()}") from None
            message.raise_failure()
            self._device = str(message.fields["device"])
        return self._device

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def post_mortem(self) -> str:
        """Why the process closed its end of the wire."""
        try:
            code = self._process.wait(5)
        except subprocess.TimeoutExpired:
            self.kill()
            return "the compute process hung"
        if code == -signal.SIGKILL:
            return "the compute process was killed, most likely for want of memory"
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return f"the compute process crashed ({cause})"

"""A worker as `serve` starts it. It stops when its standard input closes: then `serve` is gone."""

import os
import signal
import sys
import threading
from pathlib import Path

from metavmc.errors import MetaVMCError
from metavmc_worker.main import run_worker


def _stop_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        run_worker(Path(sys.argv[1]), "auto")
    except MetaVMCError as error:
        sys.exit(f"A worker cannot start: {error}")
    except KeyboardInterrupt:  # It was stopped while it looked for its device.
        pass

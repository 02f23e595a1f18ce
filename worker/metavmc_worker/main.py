"""`metavmc worker`: one worker and its compute process."""

import gc
import logging
import os
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

from metavmc.errors import InvalidInputError
from metavmc_worker.process import ComputeProcess


def run_worker(data: Path, device: str) -> None:
    """Work until SIGINT or SIGTERM, then hand the running job back and end the process."""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device):
        raise InvalidInputError(f"the device must be auto, cpu or cuda:K, not {device!r}")
    signalled = False

    def stop(*_: object) -> None:
        nonlocal signalled
        if not signalled:  # A second signal must not cut the checkpoint short.
            signalled = True
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    compute = ComputeProcess(device)
    worker = None
    try:
        with suppress(KeyboardInterrupt):
            # Imported while the compute process loads the numerics, which takes longer.
            from metavmc_service.backend import open_backend
            from metavmc_service.jobs.reconciler import Reconciler
            from metavmc_service.settings import configure_logging, load_settings
            from metavmc_worker.worker import Worker

            settings = load_settings()
            configure_logging(settings)
            backend = open_backend(settings, data)
            Reconciler(backend).start()
            worker = Worker(backend, compute)
            worker.start()
            gc.freeze()
            while not signalled:  # Python drops an interrupt that lands inside a finaliser.
                time.sleep(0.1)
        if worker:
            worker.stop()
    finally:
        compute.kill()
    logging.shutdown()
    os._exit(0)  # Celery's own shutdown waits for the broker, and holds nothing that needs saving.

"""`metavmc worker`: one worker and its compute process."""

import gc
import logging
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from metavmc_worker.devices import take_device
from metavmc_worker.process import ComputeProcess


def run_worker(data: Path, device: str) -> None:
    """Work until SIGINT or SIGTERM, then hand the running job back and end the process."""
    taken = take_device(device, data)
    signalled = False

    def stop(*_: object) -> None:
        nonlocal signalled
        if not signalled:  # A second signal must not cut the checkpoint short.
            signalled = True
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    compute = ComputeProcess(taken.id)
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
            if taken.why_no_gpu:
                logging.getLogger(__name__).warning("This worker uses no GPU: %s", taken.why_no_gpu)
            backend = open_backend(settings, data)
            Reconciler(backend).start()
            worker = Worker(backend, compute, taken)
            worker.start()
            gc.freeze()
            # Python drops an interrupt that lands inside a finaliser.
            while not (signalled or worker.broken or worker.dismissed):
                time.sleep(0.1)
        if worker:
            worker.stop()
    finally:
        compute.kill()
    logging.shutdown()
    # Celery's own shutdown waits for the broker, and holds nothing that needs saving.
    os._exit(1 if worker and worker.broken else 0)

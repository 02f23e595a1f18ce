"""Measure rows in a child process, so that one which fails, hangs or crashes costs only itself."""

import multiprocessing
import os
import signal
import tempfile
import traceback
import warnings
from contextlib import suppress

from benchmarks.table.figures import CORES


def measure_all(cases, timeout):
    """Yield `case, size, figures`, with a sentence in place of the figures of a row that failed."""
    child = None
    try:
        for case in cases:
            for size in case.sizes:
                child = child or _Child()
                figures = child.measure(case, size, timeout)
                if isinstance(figures, str):
                    child = child.stop()
                yield case, size, figures
    finally:
        if child:
            child.stop()


class _Child:
    def __init__(self):
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._pipe, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("spawn")
        self._process = context.Process(target=_serve, args=(theirs, self._scratch.name))
        self._process.start()
        theirs.close()

    def measure(self, case, size, timeout):
        try:
            self._pipe.send((case.measure, size))
            return self._pipe.recv() if self._pipe.poll(timeout) else f"stopped after {timeout:g} s"
        except (EOFError, ConnectionError):
            return "its process died"

    def stop(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # With any service that it started.
        self._process.kill()
        self._process.join()
        self._scratch.cleanup()


def _serve(pipe, scratch):
    os.setpgid(0, 0)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Peers print remarks, which would break the table.
    warnings.simplefilter("ignore")
    tempfile.tempdir = scratch
    for name in ("METAVMC_URL", "METAVMC_DATABASE_URL", "METAVMC_BROKER_URL", "METAVMC_TOKEN"):
        os.environ.pop(name, None)  # The user's own service is left alone.
    os.environ |= {"METAVMC_DATA": tempfile.mkdtemp(), "RAYON_NUM_THREADS": str(CORES)}
    with suppress(EOFError, ConnectionError):
        while True:
            measure, size = pipe.recv()
            try:
                pipe.send(measure(size))
            except Exception as error:
                traceback.print_exc()
                pipe.send(f"failed with {type(error).__name__}")
    os.killpg(0, signal.SIGKILL)  # The table was killed, and no service may outlive it.

"""What a row is, what it yields, and the stopwatch."""

import ctypes
import gc
import math
import os
import re
import statistics
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import psutil
from numba.core import event

CORES = int(os.environ.get("OMP_NUM_THREADS") or len(os.sched_getaffinity(0)))
_ENOUGH_SECONDS, _MOST_REPEATS = 0.3, 15


@dataclass
class Figures:
    seconds: float
    megabytes: float
    work: float | None = None
    """In any unit that the sizes of one case share."""
    peers: dict[str, float] = field(default_factory=dict)
    """The seconds that each needs for the same result."""
    note: str = ""


@dataclass(frozen=True)
class Case:
    """One row for each size. `measure(size)` gives its figures, and `unit` says what the size counts."""

    name: str
    measure: Callable[[int], Figures]
    sizes: tuple[int, ...] = (1,)
    unit: str = ""


def timed(call, *arguments, **options):
    began = time.perf_counter()
    result = call(*arguments, **options)
    return time.perf_counter() - began, result


def _repeated(call):
    times = []
    while sum(times) < _ENOUGH_SECONDS and len(times) < _MOST_REPEATS:
        seconds, result = timed(call)
        times.append(seconds)
    return statistics.median_low(times), result


def _warm(measure):
    """Measure again if the first try had to import a module, or to compile or load a kernel."""
    modules = len(sys.modules)
    with event.install_recorder("numba:compiler_lock") as loading:
        found = measure()
    return measure() if loading.buffer or len(sys.modules) > modules else found


def median_time(call, *arguments, **options):
    """Quick calls are repeated. Gives the last result too."""
    return _warm(partial(_repeated, partial(call, *arguments, **options)))


def measured(call, *arguments, children=False, **options):
    """The figures of a call, and its result. With `children`, other processes do the work, warm or not."""

    def measure():
        with Peak(children) as peak:
            seconds, result = _repeated(partial(call, *arguments, **options))
        return Figures(seconds, peak.megabytes), result

    return measure() if children else _warm(measure)


class Peak:
    """How far resident memory rises, in this process and perhaps its descendants. It needs Linux."""

    def __init__(self, children=False):
        self._children, self._ended = children, threading.Event()
        self._watcher = threading.Thread(target=self._watch)

    def __enter__(self):
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)  # Or a row would reuse what earlier ones freed, and show no rise.
        for pid in self._processes():
            with suppress(OSError):
                Path(f"/proc/{pid}/clear_refs").write_text("5")
        self._before = self._peaks()
        self._highest = dict(self._before)
        if self._children:
            self._watcher.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        if self._children:
            self._watcher.join()
        self._highest |= self._peaks()
        self.megabytes = math.fsum([*self._highest.values(), *(-size for size in self._before.values())])

    def _watch(self):
        while not self._ended.wait(0.25):
            self._highest |= self._peaks()

    def _processes(self):
        children = psutil.Process().children(recursive=True) if self._children else []
        return [os.getpid(), *(child.pid for child in children)]

    def _peaks(self):
        peaks = {}
        for pid in self._processes():
            with suppress(OSError, TypeError):  # It has ended.
                peaks[pid] = (
                    int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1e3
                )
        return peaks

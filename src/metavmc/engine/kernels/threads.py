"""Threads for kernels that release the interpreter lock."""

from __future__ import annotations

import multiprocessing
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar

import numba

from metavmc.engine.forks import is_forked

if TYPE_CHECKING:
    from metavmc.engine.kernels.backends import Backend

Item = TypeVar("Item")
Output = TypeVar("Output")


def _start_numba_threads() -> None:
    """A cached kernel needs the pool's functions as it is loaded."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    numba.get_num_threads()
    # numba has just settled on the default, after which the program could not choose another.
    multiprocessing.set_start_method(chosen, force=True)


_start_numba_threads()


def thread_count() -> int:
    """Of the calling thread's job."""
    return 1 if is_forked() else int(numba.get_num_threads())


def set_thread_count(count: int) -> None:
    if not is_forked():
        numba.set_num_threads(max(1, min(count, numba.config.NUMBA_NUM_THREADS)))


def launchers(backend: Backend) -> int:
    """The threads that may run a backend's kernels. A GPU is the current one only on the job's own."""
    return 1 if backend.is_accelerator else thread_count()


class _Pools(threading.local):
    """Each calling thread has its own, so that a job never waits behind the work of another."""

    def __init__(self) -> None:
        self.of_size = cache(partial(ThreadPoolExecutor, thread_name_prefix="metavmc"))


_pools = _Pools()


def in_parallel(function: Callable[[Item], Output], items: Sequence[Item]) -> Iterable[Output]:
    """Like `map`. The function must not call this in turn."""
    threads = thread_count()
    if min(threads, len(items)) > 1:
        return _pools.of_size(threads).map(function, items)
    return map(function, items)

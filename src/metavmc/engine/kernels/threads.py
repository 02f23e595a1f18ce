"""Threads for kernels that release the interpreter lock."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numba

from metavmc.engine.kernels.backends import Backend

Item = TypeVar("Item")
Output = TypeVar("Output")


def thread_count() -> int:
    return int(numba.get_num_threads())


def launchers(backend: Backend) -> int:
    """The threads that may run a backend's kernels. A GPU is the current one only on the job's own."""
    return thread_count() if backend.name == "numba" else 1


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "metavmc")


os.register_at_fork(after_in_child=_pool.cache_clear)


def in_parallel(function: Callable[[Item], Output], items: Sequence[Item]) -> Iterable[Output]:
    """Like `map`. The function must not call this in turn."""
    threads = thread_count()
    return _pool(threads).map(function, items) if min(threads, len(items)) > 1 else map(function, items)

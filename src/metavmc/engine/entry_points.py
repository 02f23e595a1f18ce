"""A process that was forked in the middle of a job may hold that job's locks, so it is refused."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from metavmc.errors import MetaVMCError

_calls: list[None] = []
"""An item for each call that is under way. A list needs no lock of its own."""
_forked_during_call = False


@contextmanager
def entry_point() -> Iterator[None]:
    """Decorates each function by which a program enters the engine."""
    if _forked_during_call:
        raise MetaVMCError(
            "this process was forked while its parent was running a job, so another could hang here; "
            'fork between jobs, or start processes from multiprocessing.get_context("spawn")'
        )
    _calls.append(None)
    try:
        yield
    finally:
        _calls.pop()


def _after_fork() -> None:
    global _forked_during_call
    _forked_during_call = bool(_calls)


os.register_at_fork(after_in_child=_after_fork)

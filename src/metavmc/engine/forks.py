"""A forked process inherits its parent's thread pools without their threads, so it keeps to one thread."""

import os
import sys

_forked = False


def is_forked() -> bool:
    return _forked


def _after_fork() -> None:
    global _forked
    _forked = True
    # With more, GNU OpenMP would wait forever for the parent's threads.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


os.register_at_fork(after_in_child=_after_fork)

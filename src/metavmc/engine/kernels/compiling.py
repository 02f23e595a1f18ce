"""No garbage collection while a kernel compiles. Each full pass walks all of torch: a seventh of the wait."""

import gc
from typing import Any

from numba.core import event


class _Pause(event.Listener):  # type: ignore[misc, unused-ignore]
    """numba holds one lock around all compilations, which nest."""

    _paused_for: Any = None

    def on_start(self, started: Any) -> None:
        kernel = started.data["dispatcher"]
        if gc.isenabled() and (kernel.py_func.__module__ or "").startswith("metavmc."):
            self._paused_for = kernel
            gc.disable()

    def on_end(self, ended: Any) -> None:
        if ended.data["dispatcher"] is self._paused_for:
            self._paused_for = None
            gc.enable()


def pause_collection_while_compiling() -> None:
    event.register("numba:compile", _Pause())

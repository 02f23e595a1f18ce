"""Steps that a GPU replays as one CUDA graph, in place of dozens of launches from Python."""

import gc
from collections.abc import Callable
from functools import cache
from typing import Generic, TypeVar

import torch

Output = TypeVar("Output")

_GRAPH_DEVICE = "cuda"
_EAGER_CALLS = 2
"""These compile the kernels and set up cuBLAS and cuSOLVER, which a capture does not allow."""


class Replayed(Generic[Output]):
    """Calls `step`, or replays the device's work of an earlier call.

    A replay runs no Python. So all that changes between calls must be in tensors that are updated in place,
    and the step may neither read a value back nor copy one from the host. Each call overwrites the output.
    """

    def __init__(self, step: Callable[[], Output], device: torch.device) -> None:
        self._step, self._device, self._calls = step, device, 0

    def __call__(self) -> Output:
        if not can_replay(self._device):
            return self._step()
        self._calls += 1
        if self._calls <= _EAGER_CALLS:
            return _rehearse(self._step, self._device)
        if self._calls == _EAGER_CALLS + 1:
            self._replay, self._output = _capture(self._step, self._device)
        self._replay()
        return self._output


def can_replay(device: torch.device) -> bool:
    return device.type == _GRAPH_DEVICE


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be captured, and torch keeps freed memory apart for each stream."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def _rehearse(step: Callable[[], Output], device: torch.device) -> Output:
    side, main = _side_stream(device), torch.cuda.current_stream(device)
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            return step()
    finally:
        main.wait_stream(side)


def _capture(step: Callable[[], Output], device: torch.device) -> tuple[Callable[[], None], Output]:
    """Nothing runs until the graph is replayed."""
    graph, collects = torch.cuda.CUDAGraph(), gc.isenabled()
    gc.disable()  # Freeing an older graph would spoil the capture.
    # Graphs of one stream would share its cuBLAS workspace, which torch 2.13 frees when any of them goes.
    # With none to find, each takes one from its own memory, and must not leave that to other callers.
    torch._C._cuda_clearCublasWorkspaces()
    try:
        with torch.cuda.graph(graph, stream=_side_stream(device), capture_error_mode="thread_local"):
            output = step()
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        if collects:
            gc.enable()
    return graph.replay, output

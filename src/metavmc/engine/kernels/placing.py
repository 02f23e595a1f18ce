"""Arrays where a backend's spin and colour kernels want them: NumPy's for numba, and otherwise tensors."""

from collections import deque
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from metavmc.engine.kernels.backends import Backend

Placed = Any
"""Code that holds one keeps to what both kinds can do: slices, `reshape`, `sum`, `clip` and arithmetic."""

Array = TypeVar("Array", contravariant=True)
Step = TypeVar("Step", contravariant=True)
"""In a family's Protocol, the types of one version's arrays and of its step numbers."""

PROGRAMS = 128
"""So many fill a large GPU."""
_AHEAD = 2


def put(array: Placed, backend: Backend) -> Placed:
    """The array itself if it is in place already, and else a copy."""
    if not backend.is_accelerator:
        return fetch(array)
    if isinstance(array, np.ndarray):
        array = torch.from_numpy(array.copy())
    return array.to(backend.device)


def fetch(array: Placed) -> NDArray[Any]:
    """On a device, this waits for all work so far."""
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def with_room(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """A GPU gets spare rows of zeros, so that a graph captured for one batch fits the next."""
    if device.type != "cpu":
        spare = (1 << len(array).bit_length()) - len(array)
        array = np.concatenate([array, np.zeros((spare, *array.shape[1:]), array.dtype)])
    return torch.from_numpy(array).to(device)


def filling(backend: Backend) -> int:
    """The number of programs, each with replicas of its own, that keep the device busy."""
    return PROGRAMS if backend.device.type == "cuda" else 1


def library(array: Placed) -> Any:
    """For the functions that both have under one name."""
    return np if isinstance(array, np.ndarray) else torch


def empty(like: Placed, shape: tuple[int, ...], dtype: str) -> Placed:
    if isinstance(like, np.ndarray):
        return np.empty(shape, dtype)
    return like.new_empty(shape, dtype=getattr(torch, dtype))


def copied(array: Placed) -> Placed:
    return array.copy() if isinstance(array, np.ndarray) else array.clone()


def contiguous(array: Placed) -> Placed:
    return np.ascontiguousarray(array) if isinstance(array, np.ndarray) else array.contiguous()


class Pace:
    """Keeps the host a few launches ahead of a GPU: never idle, and never with seconds of work in its queue.

    A deadline or a cancel can only stop what has not been launched.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._marks = deque[torch.Event]()

    def keep(self) -> None:
        if self._device.type == "cuda":
            self._marks.append(torch.cuda.current_stream(self._device).record_event())
            if len(self._marks) > _AHEAD:
                self._marks.popleft().synchronize()

"""The one place that picks a device and its kernels."""

from dataclasses import dataclass
from typing import Protocol

import numba
import torch
from torch import Tensor

from metavmc.engine.kernels import rbm_numba, rbm_torch
from metavmc.errors import InvalidInputError


class RbmKernels(Protocol):
    def sweep(
        self, parameters: Tensor, sizes: Tensor, spins: Tensor, keys: Tensor, first: int, count: int
    ) -> Tensor: ...

    def energies(self, starts: Tensor, cols: Tensor, couplings: Tensor, spins: Tensor) -> Tensor: ...

    def correlate(self, sizes: Tensor, spins: Tensor, features: Tensor, weights: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Backend:
    name: str
    device: torch.device
    rbm: RbmKernels


NUMBA = Backend("numba", torch.device("cpu"), rbm_numba)
TORCH = Backend("torch", torch.device("cpu"), rbm_torch)


def select_backend(requested: str, host: str = "auto") -> Backend:
    """The backend for a job's `device` on a host that was given `auto`, `cpu` or `cuda:K`."""
    if requested == "cpu" or (requested == "auto" and host == "cpu"):
        return NUMBA
    if requested == host == "auto" and not torch.cuda.is_available():
        return NUMBA
    index = int(host.partition(":")[2] or 0)
    if host == "cpu" or index >= torch.cuda.device_count():
        raise InvalidInputError(f"device: cuda:{index} is not available here")
    return Backend("torch", torch.device("cuda", index), rbm_torch)


def set_threads(count: int) -> None:
    """Give torch and numba the same number of threads."""
    count = max(1, min(count, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(count)
    numba.set_num_threads(count)

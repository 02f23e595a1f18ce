"""The one place that picks a device and its kernels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Protocol

import numba
import torch
from torch import Tensor

from metavmc.engine.kernels import (
    autoregressive_numba,
    autoregressive_torch,
    pauli_numba,
    pauli_torch,
    rbm_numba,
    rbm_torch,
    sr_numba,
    sr_torch,
)
from metavmc.errors import InvalidInputError

_WORK_PER_THREAD = 1e6


class RbmKernels(Protocol):
    def sweep(
        self, parameters: Tensor, sizes: Tensor, spins: Tensor, keys: Tensor, first: int, count: int
    ) -> Tensor: ...

    def energies(self, starts: Tensor, cols: Tensor, couplings: Tensor, spins: Tensor) -> Tensor: ...

    def correlate(self, sizes: Tensor, spins: Tensor, features: Tensor, weights: Tensor) -> Tensor: ...


class PauliKernels(Protocol):
    @property
    def sweep(self) -> Callable[..., None]: ...

    @property
    def measure(self) -> Callable[..., tuple[Tensor, Tensor]]: ...


class SrKernels(Protocol):
    def solve(self, left: Tensor, right: Tensor, scales: Tensor, targets: Tensor, shift: float) -> Tensor: ...

    def project(self, direction: Tensor, sizes: Tensor, spins: Tensor, features: Tensor) -> Tensor: ...

    def derivatives(self, orbits: Tensor, count: int, spins: Tensor, features: Tensor) -> Tensor: ...


class AutoregressiveKernels(Protocol):
    @property
    def masked(self) -> Callable[..., Tensor]: ...

    @property
    def frontier(self) -> Callable[..., Tensor]: ...

    @property
    def frontier_gradient(self) -> Callable[..., tuple[Tensor, ...]]: ...


@dataclass(frozen=True)
class Backend:
    name: str
    device: torch.device
    rbm: RbmKernels
    pauli: PauliKernels
    sr: SrKernels
    autoregressive: AutoregressiveKernels


NUMBA = Backend("numba", torch.device("cpu"), rbm_numba, pauli_numba, sr_numba, autoregressive_numba)
TORCH = Backend("torch", torch.device("cpu"), rbm_torch, pauli_torch, sr_torch, autoregressive_torch)


def select_backend(requested: str, host: str = "auto") -> Backend:
    """The backend for a job's `device` on a host that was given `auto`, `cpu` or `cuda:K`."""
    if requested == "cpu" or (requested == "auto" and host == "cpu"):
        return NUMBA
    if requested == host == "auto" and not torch.cuda.is_available():
        return NUMBA
    index = int(host.partition(":")[2] or 0)
    if host == "cpu" or index >= torch.cuda.device_count():
        raise InvalidInputError(f"device: cuda:{index} is not available here")
    return replace(TORCH, device=torch.device("cuda", index))


def set_threads(count: int) -> None:
    """Give torch and numba the same number of threads."""
    count = max(1, min(count, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(count)
    numba.set_num_threads(count)


@contextmanager
def threads_for(work: float) -> Iterator[None]:
    """Keep numba to one thread while each call has too few multiplications to be worth waking another."""
    threads = numba.get_num_threads()
    numba.set_num_threads(max(1, min(threads, int(work / _WORK_PER_THREAD))))
    try:
        yield
    finally:
        numba.set_num_threads(threads)

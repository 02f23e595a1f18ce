"""The one place that picks a device and its kernels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal, Protocol, cast

import torch
from torch import Tensor

from metavmc.engine.kernels.threads import set_thread_count, thread_count
from metavmc.engine.memory import wave_bytes
from metavmc.errors import InvalidInputError

_WORK_PER_THREAD = 1e6

Counter = int | Tensor
"""A number that a replayed step changes has to live on the device."""


class RbmKernels(Protocol):
    def sweep(
        self, parameters: Tensor, sizes: Tensor, spins: Tensor, keys: Tensor, first: Counter, count: int
    ) -> Tensor: ...

    def energies(self, starts: Tensor, cols: Tensor, couplings: Tensor, spins: Tensor) -> Tensor: ...

    def correlate(self, sizes: Tensor, spins: Tensor, features: Tensor, weights: Tensor) -> Tensor: ...

    def project(
        self, direction: Tensor, sizes: Tensor, spins: Tensor, features: Tensor
    ) -> tuple[Tensor, Tensor]: ...


class PauliKernels(Protocol):
    @property
    def sweep(self) -> Callable[..., None]: ...

    @property
    def measure(self) -> Callable[..., tuple[Tensor, Tensor, Tensor]]: ...

    @property
    def evolve(self) -> Callable[..., None]: ...


class SrKernels(Protocol):
    def solve(self, left: Tensor, right: Tensor, scales: Tensor, targets: Tensor, shift: float) -> Tensor: ...

    def derivatives(self, members: Tensor, spins: Tensor, features: Tensor) -> Tensor: ...


@cache
def _module(family: str, backend: str) -> Any:
    """A family that is only a few large torch calls has no kernels of its own for Triton."""
    own = f"{__package__}.{family}_{backend}"
    return import_module(own if find_spec(own) else f"{__package__}.{family}_torch")


@dataclass(frozen=True)
class Backend:
    name: Literal["numba", "torch", "triton"]
    device: torch.device
    thrift: int = 1
    """How many times smaller than usual the waves are, since the device ran out of memory."""

    @property
    def wave_bytes(self) -> int:
        return max(1, wave_bytes(self.device) // self.thrift)

    def kernels(self, family: str) -> Any:
        """The module `kernels/FAMILY_NAME.py`. It is loaded when it is first asked for."""
        return _module(family, self.name)

    @property
    def rbm(self) -> RbmKernels:
        return cast(RbmKernels, self.kernels("rbm"))

    @property
    def pauli(self) -> PauliKernels:
        return cast(PauliKernels, self.kernels("pauli"))

    @property
    def sr(self) -> SrKernels:
        return cast(SrKernels, self.kernels("sr"))


NUMBA = Backend("numba", torch.device("cpu"))
TORCH = Backend("torch", torch.device("cpu"))


def select_backend(requested: str, host: str = "auto") -> Backend:
    """The backend for a job's `device` on a host that was given `auto`, `cpu` or `cuda:K`."""
    if requested == "cpu" or (requested == "auto" and host == "cpu"):
        return NUMBA
    if requested == host == "auto" and not torch.cuda.is_available():
        return NUMBA
    index = int(host.partition(":")[2] or 0)
    if host == "cpu" or index >= torch.cuda.device_count():
        raise InvalidInputError(f"device: cuda:{index} is not available here")
    if not find_spec("triton"):
        raise InvalidInputError("device: the GPU's kernels need the package triton; install it, or use cpu")
    return Backend("triton", torch.device("cuda", index))


def set_threads(count: int) -> None:
    """Give torch and numba the same number of threads."""
    set_thread_count(count)
    torch.set_num_threads(thread_count())


@contextmanager
def threads_for(work: float) -> Iterator[None]:
    """Keep numba to one thread while each call has too few multiplications to be worth waking another."""
    threads = thread_count()
    set_thread_count(min(threads, int(work / _WORK_PER_THREAD)))
    try:
        yield
    finally:
        set_thread_count(threads)

"""The one place that picks a device and its kernels."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, cast

import torch
from torch import Tensor

from metavmc.engine.kernels.threads import set_thread_count, thread_count
from metavmc.engine.runtime.memory import batch_bytes
from metavmc.errors import InvalidInputError

if TYPE_CHECKING:
    from metavmc.engine.kernels.autoregressive.interface import AutoregressiveKernels, FrontierGradient
    from metavmc.engine.kernels.color.interface import ColorKernels
    from metavmc.engine.kernels.deep.interface import DeepKernels
    from metavmc.engine.kernels.pauli.interface import PauliKernels
    from metavmc.engine.kernels.placing import Placed
    from metavmc.engine.kernels.projected.interface import ProjectedKernels, ProjectedMoves
    from metavmc.engine.kernels.rbm.interface import RbmKernels, SgdSteps
    from metavmc.engine.kernels.relaxation.interface import RelaxationKernels
    from metavmc.engine.kernels.replica.interface import ReplicaKernels
    from metavmc.engine.kernels.spin.interface import SpinKernels
    from metavmc.engine.kernels.sr.interface import SrKernels

_VERSIONS = {"torch": "reference", "numba": "cpu", "triton": "gpu"}
_WORK_PER_THREAD = 1e6
_GPU_LOCKS: dict[torch.device, threading.RLock] = {}

Counter = int | Tensor
"""A number that a replayed step changes has to live on the device."""


@cache
def _module(name: str) -> Any:
    """Loaded on first use, since a job needs few of the families, and Triton may be missing."""
    return import_module(f"{__package__}.{name}")


@dataclass(frozen=True)
class Backend:
    name: Literal["numba", "torch", "triton"]
    device: torch.device
    memory_divisor: int = 1
    """How many times smaller than usual batches are, since the device ran out of memory."""

    @property
    def batch_bytes(self) -> int:
        return max(1, batch_bytes(self.device) // self.memory_divisor)

    @property
    def is_accelerator(self) -> bool:
        """Whether one thread launches the kernels on a device's tensors, and does not wait for them.

        Otherwise they are plain calls on the host. The reference counts as one, to stand in for a GPU.
        """
        return self.name != "numba"

    @property
    def on_host(self) -> bool:
        """Whether its tensors are in the host's memory, so that reading one waits for nothing."""
        return self.device.type == "cpu"

    @property
    def is_compiled(self) -> bool:
        """False for the reference, which is too slow for a loop over single sites."""
        return self.name != "torch"

    @property
    def compiles_for_each_size(self) -> bool:
        """Whether each power of two of hidden units has kernels of its own."""
        return self.name == "triton"

    @contextmanager
    def launching(self) -> Iterator[None]:
        """Triton launches on the current GPU, wherever its tensors are.

        Threads take turns at a GPU, since a graph that one captures would take in the work of another.
        """
        if self.device.type != "cuda":
            yield
            return
        with _GPU_LOCKS.setdefault(self.device, threading.RLock()), torch.cuda.device(self.device):
            yield

    def _family(self, name: str) -> Any:
        """Each family's `interface` has mypy check that its versions fit the Protocol."""
        return _module(f"{name}.{_VERSIONS[self.name]}")

    @property
    def rbm(self) -> RbmKernels:
        return cast("RbmKernels", self._family("rbm"))

    @property
    def pauli(self) -> PauliKernels:
        return cast("PauliKernels", self._family("pauli"))

    @property
    def projected(self) -> ProjectedKernels:
        return cast("ProjectedKernels", self.projected_moves or _module("projected.reference"))

    @property
    def sr(self) -> SrKernels:
        return cast("SrKernels", self._family("sr"))

    @property
    def deep(self) -> DeepKernels:
        return cast("DeepKernels", _module("deep.reference" if self.is_accelerator else "deep.cpu"))

    @property
    def spin(self) -> SpinKernels[Placed, Counter]:
        return cast("SpinKernels[Placed, Counter]", self._family("spin"))

    @property
    def color(self) -> ColorKernels[Placed, Counter]:
        return cast("ColorKernels[Placed, Counter]", self._family("color"))

    @property
    def replica(self) -> ReplicaKernels[Placed, Counter]:
        return cast("ReplicaKernels[Placed, Counter]", self._family("replica"))

    @property
    def autoregressive(self) -> AutoregressiveKernels:
        return cast("AutoregressiveKernels", self._family("autoregressive"))

    @property
    def relaxation(self) -> RelaxationKernels:
        return cast("RelaxationKernels", self._family("relaxation"))

    # The host fuses some steps, since Python's calls would take as long as they. An accelerator has None.

    @property
    def sgd_steps(self) -> SgdSteps | None:
        from metavmc.engine.kernels.rbm.cpu_descent import descend

        return None if self.is_accelerator else descend

    @property
    def frontier_gradient(self) -> FrontierGradient | None:
        from metavmc.engine.kernels.autoregressive.cpu import frontier_gradient

        return None if self.is_accelerator else frontier_gradient

    @property
    def projected_moves(self) -> ProjectedMoves | None:
        return None if self.is_accelerator else cast("ProjectedMoves", _module("projected.cpu"))

    @property
    def spin_chain_loop(self) -> Callable[..., None] | None:
        from metavmc.engine.kernels.spin.cpu_chains import run

        return None if self.is_accelerator else run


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

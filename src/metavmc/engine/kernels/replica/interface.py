"""What each version offers. `reference` defines the arguments."""

from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.backends import Counter
from metavmc.engine.kernels.placing import Array, Step


class ReplicaKernels(Protocol[Array, Step]):
    def energies(self, pairs: Array, weights: Array, base: float, states: Array, out: Array) -> None: ...

    def exchange(
        self,
        betas: Array,
        states: Array,
        energies: Array,
        depths: Array,
        key: int,
        step: Step,
        swaps: Array,
        arrivals: Array,
    ) -> None: ...

    def pack(self, spins: Array, out: Array) -> None: ...


if TYPE_CHECKING:
    from metavmc.engine.kernels.replica import cpu, gpu, reference

    _ON_ARRAYS: ReplicaKernels[NDArray[Any], int] = cpu
    _ON_TENSORS: tuple[ReplicaKernels[Tensor, Counter], ...] = reference, gpu

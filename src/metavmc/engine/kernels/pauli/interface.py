"""What each version offers. `reference` defines the arguments."""

from typing import TYPE_CHECKING, Protocol

from torch import Tensor

from metavmc.engine.kernels.backends import Counter


class PauliKernels(Protocol):
    def sweep(
        self,
        parameters: Tensor,
        parts: int,
        sizes: Tensor,
        rules: Tensor,
        partners: Tensor,
        spins: Tensor,
        keys: Tensor,
        first: Counter,
        count: int,
    ) -> None: ...

    def measure(
        self,
        parameters: Tensor,
        parts: int,
        sizes: Tensor,
        starts: Tensor,
        entries: Tensor,
        amplitudes: Tensor,
        slots: int,
        spins: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]: ...

    def evolve(
        self,
        parameters: Tensor,
        parts: int,
        sizes: Tensor,
        starts: Tensor,
        entries: Tensor,
        amplitudes: Tensor,
        spins: Tensor,
        keys: Tensor,
        index: int,
        duration: float,
    ) -> None: ...


if TYPE_CHECKING:
    from metavmc.engine.kernels.pauli import cpu, gpu, reference

    _VERSIONS: tuple[PauliKernels, ...] = reference, cpu, gpu

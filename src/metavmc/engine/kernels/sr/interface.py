"""What each version offers. `reference` defines the arguments."""

from typing import TYPE_CHECKING, Protocol

from torch import Tensor


class SrKernels(Protocol):
    def solve(self, left: Tensor, right: Tensor, scales: Tensor, targets: Tensor, shift: float) -> Tensor: ...

    def fit(self, rows: Tensor, shares: Tensor, changes: Tensor, shift: float) -> Tensor: ...

    def along(self, rows: Tensor, direction: Tensor) -> Tensor: ...

    def derivatives(self, members: Tensor, spins: Tensor, features: Tensor) -> Tensor: ...


if TYPE_CHECKING:
    from metavmc.engine.kernels.sr import cpu, gpu, reference

    _VERSIONS: tuple[SrKernels, ...] = reference, cpu, gpu

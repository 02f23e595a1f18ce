"""What each version offers. `reference` defines the arguments."""

from typing import TYPE_CHECKING, Protocol

from torch import Tensor

from metavmc.engine.kernels.backends import Counter


class RbmKernels(Protocol):
    def sweep(
        self, parameters: Tensor, sizes: Tensor, spins: Tensor, keys: Tensor, first: Counter, count: int
    ) -> Tensor: ...

    def energies(self, starts: Tensor, cols: Tensor, couplings: Tensor, spins: Tensor) -> Tensor: ...

    def correlate(self, sizes: Tensor, spins: Tensor, features: Tensor, weights: Tensor) -> Tensor: ...

    def project(
        self, direction: Tensor, sizes: Tensor, spins: Tensor, features: Tensor
    ) -> tuple[Tensor, Tensor]: ...


class SgdSteps(Protocol):
    """Whole steps of gradient descent in one call. See `cpu_descent`."""

    def __call__(
        self,
        parameters: Tensor,
        sizes: Tensor,
        spins: Tensor,
        keys: Tensor,
        couplings: tuple[Tensor, Tensor, Tensor],
        rates: Tensor,
        best: tuple[Tensor, Tensor],
        first: int,
        burn_in: int,
        samples: int,
    ) -> tuple[Tensor, Tensor]: ...


if TYPE_CHECKING:
    from metavmc.engine.kernels.rbm import cpu, gpu, reference

    _VERSIONS: tuple[RbmKernels, ...] = reference, cpu, gpu

"""What each version offers. `reference` defines the arguments."""

from typing import TYPE_CHECKING, Protocol

from torch import Tensor

from metavmc.engine.kernels.projected.reference import Projection


class ProjectedKernels(Protocol):
    def log_psi(self, network: Projection, spins: Tensor) -> Tensor: ...

    def derivatives(self, network: Projection, spins: Tensor, biased: bool) -> Tensor: ...


class ProjectedMoves(Protocol):
    """As in `networks.wavefunction`, whose methods are the reference. They serve where these overflow."""

    def ratios(self, network: Projection, spins: Tensor, moves: Tensor) -> Tensor:
        """Those of a state that overflowed are not all finite."""

    def walk(
        self, network: Projection, spins: Tensor, moves: Tensor, uniforms: Tensor, rates: Tensor | None
    ) -> Tensor:
        """Gives a mask of the chains that overflowed, which stay where they began."""


if TYPE_CHECKING:
    from metavmc.engine.kernels.projected import cpu, reference

    _VERSIONS: tuple[ProjectedKernels, ...] = reference, cpu
    _MOVES: ProjectedMoves = cpu

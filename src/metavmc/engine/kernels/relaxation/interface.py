"""What each version offers. `reference` defines the arguments."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

import torch

from metavmc.engine.kernels.relaxation.reference import Array, Graph


class RelaxationKernels(Protocol):
    def relax(
        self,
        graphs: Sequence[Graph],
        layers: Sequence[Array],
        drives: Sequence[Array],
        taped: bool,
        device: torch.device,
    ) -> tuple[list[Array], Callable[[Sequence[Array]], list[Array]]]: ...


if TYPE_CHECKING:
    from metavmc.engine.kernels.relaxation import cpu, gpu, reference

    _VERSIONS: tuple[RelaxationKernels, ...] = reference, cpu, gpu

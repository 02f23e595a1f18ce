"""What each version offers. `layers` defines the arguments."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, Protocol

from torch import Tensor

from metavmc.engine.kernels.autoregressive.layers import (
    Attention,
    Draw,
    GraphRounds,
    Masked,
    NestedSigmoids,
    RunningSum,
    SiteNetworks,
    Table,
)

KernelName = Literal[
    "masked", "frontier", "running_sum", "table", "nested_sigmoids", "graph_rounds", "attention"
]
FrontierGradient = Callable[[SiteNetworks, Tensor, Tensor, int], tuple[Tensor, ...]]
"""See `cpu.frontier_gradient`."""


class AutoregressiveKernels(Protocol):
    def uniforms(self, key: Tensor, count: int) -> Tensor: ...

    @property
    def masked(self) -> Draw[Masked]: ...

    @property
    def frontier(self) -> Draw[SiteNetworks]: ...

    @property
    def running_sum(self) -> Draw[RunningSum]: ...

    @property
    def table(self) -> Draw[Table]: ...

    @property
    def nested_sigmoids(self) -> Draw[NestedSigmoids]: ...

    @property
    def graph_rounds(self) -> Draw[GraphRounds]: ...

    @property
    def attention(self) -> Draw[Attention]: ...


if TYPE_CHECKING:
    from metavmc.engine.kernels.autoregressive import cpu, gpu, reference

    _VERSIONS: tuple[AutoregressiveKernels, ...] = reference, cpu, gpu

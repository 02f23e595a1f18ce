"""What each version offers. `reference` defines the arguments, and serves a GPU too."""

from typing import TYPE_CHECKING, Protocol

from torch import Tensor

from metavmc.engine.kernels.deep.layout import Form, Graphs


class DeepKernels(Protocol):
    def log_sizes(self, parameters: Tensor, form: Form, graphs: Graphs, spins: Tensor) -> Tensor: ...

    def ratios(
        self, parameters: Tensor, form: Form, graphs: Graphs, spins: Tensor, moves: Tensor
    ) -> Tensor: ...

    def walk(
        self,
        parameters: Tensor,
        form: Form,
        graphs: Graphs,
        spins: Tensor,
        moves: Tensor,
        uniforms: Tensor,
        rates: Tensor | None = None,
    ) -> None: ...

    def derivatives(
        self, parameters: Tensor, form: Form, graphs: Graphs, spins: Tensor, last_layer: bool = False
    ) -> Tensor: ...


if TYPE_CHECKING:
    from metavmc.engine.kernels.deep import cpu, reference

    _VERSIONS: tuple[DeepKernels, ...] = reference, cpu

"""What each version offers. `reference` defines the arguments."""

from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.backends import Counter
from metavmc.engine.kernels.placing import Array, Step


class ColorKernels(Protocol[Array, Step]):
    def sweep(
        self,
        classes: Array,
        sites: Array,
        starts: Array,
        neighbours: Array,
        colors: int,
        states: Array,
        temperatures: Array,
        keys: Array,
        first: Step,
        heat_bath: bool,
    ) -> None: ...


if TYPE_CHECKING:
    from metavmc.engine.kernels.color import cpu, gpu, reference

    _ON_ARRAYS: ColorKernels[NDArray[Any], int] = cpu
    _ON_TENSORS: tuple[ColorKernels[Tensor, Counter], ...] = reference, gpu

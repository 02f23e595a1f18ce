"""What each version offers. `reference` defines the arguments."""

from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.backends import Counter
from metavmc.engine.kernels.placing import Array, Step


class SpinKernels(Protocol[Array, Step]):
    def sweep(
        self,
        classes: Array,
        sites: Array,
        starts: Array,
        neighbours: Array,
        weights: Array,
        spins: Array,
        temperatures: Array,
        keys: Array,
        first: Step,
        heat_bath: bool,
    ) -> None: ...

    def dense_sweep(
        self, matrix: Array, fields: Array, spins: Array, temperatures: Array, key: int
    ) -> None: ...


if TYPE_CHECKING:
    from metavmc.engine.kernels.spin import cpu, gpu, reference

    _ON_ARRAYS: SpinKernels[NDArray[Any], int] = cpu
    _ON_TENSORS: tuple[SpinKernels[Tensor, Counter], ...] = reference, gpu

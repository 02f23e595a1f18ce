"""`triton.jit`, with types."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast, overload

import triton


class Kernel(Protocol):
    """Other kernels call it, and the host launches it on a grid."""

    def __call__(self, *arguments: Any, **named: Any) -> Any: ...

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]: ...


class _Jit(Protocol):
    @overload
    def __call__(self, function: Callable[..., object], /) -> Kernel: ...
    @overload
    def __call__(self, **options: Sequence[str]) -> Callable[[Callable[..., object]], Kernel]: ...


jit = cast(_Jit, triton.jit)

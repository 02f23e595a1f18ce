"""Vectors of eight lanes, and the steps that multiply the lanes of eight such vectors into one."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from metavmc.engine.kernels.rbm.cpu_inputs import Array
from metavmc.engine.kernels.simd import Vector, VectorType, inlined, load_like, zeros

EIGHT = 8


@inlined
def singles(array: Array, index: int) -> Vector:
    return load_like(array, index, zeros(np.float32, 8))


@inlined
def doubles(array: Array, index: int) -> Vector:
    return load_like(array, index, zeros(np.float64, 8))


def _converted(_: Any, vector: Any, dtype: Any) -> Any:
    """Floats of the other precision."""
    target = VectorType(dtype.instance_type, vector.lanes)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        convert = builder.fpext if target.element == types.float64 else builder.fptrunc
        return convert(values[0], context.get_value_type(target))

    return target(vector, dtype), generate


def _interleaved(_: Any, first: Any, second: Any, size: Any) -> Any:
    """Cut two vectors into blocks of a constant size. Gives their even blocks in turn, and their odd ones."""
    if not isinstance(size, types.IntegerLiteral):
        return None  # numba then tries again with the constant.
    lanes, block = first.lanes, size.literal_value
    evens = [lane + (lanes - block) * (lane // block % 2) for lane in range(lanes)]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        masks = (ir.VectorType(cgutils.int32_t, lanes)([lane + k for lane in evens]) for k in (0, block))
        halves = [builder.shuffle_vector(*values[:2], mask) for mask in masks]
        return context.make_tuple(builder, signature.return_type, halves)

    return numba.types.Tuple((first, first))(first, second, size), generate


converted = cast(Callable[[Vector, type], Vector], intrinsic(_converted))
interleaved = cast(Callable[[Vector, Vector, int], tuple[Vector, Vector]], intrinsic(_interleaved))

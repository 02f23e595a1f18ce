"""Explicit SIMD vectors for numba kernels.

A vector is 64 bytes of one element type. LLVM splits it over narrower registers where it must, so a
kernel gives the same numbers on every CPU and does not depend on the auto-vectoriser. The arithmetic,
bitwise and comparison operators work lane by lane, and a scalar on either side is broadcast.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

from metavmc.engine.kernels.caching import compile_cached

LANES = 16
"""Lanes in a vector of 32-bit elements."""

WIDE = 32
"""Lanes in a wide vector."""

Vector = Any
"""Only numba's type inference can see inside a kernel."""

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function once, and keep its machine code on disk."""
    return cast(Function, compile_cached(function, nogil=True, **_OPTIONS))


def subroutine(function: Function) -> Function:
    """A helper that only kernels can call. It compiles faster, but a call from Python would crash."""
    return cast(Function, numba.njit(function, no_cpython_wrapper=True, **_OPTIONS))


def inlined(function: Function) -> Function:
    """A subroutine that LLVM folds into the kernels that call it."""
    return cast(Function, numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS))


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that start on a cache line, so that reading one vector never touches two lines."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.__array_interface__["data"][0] % 64 :][:size].view(dtype).reshape(shape)


def _intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(definition))


class VectorType(types.Type):  # type: ignore[misc, unused-ignore]
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element}, {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _full_vector(element: Any) -> VectorType:
    return VectorType(element, 512 // element.bitwidth)


def _first_vector(*operands: Any) -> Any:
    return next((operand for operand in operands if isinstance(operand, VectorType)), None)


def _broadcast(context: Any, builder: Any, value: Any, given: Any, vector: VectorType) -> Any:
    if isinstance(given, VectorType):
        if given != vector:
            raise numba.TypingError(f"cannot mix {given} and {vector}")
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    scalar = context.cast(builder, value, given, vector.element)
    first = builder.insert_element(empty, scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(
        first, empty, ir.Constant(ir.VectorType(cgutils.int32_t, vector.lanes), None)
    )


def _lanewise(operands: tuple[Any, ...], emit: Callable[..., Any], result: Any = None) -> Any:
    """The signature and code of `emit(builder, element type, *vectors)`, with scalars broadcast."""
    vector = _first_vector(*operands)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, vector.element, *(_broadcast(context, builder, *pair, vector) for pair in pairs))

    return (result or vector)(*operands), generate


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Call the LLVM intrinsic `name`, overloaded for the type of its last operand."""
    vector = values[-1].type
    declared = ir.FunctionType(result, [value.type for value in values])
    full_name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, declared, full_name), values)


def _by_kind(element: Any, real: str, signed: str, unsigned: str) -> str:
    if isinstance(element, types.Float):
        return real
    return signed if getattr(element, "signed", False) else unsigned


def _compare(builder: Any, element: Any, symbol: str, left: Any, right: Any) -> Any:
    return getattr(builder, _by_kind(element, "fcmp_ordered", "icmp_signed", "icmp_unsigned"))(
        symbol, left, right
    )


def _define_operator(name: str, emit: Callable[..., Any], *, gives_mask: bool = False) -> None:
    """An `overload` would be shorter, but compiles a function for each pair of types."""

    def lanewise(left: Any, right: Any) -> Any:
        mask = VectorType(types.boolean, _first_vector(left, right).lanes)
        return _lanewise((left, right), emit, mask if gives_mask else None)

    def result_type(left: Any, right: Any) -> Any:
        return lanewise(left, right)[0].return_type if _first_vector(left, right) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return lanewise(*signature.args)[1](context, builder, signature, values)

    for spelling in (name,) if gives_mask else (name, f"i{name.rstrip('_')}"):
        type_callable(function := getattr(operator, spelling))(lambda _: result_type)
        for operands in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
            lower_builtin(function, *operands)(generate)


def _instruction(*names: str) -> Callable[..., Any]:
    return lambda builder, element, *values: getattr(builder, _by_kind(element, *names))(*values)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, element, *values: _compare(builder, element, symbol, *values)


for _name, _instructions in {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "truediv": ("fdiv", "sdiv", "udiv"),
    "and_": ("and_",) * 3,
    "or_": ("or_",) * 3,
    "xor": ("xor",) * 3,
    "lshift": ("shl",) * 3,
    "rshift": ("ashr", "ashr", "lshr"),
}.items():
    _define_operator(_name, _instruction(*_instructions))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_operator(_name, _comparison(_symbol), gives_mask=True)


def _address(context: Any, builder: Any, signature: Any, values: Any, vector: VectorType) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), context.get_value_type(vector).as_pointer())


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector at a flat index of a C-contiguous array. Bounds are not checked."""
    vector = _full_vector(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, vector), align=1)

    return vector(array, index), generate


@_intrinsic
def load_wide(_: Any, array: Any, index: Any) -> Any:
    """`WIDE` elements at once: several registers, whose independent work hides each other's latency."""
    vector = VectorType(array.dtype, WIDE)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, vector), align=1)

    return vector(array, index), generate


@_intrinsic
def splat_like(_: Any, value: Any, vector: Any) -> Any:
    """A vector of the same type as `vector`, with `value` in every lane."""
    return _lanewise((value, vector), lambda builder, element, spread, _: spread)


@_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector at a flat index of a C-contiguous array. Bounds are not checked."""
    if vector.element != array.dtype:
        raise numba.TypingError(f"cannot store {vector} in {array}")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, vector), align=1)

    return types.void(array, index, vector), generate


@_intrinsic
def splat(_: Any, value: Any, dtype: Any) -> Any:
    """A vector of `dtype` with `value` in every lane."""
    vector = _full_vector(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(context, builder, values[0], signature.args[0], vector)

    return vector(value, dtype), generate


@_intrinsic
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """`left * right + addend`, fused where the CPU can."""
    return _lanewise(
        (left, right, addend), lambda builder, _, *values: _call(builder, "fmuladd", values[0].type, *values)
    )


@_intrinsic
def select(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Choose lane by lane. Two scalars give float32."""
    vector = _first_vector(if_true, if_false) or VectorType(types.float32, mask.lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values[1:], signature.args[1:], strict=True)
        return builder.select(values[0], *(_broadcast(context, builder, *pair, vector) for pair in pairs))

    return vector(mask, if_true, if_false), generate


@_intrinsic
def bitcast(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bytes, read as another type."""
    element = dtype.instance_type
    target = VectorType(element, vector.lanes * vector.element.bitwidth // element.bitwidth)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(target))

    return target(vector, dtype), generate


@_intrinsic
def to_float(_: Any, vector: Any) -> Any:
    """Signed integer lanes as float32."""
    target = VectorType(types.float32, vector.lanes)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.sitofp(values[0], context.get_value_type(target))

    return target(vector), generate


@_intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, added pairwise in a fixed order."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        sums, width = values[0], vector.lanes
        while (width := width // 2) > 0:
            halves = (ir.VectorType(cgutils.int32_t, width)(list(range(k, k + width))) for k in (0, width))
            low, high = (builder.shuffle_vector(sums, sums, half) for half in halves)
            sums = _instruction("fadd", "add", "add")(builder, vector.element, low, high)
        return builder.extract_element(sums, cgutils.int32_t(0))

    return vector.element(vector), generate


@_intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _call(builder, "vector.reduce.or", cgutils.bool_t, values[0])

    return types.boolean(mask), generate


@inlined
def minimum(left: Vector, right: Vector) -> Vector:
    return select(left < right, left, right)


@inlined
def maximum(left: Vector, right: Vector) -> Vector:
    return select(left > right, left, right)


@_intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """The scalar at a flat index of a C-contiguous array, with no test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        return builder.load(builder.gep(data, [context.cast(builder, values[1], index, types.intp)]))

    return array.dtype(array, index), generate


@_intrinsic
def largest_lane(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        name = _by_kind(vector.element, "fmax", "smax", "umax")
        return _call(builder, f"vector.reduce.{name}", values[0].type.element, values[0])

    return vector.element(vector), generate


@_intrinsic
def high_product(_: Any, left: Any, right: Any) -> Any:
    """`left * right >> 16` without overflow, for 16-bit lanes that are read as unsigned."""

    def emit(builder: Any, _: Any, *values: Any) -> Any:
        wide = ir.VectorType(cgutils.int32_t, values[0].type.count)
        product = builder.mul(*(builder.zext(value, wide) for value in values))
        return builder.trunc(builder.lshr(product, wide([16] * wide.count)), values[0].type)

    return _lanewise((left, right), emit)


@_intrinsic
def zeros(_: Any, dtype: Any, lanes: Any) -> Any:
    """A vector of any constant number of lanes."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None  # numba then tries again with the constant.
    vector = VectorType(dtype.instance_type, lanes.literal_value)
    return vector(dtype, lanes), lambda context, *_: context.get_value_type(vector)(None)


@_intrinsic
def load_like(_: Any, array: Any, index: Any, like: Any) -> Any:
    """A vector of the same type as `like`, from a flat index. Signed integers are widened to it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values, VectorType(array.dtype, like.lanes))
        loaded, widen = builder.load(address, align=1), _by_kind(like.element, "sitofp", "sext", "sext")
        return (
            loaded
            if array.dtype == like.element
            else getattr(builder, widen)(loaded, context.get_value_type(like))
        )

    return like(array, index, like), generate


@_intrinsic
def negate_where(_: Any, mask: Any, array: Any, index: Any) -> Any:
    """Negate the integers at a flat index whose lanes of the mask are set."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        rest = types.void(array, index)
        address = _address(context, builder, rest, values[1:], VectorType(array.dtype, mask.lanes))
        old = builder.load(address, align=1)
        builder.store(builder.select(values[0], builder.sub(old.type(None), old), old), address, align=1)

    return types.void(mask, array, index), generate


@_intrinsic
def lane_count(_: Any, vector: Any) -> Any:
    """The number of lanes, as a constant that the compiler can fold."""
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.lanes)


@_intrinsic
def permute(_: Any, vector: Any, picks: Any) -> Any:
    """Lane k is `vector[picks[k]]`. LLVM knows this pattern, and makes one shuffle of it where it can."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        result = values[0]
        for lane in map(cgutils.int32_t, range(vector.lanes)):
            picked = builder.extract_element(values[0], builder.extract_element(values[1], lane))
            result = builder.insert_element(result, picked, lane)
        return result

    return vector(vector, picks), generate


@_intrinsic
def lane_bits(_: Any, mask: Any) -> Any:
    """A mask as an integer, with lane 0 in the lowest bit."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), generate


@_intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit, of which there must be one."""
    return bits(bits), lambda context, builder, _, values: builder.cttz(values[0], cgutils.true_bit)


@_intrinsic
def transpose_tile(
    _: Any, source: Any, at: Any, stride: Any, target: Any, to: Any, target_stride: Any
) -> Any:
    """Copy LANES rows of LANES elements as columns. Each side has a flat index and a step between rows."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        def address(kind: Any, side: Any, row: int) -> Any:
            array, first, step = side
            place = array, builder.add(first, builder.mul(step, step.type(row)))
            return _address(context, builder, types.void(kind, types.intp), place, _full_vector(source.dtype))

        rows, half = (
            [builder.load(address(source, values[:3], row), align=1) for row in range(LANES)],
            LANES // 2,
        )
        zipped = [lane // 2 + lane % 2 * LANES for lane in range(LANES)]
        masks = [ir.VectorType(cgutils.int32_t, LANES)([lane + k for lane in zipped]) for k in (0, half)]
        for _round in range(half.bit_length()):
            rows = [
                builder.shuffle_vector(rows[k], rows[k + half], mask) for k in range(half) for mask in masks
            ]
        for row, vector in enumerate(rows):
            builder.store(vector, address(target, values[3:], row), align=1)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate

"""Elementary functions and random numbers on float32 SIMD vectors, accurate to about 2e-7."""

import math

import numpy as np

from metavmc.engine.kernels import streams
from metavmc.engine.kernels.simd import Vector, bitcast, fma, inlined, maximum, minimum, to_float

_LOG2_E = math.log2(math.e)
LN_2 = math.log(2)
_ROUNDING = 1.5 * 2**23  # Adding this leaves the nearest integer in the low bits.
_SQRT_HALF_BITS = 0x3F3504F3

random_bits = inlined(streams.random_bits)
substream = inlined(streams.substream)


@inlined
def absolute(x: Vector) -> Vector:
    return bitcast(bitcast(x, np.int32) & 0x7FFFFFFF, np.float32)


@inlined
def exp(x: Vector) -> Vector:
    """The argument is clamped to +-60, so that products of the result stay normal numbers."""
    x = minimum(maximum(x, -60.0), 60.0)
    shifted = fma(x, _LOG2_E, _ROUNDING)
    whole = shifted - _ROUNDING
    rest = fma(whole, 2.12194440e-4, fma(whole, -0.693359375, x))  # ln 2 in two parts
    series = fma(fma(fma(rest, 1 / 720, 1 / 120), rest, 1 / 24), rest, 1 / 6)
    series = fma(fma(fma(series, rest, 0.5), rest, 1.0), rest, 1.0)
    return bitcast(bitcast(series, np.int32) + (bitcast(shifted, np.int32) << 23), np.float32)


@inlined
def cos_sin(x: Vector) -> tuple[Vector, Vector]:
    """For arguments up to some thousands."""
    shifted = fma(x, 1 / math.pi, _ROUNDING)
    turns, sign = shifted - _ROUNDING, bitcast(shifted, np.int32) << 31
    rest = fma(turns, -9.67653589793e-4, fma(turns, -3.140625, x))  # pi in two parts
    square = rest * rest
    cos = fma(fma(fma(square, 1 / 479001600, -1 / 3628800), square, 1 / 40320), square, -1 / 720)
    cos = fma(fma(fma(cos, square, 1 / 24), square, -0.5), square, 1.0)
    sin = fma(fma(fma(square, -1 / 39916800, 1 / 362880), square, -1 / 5040), square, 1 / 120)
    sin = fma(fma(sin, square, -1 / 6), square, 1.0) * rest
    return bitcast(bitcast(cos, np.int32) ^ sign, np.float32), bitcast(
        bitcast(sin, np.int32) ^ sign, np.float32
    )


@inlined
def split_exponent(x: Vector) -> tuple[Vector, Vector]:
    """A positive normal number as `mantissa * 2 ** exponent`, with the mantissa within sqrt 2 of 1."""
    bits = bitcast(x, np.int32)
    exponent = (bits - _SQRT_HALF_BITS) >> 23
    return bitcast(bits - (exponent << 23), np.float32), exponent


@inlined
def log(x: Vector) -> Vector:
    """For positive normal numbers."""
    mantissa, exponent = split_exponent(x)
    z = (mantissa - 1.0) / (mantissa + 1.0)
    square = z * z
    series = fma(fma(fma(square, 2 / 7, 2 / 5), square, 2 / 3), square, 2.0)
    return fma(to_float(exponent), LN_2, series * z)


@inlined
def uniform(key: int, counters: Vector) -> Vector:
    """The numbers in (0, 1) at these uint32 positions of a stream."""
    return (to_float(random_bits(key, counters) >> 9) + 0.5) * 2.0**-23

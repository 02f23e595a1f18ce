"""The random numbers of `streams`, for Triton kernels. Arguments broadcast, and keys are int64."""

import triton.language as tl

from metavmc.engine.kernels.jit import jit


@jit
def _round(bits: tl.tensor) -> tl.tensor:
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    bits = (bits ^ (bits >> 15)) * tl.full((), 0x846CA68B, tl.uint32)
    return bits ^ (bits >> 16)


@jit
def random_bits(key: tl.tensor, counter: tl.tensor) -> tl.tensor:
    """32 random bits, as uint32. Only the counter's low 32 bits count."""
    bits = _round(tl.cast(counter, tl.uint32) ^ key.to(tl.uint32))
    return _round(bits ^ (key >> 32).to(tl.uint32))


@jit
def uniform(key: tl.tensor, counter: tl.tensor) -> tl.tensor:
    """A float32 strictly between 0 and 1: `((bits >> 9) + 0.5) / 2^23`, without a conversion."""
    between_one_and_two = ((random_bits(key, counter) >> 9) | 0x3F800000).to(tl.float32, bitcast=True)
    return between_one_and_two - (1.0 - 2.0**-24)


@jit
def substream(key: tl.tensor, index: tl.tensor) -> tl.tensor:
    """The int64 key of a stream's part number `index`."""
    bits = key.to(tl.uint64) ^ (tl.cast(index, tl.int64).to(tl.uint64) * 0x9E3779B1)
    bits *= tl.full((), 0x9E3779B97F4A7C15, tl.uint64)
    bits = (bits ^ (bits >> 30)) * tl.full((), 0xBF58476D1CE4E5B9, tl.uint64)
    bits = (bits ^ (bits >> 27)) * tl.full((), 0x94D049BB133111EB, tl.uint64)
    return (bits ^ (bits >> 31)).to(tl.int64)

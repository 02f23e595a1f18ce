"""Counter-based random numbers: a pure function of a key and a position.

Nothing has to be saved or shared between threads, and every backend draws the same numbers. The
functions use only integer operators, so they run on int64 arrays and tensors, and in numba kernels.
"""

from typing import Any

Bits = Any


def random_bits(key: Bits, counter: Bits) -> Bits:
    """32 random bits: two keyed rounds of Wellons's `lowbias32` integer hash."""
    bits = counter
    for half in (key & 0xFFFFFFFF, (key >> 32) & 0xFFFFFFFF):
        bits = bits ^ half
        bits = ((bits ^ (bits >> 16)) * 0x7FEB352D) & 0xFFFFFFFF
        bits = ((bits ^ (bits >> 15)) * 0x846CA68B) & 0xFFFFFFFF
        bits = bits ^ (bits >> 16)
    return bits


def substream(key: Bits, index: Bits) -> Bits:
    """The int64 key of a stream's part number `index`, by the SplitMix64 mixer. Products wrap around."""
    bits = (key ^ index * 0x9E3779B1) * -0x61C8864680B583EB
    bits = (bits ^ ((bits >> 30) & 0x3FFFFFFFF)) * -0x40A7B892E31B1A47
    bits = (bits ^ ((bits >> 27) & 0x1FFFFFFFFF)) * -0x6B2FB644ECCEEE15
    return bits ^ ((bits >> 31) & 0x1FFFFFFFF)

"""The hot loop of exact enumeration: a Gray code over the high bits, and a table over the low bits."""

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.kernels.simd import any_lane, fma, kernel, load, minimum, splat, store

LIMB_BITS = 40
"""A value is a sum of limbs, each a whole number in a float64. A thousand terms add up without rounding."""
_RADIX = float(2**LIMB_BITS)


@kernel
def scan(
    table: NDArray[np.float64],
    cross: NDArray[np.float64],
    high: NDArray[np.float64],
    bar: NDArray[np.float64],
    step: int,
    end: int,
    found: NDArray[np.int64],
) -> tuple[int, int]:
    """Walk from `step` towards `end`, and list in `found` the states whose value is below `bar`.

    `table` (limb, low) holds the values at the step before, leading limb first. `cross` (bit, limb, low)
    couples each high bit to the low states, and `high` (limb, bit, bit) is symmetric, with the linear
    terms on its diagonal. Stops early when `found` may overflow. Returns the next step and the count.
    """
    limbs, width = table.shape
    excess = np.empty(width)
    count = 0
    while step < end and count + width <= len(found):
        code, bit = step ^ (step >> 1), 0
        while not (step >> bit) & 1:
            bit += 1
        sign = 2.0 * ((code >> bit) & 1) - 1.0
        lowest = splat(0.0, np.float64)
        for limb in range(limbs):
            change, level = 0.0, bar[limb]
            for other in range(high.shape[2]):
                change += high[limb, bit, other] * (((code | 1 << bit) >> other) & 1)
            for low in range(0, width, 8):
                at = limb * width + low
                value = fma(load(cross, bit * limbs * width + at) + change, sign, load(table, at))
                store(table, at, value)
                # Horner's rule rounds only once the sum outweighs all later limbs, so its sign is exact.
                over = fma(load(excess, low), _RADIX, value - level) if limb else value - level
                store(excess, low, over)
                if limb == limbs - 1:
                    lowest = minimum(over, lowest)
        if any_lane(lowest < 0.0):
            for low in range(width):
                found[count] = code * width + low
                count += excess[low] < 0.0
        step += 1
    return step, count

"""The hidden units' inputs for a block of chains on a CPU, which every kernel of an RBM begins with."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.kernels.simd import (
    LANES,
    WIDE,
    fma,
    inlined,
    item,
    load_wide,
    splat_like,
    store,
    subroutine,
)

Array = NDArray[Any]

TILE = 128
"""Sites whose spins stay in the first-level cache."""
LANE_NUMBERS = np.arange(WIDE, dtype=np.uint32)


@inlined
def aligned(size: int) -> Array:
    """Scratch space that starts on a cache line."""
    space = np.empty(size + LANES, np.float32)
    return space[(LANES - space.ctypes.data // 4 % LANES) % LANES :]


@subroutine
def add_rows(inputs: Array, units: int, parameters: Array, rows: Array, amounts: Array, count: int) -> None:
    """Add the rows of the parameters that begin at these flat indices, each times a vector of amounts."""
    for unit in range(0, units if count else 0, 4):
        a, b = load_wide(inputs, unit * WIDE), load_wide(inputs, (unit + 1) * WIDE)
        c, d = load_wide(inputs, (unit + 2) * WIDE), load_wide(inputs, (unit + 3) * WIDE)
        for entry in range(count):
            amount, at = load_wide(amounts, entry * WIDE), item(rows, entry) + unit
            a, b = fma(amount, item(parameters, at), a), fma(amount, item(parameters, at + 1), b)
            c, d = fma(amount, item(parameters, at + 2), c), fma(amount, item(parameters, at + 3), d)
        store(inputs, unit * WIDE, a)
        store(inputs, (unit + 1) * WIDE, b)
        store(inputs, (unit + 2) * WIDE, c)
        store(inputs, (unit + 3) * WIDE, d)


@subroutine
def compute_inputs(inputs: Array, parameters: Array, sites: int, units: int, spins: Array, at: int) -> None:
    """The spins are copied side by side: their own rows would share a few sets of the cache."""
    rows, amounts = np.empty(TILE, np.intp), aligned(TILE * WIDE)
    for unit in range(units):
        store(inputs, unit * WIDE, splat_like(0, load_wide(spins, at)))
    for first in range(0, sites, TILE):
        count = min(TILE, sites - first)
        for entry in range(count):
            rows[entry] = (first + entry) * parameters.shape[1]
            store(amounts, entry * WIDE, load_wide(spins, at + (first + entry) * spins.shape[1]))
        add_rows(inputs, units, parameters, rows, amounts, count)

"""The hot loops of the SDP bound. Each takes a CSR matrix and a range of work, so that it can be stopped."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from metavmc.engine.kernels.simd import LANES, fma, kernel, load, splat, store, total

RANK = 2 * LANES
PROBES = LANES // 2
_CACHED_ROWS = 2**15
_LOOK_AHEAD = 128
"""With more rows than the cache holds, each neighbour is fetched this many entries early."""


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        declared = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # Read, keep, data.

    return types.void(array, index), generate


@kernel
def relax_rows(
    starts: NDArray[np.int32],
    columns: NDArray[np.int32],
    couplings: NDArray[np.float32],
    vectors: NDArray[np.float32],
    pulls: NDArray[np.float64],
    rates: NDArray[np.float32],
    first: int,
    last: int,
) -> float:
    """One sweep over the rows for each rate: turn each unit vector against the sum of its neighbours.

    A rate of 1 goes to the best direction, and a higher one overshoots it. `pulls` gets the lengths of
    the sums. Returns the last sweep's squared distances from the best directions, weighted by the pulls.
    """
    zero = splat(0.0, np.float32)
    strain, uncached, final = zero, len(pulls) > _CACHED_ROWS, np.uint64(len(columns) - 1)
    for rate in rates:
        strain = zero
        for row in range(first, last):
            front = back = zero
            entry, end = np.uint64(starts[row]), np.uint64(starts[row + 1])
            while entry < end:
                # Adding in blocks keeps float32 accurate at a hub.
                block_end = min(entry + np.uint64(256), end)
                block_front = block_back = zero
                while entry < block_end:
                    if uncached:
                        ahead = columns[min(entry + np.uint64(_LOOK_AHEAD), final)] * RANK
                        _prefetch(vectors, ahead)
                        _prefetch(vectors, ahead + LANES)
                    at = columns[entry] * RANK
                    block_front = fma(load(vectors, at), couplings[entry], block_front)
                    block_back = fma(load(vectors, at + LANES), couplings[entry], block_back)
                    entry += np.uint64(1)
                front, back = front + block_front, back + block_back
            pull = np.sqrt(total(fma(front, front, back * back)))
            pulls[row] = pull
            if pull > 1e-15:
                old_front, old_back = load(vectors, row * RANK), load(vectors, row * RANK + LANES)
                inverse = np.float32(1.0) / pull
                front, back = fma(front, inverse, old_front), fma(back, inverse, old_back)
                strain = fma(fma(front, front, back * back), pull, strain)
                front, back = fma(front, -rate, old_front), fma(back, -rate, old_back)
                inverse = np.float32(1.0) / np.sqrt(total(fma(front, front, back * back)))
                store(vectors, row * RANK, front * inverse)
                store(vectors, row * RANK + LANES, back * inverse)
    return float(total(strain))


@kernel
def lanczos_rows(
    starts: NDArray[np.int32],
    columns: NDArray[np.int32],
    entries: NDArray[np.float64],
    current: NDArray[np.float64],
    previous: NDArray[np.float64],
    scale: float,
    drag: float,
    first: int,
    last: int,
) -> float:
    """Set rows of `previous` to `scale * matrix @ current - drag * previous`; dot them with `current`."""
    dot, uncached, final = splat(0.0, np.float64), len(current) > _CACHED_ROWS, np.uint64(len(columns) - 1)
    for row in range(first, last):
        image = splat(0.0, np.float64)
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            if uncached:
                _prefetch(current, columns[min(entry + np.uint64(_LOOK_AHEAD), final)] * PROBES)
            image = fma(load(current, columns[entry] * PROBES), entries[entry], image)
        image = image * scale - load(previous, row * PROBES) * drag
        store(previous, row * PROBES, image)
        dot = fma(image, load(current, row * PROBES), dot)
    return float(total(dot))


@kernel
def subtract_multiple(target: NDArray[np.float64], source: NDArray[np.float64], factor: float) -> float:
    """Subtract `factor * source` from `target`, and return the sum of its squares."""
    squares = splat(0.0, np.float64)
    for at in range(0, target.size, PROBES):
        rest = fma(load(source, at), -factor, load(target, at))
        store(target, at, rest)
        squares = fma(rest, rest, squares)
    return float(total(squares))

"""The hot loops of the SDP bound. Each takes a CSR matrix and a range of work, so that it can be stopped."""

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.kernels.simd import LANES, fma, kernel, load, splat, store, total

RANK = 2 * LANES
PROBES = LANES // 2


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
    strain = zero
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
    dot = splat(0.0, np.float64)
    for row in range(first, last):
        image = splat(0.0, np.float64)
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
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

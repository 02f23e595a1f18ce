"""Product states of quantum spins, lowered one site at a time. It runs on the host."""

import math

from metavmc.engine.kernels.arrays import Indices, Reals
from metavmc.engine.kernels.simd import kernel

_SETTLED = 1e-4
_MOST_SWEEPS = 200


@kernel
def relax(starts: Indices, columns: Indices, couplings: Reals, vectors: Reals, fields: Reals) -> None:
    """Turn each Bloch vector against its mean field, until none moves. No turn raises the energy.

    The symmetric CSR matrix has the order 3n. `vectors` and their mean `fields` are shaped (state, 3n),
    and both are kept up to date in place.
    """
    for state in range(len(vectors)):
        vector, field = vectors[state], fields[state]
        for _ in range(_MOST_SWEEPS):
            largest = 0.0
            for first in range(0, len(vector), 3):
                size = math.sqrt(field[first] ** 2 + field[first + 1] ** 2 + field[first + 2] ** 2)
                for row in range(first, first + 3 * (size > 0)):
                    change = -field[row] / size - vector[row]
                    vector[row] += change
                    largest = max(largest, abs(change))
                    for at in range(starts[row], starts[row + 1]):
                        field[columns[at]] += couplings[at] * change
            if largest < _SETTLED:
                break

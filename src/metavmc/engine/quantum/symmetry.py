"""The translations that leave a Hamiltonian as it is, and the weights that they make a network share."""

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.quantum.operators import Operators

Permutations = NDArray[np.intp]
"""(element, site), with the constant site 0."""


def translations(n: int, operators: Operators) -> Permutations:
    """A commuting group of cyclic shifts. It finds lattices that are numbered in row-major order."""
    group = np.arange(n + 1)[None]
    if 2 * len(np.unique(np.abs(operators.amplitudes).round(9))) > len(operators.amplitudes):
        return group
    sites, divisors = np.arange(n), [size for size in range(1, n + 1) if n % size == 0]
    for step in divisors:
        for block in (size for size in reversed(divisors) if size > step and size % step == 0):
            shift = np.append(0, sites - sites % block + (sites + step) % block + 1)
            fits = np.array_equal(group[:, shift], shift[group]) and shift[1] not in group[:, 1]
            if fits and _is_symmetry(shift, operators):
                cosets = [group]
                while shift[cosets[-1][0, 1]] not in group[:, 1]:
                    cosets.append(shift[cosets[-1]])
                group = np.concatenate(cosets)
    return group


def _is_symmetry(permutation: NDArray[np.intp], operators: Operators) -> bool:
    moved, amplitudes = operators.entries.copy(), operators.amplitudes
    moved[:, [0, 1, 3, 4]] = permutation[moved[:, [0, 1, 3, 4]]]
    for low, high in ((3, 4), (0, 1)):
        swapped = (moved[:, low] > moved[:, high]) & (moved[:, high] > 0)
        moved[swapped, low], moved[swapped, high] = moved[swapped, high], moved[swapped, low]
    amplitudes = np.where(swapped & (operators.relations < 0), amplitudes.conj(), amplitudes)
    both = np.concatenate([operators.entries, moved]), np.concatenate([operators.amplitudes, -amplitudes])
    return not len(Operators.merged(*both).entries)


def orbits(group: Permutations, hidden: int, unbiased: bool) -> NDArray[np.int64]:
    """For each entry of the matrix (n + 1, hidden + 1), the number of its parameter, or -1 if it is 0.

    Hidden units come in layers of n, each of which is shifted as the sites are.
    """
    sites = group.shape[1]
    layers, places = np.divmod(np.arange(hidden), sites - 1)
    least = np.arange(sites * (hidden + 1)).reshape(sites, -1)
    for shift in group[1:]:
        units = np.append(0, layers * (sites - 1) + shift[places + 1])
        least = np.minimum(least, shift[:, None] * (hidden + 1) + units)
    if unbiased:
        least[0], least[:, 0] = 0, 0
    return np.unique(least, return_inverse=True)[1].reshape(least.shape) - 1

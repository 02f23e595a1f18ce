"""The translations that leave a Hamiltonian as it is, and the weights that they make a network share."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.problems.pauli.operators import Operators

Permutations = NDArray[np.intp]
"""(element, site), with the constant site 0."""
_MOSTLY = 0.8


def translations(n: int, operators: Operators) -> Permutations:
    """A commuting group of cyclic shifts. It finds lattices that are numbered in row-major order."""
    if 2 * len(np.unique(np.abs(operators.amplitudes).round(9))) > len(operators.amplitudes):
        return np.arange(n + 1)[None]
    return _shifts(n, lambda shift: _is_symmetry(shift, operators))


def lattice_translations(n: int, operators: Operators) -> Permutations:
    """The same for the bonds alone, whatever their strengths. The few at open edges may be left over."""
    pairs = operators.moves[operators.moves[:, 1] > 0, :2]
    bonds = np.zeros((n + 1, n + 1), bool)
    bonds[pairs[:, 0], pairs[:, 1]] = bonds[pairs[:, 1], pairs[:, 0]] = True

    def kept_share(shift: NDArray[np.intp]) -> float:
        share = float(bonds[shift[pairs[:, 0]], shift[pairs[:, 1]]].sum() / max(len(pairs), 1))
        return share if share >= _MOSTLY else 0.0

    return _shifts(n, kept_share)


def _shifts(n: int, merit: Callable[[NDArray[np.intp]], float]) -> Permutations:
    """The group of those shifts within blocks of sites that have any merit. The better ones go in first."""
    group = np.arange(n + 1)[None]
    sites, divisors = np.arange(n), [size for size in range(1, n + 1) if n % size == 0]

    def extends(shift: NDArray[np.intp]) -> bool:
        return np.array_equal(group[:, shift], shift[group]) and shift[1] not in group[:, 1]

    for step in divisors:
        blocks = (size for size in reversed(divisors) if size > step and size % step == 0)
        shifts = (np.append(0, sites - sites % block + (sites + step) % block + 1) for block in blocks)
        rated = [(merit(shift), shift) for shift in shifts if extends(shift)]
        for value, shift in sorted(rated, key=lambda pair: -pair[0]):
            if value and extends(shift):
                cosets = [group]
                while shift[cosets[-1][0, 1]] not in group[:, 1]:
                    cosets.append(shift[cosets[-1]])
                group = np.concatenate(cosets)
    return group


def _is_symmetry(permutation: NDArray[np.intp], operators: Operators) -> bool:
    moved = operators.permuted(permutation)
    both = (
        np.concatenate([operators.entries, moved.entries]),
        np.append(operators.amplitudes, -moved.amplitudes),
    )
    return not len(Operators.merged(*both).entries)


def averaged(operators: Operators, group: Permutations) -> Operators:
    images = [operators.permuted(permutation) for permutation in group]
    amplitudes = np.concatenate([image.amplitudes for image in images]) / len(group)
    return Operators.merged(np.concatenate([image.entries for image in images]), amplitudes)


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

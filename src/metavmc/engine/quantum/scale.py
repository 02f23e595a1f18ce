"""The scale of energy against which a ground state's accuracy is judged.

It is the energy's distance from the offset, unless huge terms inflate that. A blockade or a pinning field
freezes some spins and adds a large constant, but it says nothing of how precise the other spins must be.
"""

import numpy as np
from numpy.typing import NDArray

_SOFT_SHARE = 1 / 8
_FROZEN = 5
"""A spin is frozen if its flip costs this many times more than one of the softest eighth."""


def active_costs(flip_costs: NDArray[np.float64]) -> NDArray[np.float64]:
    """The energies that it takes to flip the spins that are neither free nor frozen."""
    costs = flip_costs[flip_costs > 1e-12 * flip_costs.max()]
    if not len(costs):
        return np.empty(0)
    return np.asarray(costs[costs <= _FROZEN * np.quantile(costs, _SOFT_SHARE, method="lower")])


def energy_scale(energy: float, flip_costs: NDArray[np.float64]) -> float:
    """`energy` is measured from the offset. Without huge terms, the flip costs add up to more than that."""
    return min(abs(energy), float(active_costs(flip_costs).sum()))


def v_score(n: int, variance: float, scale: float) -> float:
    """`n * variance / scale^2` (Wu and others, 2024), which is 0 for an eigenstate."""
    return n * variance / max(scale**2, 1e-30)

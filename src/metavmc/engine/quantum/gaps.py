"""Signs of a level just above the ground state. Mixing it in moves observables at almost no energy."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.quantum.hamiltonian import Hamiltonian

_MEMORY = 0.05
_ORDER = 0.3
"""The mean square of the spins' means from which a state and its mirror image are far apart."""
_WEAK_SITE = 0.02
"""Under terms this small, normalised, a spin hardly moves in the steps of a job."""


@dataclass(frozen=True)
class Wandering:
    """What the chains did during a measurement, up to mirror images."""

    memory: float
    """A low estimate of how much more a chain's last state resembles its own first one than another's."""
    pattern: NDArray[np.float64]
    """Each spin's mean, once every state is turned to agree with the others."""

    @classmethod
    def of(cls, first: NDArray[np.float32], last: NDArray[np.float32]) -> "Wandering":
        """Spins are shaped (site, chain)."""
        own, others = (np.square((before * last).mean(0, float)) for before in (first, np.roll(first, 1, 1)))
        excess = np.mean(own - others) - 4 * np.std(own - others) / math.sqrt(len(own))
        pattern = last[:, 0].astype(float)
        for _ in range(3):
            pattern = (last * np.where((pattern[:, None] * last).sum(0) < 0, -1, 1)).mean(1)
        return cls(float(excess / max(1 - others.mean(), 1e-9)), pattern)


def small_gaps(model: Hamiltonian, wandering: Wandering, variance: float, slack: float) -> Iterator[str]:
    """Reasons for doubt. `slack` is the error that the energy is allowed."""
    # Two levels that are split by less can mix by a percent, and add less than the variance that is there.
    resolution = max(5 * variance**0.5, slack)
    if model.weakest_breaking < resolution:
        yield "only very weak terms break a symmetry, so the observables are not determined"
    elif (
        not model.is_flip_symmetric
        and len(model.translations) == 1
        and np.square(wandering.pattern).mean() > _ORDER
        and model.mirror_splitting(wandering.pattern) < resolution
    ):
        yield "the fields nearly cancel on the ordered state, so its mirror image's share is not determined"
    if np.any(
        (model.site_strengths > 0) & (model.site_strengths < max(5 * (variance / model.n) ** 0.5, _WEAK_SITE))
    ):
        yield "a site has only very weak terms, so its observables are not determined"
    if wandering.memory > _MEMORY:
        yield "the chains stay in separate valleys, a sign of a small gap; raise quantum.final_sweeps"

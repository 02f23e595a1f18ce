"""ln Z along a ladder from beta = 0, by Bennett's acceptance ratio between neighbouring rungs.

With `f = 1 / (1 + exp((b' - b) * (energy - pivot)))` for any pivot,

    Z(b') / Z(b) = exp(-(b' - b) * pivot) * <f>_b / <1 - f>_b'.

Both averages are of bounded values. One-sided reweighting is not, and comes out low near a transition.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.kernels.arrays import Reals

_STRETCHES = 4
"""Each chain is cut into so many blocks, whose scatter gives the error bars."""


@dataclass
class BennettSums:
    """Running sums, whose size does not depend on the number of draws."""

    gaps: Reals
    draws: int
    pivots: Reals
    counts: Reals
    """The draws so far in each stretch."""
    sums: Reals
    """Of `f` at the hotter rung and `1 - f` at the colder, shaped (stretch, side, gap, chain)."""

    @classmethod
    def start(cls, betas: Reals, chains: int, draws: int) -> "BennettSums":
        gaps = np.diff(betas)
        sums = np.zeros((_STRETCHES, 2, len(gaps), chains))
        return cls(gaps, draws, np.zeros(len(gaps)), np.zeros(_STRETCHES), sums)

    def _stretches(self, first: int, count: int) -> NDArray[np.int64]:
        return np.arange(first, first + count) * _STRETCHES // self.draws

    def add(self, first: int, energies: Reals) -> None:
        """The draws from number `first` on, shaped (draw, rung, chain)."""
        sides = np.stack([energies[:, :-1], energies[:, 1:]], 1)
        if first == 0:  # The middle of both rungs' energies is where their distributions overlap.
            self.pivots[:] = np.sort(np.concatenate(sides[-1], 1))[:, energies.shape[2]]
        sides -= self.pivots[:, None]
        sides *= np.array([self.gaps, -self.gaps])[..., None]
        shares = 1 / (1 + np.exp(sides.clip(-700, 700)))
        stretches = self._stretches(first, len(energies))
        for stretch in np.unique(stretches):
            own = slice(*stretches.searchsorted([stretch, stretch + 1]))
            self.sums[stretch] += shares[own].sum(0)
            self.counts[stretch] += own.stop - own.start

    def block_means(self, series: Reals) -> Reals:
        """Of a series (chain, draw), over the same stretches."""
        starts = np.unique(self._stretches(0, series.shape[1]), return_index=True)[1]
        return np.add.reduceat(series, starts, 1) / self.counts[self.counts > 0]

    def log_ratio(self, rung: int) -> tuple[float, Reals] | None:
        """ln Z at a rung less that at beta = 0, and the first-order influence of each block (chain, stretch).

        None if two rungs on the way have no energies in common.
        """
        used = self.counts > 0
        sums = self.sums[used, :, :rung]
        means = sums.sum(0).mean(2) / self.counts.sum()
        if means.min(initial=1) < 1e-6:
            return None
        influences = (sums / means[..., None]).sum(2) / self.counts[used, None, None]
        steps = np.log(means[0] / means[1]) - (self.gaps * self.pivots)[:rung]
        return math.fsum(steps), (influences[:, 0] - influences[:, 1]).T

"""ln Z along a ladder from beta = 0, by Bennett's acceptance ratio between neighbouring rungs.

With `f = 1 / (1 + exp((b' - b) * (energy - pivot)))` for any pivot,

    Z(b') / Z(b) = exp(-(b' - b) * pivot) * <f>_b / <1 - f>_b'.

Both averages are of bounded values. One-sided reweighting is not, and comes out low near a transition.
"""

import math

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.runtime.checkpoints import Arrays

_STRETCHES = 4
"""Each chain is cut into so many blocks, whose scatter gives the error bars."""


class BennettSums:
    """Running sums, whose size does not depend on the number of draws."""

    def __init__(self, betas: Reals, chains: int, draws: int) -> None:
        self._gaps, self._draws = np.diff(betas), draws
        self._pivots, self._counts = np.zeros(len(self._gaps)), np.zeros(_STRETCHES)
        self._sums = np.zeros((_STRETCHES, 2, len(self._gaps), chains))

    @property
    def arrays(self) -> Arrays:
        return {"pivots": self._pivots, "bridged": self._counts, "bridges": self._sums}

    def _stretches(self, first: int, count: int) -> NDArray[np.int64]:
        return np.arange(first, first + count) * _STRETCHES // self._draws

    def add(self, first: int, energies: Reals) -> None:
        """The draws from number `first` on, shaped (draw, rung, chain)."""
        sides = np.stack([energies[:, :-1], energies[:, 1:]], 1)
        if first == 0:  # The middle of both rungs' energies is where their distributions overlap.
            self._pivots[:] = np.sort(np.concatenate(sides[-1], 1))[:, energies.shape[2]]
        sides -= self._pivots[:, None]
        sides *= np.array([self._gaps, -self._gaps])[..., None]
        shares = 1 / (1 + np.exp(sides.clip(-700, 700)))
        stretches = self._stretches(first, len(energies))
        for stretch in np.unique(stretches):
            own = slice(*stretches.searchsorted([stretch, stretch + 1]))
            self._sums[stretch] += shares[own].sum(0)
            self._counts[stretch] += own.stop - own.start

    def block_means(self, series: Reals) -> Reals:
        """Of a series (chain, draw), over the same stretches."""
        starts = np.unique(self._stretches(0, series.shape[1]), return_index=True)[1]
        return np.add.reduceat(series, starts, 1) / self._counts[self._counts > 0]

    def log_ratio(self, rung: int) -> tuple[float, Reals] | None:
        """ln Z at a rung less that at beta = 0, and the first-order influence of each block (chain, stretch).

        None if two rungs on the way have no energies in common.
        """
        used = self._counts > 0
        sums = self._sums[used, :, :rung]
        means = sums.sum(0).mean(2) / self._counts.sum()
        if means.min(initial=1) < 1e-6:
            return None
        influences = (sums / means[..., None]).sum(2) / self._counts[used, None, None]
        steps = np.log(means[0] / means[1]) - (self._gaps * self._pivots)[:rung]
        return math.fsum(steps), (influences[:, 0] - influences[:, 1]).T

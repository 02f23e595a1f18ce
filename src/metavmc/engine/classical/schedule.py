"""Annealing temperatures that follow from the problem."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from metavmc.engine.kernels.arrays import Reals

_BINS_PER_OCTAVE = 4
_HOT, _COLD = 4.0, 8.0


@dataclass(frozen=True)
class Schedule:
    """A spin whose flip costs `c` at a local optimum freezes between the temperatures `c / 4` and `c / 8`.

    Time goes to each temperature by the number of spins that freeze there. So a few hubs take little of
    it, and none is spent between two distant scales, such as a penalty's and an objective's.
    """

    progress: Reals
    log_temperatures: Reals

    @classmethod
    def of(cls, costs: Reals) -> Self:
        levels = np.log2(costs[costs > 0] if costs.any() else [1.0])
        top = levels.max()
        counts = np.bincount(np.rint((top - levels) * _BINS_PER_OCTAVE).astype(np.intp))
        window = np.ones(round(np.log2(_COLD / _HOT) * _BINS_PER_OCTAVE))
        progress = np.concatenate([[0.0], np.convolve(counts, window).cumsum()])
        octaves = np.arange(len(progress)) / _BINS_PER_OCTAVE
        return cls(progress / progress[-1], top - np.log2(_HOT) - octaves)

    def at(self, progress: Reals | float) -> Reals:
        """The temperatures at these shares of a run."""
        temperatures: Reals = np.exp2(np.interp(progress, self.progress, self.log_temperatures))
        return temperatures

    def part(self, begin: float, end: float, heat: float = 1.0) -> "Schedule":
        """What lies between these shares of a run, as a whole run, with its temperatures times `heat`."""
        return Schedule(
            (self.progress - begin) / max(end - begin, 1e-6), self.log_temperatures + np.log2(heat)
        )

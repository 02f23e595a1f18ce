"""Tempering ladders: a first guess, and a better one from the swap rates that a ladder gave."""

from itertools import pairwise

import numpy as np
from scipy.special import erfcinv

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.mcmc.systems import System

_STEP = 1.05
"""The length of a step, as the integral of the energy's spread over beta. It swaps 46% of the time."""
_MOST_RUNGS = 400
_GRID = np.append(0, np.geomspace(0.1, 1e12, 200))


def first_ladder(system: System, betas: Reals) -> Reals:
    """From 0 through the sorted `betas`, for an energy whose spread fades as the variables freeze."""
    scale = system.local_field
    grid = np.union1d(betas, _GRID / scale)
    grid = grid[grid <= betas[-1]]
    lengths = system.spread / scale * np.arctan(grid * scale / 2) * 2 + np.log1p(np.minimum(grid * scale, 30))
    return _spaced(grid, np.diff(lengths), betas)


def tuned_ladder(ladder: Reals, swap_rates: Reals, betas: Reals) -> Reals:
    """Equal steps between the `betas`. The same ladder, if it is nearly as good."""
    # For normal energies a step of length d swaps with probability erfc(d / 2).
    lengths = 2 * erfcinv(np.clip(swap_rates, 1e-3, 1))
    tuned = _spaced(ladder, lengths, betas)
    return ladder if swap_rates.min(initial=1) > 0.33 and len(tuned) >= 0.8 * len(ladder) else tuned


def _spaced(grid: Reals, lengths: Reals, betas: Reals) -> Reals:
    """`lengths` lie between the points of `grid`, which holds 0 and the `betas`."""
    distances = np.append(0, np.cumsum(lengths + 1e-9))
    step = max(_STEP, distances[-1] / _MOST_RUNGS)
    # Even in beta while it is small, and geometric in the wide gaps at the cold end.
    knee = max(grid[1], 1e-200 * grid[-1]) if len(grid) > 1 else 1.0
    positions = np.arcsinh(grid / knee)
    rungs = [np.append(0.0, betas)]
    for low, high in pairwise(np.interp(rungs[0], grid, distances)):
        inner = np.linspace(low, high, int(np.ceil((high - low) / step - 0.1)) + 1)[1:-1]
        rungs.append(knee * np.sinh(np.interp(inner, distances, positions)))
    return np.unique(np.concatenate(rungs))

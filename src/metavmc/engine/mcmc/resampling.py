"""The resampling step of population annealing, for NumPy's arrays and for a device's."""

from metavmc.engine.kernels.placing import Placed, library

_UNIT = 2.0**36
"""Weights are whole numbers, since a GPU's running sum of floats depends on the order of its additions."""


def parents_of(log_weights: Placed, offset: float) -> Placed:
    """Systematic resampling: the index of each new replica's parent. `offset` is uniform between 0 and 1."""
    arrays, count = library(log_weights), len(log_weights)
    weights = arrays.exp(log_weights - log_weights.max()) * _UNIT
    sums = arrays.asarray(weights, dtype=arrays.int64).cumsum(0)
    shares = (arrays.arange(count, dtype=arrays.float64, device=sums.device) + offset) / count
    marks = arrays.asarray(shares * sums[-1], dtype=arrays.int64)
    return arrays.searchsorted(sums[:-1], marks, side="right")

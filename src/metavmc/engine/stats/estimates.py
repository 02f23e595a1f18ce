"""Means with error bars, of values that are independent."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from metavmc.engine.kernels.arrays import Reals
from metavmc.spec.starts import Estimate


def mean_and_error(values: NDArray[Any], axis: int) -> tuple[Reals, Reals]:
    """Along an axis of n values, in float64: the mean, and its standard error `sqrt(variance / n)`."""
    return values.mean(axis, float), values.std(axis, float, ddof=1) / math.sqrt(values.shape[axis])


def estimate(values: ArrayLike) -> Estimate:
    """The mean of two or more values, and its standard error."""
    array = np.asarray(values, np.float64)
    shift, error = mean_and_error(array - array[0], 0)  # Equal values then give just that, with no error.
    return Estimate(mean=array[0] + shift, error=error)


def pooled(estimates: Sequence[Estimate], floor: bool = False) -> Estimate:
    """The mean over problems. Their scatter gives its error, and already includes each one's own.

    A few problems can agree by chance. With `floor`, the error is at least what their own errors give.
    """
    if len(estimates) == 1:
        return estimates[0]
    between = estimate([each.mean for each in estimates])
    own = math.hypot(*(each.error for each in estimates)) / len(estimates) if floor else 0.0
    return Estimate(mean=between.mean, error=max(between.error, own))


def exceeds(values: Reals, margin: float = 0.0, errors: float = 3) -> bool:
    """Whether the mean of the values is above a margin, by more than so many standard errors."""
    found = estimate(values)
    return found.mean > margin + errors * found.error

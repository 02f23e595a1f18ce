"""Means with error bars."""

import math

import numpy as np
from numpy.typing import ArrayLike

from metavmc.spec.starts import Estimate


def estimate(values: ArrayLike) -> Estimate:
    """The mean of two or more independent values, and its standard error."""
    array = np.asarray(values, np.float64)
    deviations = array - array[0]  # Equal values then give exactly that value, with no error.
    return Estimate(mean=array[0] + deviations.mean(), error=deviations.std(ddof=1) / math.sqrt(len(array)))

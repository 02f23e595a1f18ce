"""Names for the NumPy arrays that kernels take."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int32]
Reals = NDArray[np.float64]
Spins = NDArray[np.int8]
"""Each is 1 or -1."""
States = NDArray[np.int8]
"""Spins or colours."""

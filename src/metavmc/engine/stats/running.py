"""The statistics of `series` from running sums, for weighted draws that are too many to keep.

Without the draws there are no ranks and no autocorrelations. So R-hat is that of the values themselves, and
the error comes from the means of the chains, which are many and independent.
"""

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.stats.estimates import mean_and_error
from metavmc.engine.stats.series import scale_reduction


class RunningSums:
    """Each chain's sums of weighted values, for either half of the draws.

    A rough estimate of the mean is subtracted first. Otherwise the noise in the weights, whose mean is
    1, would be multiplied by the whole value.
    """

    def __init__(self, first: Tensor, weights: Tensor, squared: int) -> None:
        """Values are shaped (task, quantity, chain). Squares are summed for the first `squared` of them."""
        self.origin = (first * weights).sum(2, keepdim=True) / weights.sum(2, keepdim=True)
        self._sums, self._draws = first.new_zeros(2, *first.shape), 0
        self._squares = torch.zeros_like(self._sums[:, :, :squared])

    def add(self, half: int, values: Tensor, weights: Tensor) -> None:
        weighted = (values - self.origin).mul_(weights)
        self._sums[half] += weighted
        self._squares[half] += weighted[:, : self._squares.shape[2]].square()
        self._draws += half

    def statistics(self, rounding: float) -> tuple[Reals, Reals, Reals, Reals]:
        """Means and errors (task, quantity); then the squared ones' variances and split R-hats.

        `rounding` is the values' relative precision. A quantity that hardly varies by more has no R-hat.
        """
        halves, squares = (each.cpu().numpy() / self._draws for each in (self._sums, self._squares))
        shifts, errors = mean_and_error(halves.mean(0), 2)
        means = self.origin[:, :, 0].cpu().numpy() + shifts
        halves = halves[:, :, : squares.shape[2]].astype(float)
        # One contiguous axis, so that the rounding does not depend on the number of tasks.
        halves, squares = np.concatenate(halves, 2), np.concatenate(squares, 2)
        within, between = (squares - halves**2).mean(2).clip(0), halves.var(2)
        variances = within + between
        unbiased = np.maximum(within * self._draws / (self._draws - 1), 1e-12 * variances + 1e-300)
        varies = np.sqrt(variances) > 100 * rounding * np.abs(means[:, : squares.shape[1]]) + 1e-6
        r_hats = np.where(varies, scale_reduction(unbiased, between, self._draws), np.nan)
        return means, np.hypot(errors, rounding * means), variances, r_hats

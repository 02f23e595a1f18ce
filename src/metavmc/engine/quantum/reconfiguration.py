"""Stochastic reconfiguration for any wavefunction, with momentum and a step that controls itself.

A step fits the change in log psi that imaginary time asks for, `2 dE`. It corrects the last direction and
does not begin afresh (SPRING: Goldshlager, Abrahamsen and Lin, 2024), so earlier samples still count. The
step shrinks while new samples disagree with the last one, and it is capped while the state is far off.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from metavmc.engine.vmc.estimators import Samples
from metavmc.engine.vmc.optimizers import Moments

SHIFT = 1e-3
MOMENTUM = 0.7
RADIUS = 1.5
"""The most that a step may change log psi, as a root mean square and over the rate."""
NORM = 5.0
"""The same for the parameters, as a Euclidean norm."""
RESPONSE = 0.1
"""How strongly the step follows the correlation between the last direction and the new samples."""
DISAGREEMENT = 0.1
"""Noise alone makes that correlation negative. At this size, the step stays as it is."""
OUTLIER = 1.0
"""Changes past this and the usual ones grow as their log: a state that is far too rare has a huge energy."""


@dataclass(frozen=True)
class Reconfigurable(Samples, ABC):
    connected: Tensor = field(kw_only=True)
    """See `kernels.pauli.reference`."""
    curvatures: Tensor | None = field(default=None, kw_only=True)
    """How sharply the energy depends on each sample's amplitude, where that is not about 1 for all."""

    @abstractmethod
    def along(self, direction: Tensor) -> Tensor:
        """`dO direction`: the change in each sample's log psi, less its mean."""

    def dense_fit(self, rows: Tensor, changes: Tensor, shift: float) -> Tensor:
        """`fitted` from the derivatives O (task, parameter, sample), in the smaller space. It changes O."""
        roots, (tasks, count, columns) = self.probabilities.sqrt(), rows.shape
        split = rows.view(tasks, count, self.parts, -1)
        split -= (split * self.probabilities.view(tasks, 1, self.parts, -1)).sum(3, keepdim=True)
        rows *= roots[:, None]
        ones, wanted = rows.new_ones(tasks, 1, min(count, columns)), (roots * changes)[:, None]
        if count >= columns:
            return (rows * self.backend.sr.solve(ones, rows, ones[:, 0], wanted, shift)[:, None]).sum(2)
        return self.backend.sr.solve(ones, rows.mT, ones[:, 0], (rows * wanted).sum(2)[:, None], shift)

    def reconfiguration(self, shift: float | None, moments: Moments) -> Tensor:
        changes = 2 * self.centred(self.energies)
        if self.curvatures is None:
            return self._direction(changes, shift, moments)
        # An implicit step: a stiff sample asks for less and counts for more, so the gradient stays.
        shares = self.probabilities * self.curvatures
        reweighted = replace(self, probabilities=shares * (self.parts / shares.sum(1, keepdim=True)))
        return reweighted._direction(changes / self.curvatures, shift, moments)

    def _direction(self, changes: Tensor, shift: float | None, moments: Moments) -> Tensor:
        limit = OUTLIER + 3 * self.mean(changes.abs())
        wanted = self.centred(limit * torch.asinh(changes / limit))
        spread = self.mean(wanted.square()).sqrt()
        if "direction" in moments:
            last, gain = moments["direction"], moments["gain"]
            kept = self.along(last)
            agreement = self.mean(wanted * kept) / (spread * self.mean(kept.square()).sqrt()).clamp(min=1e-20)
            gain.mul_(1 + RESPONSE * (agreement.nan_to_num(0) + DISAGREEMENT)).clamp_(max=1)
            direction = self.fitted(wanted - MOMENTUM * kept, shift or SHIFT) + MOMENTUM * last
        else:
            direction, gain = self.fitted(wanted, shift or SHIFT), torch.ones_like(spread)
            moments |= {"direction": torch.empty_like(direction), "gain": gain}
        length = direction.square().sum(2).sum(1, keepdim=True).sqrt()
        # A chain that lands next to a node of a complex network can overflow. That step is skipped.
        direction = torch.where(length.isfinite()[:, :, None], direction, 0)
        moments["direction"].copy_(direction)
        factor = torch.minimum(gain, torch.minimum(RADIUS / spread, NORM / length))
        return direction * factor.nan_to_num(0)[:, :, None]

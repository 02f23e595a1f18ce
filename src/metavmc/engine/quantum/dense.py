"""Samples whose derivatives of log psi are written out, which serves any wavefunction."""

from dataclasses import dataclass

import torch
from torch import Tensor

from metavmc.engine.quantum.reconfiguration import Reconfigurable
from metavmc.errors import InvalidInputError


@dataclass(frozen=True)
class DenseSamples(Reconfigurable):
    derivatives: Tensor
    """O, shaped (task, sample, parameter). Directions are shaped (task, 1, parameter)."""

    def along(self, direction: Tensor) -> Tensor:
        changes = map(self.backend.sr.along, self.derivatives, direction[:, 0])
        return self.centred(torch.stack(list(changes)))

    def weighted_derivatives(self, weights: Tensor) -> Tensor:
        return weights[:, None] @ self.derivatives

    def fitted(self, changes: Tensor, shift: float) -> Tensor:
        """It uses up the derivatives."""
        each = self.derivatives, torch.unflatten(self.probabilities, 1, (self.parts, -1)), changes
        return torch.stack([self.backend.sr.fit(*own, shift) for own in zip(*each, strict=True)])[:, None]

    def hessian_product(self, direction: Tensor, full: bool) -> Tensor:
        raise InvalidInputError("algorithm: only the RBM has the second derivatives for maml; use fomaml")

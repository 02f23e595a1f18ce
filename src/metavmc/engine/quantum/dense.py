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

    @property
    def _is_holomorphic(self) -> bool:
        """Whether O has only the rows of the real parts. See `Wavefunction.derivatives`."""
        return self.derivatives.shape[1] < self.energies.shape[1]

    @staticmethod
    def _turned(direction: Tensor) -> Tensor:
        """Times -i, so that it changes the real part of log psi as it changed the imaginary one."""
        real, imaginary = direction.chunk(2, 2)
        return torch.cat([imaginary, -real], 2)

    def along(self, direction: Tensor) -> Tensor:
        directions = [direction, self._turned(direction)] if self._is_holomorphic else [direction]
        changes = [
            torch.stack(list(map(self.backend.sr.along, self.derivatives, each[:, 0]))) for each in directions
        ]
        return self.centred(torch.cat(changes, 1))

    def weighted_derivatives(self, weights: Tensor) -> Tensor:
        if not self._is_holomorphic:
            return weights[:, None] @ self.derivatives
        size, phase = (each[:, None] @ self.derivatives for each in weights.chunk(2, 1))
        return size - self._turned(phase)

    def fitted(self, changes: Tensor, shift: float) -> Tensor:
        """It uses up the derivatives."""
        each = self.derivatives, torch.unflatten(self.probabilities, 1, (self.parts, -1)), changes
        return torch.stack([self.backend.sr.fit(*own, shift) for own in zip(*each, strict=True)])[:, None]

    def hessian_product(self, direction: Tensor, full: bool) -> Tensor:
        raise InvalidInputError("algorithm: only the RBM has the second derivatives for maml; use fomaml")


@dataclass(frozen=True)
class LastLayerSamples(DenseSamples):
    """O has only the columns of one layer. The other parameters do not move."""

    layer: slice
    size: int

    def _padded(self, directions: Tensor) -> Tensor:
        return torch.nn.functional.pad(directions, (self.layer.start, self.size - self.layer.stop))

    def along(self, direction: Tensor) -> Tensor:
        return super().along(direction[:, :, self.layer].contiguous())

    def weighted_derivatives(self, weights: Tensor) -> Tensor:
        return self._padded(super().weighted_derivatives(weights))

    def fitted(self, changes: Tensor, shift: float) -> Tensor:
        return self._padded(super().fitted(changes, shift))

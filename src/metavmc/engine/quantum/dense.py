"""Samples whose derivatives of log psi are written out, which serves any wavefunction."""

from dataclasses import dataclass

from torch import Tensor

from metavmc.engine.quantum.reconfiguration import Reconfigurable
from metavmc.errors import InvalidInputError


@dataclass(frozen=True)
class DenseSamples(Reconfigurable):
    derivatives: Tensor
    """O, shaped (task, sample, parameter). Directions are shaped (task, 1, parameter)."""

    def along(self, direction: Tensor) -> Tensor:
        return self.centred((direction @ self.derivatives.mT)[:, 0])

    def weighted_derivatives(self, weights: Tensor) -> Tensor:
        return weights[:, None] @ self.derivatives

    def fitted(self, changes: Tensor, shift: float) -> Tensor:
        return self.dense_fit(self.derivatives.mT.contiguous(), changes, shift)[:, None]

    def hessian_product(self, direction: Tensor, full: bool) -> Tensor:
        raise InvalidInputError("algorithm: only the RBM has the second derivatives for maml; use fomaml")

"""The derivatives of an RBM's energy, for a Hamiltonian with elements off the diagonal.

The local energy E now depends on the weights, which adds `2 <dO (grad E)'>` to the Hessian.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from metavmc.engine.kernels.pauli_torch import embedded, joined
from metavmc.engine.kernels.simd import WIDE
from metavmc.engine.quantum.reconfiguration import Reconfigurable

_NUDGE = 0.01
"""How far a finite difference may move a hidden unit's input."""


@dataclass(frozen=True)
class Sharing:
    """Which entries of the parameter matrices are free."""

    biased: Tensor
    """Whether each task has biases."""
    orbits: Tensor | None = None
    """The number of each entry's parameter, or -1. Given if parameters are shared or fewer than samples."""
    count: int = 0

    @property
    def padded(self) -> int:
        return -(-self.count // WIDE) * WIDE

    @cached_property
    def scales(self) -> Tensor:
        """One over the root of each parameter's number of entries, which makes them an orthonormal basis."""
        assert self.orbits is not None
        return self.gathered(torch.ones_like(self.orbits, dtype=torch.float32)).clamp(min=1).rsqrt()

    def gathered(self, matrices: Tensor) -> Tensor:
        assert self.orbits is not None
        sums = matrices.new_zeros(len(matrices), self.padded + 1)
        return sums.scatter_add_(1, self.orbits.flatten(1) + 1, matrices.flatten(1))[:, 1:]

    def spread(self, values: Tensor) -> Tensor:
        assert self.orbits is not None
        places = self.orbits.flatten(1) + 1
        return torch.nn.functional.pad(values, (1, 0)).gather(1, places).view_as(self.orbits)


@dataclass(frozen=True)
class QuantumSamples(Reconfigurable):
    sharing: Sharing
    measure: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
    """The features and local energies after a change to the parameters, for some spins."""

    def along(self, direction: Tensor) -> Tensor:
        changes = self.solver.project(direction.contiguous(), self.sizes, self.spins, self.features)
        return self.centred(changes)

    def _shared(self, matrices: Tensor) -> Tensor:
        sharing = self.sharing
        if sharing.orbits is None:
            return matrices
        return sharing.spread(sharing.gathered(matrices) * sharing.scales.square())

    def weighted_derivatives(self, weights: Tensor) -> Tensor:
        return self._shared(super().weighted_derivatives(weights))

    def hessian_product(self, direction: Tensor, full: bool) -> Tensor:
        parts, chains = self.parts, self.spins.shape[2] // self.parts
        spins, change = self.spins[:, :, :chains], joined(direction, parts, 2)
        tanh = joined(self.features[:, : change.shape[2]], parts, 2)
        columns = (1 - tanh.square()) * (change.mT @ spins.to(change.dtype))
        columns[:, 0] = 0
        product = self._shared(self.kernels.correlate(self.sizes, self.spins, embedded(columns), self.forces))
        if not full:
            return product
        # The local energies are smooth in the weights, so the tuned kernel also gives their derivative.
        spins = torch.cat([torch.ones_like(spins[:, :1]), spins[:, 1:]], 1)
        width = _NUDGE / direction.abs().sum(1, keepdim=True).amax(2, keepdim=True).clamp(min=1e-20)
        ahead, behind = (self.measure(sign * width * direction, spins)[1][:, 0] for sign in (1, -1))
        weight_change = 2 * self.along(direction)[:, :chains].repeat(1, parts)
        terms = weight_change * self.centred(self.energies) + (ahead - behind) / (2 * width[:, 0])
        return product + self.weighted_derivatives(2 * self.probabilities * self.centred(terms))

    def fitted(self, changes: Tensor, shift: float) -> Tensor:
        sharing = self.sharing
        if sharing.orbits is not None:
            rows = self.solver.derivatives(sharing.orbits, sharing.padded, self.spins, self.features)
            fit = self.dense_fit(rows.mul_(sharing.scales[:, :, None]), changes, shift)
            return sharing.spread(sharing.scales * fit)
        kinds = torch.eye(self.parts).to(changes).repeat_interleave(changes.shape[1] // self.parts, 1)
        roots = self.probabilities.sqrt()
        targets = torch.cat([changes[:, None], kinds.expand(len(changes), -1, -1)], 1) * roots[:, None]
        weights = self.solver.solve(self.spins, self.features, roots, targets, shift)
        return self.weighted_derivatives(roots * weights)

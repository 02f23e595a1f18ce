"""The derivatives of an RBM's energy, for a Hamiltonian with elements off the diagonal.

The local energy E now depends on the weights, which adds `2 <dO (grad E)'>` to the Hessian.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.pauli.reference import embedded, joined
from metavmc.engine.kernels.simd import WIDE
from metavmc.engine.quantum.reconfiguration import Reconfigurable
from metavmc.engine.vmc.estimators import RbmSamples

_NUDGE = 0.01
"""How far a finite difference may move a hidden unit's input."""


class Sharing(NamedTuple):
    """The free parameters of a batch's matrices, where they are shared or fewer than the samples."""

    orbits: Tensor
    """(task, N, M): the number of each entry's parameter, or -1."""
    members: Tensor
    """The inverse, as the kernel `derivatives` takes it."""
    scales: Tensor
    """One over the root of each parameter's number of entries, which makes them an orthonormal basis."""

    @classmethod
    def of(cls, orbits: NDArray[np.int64], count: int, device: torch.device) -> "Sharing":
        flat, padded = orbits.reshape(len(orbits), -1), -(-count // WIDE) * WIDE
        sizes = np.array([np.bincount(numbers + 1, minlength=padded + 1)[1:] for numbers in flat])
        members = np.full((*sizes.shape, sizes.max()), -1)
        used = np.arange(sizes.max()) < sizes[:, :, None]
        order = np.argsort(flat, stable=True)
        members[used] = order[np.take_along_axis(flat, order, 1) >= 0]
        scales = (sizes.clip(1) ** -0.5).astype(np.float32)
        return cls(*(torch.from_numpy(array).to(device) for array in (orbits, members, scales)))

    def gathered(self, matrices: Tensor) -> Tensor:
        return _picked(matrices.flatten(1), self.members).sum(2)

    def spread(self, values: Tensor) -> Tensor:
        return _picked(values, self.orbits)


def _picked(values: Tensor, places: Tensor) -> Tensor:
    """Each task's values at its places, and 0 at -1."""
    return torch.nn.functional.pad(values, (1, 0)).gather(1, places.flatten(1) + 1).view_as(places)


@dataclass(frozen=True)
class QuantumSamples(Reconfigurable, RbmSamples):
    sharing: Sharing | None
    measure: Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]
    """What the kernel `measure` gives after a change to the parameters, for some spins."""

    def along(self, direction: Tensor) -> Tensor:
        changes, _ = self.backend.rbm.project(direction, self.sizes, self.spins, self.features)
        return self.centred(changes)

    def _shared(self, matrices: Tensor) -> Tensor:
        if (sharing := self.sharing) is None:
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
        product = self._shared(
            self.backend.rbm.correlate(self.sizes, self.spins, embedded(columns), self.forces)
        )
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
        if (sharing := self.sharing) is None:
            return super().fitted(changes, shift)
        rows = self.backend.sr.derivatives(sharing.members, self.spins, self.features)
        fit = self.dense_fit(rows.mul_(sharing.scales[:, :, None]), changes, shift)
        return sharing.spread(sharing.scales * fit)

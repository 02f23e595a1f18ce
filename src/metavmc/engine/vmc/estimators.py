"""The energy's gradient and Hessian from samples.

With `O = grad log psi`, E the energy and d for "minus its mean", a diagonal Hamiltonian has

    gradient = 2 <dE dO>        Hessian = 2 <dE grad O> + 4 <dE dO dO'>
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from metavmc.engine.kernels.backends import Backend

_SHIFT = 0.1


@dataclass(frozen=True)
class Samples(ABC):
    """States of a batch of tasks. Values are shaped (task, sample)."""

    backend: Backend
    energies: Tensor
    probabilities: Tensor
    """Each state's share of a mean: equal for Markov chains, and 0 for those that only fill a vector."""
    parts: int = field(default=1, kw_only=True)
    """A complex sample counts as two real ones (see `kernels.pauli`), each kind with its own mean."""

    def centred(self, values: Tensor) -> Tensor:
        if self.parts == 1:
            return values - self.mean(values)
        split, shares = (each.reshape(len(each), self.parts, -1) for each in (values, self.probabilities))
        return (split - (split * shares).sum(2, keepdim=True)).flatten(1)

    def mean(self, values: Tensor) -> Tensor:
        return (values * self.probabilities).sum(1, keepdim=True)

    @abstractmethod
    def weighted_derivatives(self, weights: Tensor) -> Tensor:
        """`sum_c weights_c O_c`."""

    @abstractmethod
    def fitted(self, changes: Tensor, shift: float) -> Tensor:
        """The direction that best gives these centred changes in log psi."""

    @abstractmethod
    def hessian_product(self, direction: Tensor, full: bool) -> Tensor:
        """Without `full`, only the first term: the gradient's derivative with the samples held fixed."""

    @cached_property
    def forces(self) -> Tensor:
        """The weights that make the gradient."""
        return self.centred(self.energies) * (2 * self.probabilities)

    def gradient(self) -> Tensor:
        return self.weighted_derivatives(self.forces)

    def reconfiguration(self, shift: float | None, moments: dict[str, Tensor]) -> Tensor:
        return self.natural_gradient(shift or _SHIFT)

    def natural_gradient(self, shift: float) -> Tensor:
        """`(<dO dO'> + shift)^-1 gradient`."""
        return self.fitted(2 * self.centred(self.energies), shift)


@dataclass(frozen=True)
class RbmSamples(Samples):
    """O is the outer product of spins and features, and is never formed. See `kernels.rbm.reference`."""

    sizes: Tensor
    spins: Tensor
    features: Tensor

    def weighted_derivatives(self, weights: Tensor) -> Tensor:
        return self.backend.rbm.correlate(self.sizes, self.spins, self.features, weights)

    def hessian_product(self, direction: Tensor, full: bool) -> Tensor:
        changes, columns = self.backend.rbm.project(direction, self.sizes, self.spins, self.features)
        if full:
            energies = self.centred(self.energies)
            terms = self.centred(2 * energies * self.centred(changes))
            columns.mul_(energies[:, None]).add_(self.features * terms[:, None])
            weights = (2 * self.probabilities).expand_as(self.energies).contiguous()
        else:
            weights = self.forces
        return self.backend.rbm.correlate(self.sizes, self.spins, columns, weights)

    def fitted(self, changes: Tensor, shift: float) -> Tensor:
        roots = self.probabilities.expand_as(changes).sqrt().contiguous()
        columns = torch.arange(changes.shape[1], device=changes.device) // (changes.shape[1] // self.parts)
        kinds = [(columns == part) * roots for part in range(self.parts)]
        targets = torch.stack([changes * roots, *kinds], 1)
        return self.weighted_derivatives(
            roots * self.backend.sr.solve(self.spins, self.features, roots, targets, shift)
        )

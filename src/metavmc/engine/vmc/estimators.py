"""The energy's gradient and Hessian from samples.

With `O = grad log psi`, E the energy and d for "minus its mean", a diagonal Hamiltonian has

    gradient = 2 <dE dO>        Hessian = 2 <dE grad O> + 4 <dE dO dO'>

No per-sample gradient is ever formed.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from metavmc.engine.kernels.backends import RbmKernels

_SHIFT = 0.1
_GRAM_ENTRIES = 2**17
"""How much of the tasks' Gram matrices is worked on at once; this much stays in the cache."""


@dataclass(frozen=True)
class Samples:
    """States of a batch of tasks, in the shapes of `kernels.rbm_torch`."""

    kernels: RbmKernels
    sizes: Tensor
    spins: Tensor
    features: Tensor
    energies: Tensor
    probabilities: Tensor
    """Each state's share of a mean: equal for Markov chains, and 0 for those that only fill a vector."""

    def centred(self, values: Tensor) -> Tensor:
        return values - (values * self.probabilities).sum(1, keepdim=True)

    def weighted_derivatives(self, weights: Tensor) -> Tensor:
        """`sum_c weights_c O_c`."""
        return self.kernels.correlate(self.sizes, self.spins, self.features, weights)

    @cached_property
    def forces(self) -> Tensor:
        """The weights that make the gradient."""
        return self.centred(self.energies) * (2 * self.probabilities)

    def gradient(self) -> Tensor:
        return self.weighted_derivatives(self.forces)

    def hessian_product(self, direction: Tensor, full: bool) -> Tensor:
        """Without `full`, only the first term: the gradient's derivative with the samples held fixed."""
        input_change = direction.mT @ self.spins
        columns = (1 - self.features.square()) * input_change
        if full:
            log_psi_change = self.centred((self.features * input_change).sum(1))
            terms = self.centred(2 * self.centred(self.energies) * log_psi_change)
            columns = columns * self.centred(self.energies)[:, None] + self.features * terms[:, None]
            weights = (2 * self.probabilities).expand_as(self.energies).contiguous()
        else:
            weights = self.forces
        return self.kernels.correlate(self.sizes, self.spins, columns, weights)

    def reconfiguration(self, shift: float | None, moments: dict[str, Tensor]) -> Tensor:
        return self.natural_gradient(shift or _SHIFT)

    def natural_gradient(self, shift: float) -> Tensor:
        """`(<dO dO'> + shift)^-1 gradient`, solved in the space of the samples."""
        probabilities = self.probabilities.expand_as(self.energies)
        parts = (self.spins, self.features, self.centred(self.energies), probabilities)
        at_once = max(1, _GRAM_ENTRIES // self.energies.shape[1] ** 2)
        chunks = zip(*(torch.split(part, at_once) for part in parts), strict=True)
        weights = [_solve(*chunk, shift=shift) for chunk in chunks]
        return self.weighted_derivatives(torch.cat(weights).to(self.spins.dtype))


def _solve(
    spins: Tensor, features: Tensor, energies: Tensor, probabilities: Tensor, *, shift: float
) -> Tensor:
    """The weights of the natural gradient. An RBM's Gram matrix `O O'` is the product of two small ones."""
    features, probabilities = features.double(), probabilities.double()
    root = probabilities.sqrt()
    gram = (features.mT @ features).mul_(spins.mT @ spins)
    means = (gram * probabilities[:, None]).sum(2)
    means -= (means * probabilities).sum(1, keepdim=True) / 2
    gram.sub_(means[:, None]).sub_(means[:, :, None]).mul_(root[:, None]).mul_(root[:, :, None])
    gram.diagonal(dim1=1, dim2=2).add_(shift)
    factor, failed = torch.linalg.cholesky_ex(gram)
    half = torch.linalg.solve_triangular(factor, (2 * root * energies)[..., None], upper=False)
    weights = root * torch.linalg.solve_triangular(factor.mT, half, upper=True)[..., 0]
    weights -= probabilities * weights.sum(1, keepdim=True)
    return torch.where(failed[:, None] > 0, torch.nan, weights)

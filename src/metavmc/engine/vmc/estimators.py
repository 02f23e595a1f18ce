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

    def natural_gradient(self, shift: float) -> Tensor:
        """`(<dO dO'> + shift)^-1 gradient`, solved in the space of the samples."""
        features, root = self.features.double(), self.probabilities.double().sqrt()
        gram = (self.spins.mT @ self.spins) * (features.mT @ features)
        gram -= (gram * self.probabilities[..., None, :]).sum(2, keepdim=True)
        gram -= (gram * self.probabilities[..., None]).sum(1, keepdim=True)
        gram *= root[..., None] * root[..., None, :]
        gram.diagonal(dim1=1, dim2=2).add_(shift)
        factor, _ = torch.linalg.cholesky_ex(gram)
        solution = torch.cholesky_solve((2 * root * self.centred(self.energies))[..., None], factor)[..., 0]
        weights = root * solution
        weights -= self.probabilities * weights.sum(1, keepdim=True)
        return self.weighted_derivatives(weights.to(self.spins.dtype))

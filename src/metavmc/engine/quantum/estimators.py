"""The gradient, the Hessian and the SR step of a Hamiltonian with elements off the diagonal.

The local energy E now depends on the weights, which adds `2 <dO (grad E)'>` to the Hessian. A complex
sample counts as two real ones (see `kernels.pauli_torch`), each kind with a mean of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from metavmc.engine.kernels.backends import SrKernels
from metavmc.engine.kernels.pauli_torch import embedded, joined
from metavmc.engine.kernels.simd import WIDE
from metavmc.engine.vmc.estimators import Samples
from metavmc.engine.vmc.optimizers import Moments

SHIFT = 1e-3
MOMENTUM = 0.7
RADIUS = 1.5
NORM = 5.0
GAIN = 0.1
BIAS = 0.1
CEILING = 1.0
_NUDGE = 0.01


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
        return (
            torch.nn.functional.pad(values, (1, 0)).gather(1, self.orbits.flatten(1) + 1).view_as(self.orbits)
        )


@dataclass(frozen=True)
class QuantumSamples(Samples):
    parts: int
    solver: SrKernels
    sharing: Sharing
    local_energies: Callable[[Tensor, Tensor], Tensor]
    """Of some spins, after a change to the parameters."""

    def __post_init__(self) -> None:
        biased = self.sharing.biased[:, None]
        self.features.unflatten(1, (self.parts, -1))[:, :, 0] *= biased[:, None]
        self.spins[:, 0] *= biased

    def centred(self, values: Tensor) -> Tensor:
        split, shares = (each.unflatten(1, (self.parts, -1)) for each in (values, self.probabilities))
        return (split - (split * shares).sum(2, keepdim=True)).flatten(1)

    def mean(self, values: Tensor) -> Tensor:
        return (values * self.probabilities).sum(1, keepdim=True)

    def along(self, direction: Tensor) -> Tensor:
        """`dO direction`: the change in each sample's log psi, less its mean."""
        return self.centred(
            self.solver.project(direction.contiguous(), self.sizes, self.spins, self.features)
        )

    def _shared(self, matrices: Tensor) -> Tensor:
        sharing = self.sharing
        if sharing.orbits is None:
            return matrices
        return sharing.spread(sharing.gathered(matrices) * sharing.scales.square())

    def weighted_derivatives(self, weights: Tensor) -> Tensor:
        return self._shared(super().weighted_derivatives(weights))

    def hessian_product(self, direction: Tensor, full: bool) -> Tensor:
        parts, chains = self.parts, self.spins.shape[2] // self.parts
        spins, change = self.spins[:, :, :chains].contiguous(), joined(direction, parts, 2)
        tanh = joined(self.features[:, : change.shape[2]], parts, 2)
        columns = (1 - tanh.square()) * (change.mT @ spins.to(change.dtype))
        columns[:, 0] = 0
        product = self._shared(self.kernels.correlate(self.sizes, self.spins, embedded(columns), self.forces))
        if not full:
            return product
        # The local energies are smooth in the weights, so the tuned kernel also gives their derivative.
        spins = torch.cat([torch.ones_like(spins[:, :1]), spins[:, 1:]], 1)
        width = _NUDGE / direction.abs().sum(1, keepdim=True).amax(2, keepdim=True).clamp(min=1e-20)
        ahead, behind = (self.local_energies(sign * width * direction, spins) for sign in (1, -1))
        weight_change = 2 * self.along(direction)[:, :chains].repeat(1, parts)
        terms = weight_change * self.centred(self.energies) + (ahead - behind) / (2 * width[:, 0])
        return product + self.weighted_derivatives(2 * self.probabilities * self.centred(terms))

    def natural_gradient(self, shift: float) -> Tensor:
        return self.fitted(2 * self.centred(self.energies), shift)

    def fitted(self, changes: Tensor, shift: float) -> Tensor:
        """The direction that best gives these centred changes in log psi, solved in the smaller space."""
        roots, sharing = self.probabilities.sqrt(), self.sharing
        if sharing.orbits is None:
            weights = roots * self.solver.solve(
                self.spins, self.features, roots, self._targets(changes), shift
            )
            return self.weighted_derivatives(weights)
        rows = self.solver.derivatives(sharing.orbits, sharing.padded, self.spins, self.features)
        return sharing.spread(
            sharing.scales * self.dense_fit(rows.mul_(sharing.scales[:, :, None]), changes, shift)
        )

    def _targets(self, changes: Tensor) -> Tensor:
        kinds = torch.eye(self.parts).to(changes).repeat_interleave(changes.shape[1] // self.parts, 1)
        return (
            torch.cat([changes[:, None], kinds.expand(len(changes), -1, -1)], 1)
            * self.probabilities.sqrt()[:, None]
        )

    def dense_fit(self, rows: Tensor, changes: Tensor, shift: float) -> Tensor:
        """The same from the derivatives O (task, parameter, sample)."""
        roots, (tasks, count, columns) = self.probabilities.sqrt(), rows.shape
        split, shares = rows.unflatten(2, (self.parts, -1)), self.probabilities.view(tasks, 1, self.parts, -1)
        split -= (split * shares).sum(3, keepdim=True)
        rows *= roots[:, None]
        if count >= columns:
            ones = rows.new_ones(tasks, 1, columns)
            weights = self.solver.solve(ones, rows, ones[:, 0], (roots * changes)[:, None], shift)
            return (rows * weights[:, None]).sum(2)
        ones, forces = rows.new_ones(tasks, 1, count), (rows * (roots * changes)[:, None]).sum(2)
        return self.solver.solve(ones, rows.mT.contiguous(), ones[:, 0], forces[:, None], shift)

    def reconfiguration(self, shift: float | None, moments: Moments) -> Tensor:
        wanted = 2 * self.centred(self.energies)
        spread = self.mean(wanted.square()).sqrt()
        if "direction" in moments:
            last, gain = moments["direction"], moments["gain"]
            kept = self.along(last)
            agreement = self.mean(wanted * kept) / (spread * self.mean(kept.square()).sqrt()).clamp(min=1e-20)
            gain = (gain * (1 + GAIN * (agreement + BIAS))).clamp(max=CEILING)
            direction = self.fitted(wanted - MOMENTUM * kept, shift or SHIFT) + MOMENTUM * last
        else:
            direction, gain = self.fitted(wanted, shift or SHIFT), torch.ones_like(spread)
        length = direction.square().sum(2).sum(1, keepdim=True).sqrt()
        # A chain that lands next to a node of a complex network can overflow. That step is skipped.
        direction = torch.where(length.isfinite()[:, :, None], direction, 0)
        moments["direction"], moments["gain"] = direction, gain.nan_to_num(0.1)
        factor = torch.minimum(gain, torch.minimum(RADIUS / spread, NORM / length))
        return direction * factor.nan_to_num(0)[:, :, None]

"""The two objectives of a network, as slopes for the optimisers that also adapt wavefunctions."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from metavmc.engine.autoregressive.network import Network
from metavmc.engine.autoregressive.sites import Values, energies_of
from metavmc.engine.kernels.replica_numba import Reals
from metavmc.engine.sampling.systems import System
from metavmc.engine.vmc.adaptation import Adaptation, Measured
from metavmc.engine.vmc.optimizers import Moments
from metavmc.errors import DivergedError, InvalidInputError
from metavmc.spec.optimizers import Adam, Optimizer

WARM_FACTOR = 0.3
"""On the learning rate, for a start that is already near its goal."""


@dataclass(frozen=True)
class Batch:
    """States, with the factors of their `ln g` in the loss. Parameters are one task's: (1, 1, size)."""

    network: Network
    parameters: Tensor
    beta: float
    values: Values
    factors: Reals
    threads: int = 1
    kept: Tensor | None = None
    l2: float = 0.0

    def gradient(self) -> Tensor:
        flat = self.parameters[0, 0]
        gradient = self.network.gradient(flat, self.beta, self.values, self.factors, self.threads, self.kept)
        return (gradient.add_(flat, alpha=2 * self.l2) if self.l2 else gradient)[None, None]

    def reconfiguration(self, shift: float | None, moments: Moments) -> Tensor:
        raise InvalidInputError("optimizer: a sampler's network trains with adam or sgd")

    def hessian_product(self, direction: Tensor, full: bool) -> Tensor:
        """Of the variational loss. `full` adds how the distribution of the draws moves with the weights."""
        leaf, factors = (
            self.parameters[0, 0].clone().requires_grad_(),
            torch.tensor(self.factors, requires_grad=True),
        )
        with torch.enable_grad(), torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            logs = self.network.log_probabilities(leaf, self.beta, self.values)
            (gradient,) = torch.autograd.grad(factors @ logs, leaf, create_graph=True)
            bend, along = torch.autograd.grad(gradient, (leaf, factors), direction[0, 0], retain_graph=True)
            changes = (along - along.mean()) / len(along) + full * factors.detach() * along
            return (bend + torch.autograd.grad(logs, leaf, changes)[0])[None, None]


@dataclass(frozen=True, kw_only=True)
class Drawn(Batch):
    """A network's own draws, whose gradient is that of its variational free energy times beta."""

    q: Reals
    """`beta * energy + ln g`, without the energy's offset."""


def variational(
    system: System,
    network: Network,
    parameters: Tensor,
    beta: float,
    count: int,
    rng: Generator,
    threads: int = 1,
) -> Drawn:
    """Wu, Wang and Zhang, arXiv:1809.10606."""
    values, logs = network.frozen(parameters[0, 0], beta).draw(count, rng, threads)
    q = beta * energies_of(system, values) + logs
    require_finite(q)
    return Drawn(
        network, parameters, beta, values, np.clip(q - q.mean(), -1e15, 1e15) / (count - 1), threads, q=q
    )


def likelihood(
    network: Network,
    parameters: Tensor,
    beta: float,
    values: Values,
    l2: float,
    dropout: float,
    rng: Generator,
    threads: int = 1,
) -> Batch:
    kept = None
    if dropout:
        kept = torch.from_numpy(rng.random((network.n, 1, len(values)), np.float32) >= dropout) / (
            1 - dropout
        )
    return Batch(network, parameters, beta, values, np.full(len(values), -1 / len(values)), threads, kept, l2)


def require_finite(values: Reals) -> None:
    if not np.isfinite(values).all():
        raise DivergedError("the network's weights overflowed; lower its learning_rate")


def annealed(beta: float, step: int, length: float) -> float:
    """`beta (1 - r^step)`, which is within 1% of beta at the step `length`, and beta itself from then on."""
    return beta if step >= length else -beta * math.expm1(-5 * (step + 1) / length)


def cooling_rate(step: int, steps: int, warm: bool = False) -> float:
    """The factor on the learning rate, which falls to zero so that the weights settle.

    For a `warm` start it first rises, since Adam's first steps are full-sized, and would spoil good weights.
    """
    return (1 - step / steps) * (min(1, (step + 1) / (0.2 * steps + 1)) if warm else 1)


def adaptation(
    measure: Callable[[Tensor], Measured],
    parameters: Tensor,
    rate: float | Tensor,
    optimizer: Optimizer | None = None,
) -> Adaptation[Measured]:
    """It changes the flat `parameters` in place."""
    return Adaptation(measure, parameters[None, None], optimizer or Adam(), torch.as_tensor(rate))


def acceptances(q_from: Reals, q_proposed: Reals) -> Reals:
    """For each state, the mean of `min(1, exp(Q(state) - Q(proposal)))` over the proposals."""
    ordered = np.sort(q_proposed)
    tails = np.append(np.logaddexp.accumulate(-ordered[::-1])[::-1], -np.inf)
    lower = ordered.searchsorted(q_from, "right")
    shares: Reals = (lower + np.exp(np.minimum(q_from + tails[lower], 50))) / len(ordered)
    return shares.clip(0, 1)


def expected_acceptance(q: Reals) -> float:
    """Of global moves in equilibrium, by reweighting a network's own draws. It cannot see missed states."""
    weights = np.exp(q.min() - q)
    others = (acceptances(q, q) * len(q) - 1) / (len(q) - 1)
    return float(np.clip(weights @ others / weights.sum(), 0, 1))

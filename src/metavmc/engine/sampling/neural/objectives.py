"""The two objectives of a network, as slopes for the optimisers that also adapt wavefunctions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.networks.autoregressive.network import Network
from metavmc.engine.networks.autoregressive.proposal import Proposal
from metavmc.engine.networks.autoregressive.sites import Values
from metavmc.engine.networks.autoregressive.stream import DeviceStream
from metavmc.engine.vmc.optimizers import Moments
from metavmc.errors import DivergedError, InvalidInputError


@dataclass(frozen=True)
class WeightedStates:
    """States, with the factors of their `ln g` in the loss. Parameters are one task's: (1, 1, size)."""

    network: Network
    parameters: Tensor
    beta: float | Tensor
    values: Values
    factors: Tensor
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
        """The loss's Hessian times a direction. `full` adds how the draws' distribution changes."""
        leaf, factors = (each.clone().requires_grad_() for each in (self.parameters[0, 0], self.factors))
        with torch.enable_grad(), torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            logs = self.network.log_probabilities(leaf, self.beta, self.values)
            (gradient,) = torch.autograd.grad(factors @ logs, leaf, create_graph=True)
            bend, along = torch.autograd.grad(gradient, (leaf, factors), direction[0, 0], retain_graph=True)
            changes = (along - along.mean()) / len(along) + full * factors.detach() * along
            return (bend + torch.autograd.grad(logs, leaf, changes)[0])[None, None]


@dataclass(frozen=True, kw_only=True)
class Drawn(WeightedStates):
    """A network's own draws, whose gradient is that of its variational free energy times beta."""

    q: Tensor
    """`beta * energy + ln g`, without the energy's offset."""


def variational(
    network: Network,
    parameters: Tensor,
    beta: float | Tensor,
    count: int,
    stream: DeviceStream,
    threads: int = 1,
) -> Drawn:
    """Wu, Wang and Zhang, arXiv:1809.10606."""
    values, logs = Proposal(network, parameters[0, 0], beta).draw(count, stream, threads)
    q = beta * network.sites.energies(values) + logs
    factors = (q - q.mean()).clamp_(-1e15, 1e15).div_(count - 1)
    return Drawn(network, parameters, beta, values, factors, threads, q=q)


def likelihood(
    network: Network,
    parameters: Tensor,
    beta: float,
    values: Values,
    l2: float,
    dropout: float,
    stream: DeviceStream,
    threads: int = 1,
) -> WeightedStates:
    kept, count = None, len(values)
    if dropout:
        kept = (stream.uniforms(network.n * count) >= dropout).view(network.n, 1, count) / (1 - dropout)
    return WeightedStates(
        network, parameters, beta, values, parameters.new_full((count,), -1 / count), threads, kept, l2
    )


def finite(results: Tensor) -> Reals:
    """A network's results on the host. An overflow in any earlier step shows in them."""
    on_host = results.cpu()
    if not on_host.isfinite().all():
        raise DivergedError("the network's weights overflowed; lower its learning_rate")
    return on_host.numpy()

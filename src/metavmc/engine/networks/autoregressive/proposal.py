"""A network with fixed weights, as a distribution to draw from and to score with."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from metavmc.engine.kernels.autoregressive.layers import Draw
from metavmc.engine.networks.autoregressive.network import Network
from metavmc.engine.networks.autoregressive.sites import Values
from metavmc.engine.networks.autoregressive.stream import DeviceStream


class Proposal:
    """Log-probabilities are float64, and leave out the boundary. Nothing here waits for the device."""

    def __init__(self, network: Network, parameters: Tensor, beta: float | Tensor) -> None:
        self.network, self.sites = network, network.sites
        self._layers = network.layers(network.weights(parameters.detach(), beta))
        self._kernel: Draw[Any] = getattr(network.kernels, network.kernel)

    def draw(self, count: int, stream: DeviceStream, threads: int = 1) -> tuple[Values, Tensor]:
        """States of a network without a boundary, and their log-probabilities."""
        values = torch.zeros((count, self.network.n), dtype=torch.int8, device=self.network.device)
        return values, self.redraw(values, 0, stream, threads)

    def score(self, values: Values, threads: int = 1) -> Tensor:
        relative, unused = self.network.relative(values).contiguous(), DeviceStream(self.sites.backend, 0)
        return self._run(relative, len(values), unused, threads).add_(self.network.log_first)

    def redraw(self, values: Values, kept: int, stream: DeviceStream, threads: int = 1) -> Tensor:
        """Draw all but the first `kept` states anew, in place and given their boundaries. Score them all."""
        network, offered = self.network, values[kept:]
        if not self.sites.symmetric:
            return self._run(values, kept, stream, threads)
        if not self.sites.given:
            offered[:, 0] = stream.uniforms(offered.shape[0]).mul_(network.states)
        relative = network.relative(values)
        logs, shifts = self._run(relative, kept, stream, threads), offered[:, :1]
        offered.copy_(
            network.shifted(relative[kept:], shifts if network.states == 2 else network.states - shifts)
        )
        return logs.add_(network.log_first)

    def _run(self, values: Values, kept: int, stream: DeviceStream, threads: int) -> Tensor:
        network, size = self.network, self.network.draw_batch
        kernel: Callable[..., Tensor] = partial(self._kernel, self._layers, network.channels)
        if values.shape[0] <= size and not network.site_cost:
            return kernel(values, network.first, kept, stream.next_key())
        pieces = [
            (
                values[start : start + size],
                network.first,
                min(size, max(0, kept - start)),
                stream.next_key().clone(),
            )
            for start in range(0, len(values), size)
        ]
        return torch.cat(list(network.map(lambda piece: kernel(*piece), pieces, threads)))


Proposals = Sequence[Proposal]
"""One network for all variables, or one for each block."""


def negative_log_likelihood(proposals: Proposals, values: Values, threads: int = 1) -> Tensor:
    """`-ln g`, added over the blocks, of states shaped (..., variable)."""
    flat = values.flatten(0, -2)
    total = flat.new_zeros(len(flat), dtype=torch.float64)
    for proposal in proposals:
        total -= proposal.score(flat.index_select(1, proposal.sites.rows - 1), threads)
    return total.view(values.shape[:-1])

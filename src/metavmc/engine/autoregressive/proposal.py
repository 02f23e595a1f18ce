"""A network with fixed weights, as a distribution to draw from and to score with."""

from collections.abc import Sequence

import torch
from torch import Tensor

from metavmc.engine.autoregressive.network import Network
from metavmc.engine.autoregressive.sites import Values
from metavmc.engine.autoregressive.stream import Stream


class Proposal:
    """Log-probabilities are float64, and leave out the boundary. Nothing here waits for the device."""

    def __init__(self, network: Network, parameters: Tensor, beta: float | Tensor) -> None:
        self.network, self.sites = network, network.sites
        self._layers = network.layers(network.weights(parameters.detach(), beta))
        self._kernel = getattr(network.kernels, network.kernel)

    def draw(self, count: int, stream: Stream, threads: int = 1) -> tuple[Values, Tensor]:
        """States of a network without a boundary, and their log-probabilities."""
        values = torch.zeros((count, self.network.n), dtype=torch.int8, device=self.network.device)
        return values, self.redraw(values, 0, stream, threads)

    def score(self, values: Values, threads: int = 1) -> Tensor:
        return self.redraw(values.contiguous(), len(values), Stream(self.sites.backend, 0), threads)

    def redraw(self, values: Values, kept: int, stream: Stream, threads: int = 1) -> Tensor:
        """Draw all but the first `kept` states anew, in place and given their boundaries. Score them all."""
        network, drawn = self.network, len(values) - kept
        if drawn and network.first > self.sites.given:
            values[kept:, 0] = stream.integers(network.states, drawn)
        relative, size = network.relative(values), network.draw_batch

        def run(piece: tuple[int, Tensor]) -> Tensor:
            start, key = piece
            own, scored = relative[start : start + size], min(size, max(0, kept - start))
            logs: Tensor = self._kernel(self._layers, network.channels, own, network.first, scored, key)
            return logs

        pieces = [(start, stream.next_key().clone()) for start in range(0, len(values), size)]
        logs = torch.cat(list(network.map(run, pieces, threads)))
        if drawn and self.sites.symmetric:
            turns = values[kept:, :1]
            values[kept:] = network.turned(
                relative[kept:], turns if network.states == 2 else network.states - turns
            )
        return logs.add_(network.log_first)


Proposals = Sequence[Proposal]
"""One network for all variables, or one for each block."""


def negative_log_likelihood(proposals: Proposals, values: Values, threads: int = 1) -> Tensor:
    """`-ln g`, added over the blocks, of states shaped (..., variable)."""
    flat = values.flatten(0, -2)
    total = flat.new_zeros(len(flat), dtype=torch.float64)
    for proposal in proposals:
        total -= proposal.score(flat.index_select(1, proposal.sites.rows - 1), threads)
    return total.view(values.shape[:-1])

"""Masked linear layers (Germain et al., MADE): shallow, deep, or with one weight for all colours."""

from functools import cached_property
from itertools import pairwise

import torch
from numpy.random import Generator
from torch import Tensor

from metavmc.engine.kernels.autoregressive.layers import Masked
from metavmc.engine.networks.autoregressive.network import Network, Weights, WeightSpec
from metavmc.engine.networks.autoregressive.sites import Sites


class Made(Network):
    """At depth 1, `z_i = b_i + sum_{j<i} W_ij x_j`. Deeper, each site has `width` channels of PReLU."""

    kernel, default_width = "masked", 4

    @cached_property
    def _widths(self) -> list[int]:
        return [self.channels, *[self.width] * (self.depth - 1), self.channels]

    def _weight_specs(self) -> dict[str, WeightSpec]:
        self.rate = min(0.05, (0.3 if self.depth == 1 else 0.05) / self.n**0.5)
        self._sizes = [self.n**2 * inputs * outputs for inputs, outputs in pairwise(self._widths)]
        return {
            "weights": WeightSpec(
                (sum(self._sizes),), 0.0 if self.depth == 1 else (self.n * self.width) ** -0.5
            ),
            "biases": WeightSpec((self.n * sum(self._widths[1:]),)),
            "slopes": WeightSpec((self.n * sum(self._widths[1:-1]),), mean=0.5),
        }

    @property
    def floats(self) -> int:
        return 2 * self.n * (2 * self.channels + sum(self._widths[1:-1]))

    @property
    def products(self) -> float:
        return sum(self._sizes) * self.channels / self._widths[0]

    @cached_property
    def _mask(self) -> Tensor:
        layers = [
            torch.ones(self.n, self.n, device=self.device)
            .tril(0 if layer else -1)[:, None, :, None]
            .expand(-1, outputs, -1, inputs)
            for layer, (inputs, outputs) in enumerate(pairwise(self._widths))
        ]
        return torch.cat([layer.flatten() for layer in layers])

    def initial(self, rng: Generator) -> Tensor:
        parameters = super().initial(rng)
        parameters[: len(self._mask)] *= self._mask
        return parameters

    def logits(self, weights: Weights, inputs: Tensor) -> Tensor:
        units = [self.n * width for width in self._widths[1:]]
        matrices, biases = (
            (weights["weights"] * self._mask).split_with_sizes(self._sizes),
            weights["biases"].split_with_sizes(units),
        )
        signal = inputs.view(self.n * self._widths[0], -1)
        for layer, count in enumerate(units):
            if layer:
                slopes = weights["slopes"].split_with_sizes(units[:-1])[layer - 1]
                signal = torch.prelu(signal[None], slopes)[0]
            signal = torch.addmm(biases[layer][:, None], matrices[layer].view(count, -1), signal)
        return signal.view(inputs.shape)

    def layers(self, weights: Weights) -> Masked:
        return Masked(tuple(self._widths), weights["weights"], weights["biases"], weights["slopes"])


class Shared(Made):
    """`z_i(a) = sum_{j<i} W_ij [s_j = a]`, which no relabelling changes. A bias cancels among colours."""

    @cached_property
    def _widths(self) -> list[int]:
        return [1, 1]

    def __init__(self, sites: Sites, depth: int | None = None, width: int | None = None) -> None:
        super().__init__(sites, depth, width)
        if sites.colors:  # Few of the inputs are set, and the weights on those must grow large.
            self.rate, self.fit_factor = 0.04, 3.0

"""A causal transformer. Drawing caches the keys and values of the earlier sites."""

import torch
from torch import Tensor

from metavmc.engine.kernels.autoregressive.layers import Attention
from metavmc.engine.kernels.autoregressive.reference import attend
from metavmc.engine.networks.autoregressive.network import Network, Weights, WeightSpec


class Transformer(Network):
    kernel, default_depth, default_width = "attention", 2, 16
    site_cost = 80_000

    def _weight_specs(self) -> dict[str, WeightSpec]:
        depth, width = self.depth, self.width
        self._heads = width // 8 if width % 8 == 0 else 1
        return {
            "embedding": WeightSpec((self.channels, width), 1.0),
            "positions": WeightSpec((self.n, width), 1.0),
            "attention": WeightSpec((depth, width, 3 * width), width**-0.5),
            "merge": WeightSpec((depth, width, width), 0.5 * width**-0.5),
            "up": WeightSpec((depth, width, 4 * width), width**-0.5),
            "biases": WeightSpec((depth, 4 * width)),
            "down": WeightSpec((depth, 4 * width, width), 0.25 * width**-0.5),
            "readout": WeightSpec((width, self.channels)),
            "offsets": WeightSpec((self.channels,)),
        }

    @property
    def floats(self) -> int:
        return self.n * self.depth * (20 * self.width + self._heads * self.n)

    @property
    def products(self) -> float:
        return self.n * self.depth * self.width * (12 * self.width + 2 * self.n)

    def logits(self, weights: Weights, inputs: Tensor) -> Tensor:
        shifted = torch.cat([torch.zeros_like(inputs[:1]), inputs[:-1]])
        tokens = shifted.permute(2, 0, 1) @ weights["embedding"] + weights["positions"]
        return attend(self.layers(weights), tokens)

    def layers(self, weights: Weights) -> Attention:
        return Attention(self._heads, *(weights[name] for name in self.weight_specs))

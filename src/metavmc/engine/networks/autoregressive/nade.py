"""NADE (Uria et al., arXiv:1605.02226): `z_i = b_i + V_i sigmoid(u + sum_{j<i} W_j x_j)`."""

from torch import Tensor

from metavmc.engine.kernels.autoregressive.layers import RunningSum
from metavmc.engine.networks.autoregressive.network import Network, Weights, WeightSpec, exclusive_cumsum


class Nade(Network):
    kernel, default_width = "running_sum", 64

    def _weight_specs(self) -> dict[str, WeightSpec]:
        return {
            "inward": WeightSpec((self.n, self.width, self.channels), self.n**-0.5),
            "start": WeightSpec((self.width, 1)),
            "outward": WeightSpec((self.n, self.channels, self.width)),
            "biases": WeightSpec((self.n, self.channels, 1)),
        }

    @property
    def floats(self) -> int:
        return 4 * self.n * (self.width + self.channels)

    @property
    def products(self) -> float:
        return self.size + 20 * self.n * self.width  # A sigmoid costs as much as some twenty.

    def logits(self, weights: Weights, inputs: Tensor) -> Tensor:
        hidden = (weights["start"] + exclusive_cumsum(weights["inward"] @ inputs)).sigmoid_()
        biases = weights["biases"] - 0.5 * weights["outward"].sum(2, keepdim=True)
        return biases.baddbmm(weights["outward"], hidden)

    def layers(self, weights: Weights) -> RunningSum:
        return RunningSum(*(weights[name] for name in self.weight_specs))

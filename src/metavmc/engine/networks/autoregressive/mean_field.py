"""The forms that the Curie-Weiss and SK models give their own conditionals (Biazzo, arXiv:2302.08347)."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.kernels.autoregressive.layers import NestedSigmoids, Table
from metavmc.engine.kernels.autoregressive.reference import pair_terms
from metavmc.engine.networks.autoregressive.network import Network, Weights, WeightSpec, exclusive_cumsum


class CurieWeissNetwork(Network):
    """Exact where all pairs have one coupling and all spins one field; else it uses their means."""

    kernel = "table"

    def _weight_specs(self) -> dict[str, WeightSpec]:
        return {}

    @property
    def floats(self) -> int:
        return self.n * (4 + self.n // 64)

    def logits(self, weights: Weights, inputs: Tensor) -> Tensor:
        return self.layers(weights).logits.gather(1, exclusive_cumsum((inputs[:, 0] < 0).float()).long())[
            :, None
        ]

    def layers(self, weights: Weights) -> Table:
        n, table = self.n, np.zeros((self.n, self.n), np.float32)
        coupling, totals = self.sites.couplings.sum() / max(1, n * (n - 1)), n - 2.0 * np.arange(n + 1)
        log_sums = -float(weights["beta"]) * (coupling * totals**2 / 2 + self.sites.fields.mean() * totals)
        for site in reversed(range(n)):
            table[site, : site + 1] = log_sums[:-1] - log_sums[1:]
            log_sums = np.logaddexp(log_sums[:-1], log_sums[1:])
        return Table(self.sites.tensor(table))


class SkNetwork(Network):
    """`z_i = b_i + a_i xi_ii`, plus two chains of `depth` nested ln sigmoids of `xi_il` for each later site.

    Depth 1 is the replica-symmetric form, and depth 2 has one step of replica symmetry breaking.
    """

    kernel, default_depth, rate = "nested_sigmoids", 2, 0.03

    def _weight_specs(self) -> dict[str, WeightSpec]:
        pairs, spread = self.n * (self.n - 1) // 2, 1 / self.n
        return {
            "own": WeightSpec((self.n, 1), spread, -2.0),
            "biases": WeightSpec((self.n, 1)),
            "slopes": WeightSpec((self.depth, 2, pairs, 1), spread, 1.0),
            "shifts": WeightSpec((self.depth, 2, pairs, 1), spread),
            "readout": WeightSpec((2, pairs, 1), spread / 10),
        }

    @property
    def floats(self) -> int:
        return self.n**2 * (2 + 4 * self.depth)

    @property
    def products(self) -> float:
        return 40 * self.n**2 * self.depth  # A ln sigmoid costs as much as some forty.

    @cached_property
    def _problem(self) -> tuple[Tensor, Tensor, Tensor]:
        sites = self.sites
        pairs = sites.tensor(np.triu_indices(self.n, 1), torch.long)
        return sites.tensor(sites.forward.toarray()), sites.tensor(sites.fields[:, None]), pairs

    def logits(self, weights: Weights, inputs: Tensor) -> Tensor:
        layers, (rows, cols) = self.layers(weights), self._problem[2]
        local = layers.fields + exclusive_cumsum(layers.couplings[..., None] * inputs)
        own = layers.biases + layers.own * local.diagonal().T
        return own.index_add(0, rows, pair_terms(layers, local[rows, cols], slice(None)))[:, None]

    def layers(self, weights: Weights) -> NestedSigmoids:
        couplings, fields = (weights["beta"].float() * part for part in self._problem[:2])
        own, biases, slopes, shifts, readout = (weights[name] for name in self.weight_specs)
        return NestedSigmoids(couplings, fields, own, biases, slopes, shifts, readout / self.n**0.5)

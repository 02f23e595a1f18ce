"""The forms that the Curie-Weiss and SK models give their own conditionals (Biazzo, arXiv:2302.08347)."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from metavmc.engine.autoregressive.network import Part, Stepwise, Weights
from metavmc.engine.autoregressive.stepwise import before


class CurieWeiss(Stepwise):
    """Exact where all pairs have one coupling and all spins one field; else it uses their means."""

    _last: tuple[float, Tensor] | None = None

    def _parts(self) -> dict[str, Part]:
        return {}

    @property
    def floats(self) -> int:
        return self.n * (4 + self.n // 64)

    def _table(self, beta: float) -> Tensor:
        """The logit by site, and by the number of earlier spins that are down."""
        if self._last and self._last[0] == beta:
            return self._last[1]
        n, table = self.n, torch.zeros(self.n, self.n)
        coupling = self.sites.couplings.sum() / max(1, n * (n - 1))
        totals = n - 2 * torch.arange(n + 1, dtype=torch.float64)
        log_sums = -beta * (coupling * totals**2 / 2 + self.sites.fields.mean() * totals)
        for site in reversed(range(n)):
            table[site, : site + 1] = log_sums[:-1] - log_sums[1:]
            log_sums = torch.logaddexp(log_sums[:-1], log_sums[1:])
        self._last = beta, table
        return table

    def logits(self, weights: Weights, inputs: Tensor) -> Tensor:
        return self._table(float(weights["beta"])).gather(1, before((inputs[:, 0] < 0).long()))[:, None]

    def conditionals(self, weights: Weights, inputs: Tensor) -> Iterator[Tensor]:
        downs = torch.zeros_like(inputs[0], dtype=torch.long)
        for site, row in enumerate(self._table(float(weights["beta"]))):
            yield row[downs]
            downs += inputs[site] < 0


class SherringtonKirkpatrick(Stepwise):
    """`z_i = b_i + a_i xi_ii`, plus two chains of `depth` nested ln sigmoids of `xi_il` for each later site.

    Depth 1 is the replica-symmetric form, and depth 2 has one step of replica symmetry breaking.
    """

    default_depth, rate = 2, 0.03

    def _parts(self) -> dict[str, Part]:
        pairs, spread = self.n * (self.n - 1) // 2, 1 / self.n
        return {
            "own": Part((self.n, 1), spread, -2.0),
            "biases": Part((self.n, 1)),
            "slopes": Part((self.depth, 2, pairs, 1), spread, 1.0),
            "shifts": Part((self.depth, 2, pairs, 1), spread),
            "readout": Part((2, pairs, 1), spread / 10),
        }

    @property
    def floats(self) -> int:
        return self.n**2 * (2 + 4 * self.depth)

    @cached_property
    def _couplings(self) -> tuple[Tensor, Tensor]:
        sites = self.sites
        return torch.tensor(sites.forward.toarray()).float(), torch.tensor(sites.fields).float()[:, None]

    def _later(self, weights: Weights, fields: Tensor, pairs: slice) -> Tensor:
        signal = torch.stack([fields, -fields])
        for slope, shift in zip(weights["slopes"][:, :, pairs], weights["shifts"][:, :, pairs], strict=True):
            signal = logsigmoid(torch.addcmul(shift, slope, signal))
        return (weights["readout"][:, pairs] * signal).sum(0).div(self.n**0.5)

    def logits(self, weights: Weights, inputs: Tensor) -> Tensor:
        couplings, fields = self._couplings
        local = float(weights["beta"]) * (fields + before(couplings[..., None] * inputs))
        rows, cols = torch.triu_indices(self.n, self.n, 1)
        own = weights["biases"] + weights["own"] * local.diagonal().T
        return own.index_add(0, rows, self._later(weights, local[rows, cols], slice(None)))[:, None]

    def conditionals(self, weights: Weights, inputs: Tensor) -> Iterator[Tensor]:
        couplings, fields = (float(weights["beta"]) * part for part in self._couplings)
        local, pair = fields.repeat(1, inputs.shape[2]), 0
        for site in range(self.n):
            later = self._later(weights, local[site + 1 :], slice(pair, pair := pair + self.n - 1 - site))
            yield weights["biases"][site] + weights["own"][site] * local[site] + later.sum(0, keepdim=True)
            local.addr_(couplings[site], inputs[site, 0])

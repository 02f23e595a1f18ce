"""TwoBo (Biazzo, Wu and Carleo, arXiv:2402.16579): the couplings themselves are the first layer.

`xi_il = h_l + sum_{j<i} J_jl s_j` is all that the sites before i tell the later ones. So the exact logit is
`-2 beta xi_ii` plus a function of `xi_il` at the frontier. That function is learned: affine at depth 1, and
with a hidden layer at depth 2. Colours apply it to the conflicts that each colour would have.
"""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.autoregressive.network import Kernel, Network, Part, Weights
from metavmc.engine.autoregressive.sites import Sites
from metavmc.engine.kernels.autoregressive_torch import SiteNetworks


class Frontier(NamedTuple):
    watched: Tensor
    """Shaped (site, slot): the later sites that an earlier one touches. Spare slots name the site itself."""
    scales: Tensor
    """What brings each watched field to a unit size, and 0 for a spare slot."""
    earlier: Tensor
    """Shaped (site, term): each site's earlier neighbours, after a first term that stands for its field."""
    terms: Tensor
    """The field and those couplings. `xi` is a running sum over the terms."""
    places: Tensor
    """Where, among those running sums, each watched field is."""


class TwoBo(Network):
    default_depth, default_width = 2, 4
    rate = 0.03

    def __init__(self, sites: Sites, depth: int | None = None, width: int | None = None) -> None:
        super().__init__(sites, depth, width)
        if not sites.colors:  # The kernel holds only one site's activations.
            self.piece = max(self.piece, 128)

    def _parts(self) -> dict[str, Part]:
        self.reach, self.hidden = max(1, self.sites.frontier), self.width * (self.depth - 1)
        self._terms = 1 + int(np.bincount(self.sites.forward.indices, minlength=1).max())
        return {
            "direct": Part((self.n, 1, self.reach)),
            "inner": Part((self.n, self.hidden, self.reach), 0.5 * self.reach**-0.5),
            "biases": Part((self.n, 1 + self.hidden)),
            "readout": Part((self.n, self.hidden)),
        }

    @property
    def floats(self) -> int:
        return self.n * self.channels * (self.reach + 3 * self.hidden + self._terms + 4)

    @property
    def products(self) -> float:
        return self.size * self.channels

    @cached_property
    def frontier(self) -> Frontier:
        sites, n = self.sites, self.n
        columns = sites.forward.tocsc().sorted_indices()
        earlier, terms = np.full((n, self._terms), n), np.zeros((n, self._terms))
        terms[:, 0] = sites.fields
        watched = np.tile(np.arange(n)[:, None], self.reach)
        counts, filled = np.zeros_like(watched), np.zeros(n, np.intp)
        for site in range(n):
            own = slice(*columns.indptr[site : site + 2])
            slots = slice(1, 1 + own.stop - own.start)
            earlier[site, slots], terms[site, slots] = columns.indices[own], columns.data[own]
            watchers = np.arange(sites.touched[site] + 1, site)
            watched[watchers, filled[watchers]] = site
            counts[watchers, filled[watchers]] = columns.indices[own].searchsorted(watchers)
            filled[watchers] += 1
        sizes = np.sqrt(np.square(terms).cumsum(1))[watched, counts]
        scales = np.where(counts > 0, 1 / np.maximum(sizes, 1e-6), 0)
        return Frontier(
            torch.tensor(watched, dtype=torch.int32),
            torch.tensor(scales, dtype=torch.float32),
            torch.tensor(earlier),
            torch.tensor(terms, dtype=torch.float32),
            torch.tensor(watched * self._terms + counts),
        )

    def _layer(self, weights: Weights) -> tuple[Tensor, float]:
        """The weights on the unscaled fields, and the factor on a site's own."""
        matrix = torch.cat([weights["direct"], weights["inner"]], 1) * self.frontier.scales[:, None]
        return matrix, float(weights["beta"]) * (-1 if self.sites.colors else -2)

    def logits(self, weights: Weights, inputs: Tensor) -> Tensor:
        frontier, flat, (matrix, gain) = self.frontier, inputs.flatten(1), self._layer(weights)
        padded = torch.cat([flat, torch.ones_like(flat[:1])])
        running = padded.index_select(0, frontier.earlier.flatten()).view(self.n, self._terms, -1)
        running *= frontier.terms[..., None]
        for term in range(1, self._terms):  # Several times as fast as cumsum along this axis.
            running[:, term] += running[:, term - 1]
        seen = running.flatten(0, 1).index_select(0, frontier.places.flatten()).view(self.n, self.reach, -1)
        direct, inner = torch.baddbmm(weights["biases"][..., None], matrix, seen).split_with_sizes(
            [1, self.hidden], 1
        )
        if self.hidden:
            direct = torch.baddbmm(direct, weights["readout"][:, None], inner.tanh())
        return direct[:, 0].add(running[:, -1], alpha=gain).view(inputs.shape)

    @cached_property
    def _graph(self) -> list[Tensor]:
        forward = self.sites.forward
        indices = [torch.tensor(array, dtype=torch.int32) for array in (forward.indptr, forward.indices)]
        return indices + [
            torch.tensor(array, dtype=torch.float32) for array in (forward.data, self.sites.fields)
        ]

    def _arguments(self, weights: Weights) -> SiteNetworks:
        matrix, gain = self._layer(weights)
        starts, later, couplings, fields = self._graph
        layers = matrix, weights["biases"], weights["readout"]
        return SiteNetworks(starts, later, couplings, fields, self.frontier.watched, *layers, gain)

    def kernel(self, weights: Weights) -> Kernel:
        return partial(self.kernels.frontier, self._arguments(weights))

    def _gradient(
        self, parameters: Tensor, beta: float, inputs: Tensor, factors: Tensor, kept: Tensor | None
    ) -> Tensor:
        if self.sites.colors or kept is not None:
            return super()._gradient(parameters, beta, inputs, factors, kept)
        arguments = self._arguments(self.weights(parameters, beta))
        matrix, biases, readout = self.kernels.frontier_gradient(
            arguments, inputs[:, 0], factors, self._first
        )
        matrix *= self.frontier.scales[:, None]
        return torch.cat([part.flatten() for part in (matrix[:, :1], matrix[:, 1:], biases, readout)])

    def step_cost(self, batch: int) -> float:
        return (
            super().step_cost(batch)
            if self.sites.colors
            else 3 * self.draw_cost(batch) + 200_000 + 5 * self.size
        )

"""TwoBo (Biazzo, Wu and Carleo, arXiv:2402.16579): the couplings themselves are the first layer.

`xi_il = h_l + sum_{j<i} J_jl s_j` is all that the sites before i tell the later ones. So the exact logit is
`-2 beta xi_ii` plus a function of `xi_il` at the frontier. That function is learned: affine at depth 1, and
with a hidden layer at depth 2. Colours apply it to the conflicts that each colour would have.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.kernels.autoregressive.layers import SiteNetworks
from metavmc.engine.networks.autoregressive.network import Network, Weights, WeightSpec
from metavmc.engine.networks.autoregressive.sites import Sites


class Frontier(NamedTuple):
    watched: Tensor
    """Shaped (site, slot): the later sites that an earlier one touches. Spare slots name the site itself."""
    scales: Tensor
    """What brings each watched field to a unit size, and 0 for a spare slot."""
    terms: Tensor
    """For each site in turn, its field and then its couplings to earlier sites. `xi` is their running sum."""
    sources: Tensor
    """The site whose input multiplies each term, or n for a field."""
    openings: Tensor
    """For each term, the first of its site."""
    places: Tensor
    """The last term of each watched field, and then of each site's own."""


class TwoBo(Network):
    kernel, default_depth, default_width = "frontier", 2, 4
    rate = 0.03

    def __init__(self, sites: Sites, depth: int | None = None, width: int | None = None) -> None:
        super().__init__(sites, depth, width)
        self._gradient_kernel = None if sites.colors else sites.backend.frontier_gradient
        if self._gradient_kernel:  # It holds only one site's activations.
            self.gradient_batch = max(self.gradient_batch, 128)

    def _weight_specs(self) -> dict[str, WeightSpec]:
        self.reach, self.hidden = max(1, self.sites.frontier), self.width * (self.depth - 1)
        return {
            "direct": WeightSpec((self.n, 1, self.reach)),
            "inner": WeightSpec((self.n, self.hidden, self.reach), 0.5 * self.reach**-0.5),
            "biases": WeightSpec((self.n, 1 + self.hidden)),
            "readout": WeightSpec((self.n, self.hidden)),
        }

    @property
    def floats(self) -> int:
        return self.channels * (self.n * (self.reach + 3 * self.hidden + 6) + 2 * self.sites.forward.nnz)

    @property
    def products(self) -> float:
        return self.size * self.channels

    @cached_property
    def frontier(self) -> Frontier:
        sites, n = self.sites, self.n
        columns = sites.forward.tocsc().sorted_indices()
        openings = columns.indptr + np.arange(n + 1)
        watched = np.tile(np.arange(n)[:, None], self.reach)
        places, scales, filled = openings[watched], np.zeros(watched.shape), np.zeros(n, np.intp)
        for site in np.flatnonzero(sites.touched + 1 < np.arange(n)):
            own, watchers = slice(*columns.indptr[site : site + 2]), np.arange(sites.touched[site] + 1, site)
            last, slots = columns.indices[own].searchsorted(watchers) - 1, (watchers, filled[watchers])
            sizes = np.sqrt(sites.fields[site] ** 2 + np.square(columns.data[own]).cumsum())[last]
            watched[slots], places[slots], scales[slots] = (
                site,
                openings[site] + 1 + last,
                1 / sizes.clip(1e-6),
            )
            filled[watchers] += 1
        return Frontier(
            sites.tensor(watched, torch.int32),
            sites.tensor(scales),
            sites.tensor(np.insert(columns.data, columns.indptr[:-1], sites.fields)),
            sites.tensor(np.insert(columns.indices, columns.indptr[:-1], n), torch.long),
            sites.tensor(openings[:-1].repeat(np.diff(openings)), torch.long),
            sites.tensor(np.append(places, openings[1:] - 1), torch.long),
        )

    @cached_property
    def _graph(self) -> list[Tensor]:
        sites, forward = self.sites, self.sites.forward
        indices = [sites.tensor(array, torch.int32) for array in (forward.indptr, forward.indices)]
        return [*indices, sites.tensor(forward.data), sites.tensor(sites.fields)]

    def layers(self, weights: Weights) -> SiteNetworks:
        starts, later, couplings, fields = self._graph
        matrix = torch.cat([weights["direct"], weights["inner"]], 1) * self.frontier.scales[:, None]
        own = matrix, weights["biases"], weights["readout"]
        gain = weights["beta"].float() * (-1 if self.sites.colors else -2)
        return SiteNetworks(starts, later, couplings, fields, self.frontier.watched, *own, gain[None])

    def _fields(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """`xi` at each site's frontier (site, slot, input), and at the site itself."""
        frontier, flat = self.frontier, inputs.flatten(1)
        terms = torch.cat([flat, torch.ones_like(flat[:1])]).index_select(0, frontier.sources)
        terms *= frontier.terms[:, None]
        # One sum runs through all sites, in float64 so that its differences lose nothing.
        through = torch.nn.functional.pad(terms.T, (1, 0)).cumsum(1, dtype=torch.float64)
        running = (through[:, 1:] - through.gather(1, frontier.openings.expand(len(through), -1))).float()
        fields = running.T.contiguous().index_select(0, frontier.places)
        return fields[: -self.n].view(self.n, self.reach, -1), fields[-self.n :]

    def logits(self, weights: Weights, inputs: Tensor) -> Tensor:
        layers, (seen, own) = self.layers(weights), self._fields(inputs)
        sums = torch.baddbmm(layers.biases[..., None], layers.weights, seen)
        direct, inner = sums.split_with_sizes([1, self.hidden], 1)
        if self.hidden:
            direct = torch.baddbmm(direct, layers.readout[:, None], inner.tanh())
        return direct[:, 0].addcmul(own, layers.gain).view(inputs.shape)

    def _gradient(
        self, parameters: Tensor, beta: float | Tensor, inputs: Tensor, factors: Tensor, kept: Tensor | None
    ) -> Tensor:
        if not self._gradient_kernel or kept is not None:
            return super()._gradient(parameters, beta, inputs, factors, kept)
        layers = self.layers(self.weights(parameters, beta))
        matrix, biases, readout = self._gradient_kernel(layers, inputs[:, 0], factors, self.first)
        matrix *= self.frontier.scales[:, None]
        return torch.cat([part.flatten() for part in (matrix[:, :1], matrix[:, 1:], biases, readout)])

    def step_cost(self, batch: int) -> float:
        if self._gradient_kernel:
            return 3 * self.draw_cost(batch) + 200_000 + 5 * self.size
        return super().step_cost(batch)

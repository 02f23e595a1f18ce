"""A graph network: rounds of `v <- relu(U v + V m + b)`, with `m` the weighted mean of `v` over neighbours.

Sites from i on are unset when `z_i` is read from `v_i`. Only sites that can still reach i are updated.
"""

from functools import cached_property

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from metavmc.engine.kernels.autoregressive.layers import GraphRounds
from metavmc.engine.kernels.autoregressive.reference import graph_logits
from metavmc.engine.networks.autoregressive.network import Network, Weights, WeightSpec


class Gade(Network):
    kernel, default_depth, default_width = "graph_rounds", 2, 16
    site_cost = 80_000

    def _weight_specs(self) -> dict[str, WeightSpec]:
        width = self.width
        return {
            "embedding": WeightSpec((self.channels + 3, width), 1.0),
            "own": WeightSpec((self.depth, width, width), width**-0.5),
            "others": WeightSpec((self.depth, width, width), width**-0.5),
            "biases": WeightSpec((self.depth, width)),
            "readout": WeightSpec((self.channels, width)),
            "offsets": WeightSpec((self.channels, 1)),
        }

    @cached_property
    def _balls(self) -> list["scipy.sparse.csr_array[np.bool_]"]:
        """Row i of each holds the sites within so many steps of site i, from `depth` down to 0."""
        balls = [scipy.sparse.eye_array(self.n, dtype=np.bool_, format="csr")]
        step = self.sites.couplings.astype(np.bool_) + balls[0]
        for _ in range(self.depth):
            self.require_memory(40 * min(self.n**2, int(np.diff(step.indptr)[balls[0].indices].sum())))
            balls.insert(0, balls[0] @ step)
        return balls

    @cached_property
    def _most(self) -> tuple[int, ...]:
        return tuple(int(np.diff(ball.indptr).max()) for ball in self._balls)

    @property
    def floats(self) -> int:
        return self.n * (self._most[0] + 4 * sum(self._most[1:])) * (self.width + self.channels)

    @property
    def products(self) -> float:
        return self.n * sum(self._most[1:]) * self.width * (self._most[0] + 2 * self.width)

    @cached_property
    def _graph(self) -> tuple[Tensor, Tensor, tuple[int, ...], Tensor, Tensor]:
        sites, n, (reach, rows) = self.sites, self.n, self._most[:2]
        self.require_memory(64 * n * rows * reach)
        balls = [ball.astype(np.int8) for ball in self._balls]
        nearness = sum(balls[1:], balls[0]).sorted_indices()
        pairs = nearness.tocoo()
        owners, members = pairs.row.astype(np.int64), pairs.col
        slots = np.lexsort((-pairs.data, owners)).argsort() - nearness.indptr[owners]
        near, means = np.tile(np.arange(n)[:, None], reach), np.zeros((n, rows, reach), np.float32)
        near[owners, slots] = members
        updated = np.flatnonzero(pairs.data > 1)
        edges = sites.couplings[members[updated]].tocoo()
        heads = updated[edges.row]
        tails = (owners * n + members).searchsorted(owners[heads] * n + edges.col)
        means[owners[heads], slots[heads], slots[tails]] = edges.data / np.bincount(edges.row)[edges.row]
        counts = np.stack([np.diff(ball.indptr) for ball in self._balls], 1)
        indices = sites.tensor(near, torch.int32), sites.tensor(counts, torch.int32)
        return *indices, self._most, sites.tensor(means), sites.tensor(sites.fields)

    def logits(self, weights: Weights, inputs: Tensor) -> Tensor:
        return graph_logits(self.layers(weights), inputs, slice(None))

    def layers(self, weights: Weights) -> GraphRounds:
        return GraphRounds(*self._graph, *(weights[name] for name in self.weight_specs))

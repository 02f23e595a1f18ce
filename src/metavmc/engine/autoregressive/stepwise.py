"""Networks with hidden state: NADE, a graph network and a causal transformer."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from metavmc.engine.autoregressive.network import Part, Stepwise, Weights


def before(terms: Tensor) -> Tensor:
    """For each site, the sum of the terms of the sites before it."""
    return torch.cat([torch.zeros_like(terms[:1]), terms[:-1].cumsum(0)])


class Nade(Stepwise):
    """Uria et al., arXiv:1605.02226: `z_i = b_i + V_i sigmoid(u + sum_{j<i} W_j x_j)`."""

    default_width = 64

    def _parts(self) -> dict[str, Part]:
        return {
            "inward": Part((self.n, self.width, self.channels), self.n**-0.5),
            "start": Part((self.width, 1)),
            "outward": Part((self.n, self.channels, self.width)),
            "biases": Part((self.n, self.channels, 1)),
        }

    @property
    def floats(self) -> int:
        return 4 * self.n * (self.width + self.channels)

    def logits(self, weights: Weights, inputs: Tensor) -> Tensor:
        hidden = (weights["start"] + before(weights["inward"] @ inputs)).sigmoid()
        return weights["biases"] + weights["outward"] @ (hidden - 0.5)

    def conditionals(self, weights: Weights, inputs: Tensor) -> Iterator[Tensor]:
        sums = weights["start"].repeat(1, inputs.shape[2])
        for site in range(self.n):
            yield torch.addmm(weights["biases"][site], weights["outward"][site], sums.sigmoid() - 0.5)
            sums.addmm_(weights["inward"][site], inputs[site])


class Gade(Stepwise):
    """Rounds of `v <- relu(U v + V m + b)`, where `m` is the coupling-weighted mean of `v` over neighbours.

    Sites from i on are unset when `z_i` is read from `v_i`. Only sites that can still reach i are updated.
    """

    default_depth, default_width = 2, 16

    def _parts(self) -> dict[str, Part]:
        width = self.width
        return {
            "embedding": Part((self.channels + 2, width), 1.0),
            "unset": Part((width,), 1.0),
            "own": Part((self.depth, width, width), width**-0.5),
            "others": Part((self.depth, width, width), width**-0.5),
            "biases": Part((self.depth, width)),
            "readout": Part((self.channels, width)),
            "offsets": Part((self.channels, 1)),
        }

    @cached_property
    def _ball(self) -> int:
        """About how many sites one conditional reads."""
        return int(min(self.n, (1 + self.sites.couplings.nnz / self.n) ** self.depth))

    @property
    def floats(self) -> int:
        return 3 * self.n * self._ball * self.width

    @property
    def products(self) -> float:
        return self.floats * self.width

    @cached_property
    def _balls(self) -> list[tuple[Tensor, list[Tensor]]]:
        """For each site, those within `depth` steps, nearest first, and each round's matrix of means."""
        couplings, balls = self.sites.couplings, []
        for site in range(self.n):
            near, means = np.array([site]), list[Tensor]()
            for _ in range(self.depth):
                rows = couplings[near]
                near = np.append(near, np.setdiff1d(rows.indices, near))
                matrix = rows[:, near].toarray() / np.maximum(1, np.diff(rows.indptr))[:, None]
                means.insert(0, torch.tensor(matrix, dtype=torch.float32))
            balls.append((torch.tensor(near), means))
        return balls

    def conditionals(self, weights: Weights, inputs: Tensor) -> Iterator[Tensor]:
        values, marks = weights["embedding"].split_with_sizes([self.channels, 2])
        blank = weights["unset"] + torch.tensor(self.sites.fields).float()[:, None, None] * marks[1]
        rounds = list(zip(weights["own"], weights["others"], weights["biases"], strict=True))
        for site, (near, means) in enumerate(self._balls):
            signal = blank[near] + (near < site)[:, None, None] * (inputs[near].mT @ values + marks[0])
            for mean, (own, others, bias) in zip(means, rounds, strict=True):
                message = (mean @ signal.flatten(1)).view(len(mean), -1, self.width)
                signal = (signal[: len(mean)] @ own + message @ others + bias).relu()
            yield weights["readout"] @ signal[0].T + weights["offsets"]

    def logits(self, weights: Weights, inputs: Tensor) -> Tensor:
        return torch.stack(list(self.conditionals(weights, inputs)))


class Transformer(Stepwise):
    """Pre-norm blocks of causal attention. Token i is site i - 1, and drawing caches keys and values."""

    default_depth, default_width = 2, 16

    def _parts(self) -> dict[str, Part]:
        depth, width = self.depth, self.width
        self._heads = width // 8 if width % 8 == 0 else 1
        return {
            "embedding": Part((self.channels, width), 1.0),
            "positions": Part((self.n, width), 1.0),
            "attention": Part((depth, width, 3 * width), width**-0.5),
            "merge": Part((depth, width, width), 0.5 * width**-0.5),
            "up": Part((depth, width, 4 * width), width**-0.5),
            "biases": Part((depth, 4 * width)),
            "down": Part((depth, 4 * width, width), 0.25 * width**-0.5),
            "readout": Part((width, self.channels)),
            "offsets": Part((self.channels,)),
        }

    @property
    def floats(self) -> int:
        return self.n * self.depth * (20 * self.width + self._heads * self.n)

    @property
    def products(self) -> float:
        return self.n * self.depth * self.width * (12 * self.width + 2 * self.n)

    def _read(self, weights: Weights, tokens: Tensor, cache: Tensor | None = None) -> Tensor:
        """The logits of tokens (state, position, channel). With a cache, they are its last position."""
        for block in range(self.depth):
            mixed = functional.layer_norm(tokens, [self.width]) @ weights["attention"][block]
            mixed = torch.unflatten(mixed, 2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
            queries, (keys, values) = mixed[0], mixed[1:]
            if cache is not None:
                cache[block, ..., -1:, :] = mixed[1:]
                keys, values = cache[block]
            attended = functional.scaled_dot_product_attention(queries, keys, values, is_causal=cache is None)
            tokens = tokens + attended.transpose(1, 2).flatten(2) @ weights["merge"][block]
            wide = (
                functional.layer_norm(tokens, [self.width]) @ weights["up"][block] + weights["biases"][block]
            )
            tokens = tokens + wide.relu() @ weights["down"][block]
        return (tokens @ weights["readout"] + weights["offsets"]).permute(1, 2, 0)

    def logits(self, weights: Weights, inputs: Tensor) -> Tensor:
        shifted = torch.cat([torch.zeros_like(inputs[:1]), inputs[:-1]])
        return self._read(weights, shifted.permute(2, 0, 1) @ weights["embedding"] + weights["positions"])

    def conditionals(self, weights: Weights, inputs: Tensor) -> Iterator[Tensor]:
        cache = inputs.new_zeros(
            self.depth, 2, inputs.shape[2], self._heads, self.n, self.width // self._heads
        )
        previous = torch.zeros_like(inputs[0])
        for site in range(self.n):
            token = previous.T @ weights["embedding"] + weights["positions"][site]
            yield self._read(weights, token[:, None], cache[..., : site + 1, :])[0]
            previous = inputs[site]

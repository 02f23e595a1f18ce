"""The deep network's weights, and the tensors in which it reads Hamiltonians."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from metavmc.spec.deep import deep_shapes

KNEE = 1.5
"""The activation is 0 below minus this, and the identity above it."""


class Form(NamedTuple):
    width: int
    depth: int
    """The rounds of message passing."""
    parts: int

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return deep_shapes(self.width, self.parts, self.depth)

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @property
    def head_gain(self) -> float:
        """On the head, which all sites pull the same way. Without it, SR's steps suit no other part."""
        return 2 / self.width

    @property
    def last_layer(self) -> slice:
        return slice(self.size - self.parts * (self.width + 1) * self.width, self.size)


class Graphs(NamedTuple):
    """Every tensor begins with the axes (problem, site), and is padded with zeros. Sites count from 0."""

    sites: Tensor
    """Features that spin flip leaves alone. The first is 1, and 0 for a site that only pads."""
    fields: Tensor
    """Features that multiply the site's own spin, PAIR_FEATURES of them."""
    partners: Tensor
    """The int32 sites whose spins the first layer reads."""
    pairs: Tensor
    """(..., partner, feature). Both sites of a pair must give it the same features."""
    neighbours: Tensor
    """The int32 sites that send messages to this one."""
    links: Tensor
    """(..., neighbour, feature)."""
    visible: Tensor
    """Fixed visible biases: the real and the imaginary part."""
    reach: Tensor
    """(..., 1 + depth, word): the sites that a flip changes in each layer, as the bits of int64 words."""

    @classmethod
    def stacked(cls, graphs: Sequence[Graphs]) -> Graphs:
        return cls(*(padded(tensors) for tensors in zip(*graphs, strict=True)))

    def to(self, device: torch.device) -> Graphs:
        return Graphs(*(tensor.to(device) for tensor in self))


def padded(tensors: Sequence[Tensor]) -> Tensor:
    """Joined along the first axis, with zeros at the ends of the others."""
    shape = [max(sizes) for sizes in zip(*(tensor.shape[1:] for tensor in tensors), strict=True)]
    grown = []
    for tensor in tensors:
        ends = [side for full, own in zip(shape, tensor.shape[1:], strict=True) for side in (full - own, 0)]
        grown.append(torch.nn.functional.pad(tensor, ends[::-1]) if any(ends) else tensor)
    return torch.cat(grown)

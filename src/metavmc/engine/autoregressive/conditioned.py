"""A learned map from a spin problem to its TwoBo weights, for any size and graph.

One set of weights cannot suit a glass: flipping a spin and its couplings gives an equally likely problem,
whose weights have other signs. The map keeps that symmetry by its form. Each site sends signals along the
couplings among the later sites, never straight back. Signals only pass through odd functions, and are gated
by what no flip changes. What arrives at a watched site becomes the weights on its field.
"""

import math

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from metavmc.engine.autoregressive.network import Network, Part, Weights, drawn_parts, named_parts
from metavmc.engine.autoregressive.twobo import TwoBo
from metavmc.errors import InvalidInputError

_CHANNELS, _ROUNDS, _FEATURES, _GATE = 4, 7, 4, 16
_SIGNALS = 2**22
"""Held at once, unless gradients are taken."""


def _parts(hidden: int) -> dict[str, Part]:
    inputs = _FEATURES + _CHANNELS
    return {
        "sharpness": Part((_CHANNELS,), 0.4),
        "gate_in": Part((inputs, _GATE), inputs**-0.5),
        "gate_bias": Part((_GATE,), 0.3),
        "gate_out": Part((_GATE, _CHANNELS), 0.05),
        "mixing": Part((_CHANNELS, _CHANNELS), 0.05),
        "direct": Part((_GATE + 1, _CHANNELS, 1)),
        "inner": Part((_GATE + 1, _CHANNELS, hidden), 0.15),
        "readout": Part((hidden,)),
    }


def first_map(network: Network, rng: Generator) -> Tensor:
    """An untrained map, whose network has the same conditionals as a new one."""
    assert isinstance(network, TwoBo)
    return drawn_parts(_parts(network.hidden), rng)


def _watched_weights(weights: Weights, network: TwoBo, beta: float, sources: Tensor) -> Tensor:
    """Shaped (source, slot, unit)."""
    sites, pairs = network.sites, network.sites.forward.tocoo()
    tails, heads = (
        torch.tensor(np.append(*ends)).long() for ends in ((pairs.row, pairs.col), (pairs.col, pairs.row))
    )
    scale = min(beta * sites.unit, 1e6)
    couplings = torch.tensor(-scale * np.tile(pairs.data, 2)).float()[:, None, None]
    fields = torch.tensor(scale * sites.fields).float()[:, None, None]
    # Tensors are shaped (edge or site, source, channel).
    known = (tails[:, None] < sources)[..., None]
    squares = torch.cat([couplings.tanh().square(), couplings.square()], 2)
    features = torch.zeros(sites.n, len(sources), _FEATURES)
    features.index_add_(0, heads, torch.cat([squares * known, squares * ~known], 2))
    features[..., :2] += torch.cat([fields.tanh().square(), fields.square()], 2)
    features = features.log1p()
    passing = (couplings * weights["sharpness"].exp()).tanh() * (heads[:, None] > sources)[..., None]
    seeds = 2.0 * (torch.arange(sites.n)[:, None] == sources)[..., None].expand(-1, -1, _CHANNELS)
    mixing = torch.eye(_CHANNELS) + weights["mixing"]

    def sensed(arrived: Tensor, features: Tensor) -> Tensor:
        inputs = torch.cat([features, arrived.square().log1p()], 2)
        return (inputs @ weights["gate_in"] + weights["gate_bias"]).relu()

    arrived, signals = seeds, torch.zeros_like(passing)
    for _ in range(_ROUNDS):
        gates = 2 * (sensed(arrived, features) @ weights["gate_out"]).sigmoid()
        onward = (arrived.index_select(0, tails) - signals.roll(len(pairs.data), 0)) @ mixing
        signals = passing * (onward * gates.index_select(0, tails)).tanh()
        arrived = seeds.index_add(0, heads, signals)
    watched = network.frontier.watched[sources].long(), torch.arange(len(sources))[:, None]
    gates = sensed(arrived[watched], features[watched])
    gates = torch.cat([gates, torch.ones_like(gates[..., :1])], 2)
    products = (gates[..., None] * arrived[watched][:, :, None]).flatten(2)
    units = products @ torch.cat([weights["direct"] / 4, weights["inner"]], 2).flatten(0, 1)
    return units * -network.frontier.scales[sources, :, None].sign()


def conditioned_parameters(learned: Tensor, network: Network, beta: float) -> Tensor:
    """The network's flat parameters, differentiable in the map's."""
    parts = _parts(network.hidden) if isinstance(network, TwoBo) else {}
    if not isinstance(network, TwoBo) or len(learned) != sum(
        math.prod(part.shape) for part in parts.values()
    ):
        raise InvalidInputError("initialization: its weights are not those of a map to a twobo network")
    weights, together = (
        named_parts(parts, learned),
        _SIGNALS // (_GATE * (network.sites.couplings.nnz + network.n)) + 1,
    )
    units = torch.cat(
        [_watched_weights(weights, network, beta, own) for own in torch.arange(network.n).split(together)]
    ).mT
    own = {
        "direct": units[:, :1],
        "inner": units[:, 1:],
        "biases": torch.zeros(network.parts["biases"].shape),
        "readout": weights["readout"].expand(network.n, -1),
    }
    return torch.cat([own[name].flatten() for name in network.parts])

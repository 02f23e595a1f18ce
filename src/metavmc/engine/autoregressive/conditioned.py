"""A learned map from a spin problem to its TwoBo weights, for any size and graph.

One set of weights cannot suit a glass: flipping a spin and its couplings gives an equally likely problem,
whose weights have other signs. The map keeps that symmetry by its form. For each bond from a site to a later
one, signals spread from the later end through the sites still to come, never straight back. They pass only
through odd functions, and are gated by what no flip changes. What arrives at the watched sites becomes the
weights of the hidden units that stand for that bond.
"""

import math

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from metavmc.engine.autoregressive.network import Network, Part, Weights, drawn_parts, named_parts
from metavmc.engine.autoregressive.twobo import TwoBo
from metavmc.engine.memory import require_memory
from metavmc.errors import InvalidInputError, TooLargeError

_CHANNELS, _ROUNDS, _FEATURES, _GATE = 8, 8, 5, 24
_MOST_BONDS = 4096
_SIGNALS = 2**22
"""Held at once on a CPU, unless gradients are taken."""


def _parts(hidden: int) -> dict[str, Part]:
    inputs, outputs = _FEATURES + _CHANNELS, 1 + hidden
    return {
        "sharpness": Part((_CHANNELS,), 0.4),
        "gate_in": Part((2, inputs, _GATE), inputs**-0.5),
        "gate_bias": Part((2, _GATE), 0.3),
        "gate_out": Part((_GATE, _CHANNELS), 0.05),
        "mixing": Part((_CHANNELS, _CHANNELS), 0.05),
        "projection": Part((_CHANNELS, outputs), 0.1, 0.2),
        "gated_projection": Part((_GATE * _CHANNELS, outputs), 0.05),
        "strength_in": Part((2 + outputs, _GATE), 0.5),
        "strength_bias": Part((_GATE,), 0.3, 0.3),
        "strength_out": Part((_GATE, outputs)),
    }


def first_map(network: Network, rng: Generator) -> Tensor:
    """An untrained map, whose network has the same conditionals as a new one."""
    assert isinstance(network, TwoBo)
    return drawn_parts(_parts(network.hidden), rng).to(network.device)


def _responses(
    weights: Weights, network: TwoBo, scale: float, owners: Tensor, ends: Tensor, bonds: Tensor
) -> Tensor:
    """For the bonds from `owners` to `ends`, weights shaped (bond, slot, output) on the owners' fields."""
    sites, device, pairs = network.sites, network.device, network.sites.forward.tocoo()
    tails, heads = (
        sites.tensor(np.append(*both), torch.long)
        for both in ((pairs.row, pairs.col), (pairs.col, pairs.row))
    )
    couplings = sites.tensor(-scale * np.tile(pairs.data, 2))[:, None, None]
    fields = sites.tensor(scale * sites.fields)[:, None, None]
    # Tensors are shaped (edge or site, bond, channel).
    squares = torch.cat([couplings.tanh().square(), couplings.square()], 2)
    sides = [squares * side[..., None] for side in (tails[:, None] < owners, tails[:, None] > owners)]
    sums = bonds.new_zeros(sites.n, len(owners), 4).index_add_(0, heads, torch.cat(sides, 2))
    sums[..., :2] += torch.cat([fields.tanh().square(), fields.square()], 2)
    features = torch.cat([sums, bonds.square()[:, None].expand(sites.n, -1, -1)], 2).log1p()
    passing = (couplings * weights["sharpness"].exp()).tanh() * (heads[:, None] > owners)[..., None]
    seeds = (
        (torch.arange(sites.n, device=device)[:, None] == ends)[..., None].expand(-1, -1, _CHANNELS).float()
    )
    mixing = torch.eye(_CHANNELS, device=device) + weights["mixing"]

    def sensed(arrived: Tensor, features: Tensor, layer: int) -> Tensor:
        inputs = torch.cat([features, (4 * arrived.square()).log1p()], 2)
        return (inputs @ weights["gate_in"][layer] + weights["gate_bias"][layer]).relu()

    arrived, signals = seeds, torch.zeros_like(passing)
    for _ in range(_ROUNDS):
        gates = 2 * (sensed(arrived, features, 0) @ weights["gate_out"]).sigmoid()
        onward = (arrived.index_select(0, tails) - signals.roll(len(pairs.data), 0)) @ mixing
        signals = passing * (onward * gates.index_select(0, tails)).tanh()
        arrived = seeds.index_add(0, heads, signals)
    watched = network.frontier.watched[owners].long(), torch.arange(len(owners), device=device)[:, None]
    gates, sizes = sensed(arrived[watched], features[watched], 1), sums[watched][..., 1:2].sqrt()
    sized = arrived[watched] * torch.cat([sizes.tanh(), sizes.asinh()], 2).repeat(1, 1, _CHANNELS // 2)
    gated = (gates[..., None] * sized[:, :, None]).flatten(2) @ weights["gated_projection"] / 4
    return (sized @ weights["projection"] + gated) * -network.frontier.scales[owners, :, None].sign()


def conditioned_parameters(learned: Tensor, network: Network, beta: float) -> Tensor:
    """The network's flat parameters, differentiable in the map's."""
    parts = _parts(network.hidden) if isinstance(network, TwoBo) else {}
    if not isinstance(network, TwoBo) or len(learned) != sum(
        math.prod(part.shape) for part in parts.values()
    ):
        raise InvalidInputError("initialization: its weights are not those of a map to a twobo network")
    sites, weights, pairs = network.sites, named_parts(parts, learned), network.sites.forward.tocoo()
    if pairs.nnz > _MOST_BONDS:
        raise TooLargeError(
            f"a learned map takes at most {_MOST_BONDS:,} couplings, as its work is their square"
        )
    require_memory(
        learned.requires_grad * 6000 * pairs.nnz**2,
        "train on smaller problems; the map serves any size",
        network.device,
    )
    if not pairs.nnz:
        return learned.new_zeros(network.size) + 0 * learned.sum()
    scale, order = min(beta * sites.unit, 1e6), np.lexsort((-np.abs(pairs.data), pairs.row))
    owners, ends = (sites.tensor(each[order], torch.long) for each in (pairs.row, pairs.col))
    bonds = sites.tensor(-scale * pairs.data[order])
    signals = _SIGNALS if network.on_host else sites.backend.wave_bytes // 64
    together = signals // (_GATE * (2 * pairs.nnz + sites.n)) + 1
    pieces = zip(*(torch.split(each, together) for each in (owners, ends, bonds)), strict=True)
    responses = torch.cat([_responses(weights, network, scale, *piece) for piece in pieces])
    sizes = torch.cat(
        [bonds[:, None].square(), bonds[:, None].tanh().square(), responses.square().sum(1)], 1
    ).log1p()
    gates = (sizes @ weights["strength_in"] + weights["strength_bias"]).relu()
    strengths = bonds.tanh()[:, None] * (gates @ weights["strength_out"]) / 2
    # A site's hidden units take its bonds in turn, strongest first. Each further turn takes another output.
    starts = sites.tensor(sites.forward.indptr, torch.long)[:, None]
    degrees, units = starts.diff(dim=0), torch.arange(network.hidden, device=network.device)
    chosen = (starts[:-1] + units % degrees.clamp(1)).clamp(max=len(bonds) - 1)
    outputs = 1 + units // degrees.clamp(1)
    own = {
        "direct": bonds.new_zeros(sites.n, network.reach).index_add(
            0, owners, strengths[:, :1] * responses[..., 0]
        ),
        "inner": responses[chosen, :, outputs] * (degrees > 0)[..., None],
        "biases": bonds.new_zeros(network.parts["biases"].shape),
        "readout": strengths[chosen, outputs] * (degrees > 0),
    }
    return torch.cat([own[name].flatten() for name in network.parts])


def rate_factors(network: Network, parameters: Tensor) -> Tensor:
    """On each mapped parameter's learning rate. Where the map finds no influence, steps only add noise."""
    weights = named_parts(network.parts, parameters)
    paths = torch.cat([weights["direct"], weights["inner"] * weights["readout"][..., None]], 1)
    scales = (paths.square().sum(1, keepdim=True).sqrt() + 0.01).clamp(max=0.5).sqrt()
    own = {
        "direct": 0.5 * scales,
        "inner": scales * torch.where(weights["readout"].abs() < 0.25, 3.0, 1.3)[..., None],
        "biases": scales.new_full((), 0.05),
        "readout": scales.new_full((), 0.7),
    }
    return torch.cat([own[name].expand(part.shape).flatten() for name, part in network.parts.items()])

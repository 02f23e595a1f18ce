"""A learned map from a spin problem to its TwoBo weights, for any size and graph.

One set of weights cannot suit a glass: flipping a spin and its couplings gives an equally likely problem,
whose weights have other signs. The map keeps that symmetry by its form. For each bond from a site to a later
one, signals spread from the later end through the sites still to come, never straight back. They pass only
through odd functions, and are gated by what no flip changes. What arrives at the watched sites becomes the
weights of the hidden units that stand for that bond.
"""

import math
from itertools import pairwise, starmap
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.networks.autoregressive.network import (
    Network,
    Weights,
    WeightSpec,
    named_weights,
    random_weights,
)
from metavmc.engine.networks.autoregressive.sites import Sites
from metavmc.engine.networks.autoregressive.twobo import TwoBo
from metavmc.engine.runtime.memory import require_memory
from metavmc.errors import InvalidInputError, TooLargeError

_CHANNELS, _ROUNDS, _FEATURES, _GATE = 8, 8, 5, 24
_MOST_SIGNALS = 2**25
_SIGNALS = 2**16
"""The most signals that a CPU holds at once, unless gradients are taken."""

Indices = NDArray[np.signedinteger[Any]]
Reached: TypeAlias = "scipy.sparse.csr_array[np.bool_]"


def _weight_specs(hidden: int) -> dict[str, WeightSpec]:
    inputs, outputs = _FEATURES + _CHANNELS, 1 + hidden
    return {
        "sharpness": WeightSpec((_CHANNELS,), 0.4),
        "gate_in": WeightSpec((2, inputs, _GATE), inputs**-0.5),
        "gate_bias": WeightSpec((2, _GATE), 0.3),
        "gate_out": WeightSpec((_GATE, _CHANNELS), 0.05),
        "mixing": WeightSpec((_CHANNELS, _CHANNELS), 0.05),
        "projection": WeightSpec((_CHANNELS, outputs), 0.1, 0.2),
        "gated_projection": WeightSpec((_GATE * _CHANNELS, outputs), 0.05),
        "strength_in": WeightSpec((2 + outputs, _GATE), 0.5),
        "strength_bias": WeightSpec((_GATE,), 0.3, 0.3),
        "strength_out": WeightSpec((_GATE, outputs)),
    }


def first_map(network: Network, rng: Generator) -> Tensor:
    """An untrained map, whose network has the same conditionals as a new one."""
    assert isinstance(network, TwoBo)
    return random_weights(_weight_specs(network.hidden), rng).to(network.device)


def _reached(sites: Sites, owners: Indices, ends: Indices) -> Reached:
    """For each bond, the sites at which its signals can arrive. On a lattice these are a few dozen."""
    shape, degrees = (len(ends), sites.n), np.diff(sites.couplings.indptr)
    reached = scipy.sparse.csr_array((np.ones(len(ends), np.bool_), (np.arange(len(ends)), ends)), shape)
    step = sites.couplings.astype(np.bool_) + scipy.sparse.eye_array(sites.n, dtype=np.bool_)
    for _ in range(_ROUNDS):
        if degrees[reached.indices].sum() > _MOST_SIGNALS:
            raise TooLargeError(
                "this graph is too large and too well connected for a learned map; use initialization random"
            )
        reached = reached @ step
        reached.data = reached.indices > owners.repeat(np.diff(reached.indptr))
        reached.eliminate_zeros()
    return reached.sorted_indices()


def _surroundings(sites: Sites, scale: float, members: Indices, owners: Indices) -> Reals:
    """Each member's sums of `tanh(J)^2` and `J^2`: to sites before its owner, with its field, and after."""
    edges, fields = sites.couplings[members].tocoo(), scale * sites.fields[members]
    squares = np.square([np.tanh(scale * edges.data), scale * edges.data])
    sides = edges.col < owners[edges.row], edges.col > owners[edges.row]
    sums = np.stack([np.bincount(edges.row, side * own, len(members)) for side in sides for own in squares])
    sums[:2] += np.square([np.tanh(fields), fields])
    return np.asarray(sums.T, np.float64)


def _responses(
    weights: Weights,
    network: TwoBo,
    scale: float,
    owners: Indices,
    bonds: Tensor,
    ends: Indices,
    reached: Reached,
) -> Tensor:
    """For the bonds from `owners` to `ends`, weights shaped (bond, slot, output) on the owners' fields.

    A node is a bond with a site that it reaches. All bonds' nodes form one graph, in which signals spread.
    """
    sites, nodes = network.sites, reached.tocoo()
    keys = nodes.row.astype(np.int64) * sites.n + nodes.col

    def find(bond: Indices, site: Indices) -> tuple[Indices, NDArray[np.bool_]]:
        wanted = bond.astype(np.int64) * sites.n + site
        places = keys.searchsorted(wanted).clip(max=len(keys) - 1)
        return places, keys[places] == wanted

    edges = sites.forward[nodes.col].tocoo()
    later, inside = find(nodes.row[edges.row], edges.col)
    pair = edges.row[inside], later[inside]
    tails, heads = (sites.tensor(np.append(*both), torch.long) for both in (pair, pair[::-1]))
    couplings = sites.tensor(-scale * np.tile(edges.data[inside], 2))[:, None]
    sums = sites.tensor(_surroundings(sites, scale, nodes.col, owners[nodes.row]))
    features = torch.cat([sums, bonds[sites.tensor(nodes.row, torch.long), None].square()], 1).log1p()
    passing = (couplings * weights["sharpness"].exp()).tanh()
    seeds = sites.tensor(nodes.col == ends[nodes.row])[:, None].expand(-1, _CHANNELS)
    mixing = torch.eye(_CHANNELS, device=network.device) + weights["mixing"]

    def sensed(arrived: Tensor, features: Tensor, layer: int) -> Tensor:
        inputs = torch.cat([features, (4 * arrived.square()).log1p()], -1)
        return (inputs @ weights["gate_in"][layer] + weights["gate_bias"][layer]).relu()

    arrived, signals = seeds, torch.zeros_like(passing)
    for _ in range(_ROUNDS):
        gates = 2 * (sensed(arrived, features, 0) @ weights["gate_out"]).sigmoid()
        onward = (arrived.index_select(0, tails) - signals.roll(len(signals) // 2, 0)) @ mixing
        signals = passing * (onward * gates.index_select(0, tails)).tanh()
        arrived = seeds.index_add(0, heads, signals)
    watched_sites = network.frontier.watched[sites.tensor(owners, torch.long)].cpu().numpy()
    places, found = find(np.arange(len(owners))[:, None], watched_sites)
    watched = sites.tensor(places, torch.long)
    gates, sizes = sensed(arrived[watched], features[watched], 1), sums[watched][..., 1:2].sqrt()
    sized = arrived[watched] * torch.cat([sizes.tanh(), sizes.asinh()], 2).repeat(1, 1, _CHANNELS // 2)
    gated = (gates[..., None] * sized[:, :, None]).flatten(2) @ weights["gated_projection"] / 4
    return (sized @ weights["projection"] + gated) * -sites.tensor(found)[..., None]


def conditioned_parameters(learned: Tensor, network: Network, beta: float) -> Tensor:
    """The network's flat parameters, differentiable in the map's."""
    specs = _weight_specs(network.hidden) if isinstance(network, TwoBo) else {}
    if not isinstance(network, TwoBo) or len(learned) != sum(
        math.prod(spec.shape) for spec in specs.values()
    ):
        raise InvalidInputError("initialization: its weights are not those of a map to a twobo network")
    sites, weights, pairs = network.sites, named_weights(specs, learned), network.sites.forward.tocoo()
    if not pairs.nnz:
        return learned.new_zeros(network.size) + 0 * learned.sum()
    scale, order = min(beta * sites.unit, 1e6), np.lexsort((-np.abs(pairs.data), pairs.row))
    owners, ends, bonds = pairs.row[order], pairs.col[order], sites.tensor(-scale * pairs.data[order])
    reached = _reached(sites, owners, ends)
    signals = reached @ (1 + np.diff(sites.couplings.indptr)) + network.reach
    advice = "train on smaller problems; the map serves any size"
    require_memory(learned.requires_grad * 3000 * int(signals.sum()), advice, network.device)
    together = _SIGNALS if network.on_host else sites.backend.batch_bytes // 1024
    cuts = [0, *(1 + np.flatnonzero(np.diff(signals.cumsum() // max(1, together)))), len(owners)]
    responses = torch.cat(
        [
            _responses(weights, network, scale, owners[own], bonds[own], ends[own], reached[own])
            for own in starmap(slice, pairwise(cuts))
        ]
    )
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
            0, sites.tensor(owners, torch.long), strengths[:, :1] * responses[..., 0]
        ),
        "inner": responses[chosen, :, outputs] * (degrees > 0)[..., None],
        "biases": bonds.new_zeros(network.weight_specs["biases"].shape),
        "readout": strengths[chosen, outputs] * (degrees > 0),
    }
    return torch.cat([own[name].flatten() for name in network.weight_specs])


def rate_factors(network: Network, parameters: Tensor) -> Tensor:
    """Factors on each parameter's learning rate. Where the map finds no influence, steps only add noise."""
    weights = named_weights(network.weight_specs, parameters)
    paths = torch.cat([weights["direct"], weights["inner"] * weights["readout"][..., None]], 1)
    scales = (paths.square().sum(1, keepdim=True).sqrt() + 0.01).clamp(max=0.5).sqrt()
    own = {
        "direct": 0.5 * scales,
        "inner": scales * torch.where(weights["readout"].abs() < 0.25, 3.0, 1.3)[..., None],
        "biases": scales.new_full((), 0.05),
        "readout": scales.new_full((), 0.7),
    }
    return torch.cat([own[name].expand(spec.shape).flatten() for name, spec in network.weight_specs.items()])

"""The reference for autoregressive drawing, in plain torch. See `layers` for the arguments."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from metavmc.engine.kernels.autoregressive.layers import (
    Attention,
    Draw,
    GraphRounds,
    Layers,
    Masked,
    NestedSigmoids,
    RunningSum,
    SiteNetworks,
    Table,
)
from metavmc.engine.kernels.streams import random_bits, substream


def uniforms(key: Tensor, count: int) -> Tensor:
    """Float64 numbers strictly between 0 and 1."""
    bits: Tensor = substream(key, torch.arange(count, device=key.device))
    return ((bits & (2**52 - 1)).double() + 0.5) * 2.0**-52


def encode(values: Tensor, channels: int) -> Tensor:
    """Values (..., state) as float32 inputs (..., channel, state): the spin, or one-hot."""
    if channels == 1:
        return values.float().mul_(-2).add_(1).unsqueeze(-2)
    colors = torch.arange(channels, dtype=torch.int8, device=values.device)
    return (values.unsqueeze(-2) == colors[:, None]).float()


def log_conditionals(logits: Tensor) -> Tensor:
    """From logits (..., channel, state) to the log-probability of each value."""
    if logits.shape[-2] == 1:
        return functional.logsigmoid(torch.cat([logits, -logits], -2))
    return logits.log_softmax(-2)


def _site_by_site(
    conditionals: Callable[[Layers, Tensor], Iterator[Tensor]],
) -> Draw[Layers]:
    """A kernel from a generator of each site's logits. A site's inputs are set before it goes on."""

    @torch.no_grad()
    def kernel(
        network: Layers, channels: int, values: Tensor, first: int, scored: int, key: Tensor
    ) -> Tensor:
        states, n = values.shape
        positions = torch.arange(n * states, device=values.device).view(n, states)
        noise = ((random_bits(key, positions) >> 9) + 0.5) * 2.0**-23
        inputs = torch.zeros(n, channels, states, device=values.device)
        total = torch.zeros(states, dtype=torch.float64, device=values.device)
        for site, logits in enumerate(conditionals(network, inputs)):
            if site >= first:
                logs = log_conditionals(logits)
                values[scored:, site] = (logs[:-1].exp().cumsum(0) <= noise[site]).sum(0)[scored:]
                total += logs.gather(0, values[None, :, site].long())[0]
            inputs[site] = encode(values[:, site], channels)
        return total

    return kernel


@_site_by_site
def masked(network: Masked, inputs: Tensor) -> Iterator[Tensor]:
    """Each unit is computed once, when its site is reached."""
    (widths, weights, biases, slopes), n = network, len(inputs)
    units = [n * width for width in widths[1:]]
    matrices = weights.split_with_sizes([n * n * below * above for below, above in pairwise(widths)])
    offsets, leaks = biases.split_with_sizes(units), slopes.split_with_sizes(units[:-1])
    layers = [inputs.view(n * widths[0], -1)]
    layers += [inputs.new_zeros(count, layers[0].shape[1]) for count in units[:-1]]
    for site in range(n):
        for layer, count in enumerate(units):
            own = slice(site * widths[layer + 1], (site + 1) * widths[layer + 1])
            seen = (site + (layer > 0)) * widths[layer]
            sums = matrices[layer].view(count, -1)[own, :seen] @ layers[layer][:seen]
            sums += offsets[layer][own, None]
            if layer < len(leaks):
                layers[layer + 1][own] = torch.where(sums > 0, sums, sums * leaks[layer][own, None])
        yield sums.view(inputs.shape[1:])


@_site_by_site
def frontier(network: SiteNetworks, inputs: Tensor) -> Iterator[Tensor]:
    starts, later, couplings, fields, watched, weights, biases, readout, gain = network
    flat, edges = inputs.flatten(1), torch.arange(len(later), device=inputs.device)
    local = fields[:, None].repeat(1, flat.shape[1])
    for site in range(len(inputs)):
        sums = weights[site] @ local[watched[site]] + biases[site, :, None]
        yield (gain * local[site] + sums[0] + readout[site, None] @ sums[1:].tanh()).view(inputs.shape[1:])
        # A slice would need `starts` on the host.
        own = couplings * (starts[site] <= edges) * (edges < starts[site + 1])
        local.addr_(torch.zeros_like(fields).index_add_(0, later, own), flat[site])


@_site_by_site
def running_sum(network: RunningSum, inputs: Tensor) -> Iterator[Tensor]:
    sums = network.start.repeat(1, inputs.shape[2])
    for site in range(len(inputs)):
        yield torch.addmm(network.biases[site], network.outward[site], sums.sigmoid() - 0.5)
        sums.addmm_(network.inward[site], inputs[site])


@_site_by_site
def table(network: Table, inputs: Tensor) -> Iterator[Tensor]:
    downs = torch.zeros_like(inputs[0], dtype=torch.long)
    for site, row in enumerate(network.logits):
        yield row[downs]
        downs += inputs[site] < 0


def pair_terms(network: NestedSigmoids, fields: Tensor, pairs: slice) -> Tensor:
    """What these pairs add to their first sites' logits, given their `xi` (pair, state)."""
    signal = torch.stack([fields, -fields])
    for slope, shift in zip(network.slopes[:, :, pairs], network.shifts[:, :, pairs], strict=True):
        signal = functional.logsigmoid(torch.addcmul(shift, slope, signal))
    return (network.readout[:, pairs] * signal).sum(0)


@_site_by_site
def nested_sigmoids(network: NestedSigmoids, inputs: Tensor) -> Iterator[Tensor]:
    local, pair = network.fields.repeat(1, inputs.shape[2]), 0
    for site in range(len(inputs)):
        later = pair_terms(network, local[site + 1 :], slice(pair, pair := pair + len(inputs) - 1 - site))
        yield network.biases[site] + network.own[site] * local[site] + later.sum(0, keepdim=True)
        local.addr_(network.couplings[site], inputs[site, 0])


def graph_logits(network: GraphRounds, inputs: Tensor, sites: slice) -> Tensor:
    near, means = network.near[sites], network.means[sites]
    drawn = (near < near[:, :1])[..., None, None].float()
    known = torch.cat([drawn, network.fields[near][..., None, None], torch.ones_like(drawn)], 3)
    features = torch.cat([inputs[near].mT * drawn, known.expand(-1, -1, inputs.shape[2], -1)], 3)
    signal = features @ network.embedding
    for rows, own, others, bias in zip(
        network.most[1:], network.own, network.others, network.biases, strict=True
    ):
        message = (means[:, :rows, : signal.shape[1]] @ signal.flatten(2)).view(signal[:, :rows].shape)
        signal = (signal[:, :rows] @ own + message @ others + bias).relu()
    return network.readout @ signal[:, 0].mT + network.offsets


@_site_by_site
def graph_rounds(network: GraphRounds, inputs: Tensor) -> Iterator[Tensor]:
    for site in range(len(inputs)):
        yield graph_logits(network, inputs, slice(site, site + 1))[0]


def attend(network: Attention, tokens: Tensor, cache: Tensor | None = None) -> Tensor:
    """The logits of tokens (state, position, unit). With a cache, they are its last position."""
    width = [tokens.shape[2]]
    for block in range(len(network.attention)):
        mixed = functional.layer_norm(tokens, width) @ network.attention[block]
        mixed = torch.unflatten(mixed, 2, (3, network.heads, -1)).permute(2, 0, 3, 1, 4)
        queries, (keys, values) = mixed[0], mixed[1:]
        if cache is not None:
            cache[block, ..., -1:, :] = mixed[1:]
            keys, values = cache[block]
        attended = functional.scaled_dot_product_attention(queries, keys, values, is_causal=cache is None)
        tokens = tokens + attended.transpose(1, 2).flatten(2) @ network.merge[block]
        wide = functional.layer_norm(tokens, width) @ network.up[block] + network.biases[block]
        tokens = tokens + wide.relu() @ network.down[block]
    return (tokens @ network.readout + network.offsets).permute(1, 2, 0)


@_site_by_site
def attention(network: Attention, inputs: Tensor) -> Iterator[Tensor]:
    (n, width), heads = network.positions.shape, network.heads
    cache = inputs.new_zeros(len(network.attention), 2, inputs.shape[2], heads, n, width // heads)
    previous = torch.zeros_like(inputs[0])
    for site in range(n):
        token = previous.T @ network.embedding + network.positions[site]
        yield attend(network, token[:, None], cache[..., : site + 1, :])[0]
        previous = inputs[site]

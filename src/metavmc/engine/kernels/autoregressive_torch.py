"""The reference for autoregressive drawing, in plain torch, for any device.

Every kernel ends in the same five arguments. `channels` is 1 for spins, and else the number of colours.
`values` (state, site) is int8, and holds colours, or 0 and 1 for the spins +1 and -1. The sites before
`first` are given. The first `scored` states are left as they are, and the others are drawn in place, from
the stream `key` at the position `site * states + state`. The result is the float64 log-probability of each
state's sites from `first` on. One call thus scores a chain's state and draws its proposal.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from metavmc.engine.kernels.streams import random_bits

Conditionals = Callable[[Tensor], Iterator[Tensor]]
"""Gives the logits (channel, state) of each site in turn. A site's inputs are set before it goes on."""


class Masked(NamedTuple):
    """Masked linear layers with PReLU between them.

    Layer l has `widths[l + 1]` units for each site, and its units and inputs are ordered by site. The flat
    `weights` hold the layers' whole matrices (unit, input), of which the first is read for earlier sites,
    and the others also for the unit's own. `slopes` is for all layers but the last. If `widths[0]` is
    less than `channels`, it is 1, and each colour's inputs pass through the layers on their own.
    """

    widths: Tensor
    weights: Tensor
    biases: Tensor
    slopes: Tensor


class SiteNetworks(NamedTuple):
    """A small network for each site, on the local fields that the earlier sites leave at later ones.

    Row i of the sparse matrix (`starts`, `later`, `couplings`) holds site i's couplings to later sites.
    Site i reads the fields at `watched[i]` with `weights` (site, unit, watched) and `biases` (site, unit).
    Its logit is `gain` times its own field, plus unit 0, plus `readout[i]` times the tanh of the other units.
    """

    starts: Tensor
    later: Tensor
    couplings: Tensor
    fields: Tensor
    watched: Tensor
    weights: Tensor
    biases: Tensor
    readout: Tensor
    gain: float


def encode(values: Tensor, channels: int) -> Tensor:
    """Values (..., state) as float32 inputs (..., channel, state): the spin, or one-hot."""
    if channels == 1:
        return values.float().mul_(-2).add_(1).unsqueeze(-2)
    return (
        values.unsqueeze(-2) == torch.arange(channels, dtype=torch.int8, device=values.device)[:, None]
    ).float()


def log_conditionals(logits: Tensor) -> Tensor:
    """From logits (..., channel, state) to the log-probability of each value."""
    if logits.shape[-2] == 1:
        return torch.nn.functional.logsigmoid(torch.cat([logits, -logits], -2))
    return logits.log_softmax(-2)


@torch.no_grad()
def stepwise(
    conditionals: Conditionals, channels: int, values: Tensor, first: int, scored: int, key: int
) -> Tensor:
    """For any network that can give its logits site by site."""
    states, n = values.shape
    positions = torch.arange(n * states, device=values.device).view(n, states)
    noise = ((random_bits(key, positions) >> 9) + 0.5) * 2.0**-23
    inputs = torch.zeros(n, channels, states, device=values.device)
    total = torch.zeros(states, dtype=torch.float64, device=values.device)
    for site, logits in enumerate(conditionals(inputs)):
        if site >= first:
            logs = log_conditionals(logits)
            values[scored:, site] = (logs[:-1].exp().cumsum(0) <= noise[site]).sum(0)[scored:]
            total += logs.gather(0, values[None, :, site].long())[0]
        inputs[site] = encode(values[:, site], channels)
    return total


def masked(network: Masked, channels: int, values: Tensor, first: int, scored: int, key: int) -> Tensor:
    """Each unit is computed once, when its site is reached."""
    widths, weights, biases, slopes = network
    n, sizes = values.shape[1], widths.tolist()
    units = [n * width for width in sizes[1:]]
    matrices = weights.split_with_sizes(
        [n * width * count for width, count in zip(sizes, units, strict=False)]
    )
    offsets, leaks = biases.split_with_sizes(units), slopes.split_with_sizes(units[:-1])

    def conditionals(inputs: Tensor) -> Iterator[Tensor]:
        layers = [inputs.view(n * sizes[0], -1)]
        layers += [inputs.new_zeros(count, layers[0].shape[1]) for count in units[:-1]]
        for site in range(n):
            for layer, count in enumerate(units):
                own = slice(site * sizes[layer + 1], (site + 1) * sizes[layer + 1])
                seen = (site + (layer > 0)) * sizes[layer]
                sums = matrices[layer].view(count, -1)[own, :seen] @ layers[layer][:seen]
                sums += offsets[layer][own, None]
                if layer < len(leaks):
                    layers[layer + 1][own] = torch.where(sums > 0, sums, sums * leaks[layer][own, None])
            yield sums.view(channels, -1)

    return stepwise(conditionals, channels, values, first, scored, key)


def frontier(
    network: SiteNetworks, channels: int, values: Tensor, first: int, scored: int, key: int
) -> Tensor:
    return stepwise(partial(_frontier_logits, network), channels, values, first, scored, key)


def _frontier_logits(network: SiteNetworks, inputs: Tensor) -> Iterator[Tensor]:
    starts, later, couplings, fields, watched, weights, biases, readout, gain = network
    flat = inputs.flatten(1)
    local = fields[:, None].repeat(1, flat.shape[1])
    for site, (begin, end) in enumerate(pairwise(starts.tolist())):
        sums = weights[site] @ local[watched[site]] + biases[site, :, None]
        yield (gain * local[site] + sums[0] + readout[site] @ sums[1:].tanh()).view(inputs.shape[1:])
        local[later[begin:end]] += couplings[begin:end, None] * flat[site]


def frontier_gradient(
    network: SiteNetworks, spins: Tensor, factors: Tensor, first: int
) -> tuple[Tensor, ...]:
    """Of `sum(factors * ln g)` by `weights`, `biases` and `readout`, for float32 `spins` (site, state)."""
    layers = {
        name: getattr(network, name).detach().requires_grad_() for name in ("weights", "biases", "readout")
    }
    with torch.enable_grad():
        logits = torch.cat(list(_frontier_logits(network._replace(**layers), spins[:, None])))
        total = (torch.nn.functional.logsigmoid(logits * spins) * factors)[first:].sum()
    return torch.autograd.grad(total, list(layers.values()))

"""Measuring and exchanging replicas in plain torch: the reference. States are int8 (block, site, lane)."""

import torch
from torch import Tensor

from metavmc.engine.kernels.backends import Counter
from metavmc.engine.kernels.streams import random_bits, substream


def energies(pairs: Tensor, weights: Tensor, base: float, states: Tensor, out: Tensor) -> None:
    """`base` plus the float64 weights of the `pairs` (pair, 2) of equal sites. Their number is even."""
    equal = states[:, pairs[:, 0]] == states[:, pairs[:, 1]]
    out.copy_(base + weights @ equal.double())


def exchange(
    betas: Tensor,
    states: Tensor,
    energies: Tensor,
    depths: Tensor,
    key: int,
    step: Counter,
    swaps: Tensor,
    arrivals: Tensor,
) -> None:
    """Offer swaps between neighbouring rungs: the even pairs in even steps, and else the odd ones.

    Each rung has an equal share of the blocks, whose number of sites is a multiple of 4. `energies` and
    `depths` (block, lane) move with the states. A depth is the coldest rung that a replica has reached
    since it was on rung 0. `swaps` counts by pair, and `arrivals` by rung each time that a depth grows.
    """
    states, energies, depths = (
        torch.unflatten(each, 0, (len(betas), -1)) for each in (states, energies, depths)
    )
    rungs = torch.arange(len(betas) - 1, device=states.device)[:, None, None]
    counters = torch.arange(energies[1:].numel(), device=states.device).view_as(energies[1:])
    bits = random_bits(substream(counters.new_full((), key), step), counters)
    offered = (rungs + step) % 2 == 0
    swap = offered & (
        betas.diff()[:, None, None] * energies.diff(dim=0) > (((bits >> 9) + 0.5) * 2.0**-23).log()
    )
    for array, moving in ((states, swap[:, :, None]), (energies, swap), (depths, swap)):
        before = array.clone()
        array[:-1] = torch.where(moving, before[1:], array[:-1])
        array[1:] = torch.where(moving, before[:-1], array[1:])
    swaps[:-1] += swap.sum((1, 2))
    arrivals[1:] += (offered & (depths[1:] <= rungs)).sum((1, 2))
    depths[1:] = torch.where(offered, depths[1:].maximum(rungs + 1), depths[1:])
    depths[:1] *= ~offered[:1].any()


def pack(spins: Tensor, out: Tensor) -> None:
    """Spins from site 1 on as bits (block, word, lane), lowest bit first. A set bit is a spin of -1."""
    words = torch.unflatten(spins[:, 1 : 32 * out.shape[1] + 1], 1, (-1, 32))
    shifts = torch.arange(32, dtype=torch.int32, device=spins.device)[:, None]
    out.copy_(((words < 0).int() << shifts).sum(2, dtype=torch.int32))

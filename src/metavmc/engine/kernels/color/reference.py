"""The reference sweep over colours, in plain torch, for any device."""

from itertools import pairwise

import torch
from torch import Tensor

from metavmc.engine.kernels.backends import Counter
from metavmc.engine.kernels.streams import random_bits, substream


def sweep(
    classes: Tensor,
    sites: Tensor,
    starts: Tensor,
    neighbours: Tensor,
    colors: int,
    states: Tensor,
    temperatures: Tensor,
    keys: Tensor,
    first: Counter,
    heat_bath: bool,
) -> None:
    """Sweep the int8 `states` (block, site, lane) in place. The energy is the number of conflicts.

    The arguments are those of `spin.reference.sweep`, with the number of colours in place of the weights: an
    edge is listed as often as it counts. Site 0 pads the rows, and holds -1, which is no colour.
    """
    lanes = states.shape[2]
    rows = torch.repeat_interleave(starts.diff().long())
    counters = sites[:, None].long() * lanes + torch.arange(lanes, device=states.device)
    palette = torch.arange(colors, device=states.device)
    bounds = list(zip(classes.tolist(), starts[classes].tolist(), strict=True))
    for step in range(temperatures.shape[1]):
        key, temperature = substream(keys, first + step)[:, None, None], temperatures[:, step, None]
        for (low, begin), (high, end) in pairwise(bounds):
            current = states[:, sites[low:high]].long()
            seen = (states[:, neighbours[begin:end], :, None] == palette).float()
            conflicts = seen.new_zeros((*current.shape, colors)).index_add_(1, rows[begin:end] - low, seen)
            bits = random_bits(key, counters[low:high])
            uniform = ((bits >> 9) + 0.5) * 2.0**-23
            if heat_bath:
                totals = ((conflicts.amin(3, True) - conflicts) / temperature[..., None]).exp().cumsum(3)
                chosen = (totals[..., :-1] < uniform[..., None] * totals[..., -1:]).sum(3)
            else:
                shift = (random_bits(substream(key, 1), counters[low:high]) >> 8) * (colors - 1) >> 24
                proposed = (current + 1 + shift) % colors
                before, after = conflicts.gather(3, torch.stack([current, proposed], 3)).unbind(3)
                accepted = (before - after >= temperature * uniform.log()) & (bits & 31 != 0)
                chosen = torch.where(accepted, proposed, current)
            states[:, sites[low:high]] = chosen.to(states.dtype)

"""The reference single-spin sweep, in plain torch, for any device."""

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
    weights: Tensor,
    spins: Tensor,
    temperatures: Tensor,
    keys: Tensor,
    first: Counter,
    heat_bath: bool,
) -> None:
    """Sweep the int8 `spins` (block, spin, lane) in place at the `temperatures` (block, sweep, lane).

    A sweep visits `sites` in order, and leaves any other spin as it is. Row k of the sparse matrix
    (`starts`, `neighbours`, `weights`) holds the couplings of `sites[k]`, padded with a zero to an even
    length. No two of the rows `classes[c]` to `classes[c + 1]` are coupled, so they may move at once,
    and within such a class no row is longer than the next.

    Each move keeps detailed balance for `exp(-energy / temperature)`. Metropolis skips one attempt in 32,
    since it would cycle where every flip is free. The random numbers follow from the block's key and the
    sweep's number, counted from `first`, so a run gives the same however it is cut into calls.

    Integer weights are for annealing: their temperatures are in eighths, and other backends may draw
    cheaper random numbers.
    """
    if not weights.is_floating_point():
        weights, temperatures = weights.float(), temperatures / 8
    lanes = spins.shape[2]
    rows = torch.repeat_interleave(starts.diff().long())
    counters = sites[:, None].long() * lanes + torch.arange(lanes, device=spins.device)
    bounds = list(zip(classes.tolist(), starts[classes].tolist(), strict=True))
    for step in range(temperatures.shape[1]):
        bits = random_bits(substream(keys, first + step)[:, None, None], counters)
        uniform = ((bits >> 9) + 0.5) * 2.0**-23
        noise = uniform.logit() if heat_bath else uniform.log()
        thresholds = temperatures[:, step, None] * 0.5 * noise
        for (low, begin), (high, end) in pairwise(bounds):
            current = spins[:, sites[low:high]]
            terms = spins[:, neighbours[begin:end]] * weights[begin:end, None]
            alignment = current * torch.zeros_like(current, dtype=weights.dtype).index_add_(
                1, rows[begin:end] - low, terms
            )
            if heat_bath:
                flip = alignment > thresholds[:, low:high]
            else:
                flip = (alignment >= thresholds[:, low:high]) & (bits[:, low:high] & 31 != 0)
            spins[:, sites[low:high]] = torch.where(flip, -current, current)


def dense_sweep(matrix: Tensor, fields: Tensor, spins: Tensor, temperatures: Tensor, key: int) -> None:
    """Annealing sweeps of `spins` (replica, spin), for rows so long that only a flip should read them.

    `fields` is `spins @ matrix` and stays so. Rows are padded to a multiple of 32. `temperatures` is shaped
    (replica, sweep). Spin 0 never moves.
    """
    replicas, sites = (torch.arange(size, device=spins.device) for size in spins.shape)
    keys = substream(key, replicas)[:, None]
    for step in range(temperatures.shape[1]):
        uniform = ((random_bits(substream(keys, step), sites) >> 9) + 0.5) * 2.0**-23
        limits = 0.5 * temperatures[:, step, None] * uniform.log()
        for site in range(1, len(sites)):
            spin = spins[:, site]
            change = -2 * spin * (spin * fields[:, site] >= limits[:, site])
            fields += change[:, None].to(fields.dtype) * matrix[site]
            spin += change

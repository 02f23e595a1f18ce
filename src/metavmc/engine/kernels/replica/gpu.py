"""Measuring and exchanging replicas on a GPU. `reference` defines the arguments."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from metavmc.engine.kernels.backends import Counter
from metavmc.engine.kernels.gpu_streams import substream, uniform
from metavmc.engine.kernels.gpu_sweeps import on_device
from metavmc.engine.kernels.jit import jit
from metavmc.engine.kernels.replica.reference import pack as pack

_TILE = 4096
"""Pairs or sites, times lanes."""
_PAIRS_PER_PROGRAM = 4096


@jit(do_not_specialize=("count", "order"))
def _energies(
    pairs: tl.tensor,
    weights: tl.tensor,
    base: tl.float64,
    states: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    order: tl.tensor,
    size: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    block, part, lane = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.arange(0, lanes)
    states += block * order * lanes
    terms = tl.zeros((size, lanes), tl.float64)
    for start in range(part * size, count, tl.num_programs(1) * size):
        pair = start + tl.arange(0, size)
        left = tl.load(pairs + 2 * pair, pair < count, 0).to(tl.int64)[:, None] * lanes + lane[None, :]
        right = tl.load(pairs + 2 * pair + 1, pair < count, 0).to(tl.int64)[:, None] * lanes + lane[None, :]
        weight = tl.load(weights + pair, pair < count, 0)[:, None]
        terms = tl.where(tl.load(states + left) == tl.load(states + right), terms + weight, terms)
    total = tl.sum(terms, 0) + tl.full((), base, tl.float64)
    tl.store(out + (block * tl.num_programs(1) + part) * lanes + lane, total)


def energies(pairs: Tensor, weights: Tensor, base: float, states: Tensor, out: Tensor) -> None:
    blocks, order, lanes = states.shape
    # The parts follow from the pairs alone, and are added in a fixed order: equal states get equal energies.
    parts = min(max(1, len(weights) // _PAIRS_PER_PROGRAM), 256)
    sums = out if parts == 1 else out.new_empty((blocks, parts, lanes))
    shape = len(weights), order, _TILE // lanes, lanes
    _energies[blocks, parts](pairs, weights, base * (parts == 1), states, sums, *shape, num_warps=8)
    if parts > 1:
        torch.add(sums.sum(1), base, out=out)


@jit(do_not_specialize=("key", "groups"), do_not_specialize_on_alignment=("swaps", "arrivals"))
def _decide(
    betas: tl.tensor,
    energies: tl.tensor,
    depths: tl.tensor,
    key: tl.int64,
    clock: tl.tensor,
    swaps: tl.tensor,
    arrivals: tl.tensor,
    moves: tl.tensor,
    groups: tl.tensor,
    lanes: tl.constexpr,
) -> None:
    """For one block, and its like on the next colder rung."""
    rung, step = tl.program_id(0) // groups, tl.load(clock)
    if (rung + step) % 2 == 0:
        hot = tl.program_id(0) * lanes + tl.arange(0, lanes)
        cold = hot + groups * lanes
        hot_energy, cold_energy = tl.load(energies + hot), tl.load(energies + cold)
        hot_depth, cold_depth = tl.load(depths + hot), tl.load(depths + cold)
        gap = tl.load(betas + rung + 1) - tl.load(betas + rung)
        swap = gap * (cold_energy - hot_energy) > tl.log(uniform(substream(key, step), hot))
        sinking = tl.where(swap, hot_depth, cold_depth)
        tl.debug_barrier()
        tl.store(moves + hot, swap.to(tl.int8))
        tl.store(energies + hot, cold_energy, swap)
        tl.store(energies + cold, hot_energy, swap)
        tl.store(depths + hot, tl.where(rung > 0, tl.where(swap, cold_depth, hot_depth), 0))
        tl.store(depths + cold, tl.maximum(sinking, rung + 1))
        tl.atomic_add(swaps + rung, tl.sum(swap.to(tl.int64)), sem="relaxed")
        tl.atomic_add(arrivals + rung + 1, tl.sum((sinking <= rung).to(tl.int64)), sem="relaxed")


@jit(do_not_specialize=("groups", "order"))
def _swap(
    states: tl.tensor,
    moves: tl.tensor,
    clock: tl.tensor,
    groups: tl.tensor,
    order: tl.tensor,
    size: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    block, lane = tl.program_id(0).to(tl.int64), tl.arange(0, lanes)[None, :]
    if (block // groups + tl.load(clock)) % 2 == 0:
        moving = tl.load(moves + block * lanes + lane) != 0
        for start in range(tl.program_id(1) * size, order, tl.num_programs(1) * size):
            site = start + tl.arange(0, size)[:, None]
            hot = states + (block * order + site) * lanes + lane
            cold = states + ((block + groups) * order + site) * lanes + lane
            first, second = tl.load(hot, site < order), tl.load(cold, site < order)
            tl.debug_barrier()
            tl.store(hot, tl.where(moving, second, first), site < order)
            tl.store(cold, tl.where(moving, first, second), site < order)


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
    (blocks, order, lanes), clock = states.shape, on_device(step, states.device)
    groups, size = blocks // len(betas), _TILE // lanes
    if pairs := blocks - groups:
        moves = states.new_empty((pairs, lanes))
        _decide[(pairs,)](
            betas, energies, depths, key, clock, swaps, arrivals, moves, groups, lanes, num_warps=1
        )
        _swap[pairs, min(triton.cdiv(order, size), 1024)](states, moves, clock, groups, order, size, lanes)

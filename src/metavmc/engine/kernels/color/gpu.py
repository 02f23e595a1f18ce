"""Colour sweeps on a GPU. `reference` defines the arguments."""

# Tuples that grow in unrolled loops keep each element in a register.
# mypy: disable-error-code="assignment, misc"

import triton
import triton.language as tl
from torch import Tensor

from metavmc.engine.kernels.backends import Counter
from metavmc.engine.kernels.gpu_streams import random_bits, substream
from metavmc.engine.kernels.gpu_sweeps import SPANS, launch, tile, unit_interval
from metavmc.engine.kernels.jit import jit

_ROWS = 16


@jit
def _heat_bath(
    states: tl.tensor,
    neighbours: tl.tensor,
    length: tl.tensor,
    longest: tl.tensor,
    colors: tl.tensor,
    temperature: tl.tensor,
    share: tl.tensor,
    lanes: tl.constexpr,
    groups: tl.constexpr,
) -> tl.tensor:
    """Each colour's neighbours are counted in a byte, four colours to a word, and then added up."""
    conflicts = ()
    for _ in tl.static_range(4 * groups):
        conflicts += (tl.zeros_like(length),)
    for start in range(0, longest, 254):
        words = ()
        for _ in tl.static_range(groups):
            words += (tl.zeros_like(length),)
        for done in range(start, tl.minimum(start + 254, longest), 2):
            for side in tl.static_range(2):
                other = tl.load(neighbours + done + side, done < length, 0).to(tl.int64)
                seen = tl.load(states + other * lanes).to(tl.int32)
                sums = ()
                for group in tl.static_range(groups):
                    sums += (words[group] + tl.where(seen >> 2 == group, 1 << ((seen & 3) << 3), 0),)
                words = sums
        counts = ()
        for color in tl.static_range(4 * groups):
            counts += (conflicts[color] + ((words[color // 4] >> (color % 4 * 8)) & 255),)
        conflicts = counts
    fewest, rate = conflicts[0], 1 / temperature
    for color in tl.static_range(1, 4 * groups):
        fewest = tl.where(color < colors, tl.minimum(fewest, conflicts[color]), fewest)
    total, totals, chosen = tl.zeros_like(share), (), tl.zeros_like(length)
    for color in tl.static_range(4 * groups):
        total += tl.where(color < colors, tl.exp(tl.minimum(fewest - conflicts[color], 0) * rate), 0.0)
        totals += (total,)
    for color in tl.static_range(4 * groups):
        chosen += ((totals[color] < share * total) & (color + 1 < colors)).to(tl.int32)
    return chosen


@jit(do_not_specialize=(*SPANS, "colors"), do_not_specialize_on_alignment=("keys", "clock"))
def _sweep(
    classes: tl.tensor,
    sites: tl.tensor,
    starts: tl.tensor,
    neighbours: tl.tensor,
    colors: tl.tensor,
    states: tl.tensor,
    temperatures: tl.tensor,
    keys: tl.tensor,
    clock: tl.tensor,
    order: tl.tensor,
    count: tl.tensor,
    first_step: tl.tensor,
    end_step: tl.tensor,
    first_class: tl.tensor,
    end_class: tl.tensor,
    rows_in_tile: tl.constexpr,
    lanes: tl.constexpr,
    groups: tl.constexpr,
) -> None:
    """A thread takes one site of one replica. With no `groups` of four colours, the rule is Metropolis."""
    block, thread = tl.program_id(0).to(tl.int64), tl.arange(0, rows_in_tile * lanes)
    lane = thread % lanes
    states += block * order * lanes + lane
    for step in range(first_step, end_step):
        key = substream(tl.load(keys + block), tl.load(clock) + step)
        temperature = tl.load(temperatures + (block * count + step) * lanes + lane)
        for number in range(first_class, end_class):
            end = tl.load(classes + number + 1)
            begin = tl.load(classes + number) + tl.program_id(1) * rows_in_tile
            for base in range(begin, end, tl.num_programs(1) * rows_in_tile):
                live, site, edge, length, longest = tile(
                    sites, starts, base + thread // lanes, tl.minimum(base + rows_in_tile, end)
                )
                place = site.to(tl.int64) * lanes
                bits = random_bits(key, place + lane)
                share = unit_interval(bits)
                if groups:
                    chosen = _heat_bath(
                        states, neighbours + edge, length, longest, colors, temperature, share, lanes, groups
                    )
                else:
                    current, gain = tl.load(states + place).to(tl.int32), tl.zeros_like(length)
                    shift = (random_bits(substream(key, 1), place + lane) >> 8).to(tl.int32) * (colors - 1)
                    proposed = (current + 1 + (shift >> 24)) % colors
                    for done in range(0, longest, 2):
                        for side in tl.static_range(2):
                            other = tl.load(neighbours + edge + done + side, done < length, 0).to(tl.int64)
                            seen = tl.load(states + other * lanes).to(tl.int32)
                            gain += (seen == current).to(tl.int32) - (seen == proposed).to(tl.int32)
                    accepted = (gain >= temperature * tl.log(share)) & ((bits & 31) != 0)
                    chosen = tl.where(accepted, proposed, current)
                tl.store(states + place, chosen.to(tl.int8), live)
            tl.debug_barrier()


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
    blocks, order, lanes = states.shape
    groups = triton.next_power_of_2(triton.cdiv(colors, 4)) * heat_bath
    given = classes, sites, starts, neighbours, colors, states, temperatures, keys
    shape = {"order": order, "lanes": lanes, "groups": groups, "num_warps": _ROWS * lanes // 32}
    launch(_sweep, blocks, _ROWS, temperatures.shape[1], first, *given, **shape)

"""Annealing sweeps on a GPU, with the 32 replicas of a block as the bits of a word.

A thread takes one site of one block. For each edge it reads one word, and adds the weight to the counters of
the replicas in which the edge is satisfied. A register holds four such counters for int8 weights, whose rows
may add up to 255, and two for int16. At degree d, an attempt so costs d / 8 bytes of the first-level cache,
and 1.4 d + 14 or 2.2 d + 14 instructions on sm_90. One hash feeds all 32 replicas, each through its own
linear map: every threshold is exactly distributed, but they are not independent enough for sampling.
"""

# Tuples that grow in unrolled loops keep each element in a register.
# mypy: disable-error-code="assignment, misc"

import torch
import triton
import triton.language as tl
from torch import Tensor

from metavmc.engine.kernels.backends import Counter
from metavmc.engine.kernels.gpu_streams import random_bits, substream
from metavmc.engine.kernels.gpu_sweeps import SPANS, launch, tile
from metavmc.engine.kernels.jit import jit

_WORDS = tl.constexpr(4)
"""A program's blocks. Their words lie side by side, so a warp reads 8 cache lines for an edge, not 32."""
_ROWS = 64
_SITES = 128


@jit(do_not_specialize=("order", "blocks"))
def _convert(
    spins: tl.tensor,
    words: tl.tensor,
    order: tl.tensor,
    blocks: tl.tensor,
    packing: tl.constexpr,
    size: tl.constexpr,
) -> None:
    """Between `spins` (block, site, 32) and `words` (program, site, block). A set bit is a spin of -1."""
    place = tl.program_id(0).to(tl.int64) * size + tl.arange(0, size)
    block = tl.program_id(1) * _WORDS + place % _WORDS
    live, lane = (place < order * _WORDS) & (block < blocks), tl.arange(0, 32)[None, :]
    spins += ((block.to(tl.int64) * order + place // _WORDS) * 32)[:, None] + lane
    words += tl.program_id(1).to(tl.int64) * order * _WORDS + place
    if packing:
        tl.store(words, tl.sum((tl.load(spins, live[:, None], 0) < 0).to(tl.int32) << lane, 1), live)
    else:
        tl.store(spins, (1 - 2 * ((tl.load(words, live, 0)[:, None] >> lane) & 1)).to(tl.int8), live[:, None])


@jit
def _read_pair(neighbours: tl.tensor, weights: tl.tensor, held: tl.tensor) -> tuple[tl.tensor, ...]:
    """Two edges in two loads: rows have even lengths, so each pair is aligned."""
    both = tl.load(neighbours.to(tl.pointer_type(tl.int64)), held, 0)
    if weights.dtype.element_ty == tl.int8:
        sizes = tl.load(weights.to(tl.pointer_type(tl.int16)), held, 0).to(tl.int32)
        low, high = (sizes << 24) >> 24, sizes >> 8
    else:
        sizes = tl.load(weights.to(tl.pointer_type(tl.int32)), held, 0)
        low, high = (sizes << 16) >> 16, sizes >> 16
    return both.to(tl.int32), (both >> 32).to(tl.int32), low, high


@jit(do_not_specialize=(*SPANS, "blocks"), do_not_specialize_on_alignment=("keys", "clock"))
def _anneal(
    classes: tl.tensor,
    sites: tl.tensor,
    starts: tl.tensor,
    neighbours: tl.tensor,
    weights: tl.tensor,
    words: tl.tensor,
    temperatures: tl.tensor,
    keys: tl.tensor,
    blocks: tl.tensor,
    clock: tl.tensor,
    order: tl.tensor,
    count: tl.tensor,
    first_step: tl.tensor,
    end_step: tl.tensor,
    first_class: tl.tensor,
    end_class: tl.tensor,
    rows_in_tile: tl.constexpr,
    bits: tl.constexpr,
) -> None:
    # Every tensor has one element for each thread, so that nothing passes through shared memory.
    thread = tl.arange(0, rows_in_tile * _WORDS)
    block = tl.minimum(tl.program_id(0) * _WORDS + thread % _WORDS, blocks - 1).to(tl.int64)
    words += tl.program_id(0).to(tl.int64) * order * _WORDS + thread % _WORDS
    ones: tl.constexpr = 0x01010101 if bits == 8 else 0x00010001
    for step in range(first_step, end_step):
        key = substream(tl.load(keys + block), tl.load(clock) + step)
        rates = ()
        for lane in tl.static_range(32):
            eighths = tl.load(temperatures + (block * count + step) * 32 + lane).to(tl.float32)
            rates += (16 * 1.4426950408889634 / tl.maximum(eighths, 1e-6),)
        for number in range(first_class, end_class):
            end = tl.load(classes + number + 1)
            begin = tl.load(classes + number) + tl.program_id(1) * rows_in_tile
            for base in range(begin, end, tl.num_programs(1) * rows_in_tile):
                live, site, edge, length, longest = tile(
                    sites, starts, base + thread // _WORDS, tl.minimum(base + rows_in_tile, end)
                )
                own, total = tl.load(words + site * _WORDS), tl.zeros_like(thread)
                satisfied = ()
                for _ in tl.static_range(bits):
                    satisfied += (total,)
                # Edges are read two pairs ahead and words one, so the sums hide the loads' latency.
                left, right, low, high = _read_pair(neighbours + edge, weights + edge, length > 0)
                ahead = tl.load(words + left * _WORDS), tl.load(words + right * _WORDS), low, high
                left, right, low, high = _read_pair(neighbours + edge + 2, weights + edge + 2, length > 2)
                for done in range(4, longest + 4, 2):
                    pair = ahead
                    ahead = tl.load(words + left * _WORDS), tl.load(words + right * _WORDS), low, high
                    left, right, low, high = _read_pair(
                        neighbours + edge + done, weights + edge + done, length > done
                    )
                    for side in tl.static_range(2):
                        size = tl.abs(pair[2 + side])
                        marks = own ^ pair[side] ^ (pair[2 + side] >> 31)
                        total += size
                        sums = ()
                        for shift in tl.static_range(bits):
                            sums += (satisfied[shift] + ((marks >> shift) & ones) * size,)
                        satisfied = sums
                noise, whole = random_bits(key, site), total.to(tl.float32)
                for lane in tl.static_range(32):
                    held = (satisfied[lane % bits] >> (lane // bits * bits)) & ((1 << bits) - 1)
                    chance = tl.exp2((whole - 2 * held.to(tl.float32)) * rates[lane] + 32)
                    noise = noise * 747796405 + 1442695041
                    own = tl.where(
                        noise.to(tl.float32) < chance, own ^ (tl.full((), 1, tl.int32) << lane), own
                    )
                tl.store(words + site * _WORDS, own, live)
            tl.debug_barrier()


def anneal(
    classes: Tensor,
    sites: Tensor,
    starts: Tensor,
    neighbours: Tensor,
    weights: Tensor,
    spins: Tensor,
    temperatures: Tensor,
    keys: Tensor,
    first: Counter,
) -> None:
    """Metropolis sweeps of `spins` (block, site, 32). Temperatures are in eighths of a weight's unit."""
    blocks, order, _ = spins.shape
    programs = triton.cdiv(blocks, _WORDS.value)
    words = spins.new_empty((programs, order, _WORDS.value), dtype=torch.int32)
    convert = _convert[triton.cdiv(order * _WORDS.value, _SITES), programs]
    convert(spins, words, order, blocks, True, _SITES)
    given = classes, sites, starts, neighbours, weights, words, temperatures, keys, blocks
    shape = {"order": order, "bits": 8 * weights.element_size(), "num_warps": _ROWS * _WORDS.value // 32}
    launch(_anneal, programs, _ROWS, temperatures.shape[1], first, *given, **shape, maxnreg=128)
    convert(spins, words, order, blocks, False, _SITES)

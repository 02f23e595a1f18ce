"""Single-spin sweeps on a GPU. `reference` defines the arguments, and the weights' type picks a version.

- float32 and float64 draw the reference's random numbers and keep detailed balance.
- int8 and int16 are for annealing only, in `gpu_bits`.
"""

import triton
import triton.language as tl
from torch import Tensor

from metavmc.engine.kernels.backends import Counter
from metavmc.engine.kernels.gpu_streams import random_bits, substream, uniform
from metavmc.engine.kernels.gpu_sweeps import SPANS, launch, tile, unit_interval
from metavmc.engine.kernels.jit import jit
from metavmc.engine.kernels.spin import gpu_bits

_TILE = 128
"""Rows times edges."""


@jit(do_not_specialize=(*SPANS, "heat_bath"), do_not_specialize_on_alignment=("keys", "clock"))
def _sweep(
    classes: tl.tensor,
    sites: tl.tensor,
    starts: tl.tensor,
    neighbours: tl.tensor,
    weights: tl.tensor,
    spins: tl.tensor,
    temperatures: tl.tensor,
    keys: tl.tensor,
    heat_bath: tl.tensor,
    clock: tl.tensor,
    order: tl.tensor,
    count: tl.tensor,
    first_step: tl.tensor,
    end_step: tl.tensor,
    first_class: tl.tensor,
    end_class: tl.tensor,
    rows_in_tile: tl.constexpr,
    edges_in_tile: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    block, lane = tl.program_id(0).to(tl.int64), tl.arange(0, lanes)
    spins += block * order * lanes
    for step in range(first_step, end_step):
        key = substream(tl.load(keys + block), tl.load(clock) + step)
        half = 0.5 * tl.load(temperatures + (block * count + step) * lanes + lane)[None, :]
        for number in range(first_class, end_class):
            end = tl.load(classes + number + 1)
            begin = tl.load(classes + number) + tl.program_id(1) * rows_in_tile
            for base in range(begin, end, tl.num_programs(1) * rows_in_tile):
                rows = base + tl.arange(0, rows_in_tile)
                live, site, edge, length, longest = tile(
                    sites, starts, rows, tl.minimum(base + rows_in_tile, end)
                )
                terms = tl.zeros((rows_in_tile, edges_in_tile, lanes), weights.dtype.element_ty)
                for done in range(0, longest, edges_in_tile):
                    offsets = done + tl.arange(0, edges_in_tile)[None, :]
                    held = offsets < length[:, None]
                    other = tl.load(neighbours + edge[:, None] + offsets, held, 0).to(tl.int64)
                    weight = tl.load(weights + edge[:, None] + offsets, held, 0)
                    seen = tl.load(spins + other[:, :, None] * lanes + lane[None, None, :])
                    terms += tl.where(seen < 0, -weight[:, :, None], weight[:, :, None])
                places = site.to(tl.int64)[:, None] * lanes + lane[None, :]
                spin, field = tl.load(spins + places), tl.sum(terms, 1)
                alignment = tl.where(spin < 0, -field, field)
                bits = random_bits(key, places)
                share = unit_interval(bits)
                limit = half * tl.log(tl.where(heat_bath != 0, share / (1 - share), share))
                flip = tl.where(heat_bath != 0, alignment > limit, (alignment >= limit) & ((bits & 31) != 0))
                tl.store(spins + places, tl.where(flip, -spin, spin), live[:, None])
            tl.debug_barrier()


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
    given = classes, sites, starts, neighbours, weights, spins, temperatures, keys
    if not weights.is_floating_point():
        gpu_bits.anneal(*given, first)
        return
    # A dense graph's classes are small and its rows long, so there the threads share a row.
    class_size = len(sites) / max(1, len(classes) - 1)
    rows = 64 if class_size > 16 else 8 if class_size > 2 else 1
    blocks, order, lanes = spins.shape
    shape = {"order": order, "edges_in_tile": _TILE // rows, "lanes": lanes, "num_warps": 8}
    launch(_sweep, blocks, rows, temperatures.shape[1], first, *given, int(heat_bath), **shape)


@jit(do_not_specialize=("key", "order", "count"), do_not_specialize_on_alignment=("temperatures",))
def _dense_sweep(
    matrix: tl.tensor,
    fields: tl.tensor,
    spins: tl.tensor,
    temperatures: tl.tensor,
    key: tl.int64,
    order: tl.tensor,
    width: tl.tensor,
    count: tl.tensor,
    size: tl.constexpr,
) -> None:
    """One replica, with its fields in registers. It jumps from one flip to the next."""
    replica, site = tl.program_id(0).to(tl.int64), tl.arange(0, size)
    spin = tl.load(spins + replica * order + site, site < order, 1).to(fields.dtype.element_ty)
    field = tl.load(fields + replica * width + site, site < width, 0)
    own_key = substream(key, replica)
    for step in range(count):
        half = 0.5 * tl.load(temperatures + replica * count + step).to(field.dtype)
        limit = half * tl.log(uniform(substream(own_key, step), site))
        mover = tl.min(tl.where((spin * field >= limit) & (site > 0), 2 * site + (spin < 0), 2 * size))
        while mover < 2 * order:
            row = tl.load(matrix + (mover >> 1) * width + site, site < width, 0).to(field.dtype)
            field += row * (4 * (mover & 1) - 2)
            spin = tl.where(site == mover >> 1, -spin, spin)
            waiting = (spin * field >= limit) & (site > mover >> 1)
            mover = tl.min(tl.where(waiting, 2 * site + (spin < 0), 2 * size))
    tl.debug_barrier()
    tl.store(spins + replica * order + site, spin.to(tl.int8), site < order)
    tl.store(fields + replica * width + site, field, site < width)


def dense_sweep(matrix: Tensor, fields: Tensor, spins: Tensor, temperatures: Tensor, key: int) -> None:
    order, width = matrix.shape
    size = max(256, triton.next_power_of_2(width))
    _dense_sweep[(len(spins),)](
        matrix, fields, spins, temperatures, key, order, width, temperatures.shape[1], size,
        num_warps=min(max(1, size // 512), 32),
    )  # fmt: skip

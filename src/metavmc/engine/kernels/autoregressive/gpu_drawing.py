"""What the GPU's autoregressive kernels share.

One program draws one state from its first site to its last, so a draw is one launch. What a program keeps of
the earlier sites is in its registers, or in a row of `scratch` that no other program touches. A barrier
follows each store to that row, since other threads of the program read it.
"""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor
from triton import next_power_of_2

from metavmc.engine.kernels.autoregressive.layers import DrawArguments
from metavmc.engine.kernels.gpu_streams import uniform
from metavmc.engine.kernels.jit import jit

LOADED = 1024
"""The numbers that four warps load at once."""

drawing = jit(
    do_not_specialize=["n", "channels", "first", "scored", "depth", "width", "units", "reach", "rows"],
    do_not_specialize_on_alignment=["values"],
)
"""Sizes differ from block to block of one problem, and must not cost a compilation each."""


def launch(
    kernel: Any, draws: DrawArguments, floats: int, *arguments: Any, warps: int = 4, **constants: Any
) -> Tensor:
    """`draws` are the five common arguments, and `floats` is the length of a row of `scratch`."""
    channels, values, first, scored, key = draws
    states, n = values.shape
    logs = torch.empty(states, dtype=torch.float64, device=values.device)
    scratch = torch.empty((states, floats), device=values.device)
    common = values, logs, key, scratch, n, channels, first, scored
    own = (each.contiguous() if isinstance(each, Tensor) else each for each in arguments)
    # Pipelining would move loads ahead of the barriers that guard them.
    kernel[states,](
        *common, *own, COLORS=next_power_of_2(channels), num_warps=warps, num_stages=1, **constants
    )
    return logs


@jit
def own_row(array: tl.tensor, length: tl.tensor) -> tl.tensor:
    return array + tl.program_id(0).to(tl.int64) * length


@jit
def log_sigmoid(x: tl.tensor) -> tl.tensor:
    return tl.minimum(x, 0.0) - tl.log(1 + tl.exp(-tl.abs(x)))


@jit
def settle(
    logits: tl.tensor, site: tl.tensor, draws: tl.tensor, total: tl.tensor, COLORS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Draw or read one site. Give its inputs, and `total` plus its log-probability."""
    row, key, channels, first, scored = draws
    state = tl.program_id(0)
    given = (site < first) | (state < scored)
    known, noise = tl.load(row + site, given, 0).to(tl.int32), uniform(key, site * tl.num_programs(0) + state)
    if COLORS == 1:
        logit = tl.sum(logits)
        value = tl.where(given, known, (tl.sigmoid(logit) <= noise).to(tl.int32))
        spin = 1.0 - 2.0 * value
        inputs, log = tl.zeros([1], tl.float32) + spin, log_sigmoid(logit * spin) + 0.0 * logit
    else:
        colors = tl.arange(0, COLORS)
        shifted = tl.where(colors < channels, logits, float("-inf"))
        shifted -= tl.max(shifted)
        chances = tl.exp(shifted)
        passed = (tl.cumsum(chances) <= noise * tl.sum(chances)) & (colors < channels - 1)
        value = tl.where(given, known, tl.sum(passed.to(tl.int32)))
        inputs = (colors == value).to(tl.float32)
        log = tl.sum(tl.where(colors == value, shifted, 0.0)) - tl.log(tl.sum(chances))
    tl.store(row + site, value.to(tl.int8), ~given)
    return inputs, total + tl.where(site < first, 0.0, log).to(tl.float64)


@jit
def times(
    vector: tl.tensor, matrix: tl.tensor, rows: tl.tensor, stride: tl.tensor, columns: tl.tensor,
    wanted: tl.tensor, TILE: tl.constexpr = 1024,
) -> tl.tensor:  # fmt: skip
    """The sum over rows of `vector[row] * matrix[row * stride + columns]`, in the `wanted` columns."""
    BLOCK: tl.constexpr = TILE // columns.shape[0]
    sums = tl.zeros([BLOCK, columns.shape[0]], tl.float32)
    for start in range(0, rows, BLOCK):
        row = start + tl.arange(0, BLOCK)[:, None]
        entries = tl.load(matrix + row * stride + columns[None, :], (row < rows) & wanted[None, :], 0.0)
        sums += tl.load(vector + row, row < rows, 0.0) * entries
    return tl.sum(sums, 0)


@jit
def share(places: tl.tensor, numbers: tl.tensor, wanted: tl.tensor) -> None:
    """Store numbers that all threads will read, once they have all read what was there."""
    tl.debug_barrier()
    tl.store(places, numbers, wanted)
    tl.debug_barrier()


def warps_for(numbers: int) -> int:
    """For a power of two of numbers in registers. One warp needs no shared memory for its sums."""
    return max(1, min(16, numbers // 256))

"""What the spin and colour sweeps share on a GPU: how their rows are dealt out to programs.

A program owns some replicas, and takes each class of rows in tiles, with a barrier before the next class.
So one launch does any number of sweeps, and the states stay in one multiprocessor's cache. A graph that is
too large for that to fill the GPU gets a launch for each class instead, whose tiles all run at once.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from metavmc.engine.kernels.backends import Counter
from metavmc.engine.kernels.jit import jit
from metavmc.engine.kernels.placing import PROGRAMS

TILES_PER_LAUNCH = 24
"""A launch from Python takes as long as one program needs for so many tiles."""

SPANS = ("order", "count", "first_step", "end_step", "first_class", "end_class")
"""The integers that `launch` passes. They must not be specialised, or each would cost a compilation."""


def on_device(number: Counter, device: torch.device) -> Tensor:
    return number if isinstance(number, Tensor) else torch.full((), number, dtype=torch.int64, device=device)


def launch(
    kernel: Any, programs: int, rows: int, count: int, first: Counter, *arguments: Any, **named: Any
) -> None:
    """`count` sweeps by a kernel whose first arguments are `classes` and `sites`, in tiles of `rows`."""
    classes, sites = len(arguments[0]) - 1, len(arguments[1])
    if not (programs and sites and count):
        return
    tiles = triton.cdiv(sites, classes * rows)
    named |= {"clock": on_device(first, arguments[0].device), "count": count, "rows_in_tile": rows}
    if programs >= PROGRAMS or tiles < TILES_PER_LAUNCH:
        kernel[programs, 1](
            *arguments, first_step=0, end_step=count, first_class=0, end_class=classes, **named
        )
        return
    for step in range(count):
        for number in range(classes):
            span = {"first_step": step, "end_step": step + 1, "first_class": number, "end_class": number + 1}
            kernel[programs, min(tiles, 32 * PROGRAMS)](*arguments, **span, **named)


@jit
def tile(sites: tl.tensor, starts: tl.tensor, rows: tl.tensor, tile_end: tl.tensor) -> tuple[tl.tensor, ...]:
    """For the `rows`: which exist, their sites, their first edges and their lengths; and the longest."""
    live = rows < tile_end
    begin = tl.load(starts + rows, live, 0)
    length = tl.load(starts + rows + 1, live, 0) - begin
    longest = tl.load(starts + tile_end) - tl.load(starts + tile_end - 1)
    return live, tl.load(sites + rows, live, 0), begin, length, longest


@jit
def unit_interval(bits: tl.tensor) -> tl.tensor:
    return ((bits >> 9).to(tl.float32) + 0.5) * 2.0**-23

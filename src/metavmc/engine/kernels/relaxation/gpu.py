"""The layers of `reference` for GPUs. A warp takes one problem, with a channel in each lane."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import triton.language as tl
from torch import Tensor

from metavmc.engine.kernels.jit import jit
from metavmc.engine.kernels.rbm.gpu import tanh
from metavmc.engine.kernels.relaxation import cpu
from metavmc.engine.kernels.relaxation.reference import Array, Graph

_CHANNELS = tl.constexpr(cpu.CHANNELS)
_NEIGHBOURS = tl.constexpr(16)


@jit
def _field(starts: tl.tensor, cols: tl.tensor, couplings: tl.tensor, values: tl.tensor) -> tl.tensor:
    """The weighted sum of the neighbours' `values`. `starts` points at the site's entry."""
    sums, end = tl.zeros((_NEIGHBOURS, _CHANNELS), tl.float32), tl.load(starts + 1)
    for first in range(tl.load(starts), end, _NEIGHBOURS):
        entry = first + tl.arange(0, _NEIGHBOURS)[:, None]
        neighbour = tl.load(cols + entry, entry < end, 0)
        sums += tl.load(couplings + entry, entry < end, 0.0) * tl.load(
            values[None, :] + neighbour * _CHANNELS
        )
    return tl.sum(sums, 0)


@jit
def _layer(layer: tl.tensor) -> tuple[tl.tensor, ...]:
    return tl.load(layer), tl.load(layer + 1), tl.load(layer + 2), tl.load(layer + 3)


@jit(do_not_specialize=["height", "depth"])
def _forward(
    starts: tl.tensor,
    cols: tl.tensor,
    couplings: tl.tensor,
    scales: tl.tensor,
    order: tl.tensor,
    sizes: tl.tensor,
    layers: tl.tensor,
    drives: tl.tensor,
    spins: tl.tensor,
    tape: tl.tensor,
    height: tl.tensor,
    depth: tl.tensor,
    TAPED: tl.constexpr,
) -> None:
    task, lane = tl.program_id(0).to(tl.int64), tl.arange(0, _CHANNELS)
    base, visits = task * height, tl.load(sizes + 2 * task)
    own = base * _CHANNELS + lane
    for layer in range(tl.load(sizes + 2 * task + 1)):
        memory, echo, relative, plain = _layer(layers + 4 * (task * depth + layer))
        for visit in range(visits):
            site = tl.load(order + base + visit)
            at = own + site * _CHANNELS
            drive, field = tl.load(drives + at), _field(starts + base + site, cols, couplings, spins + own)
            if TAPED:
                taped = tape + ((task * depth + layer) * height + visit) * 2 * _CHANNELS + lane
                tl.store(taped, drive)
                tl.store(taped + _CHANNELS, field)
            push = (relative * tl.load(scales + base + site) + plain) * field
            drive = memory * drive + echo * tl.load(spins + at) - push
            tl.debug_barrier()
            tl.store(drives + at, drive)
            tl.store(spins + at, tanh(drive))
            tl.debug_barrier()


@jit(do_not_specialize=["height", "depth"])
def _backward(
    starts: tl.tensor,
    cols: tl.tensor,
    couplings: tl.tensor,
    scales: tl.tensor,
    order: tl.tensor,
    sizes: tl.tensor,
    layers: tl.tensor,
    spins: tl.tensor,
    tape: tl.tensor,
    by_spin: tl.tensor,
    by_drive: tl.tensor,
    by_field: tl.tensor,
    by_layer: tl.tensor,
    height: tl.tensor,
    depth: tl.tensor,
) -> None:
    task, lane = tl.program_id(0).to(tl.int64), tl.arange(0, _CHANNELS)
    base, visits, count = task * height, tl.load(sizes + 2 * task), tl.load(sizes + 2 * task + 1)
    own = base * _CHANNELS + lane
    for undone in range(count):
        layer = task * depth + count - 1 - undone
        memory, echo, relative, plain = _layer(layers + 4 * layer)
        by_memory = tl.zeros((_CHANNELS,), tl.float32)
        by_echo, by_relative, by_plain = by_memory, by_memory, by_memory
        for back in range(visits):
            site = tl.load(order + base + visits - 1 - back)
            at, taped = (
                own + site * _CHANNELS,
                tape + (layer * height + visits - 1 - back) * 2 * _CHANNELS + lane,
            )
            new, drive, field = tl.load(spins + at), tl.load(taped), tl.load(taped + _CHANNELS)
            old, scale = tanh(drive), tl.load(scales + base + site)
            pull = tl.load(by_spin + at) + _field(starts + base + site, cols, couplings, by_field + own)
            change = pull * (1 - new * new) + tl.load(by_drive + at)
            tl.debug_barrier()
            tl.store(spins + at, old)
            tl.store(by_drive + at, change * memory)
            tl.store(by_spin + at, change * echo)
            tl.store(by_field + at, -change * (relative * scale + plain))
            tl.debug_barrier()
            by_memory, by_echo = by_memory + change * drive, by_echo + change * old
            by_relative, by_plain = by_relative - change * field * scale, by_plain - change * field
        tl.store(by_layer + 4 * layer, tl.sum(by_memory))
        tl.store(by_layer + 4 * layer + 1, tl.sum(by_echo))
        tl.store(by_layer + 4 * layer + 2, tl.sum(by_relative))
        tl.store(by_layer + 4 * layer + 3, tl.sum(by_plain))


def _padded(arrays: Sequence[Array], length: int, device: torch.device) -> Tensor:
    padded = np.zeros((len(arrays), length, *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return torch.from_numpy(padded).to(device)


def _unpadded(tensor: Tensor, like: Sequence[Array]) -> list[Array]:
    return [row[: len(array)] for row, array in zip(tensor.cpu().numpy(), like, strict=True)]


def relax(
    graphs: Sequence[Graph],
    layers: Sequence[Array],
    drives: Sequence[Array],
    taped: bool,
    device: torch.device,
) -> tuple[list[Array], Callable[[Sequence[Array]], list[Array]]]:
    starts, cols, couplings, scales, orders = zip(*graphs, strict=True)
    height, depth, grid = max(map(len, starts)), max(map(len, layers)), (len(graphs),)
    offsets = np.cumsum([0, *map(len, cols[:-1])])
    shared = (
        _padded(
            [own.astype(np.int64) + offset for own, offset in zip(starts, offsets, strict=True)],
            height,
            device,
        ),
        *(torch.from_numpy(np.concatenate(part)).to(device) for part in (cols, couplings)),
        _padded(scales, height, device),
        _padded(orders, height, device),
        torch.tensor(
            [(len(order), len(own)) for order, own in zip(orders, layers, strict=True)], device=device
        ),
        _padded(layers, depth, device),
    )
    state = _padded(drives, height, device)
    spins, tape = state.tanh(), state.new_empty(taped * 2 * depth * state.numel() + 1)
    _forward[grid](*shared, state, spins, tape, height, depth, taped, num_warps=1)
    for own, final in zip(drives, _unpadded(state, drives), strict=True):
        own[:] = final

    def backward(by_spins: Sequence[Array]) -> list[Array]:
        by_layers, zeros = torch.zeros_like(shared[-1]), (torch.zeros_like(spins) for _ in range(2))
        tensors = spins.clone(), tape, _padded(by_spins, height, device), *zeros, by_layers
        _backward[grid](*shared, *tensors, height, depth, num_warps=1)
        return _unpadded(by_layers, layers)

    return _unpadded(spins, drives), backward

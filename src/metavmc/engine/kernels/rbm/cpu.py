"""The RBM kernels for CPUs, with chains as the SIMD lanes. `reference` gives the signatures and shapes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.kernels.parallel import in_threads
from metavmc.engine.kernels.rbm.cpu_inputs import TILE, Array, aligned, compute_inputs
from metavmc.engine.kernels.rbm.cpu_sweep import sweep_share
from metavmc.engine.kernels.simd import (
    LANES,
    WIDE,
    Vector,
    fma,
    inlined,
    item,
    kernel,
    load,
    load_like,
    load_wide,
    splat_like,
    store,
    subroutine,
    transpose_tile,
    zeros,
)
from metavmc.engine.kernels.threads import thread_count

if TYPE_CHECKING:
    from metavmc.engine.kernels.backends import Counter


@subroutine
def block_energies(
    job: int, before: int, starts: Array, cols: Array, couplings: Array, spins: Array, energies: Array
) -> None:
    """The couplings have `before` more tasks at their start than the spins."""
    _, sites, chains = spins.shape
    task, chain = divmod(job * WIDE, chains)
    first, own = (before + task) * sites, aligned(sites * WIDE)
    for site in range(sites):
        store(own, site * WIDE, load_wide(spins, (task * sites + site) * chains + chain))
    zero = energy = splat_like(0, load_wide(own, 0))
    for tile in range(first, first + sites, TILE):
        subtotal = zero  # Adding in two levels keeps the rounding small on large problems.
        for site in range(tile, min(tile + TILE, first + sites)):
            a = b = c = d = zero
            entry, end = item(starts, site), item(starts, site + 1)
            while entry + 4 <= end:
                a = fma(load_wide(own, (item(cols, entry) - first) * WIDE), item(couplings, entry), a)
                b = fma(load_wide(own, (item(cols, entry + 1) - first) * WIDE), item(couplings, entry + 1), b)
                c = fma(load_wide(own, (item(cols, entry + 2) - first) * WIDE), item(couplings, entry + 2), c)
                d = fma(load_wide(own, (item(cols, entry + 3) - first) * WIDE), item(couplings, entry + 3), d)
                entry += 4
            for rest in range(entry, end):
                a = fma(load_wide(own, (item(cols, rest) - first) * WIDE), item(couplings, rest), a)
            subtotal = fma((a + b) + (c + d), load_wide(own, (site - first) * WIDE), subtotal)
        energy += subtotal
    store(energies, job * WIDE, energy)


@inlined
def _correlate_columns(
    sites: int, spins: Array, columns: Array, unit: int, sums: Array, zero: Vector
) -> None:
    """As many units as `zero` has lanes."""
    chains, width = spins.shape[1], sums.shape[1]
    for site in range(0, len(spins), 8):
        a = b = c = d = e = f = g = h = zero
        for chain in range(chains if site < sites else 0):
            column, at = load_like(columns, chain * WIDE, zero), site * chains + chain
            a, b = fma(column, item(spins, at), a), fma(column, item(spins, at + chains), b)
            c, d = fma(column, item(spins, at + 2 * chains), c), fma(column, item(spins, at + 3 * chains), d)
            e, f = fma(column, item(spins, at + 4 * chains), e), fma(column, item(spins, at + 5 * chains), f)
            g, h = fma(column, item(spins, at + 6 * chains), g), fma(column, item(spins, at + 7 * chains), h)
        for offset, row in enumerate((a, b, c, d, e, f, g, h)):
            store(sums, (site + offset) * width + unit, row)


@subroutine
def correlate_panel(
    job: int, sizes: Array, spins: Array, features: Array, weights: Array, sums: Array
) -> None:
    """WIDE units of one task, or the LANES that are left."""
    _, width, chains = features.shape
    task, panel = divmod(job, -(-width // WIDE))
    unit, columns = panel * WIDE, aligned(chains * WIDE)
    for chain in range(0, chains, LANES):
        for lane in range(0, min(WIDE, width - unit), LANES):
            at, to = (task * width + unit + lane) * chains + chain, chain * WIDE + lane
            transpose_tile(features, at, chains, columns, to, WIDE)
            for row in range(LANES):
                weight = item(weights, task * chains + chain + row)
                store(columns, to + row * WIDE, load(columns, to + row * WIDE) * weight)
    if unit + WIDE <= width:
        _correlate_columns(sizes[task, 0], spins[task], columns, unit, sums[task], zeros(np.float32, WIDE))
    else:
        _correlate_columns(sizes[task, 0], spins[task], columns, unit, sums[task], zeros(np.float32, LANES))


@subroutine
def _project_block(
    job: int, direction: Array, sizes: Array, spins: Array, features: Array, changes: Array, bends: Array
) -> None:
    _, units, chains = features.shape
    task, chain = divmod(job * WIDE, chains)
    inputs, change = aligned(units * WIDE), splat_like(0, load_wide(spins, 0))
    compute_inputs(inputs, direction[task], sizes[task, 0], units, spins[task], chain)
    for unit in range(units):
        at = (task * units + unit) * chains + chain
        moved, feature = load_wide(inputs, unit * WIDE), load_wide(features, at)
        change = fma(moved, feature, change)
        store(bends, at, moved * (1.0 - feature * feature))
    store(changes, job * WIDE, change)


@kernel
def _sweep(jobs: int, *arguments: Any) -> None:
    in_threads(sweep_share, jobs, arguments, True)


@kernel
def _energies(jobs: int, *arguments: Any) -> None:
    in_threads(block_energies, jobs, arguments, True)


@kernel
def _correlate(jobs: int, *arguments: Array) -> None:
    in_threads(correlate_panel, jobs, arguments, True)


@kernel
def _project(jobs: int, *arguments: Array) -> None:
    in_threads(_project_block, jobs, arguments, True)


def sweep(
    parameters: Tensor, sizes: Tensor, spins: Tensor, keys: Tensor, first: Counter, count: int
) -> Tensor:
    (tasks, _, chains), threads = spins.shape, thread_count()
    features = torch.empty(tasks, parameters.shape[2], chains)
    # Each share of a task makes its own tables, so tasks are split only as far as evens out the threads.
    shares = 1 if tasks >= 8 * threads else min(chains // WIDE, threads // math.gcd(threads, tasks))
    arrays = (tensor.numpy() for tensor in (parameters, sizes, spins, features, keys))
    _sweep(tasks * shares, shares, *arrays, int(first), count)
    return features


def energies(starts: Tensor, cols: Tensor, couplings: Tensor, spins: Tensor) -> Tensor:
    values = torch.empty(spins.shape[0], spins.shape[2])
    _energies(
        values.numel() // WIDE, 0, *(tensor.numpy() for tensor in (starts, cols, couplings, spins, values))
    )
    return values


def correlate(sizes: Tensor, spins: Tensor, features: Tensor, weights: Tensor) -> Tensor:
    sums = torch.empty(*spins.shape[:2], features.shape[1])
    arrays = (tensor.numpy() for tensor in (sizes, spins, features, weights.contiguous(), sums))
    _correlate(len(sums) * -(-sums.shape[2] // WIDE), *arrays)
    return sums


def project(direction: Tensor, sizes: Tensor, spins: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
    changes, bends = torch.empty(spins.shape[0], spins.shape[2]), torch.empty_like(features)
    arrays = (tensor.numpy() for tensor in (direction.contiguous(), sizes, spins, features, changes, bends))
    _project(changes.numel() // WIDE, *arrays)
    return changes, bends

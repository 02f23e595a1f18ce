"""Whole steps of plain gradient descent on CPUs, from the kernels of `cpu`.

Step by step from Python, a third of the time would go to torch's small calls and to waking threads. Here a
thread takes one task through all the steps, while its weights stay in that core's cache.
"""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.kernels.parallel import in_threads
from metavmc.engine.kernels.rbm.cpu import block_energies, correlate_panel
from metavmc.engine.kernels.rbm.cpu_inputs import Array
from metavmc.engine.kernels.rbm.cpu_sweep import sweep_share
from metavmc.engine.kernels.simd import (
    LANES,
    WIDE,
    fma,
    inlined,
    kernel,
    load,
    splat,
    store,
    total,
)
from metavmc.engine.kernels.threads import in_parallel, thread_count


@inlined
def _weigh(energies: Array, samples: int, forces: Array) -> int:
    """Fill in the weights that make the gradient, and give the first chain with the lowest energy."""
    mean, lowest = 0.0, 0
    for chain in range(samples):
        mean += energies[0, chain]
        if energies[0, chain] < energies[0, lowest]:
            lowest = chain
    for chain in range(energies.shape[1]):
        forces[0, chain] = (energies[0, chain] - mean / samples) * (2 / samples) if chain < samples else 0.0
    return lowest


@inlined
def _update(parameters: Array, gradient: Array, rate: float) -> float:
    """Gives the new parameters' norm."""
    squares = splat(0, np.float32)
    for at in range(0, parameters.size, LANES):
        new = load(parameters, at) - load(gradient, at) * rate
        store(parameters, at, new)
        squares = fma(new, new, squares)
    return math.sqrt(total(squares))


@kernel
def _descend(
    begin: int, end: int, shares: int, first: int, burn_in: int, samples: int, *arrays: Array
) -> None:
    """A range of tasks. With several `shares`, the threads work on each task together."""
    parameters, sizes, spins, keys, starts, cols, couplings, rates, best, best_spins = arrays[:10]
    energies, norms, features, forces, gradient = arrays[10:]
    (_, sites, chains), spread, panels = spins.shape, shares > 1, -(-parameters.shape[2] // WIDE)
    for task in range(begin, end):
        weights, size, states = parameters[task : task + 1], sizes[task : task + 1], spins[task : task + 1]
        for step in range(len(rates)):
            index, count = (first + burn_in + step, 1) if step else (first, 1 + burn_in)
            own = shares, weights, size, states, features, keys[task : task + 1], index, count
            in_threads(sweep_share, shares, own, spread)
            values = energies[step][task : task + 1]
            in_threads(
                block_energies, chains // WIDE, (task, starts, cols, couplings, states, values), spread
            )
            lowest = _weigh(values, samples, forces)
            if values[0, lowest] < best[task, 0, 0]:
                best[task, 0, 0] = values[0, lowest]
                for site in range(sites):
                    best_spins[task, site, 0] = states[0, site, lowest]
            in_threads(correlate_panel, panels, (size, states, features, forces, gradient), spread)
            norms[step, task] = _update(weights, gradient, rates[step, task, 0, 0])


def descend(
    parameters: Tensor,
    sizes: Tensor,
    spins: Tensor,
    keys: Tensor,
    couplings: tuple[Tensor, Tensor, Tensor],
    rates: Tensor,
    best: tuple[Tensor, Tensor],
    first: int,
    burn_in: int,
    samples: int,
) -> tuple[Tensor, Tensor]:
    """One step for each row of `rates` (step, task, 1, 1), from the sweep `first`. Shapes are `reference`'s.

    It changes `parameters`, `spins` and `best`, the lowest energies (task, 1, 1) and states (task, N, 1).
    It gives the energies (step, task, C) and the norms of the new parameters (step, task).
    """
    (tasks, sites, units), chains, threads = parameters.shape, spins.shape[2], thread_count()
    energies, norms = torch.empty(len(rates), tasks, chains), torch.empty(len(rates), tasks)
    tensors = parameters, sizes, spins, keys, *couplings, rates, *best, energies, norms
    arrays = [tensor.numpy() for tensor in tensors]

    def run(span: tuple[int, int], shares: int = 1) -> None:
        shapes = (1, units, chains), (1, chains), (1, sites, units)
        _descend(*span, shares, first, burn_in, samples, *arrays, *(torch.empty(s).numpy() for s in shapes))

    # Whole tasks go to the threads, and they share the few that are left over.
    shares = min(threads, chains // WIDE)
    whole = tasks - tasks % threads * (tasks % threads < shares)
    spans = 4 * threads if threads > 1 else 1  # A thread that is held up then takes fewer.
    edges = sorted({whole * span // spans for span in range(spans + 1)})
    list(in_parallel(run, list(pairwise(edges))))
    if whole < tasks:
        run((whole, tasks), shares)
    return energies, norms

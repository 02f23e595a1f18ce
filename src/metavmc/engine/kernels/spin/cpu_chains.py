"""Many sweeps of small chains in one call, with their swaps and draws. Python would take as long as they."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.kernels.arrays import Indices, Reals, States
from metavmc.engine.kernels.replica.cpu import energies, exchange
from metavmc.engine.kernels.simd import inlined, kernel, lane_count, load, store
from metavmc.engine.kernels.spin.cpu import sweep

Arguments = tuple[Any, ...]


@inlined
def _copy(source: NDArray[Any], start: int, target: NDArray[Any], place: int, size: int) -> None:
    for offset in range(0, size, lane_count(load(source, 0))):
        store(target, place + offset, load(source, start + offset))


@kernel
def run(
    layout: tuple[Indices, Indices, Indices, Indices, NDArray[np.float32]],
    terms: tuple[Indices, Reals, float],
    shares: tuple[Arguments, ...],
    ladder: Arguments,
    tempering: bool,
    first: int,
    last: int,
    due: int,
    thin: int,
    rungs: NDArray[np.intp],
    drawn_states: States,
    drawn_energies: Reals,
) -> None:
    """Make the sweeps from `first` to before `last`. Draw k is taken before sweep `due + k * thin`.

    The tuples hold arguments of `sweep`, `energies` and `exchange`. A share has the blocks of one rule.
    """
    betas, states, levels, depths, key, swaps, arrivals = ladder
    size = states.size // len(betas)
    for step in range(first, last + 1):
        if step >= due and (step - due) % thin == 0:
            draw = (step - due) // thin
            for row in range(len(rungs)):
                _copy(states, rungs[row] * size, drawn_states, (draw * len(rungs) + row) * size, size)
            if tempering:
                _copy(levels, 0, drawn_energies, draw * levels.size, levels.size)
        if step == last:
            break
        for blocks, temperatures, keys, heat_bath in shares:
            sweep(*layout, blocks, temperatures, keys, step, heat_bath)
        if tempering:
            energies(*terms, states, levels)
            exchange(betas, states, levels, depths, key, step, swaps, arrivals)

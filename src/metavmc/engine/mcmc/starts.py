"""Where chains begin. A check can only fail if they begin far apart, on both sides of equilibrium."""

import numpy as np
from numpy.random import Generator

from metavmc.engine.kernels.arrays import States
from metavmc.engine.kernels.placing import fetch
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.mcmc.local_sweep import kernel_temperatures, sweep_cost
from metavmc.engine.mcmc.systems import System
from metavmc.engine.runtime.budget import pieces
from metavmc.engine.runtime.memory import require_memory
from metavmc.spec.sampling import InitialStates
from metavmc.spec.solutions import fitting_solutions

_ANNEALING_COST = 1e8
_ANNEALING_SWEEPS = 16, 512
_QUENCH_COST, _QUENCH_BLOCKS, _QUENCH_SWEEPS = 3e7, 16, 16
_VALLEY_LANES = [15, 13, 11, 9, 5, 1]
"""The last lanes first, since the user's own states replace the first."""


def first_states(system: System, chains: int, chosen: InitialStates, rng: Generator) -> States:
    """Shaped (group, site, lane). Even chains start at random, and odd ones in order, at a low energy."""
    require_memory(8 * chains * system.order, "use fewer chains")
    planted = getattr(system.problem, "planted", None)
    states = system.random_states(chains, rng)
    variables = states[:, 1 : system.n + 1].swapaxes(1, 2)  # A view, shaped (group, lane, variable).
    if chosen == "planted":
        variables[:] = np.asarray(planted)
    elif chosen != "random":
        sweeps = int(np.clip(_ANNEALING_COST / (len(states) * system.sweep_cost), *_ANNEALING_SWEEPS))
        annealed = _cooled(system, states, sweeps, rng)
        states[..., 1::2] = annealed[..., 1::2]
        states[0][:, _VALLEY_LANES] = _valleys(system, annealed, rng)
        # Annealing is slow to find a ferromagnet's order, and never finds a quietly planted one.
        variables[:, 3], variables[:, 7] = (planted, planted) if planted else system.values[:2]
    if isinstance(chosen, list):
        for chain, given in enumerate(fitting_solutions("initial_states", chosen, system.problem)[0]):
            variables[divmod(chain, LANES)][given.variables] = system.variables(given.values)
    return states


def _cooled(system: System, states: States, sweeps: int, rng: Generator) -> States:
    """A quick anneal with a new temperature for each sweep, all in one call to the kernel."""
    cooling = kernel_temperatures(np.geomspace(0.3, 30, sweeps) / system.local_field * system.unit)
    cooled, keys = system.put(states.copy()), system.put(rng.integers(2**63, size=len(states)))
    temperatures = system.put(np.tile(cooling[:, None], (len(states), 1, LANES)))
    for own in pieces(len(states), sweeps * sweep_cost(system, len(states))):
        system.sweep(cooled[own], temperatures[own], keys[own], 0, False)
    return fetch(cooled)


def _valleys(system: System, annealed: States, rng: Generator) -> States:
    """The lowest state, then low ones that lie far from all before them, shaped (site, state).

    A side valley with a tenth of the weight is easily missed by 16 chains, and then they all agree. So
    hundreds of quick quenches look for such valleys, where that costs little.
    """
    blocks = min(_QUENCH_BLOCKS, int(_QUENCH_COST / (_QUENCH_SWEEPS * system.sweep_cost)))
    quenched = _cooled(system, system.random_states(blocks * LANES, rng), _QUENCH_SWEEPS, rng)
    found = np.concatenate([annealed[:1], quenched])
    energies = np.rint(system.energies(found).ravel() / (1e3 * system.resolution or 1))
    is_low = energies <= np.unique(energies)[:LANES][-1]
    snapshots, picks = system.snapshots(found), [energies.argmin()]
    nearest = np.where(is_low, 0, system.n + 1)
    while len(picks) < len(_VALLEY_LANES):
        block, lane = divmod(picks[-1], LANES)
        picked = snapshots[block, :, lane, None].repeat(LANES, 1)
        nearest = np.maximum(nearest, system.agreements(snapshots, picked).ravel())
        picks.append(nearest.argmin())
    blocks_of, lanes_of = np.divmod(picks, LANES)
    return found[blocks_of, :, lanes_of].T

"""Where chains begin. A check can only fail if they begin far apart, on both sides of equilibrium."""

import numpy as np
from numpy.random import Generator

from metavmc.engine.kernels.replica_numba import States
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.memory import require_memory
from metavmc.engine.sampling.chains import kernel_temperatures
from metavmc.engine.sampling.systems import System
from metavmc.spec.sampling import Sample

_ANNEALING_COST = 1e8
_ANNEALING_SWEEPS = 16, 512


def own_starts(spec: Sample) -> int:
    """How many chains start from states that were drawn independently here."""
    if isinstance(spec.initial_states, list):
        return spec.width - len(spec.initial_states)
    return 0 if spec.initial_states == "planted" else spec.width


def first_states(spec: Sample, system: System, rng: Generator) -> States:
    """Shaped (group, site, lane). Even chains start at random, and odd ones in order, at a low energy."""
    require_memory(8 * spec.width * system.order, "use fewer chains")
    chosen, planted = spec.initial_states, getattr(system.problem, "planted", None)
    states = system.states(
        system.values[rng.integers(len(system.values), size=(spec.width, system.n), dtype=np.uint8)]
    )
    variables = states[:, 1 : system.n + 1].swapaxes(1, 2)  # A view, shaped (group, lane, variable).
    if chosen == "planted":
        variables[:] = planted
    elif chosen != "random":
        states[..., 1::2] = _annealed(system, states, rng)[..., 1::2]
        # Annealing is slow to find a ferromagnet's order, and never finds a quietly planted one.
        variables[:, 3], variables[:, 7] = (planted, planted) if planted else system.values[:2]
    if isinstance(chosen, list):
        for chain, solution in enumerate(chosen):
            variables[divmod(chain, LANES)] = system.variables(solution)
    return states


def _annealed(system: System, states: States, rng: Generator) -> States:
    """The lanes of each block in the order lowest, lowest, second, second and so on."""
    sweeps = int(np.clip(_ANNEALING_COST / (len(states) * system.sweep_cost), *_ANNEALING_SWEEPS))
    scale = system.spread * np.sqrt(2 / system.n) or 1.0
    cooling = kernel_temperatures(system, np.geomspace(0.3, 30, sweeps) / scale)
    cooled, keys = states.copy(), rng.integers(2**63, size=len(states))
    system.sweep(cooled, np.tile(cooling[:, None], (len(states), 1, LANES)), keys, 0, False)
    lowest = system.energies(cooled).argsort(stable=True)[:, : LANES // 2].repeat(2, 1)
    return np.take_along_axis(cooled, lowest[:, None], 2)

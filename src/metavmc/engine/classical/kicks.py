"""Annealing by moves of several spins, for problems in which single flips break a penalty.

There, single flips freeze at the penalty's temperature, at which the objective is still noise. A kick and
its repair lead from one feasible state to another, so they can be annealed at the objective's temperature.
"""

from collections.abc import Callable

import numpy as np

from metavmc.engine.classical.recombination import State, local_optimum, lowest
from metavmc.engine.classical.schedule import Schedule
from metavmc.engine.kernels.arrays import Reals, Spins
from metavmc.engine.kernels.host import spin_kicks
from metavmc.engine.problems.graph import Graph

_WORK_PER_CALL = 8_000_000
_PROBES = 48
USEFUL, DECISIVE = 0.45, 0.1
"""With a `cost_ratio` below USEFUL, kicks get as much time as single flips; below DECISIVE, far more."""


def _walk(graph: Graph, spins: Spins, temperatures: Reals, rng: np.random.Generator) -> tuple[Spins, Reals]:
    """Moves `spins`, and gives the best state and each offer's change in energy."""
    costs = graph.descend(spins)[1]  # Afresh, since the updates of large penalties drift.
    rises, best = np.empty(len(temperatures)), spins.copy()
    scratch = np.empty(spin_kicks.LONGEST, np.int32), np.empty(3 * graph.order, np.int32)
    spin_kicks.kick(
        *graph.matrix, spins, costs, temperatures, int(rng.integers(2**63)), rises, *scratch, best
    )
    return best, rises


def cost_ratio(graph: Graph, spins: Spins, costs: Reals, rng: np.random.Generator) -> float:
    """A usual kick's cost over a single flip's, at a local optimum. Without penalties it is near 1."""
    rises = np.abs(_walk(graph, spins.copy(), np.zeros(_PROBES), rng)[1])
    single = np.sort(costs)[len(costs) // 2]
    return float(np.sort(rises)[_PROBES // 2] / single) if single else 1.0


def kicked(
    graph: Graph,
    start: State,
    work: int,
    rng: np.random.Generator,
    should_stop: Callable[[], bool],
    part: tuple[float, float, float] = (0, 1, 1),
) -> State:
    """The best state in about `work` clock cycles, over a `Schedule.part`."""
    move_work = 200 + 60 * graph.edges // graph.order
    moves, stride, spins = work // move_work, _WORK_PER_CALL // move_work + 1, start.spins.copy()
    rises = _walk(graph, spins, np.zeros(_PROBES), rng)[1]
    schedule = Schedule.of(np.where(rises > 1e-14 * graph.norms.widest, rises / 2, 0)).part(*part)
    best = lowest([start, local_optimum(graph, spins)])
    for first in range(0, moves, stride):
        if should_stop():
            break
        temperatures = schedule.at(np.arange(first + 0.5, min(first + stride, moves)) / moves)
        best = lowest([best, local_optimum(graph, _walk(graph, spins, temperatures, rng)[0])])
    return best

"""Combine the good parts of several states, by solving the small problem of where they differ."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from metavmc.engine.classical.annealer import GROUPS, Population, annealer_for
from metavmc.engine.classical.reduction import Reduction, contract
from metavmc.engine.kernels.arrays import Spins
from metavmc.engine.kernels.host.fusion import fuse
from metavmc.engine.kernels.spin import cpu as spin_cpu
from metavmc.engine.problems.graph import Graph

FEWEST_SWEEPS = 24

_LARGE = 1000
"""With more blocks than this, no one replica solves them all, so those replicas are recombined too."""


class State(NamedTuple):
    energy: float
    spins: Spins


def lowest(states: list[State]) -> State:
    return min(states, key=lambda state: state.energy)


def local_optimum(graph: Graph, spins: Spins) -> State:
    spins = spins.copy()
    return State(graph.descend(spins)[0], spins)


def fittest(graph: Graph, population: Population) -> State:
    return local_optimum(graph, population.states[population.energies.argmin()])


def fused(graph: Graph, state: State, donors: Sequence[Spins]) -> State:
    """The state with each region in which a donor differs from it and does no worse."""
    if not donors:
        return state
    spins, scratch = state.spins.copy(), (np.empty(graph.order, np.int8), np.empty(graph.order, np.int32))
    return State(state.energy + fuse(*graph.matrix, spins, np.array(donors), *scratch), spins)


def rated(graph: Graph, states: Spins) -> list[State]:
    """Up to 32 states (state, spin) with their energies, best first."""
    lanes, energies = np.ones((graph.order, 32), np.int8), np.empty(32)
    lanes[:, : len(states)] = states.T
    spin_cpu.energies(*graph.matrix, lanes, energies)
    return sorted(map(State, energies.tolist(), states), key=lambda state: state.energy)


@dataclass(frozen=True)
class Recombiner:
    sweeps: int
    rng: np.random.Generator
    should_stop: Callable[[], bool]
    work: int | None = None
    """For one anneal of the blocks, in place of `sweeps`."""

    def child(self, graph: Graph, parents: Spins) -> State:
        """A local optimum that is at least as good as the first parent."""
        if self.should_stop():
            return local_optimum(graph, parents[0])
        blocks, labels = contract(graph, parents)
        reduction = Reduction.of(blocks)
        core = reduction.core
        spins = np.ones(core.order, np.int8)
        if core.edges:
            energy, costs = core.descend(spins)
            annealer = annealer_for(core)(core, costs)
            warm = spins[None].repeat(annealer.replicas // GROUPS, axis=0)
            sweeps = (
                min(self.work // annealer.sweep_work(core), 10 * core.order) if self.work else self.sweeps
            )
            population = annealer.run(sweeps, self.rng, self.should_stop, warm, resample=bool(self.work))
            if not self.work and _LARGE < core.order < graph.order / 2:
                found = self.best_child(core, self.children(core, population))
            else:
                found = fittest(core, population)
            spins = lowest([State(energy, spins), found]).spins
        return local_optimum(graph, parents[0] * reduction.expand(spins)[labels])

    def children(self, graph: Graph, population: Population) -> Iterator[State]:
        """One for each group of replicas."""
        groups = population.energies.reshape(GROUPS, -1).argsort(kind="stable")
        for number, group in enumerate(groups):
            yield self.child(graph, np.ascontiguousarray(population.states[number * len(group) + group]))

    def best_child(self, graph: Graph, states: Iterable[State]) -> State:
        ranked = sorted(states, key=lambda state: state.energy)
        return self.child(graph, np.stack([state.spins for state in ranked]))

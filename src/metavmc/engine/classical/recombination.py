"""Combine the good parts of several states, by solving the small problem of where they differ."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from metavmc.engine.classical.annealer import GROUPS, Population, annealer_for
from metavmc.engine.classical.reduction import Reduction, contract
from metavmc.engine.kernels.arrays import Spins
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


@dataclass(frozen=True)
class Recombiner:
    sweeps: int
    rng: np.random.Generator
    should_stop: Callable[[], bool]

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
            population = annealer.run(self.sweeps, self.rng, self.should_stop, warm)
            if _LARGE < core.order < graph.order / 2:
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

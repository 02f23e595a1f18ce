"""One run of a search: an anneal and, where it pays, the recombination of its replicas."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from metavmc.engine.classical.annealer import GROUPS, Annealer, Population
from metavmc.engine.classical.recombination import FEWEST_SWEEPS, Recombiner, State, fittest, lowest

SELF_AVERAGING = 500
"""With more spins than this, one child tells whether recombination pays."""

_GAIN = 0.5
"""Recombination pays if children beat their best parents by this many standard deviations."""
_MATES = 5
_SHORT_SWEEPS = (1, 3, 9)


class RunResult(NamedTuple):
    best: State
    own_energy: float
    """The best energy before recombining with the states of earlier runs."""
    others: list[State]
    sweeps: int
    confirmations: int | None
    recombined_well: bool = False

    def improved(self, best: State, own_energy: float, children: list[State]) -> "RunResult":
        """With a better state. Confirmations count only if the run's own energy is unchanged."""
        confirmations = self.confirmations if same(own_energy, self.own_energy) else None
        return RunResult(best, own_energy, self.others + children, self.sweeps, confirmations)


def same(first: float, second: float) -> bool:
    return abs(first - second) <= 1e-13 * abs(second)


@dataclass(frozen=True)
class AnnealingRun:
    annealer: Annealer
    sweeps: int
    rng: np.random.Generator
    should_stop: Callable[[], bool]
    enough: float
    """The energy at which the run may end."""
    greedy_energy: float
    """That of a local optimum, found without annealing."""

    def anneal(self, warm: list[State], mates: list[State] | None, varied: bool) -> RunResult:
        """Anneal, then recombine with any `mates` (earlier states, best first). `varied` adds runners-up."""
        annealer, starts = self.annealer, None
        if warm:
            starts = np.stack([warm[replica % len(warm)].spins for replica in range(annealer.replicas)])
        resample = mates is None and not warm and not varied
        population = annealer.run(self.sweeps, self.rng, self.should_stop, starts, resample)
        best = fittest(annealer.graph, population)
        runners_up = self._runners_up(population) if varied else []
        found = RunResult(best, best.energy, runners_up, population.sweeps, population.confirmations)
        if mates is None or best.energy <= self.enough or self.should_stop():
            return found
        return self._recombined(population, found, mates)

    def restarts(self) -> RunResult:
        """Many shorter anneals in the same time, most of them without resampling.

        Slow cooling and resampling both end in the widest valley, and the deepest may be a narrow one.
        """
        annealer, graph = self.annealer, self.annealer.graph
        count = round((self.sweeps / graph.order) ** 0.5)
        found: list[State] = []
        sweeps = 0
        while len(found) < count and not (found and (found[-1].energy <= self.enough or self.should_stop())):
            population = annealer.run(
                self.sweeps // count, self.rng, self.should_stop, None, len(found) % 3 == 2
            )
            found.append(fittest(graph, population))
            sweeps += population.sweeps
        return RunResult(best := lowest(found), best.energy, found, sweeps, None)

    def _recombined(self, population: Population, found: RunResult, mates: list[State]) -> RunResult:
        graph, energies, best = self.annealer.graph, population.energies, found.best
        recombiner = Recombiner(max(FEWEST_SWEEPS, self.sweeps // 8), self.rng, self.should_stop)
        # What three times the sweeps would gain: annealing's shortfall falls as a power of their number.
        by_more_sweeps = 0.15 * self.sweeps**-0.4 * (self.greedy_energy - best.energy)
        worthwhile = max(_GAIN * energies.std(), by_more_sweeps, 1e-12 * abs(best.energy))
        parents, children, gain = energies.reshape(GROUPS, -1).min(axis=1), [], 0.0
        for parent, child in zip(parents, recombiner.children(graph, population), strict=True):
            children.append(child)
            best, gain = lowest([best, child]), gain + parent - child.energy
            pays = bool(gain > worthwhile * len(children))
            if best.energy <= self.enough or (graph.order > SELF_AVERAGING and not pays):
                return found.improved(best, best.energy, children)
        best = own = lowest([best, recombiner.best_child(graph, children)])
        if mates and best.energy > self.enough:
            picks = sorted({0, *self.rng.permutation(len(mates))[:_MATES]})
            best = recombiner.best_child(graph, [best, *children[:2], *(mates[pick] for pick in picks)])
        return found.improved(best, own.energy, children)._replace(recombined_well=pays)

    def _runners_up(self, population: Population) -> list[State]:
        """Long anneals all end in the same few states, so short ones are added."""
        populations = [population]
        for sweeps in _SHORT_SWEEPS * (Annealer.replicas // self.annealer.replicas):
            if not self.should_stop():
                populations.append(self.annealer.run(sweeps, self.rng, self.should_stop))
        return [
            state for each in populations for state in map(State, each.energies.tolist(), each.states.copy())
        ]

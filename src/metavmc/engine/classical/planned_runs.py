"""The runs of a learned plan: reheat the best states so far, or begin anew, and fuse what comes out."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from metavmc.engine.classical.annealer import Annealer, DenseAnnealer, SingleReplicaAnnealer, annealer_for
from metavmc.engine.classical.kicks import kicked
from metavmc.engine.classical.recombination import (
    FEWEST_SWEEPS,
    Recombiner,
    State,
    fused,
    local_optimum,
    lowest,
)
from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.problems.graph import Graph
from metavmc.spec.learned_search import POOL_SIZE, SearchStep

_MATES = 8


@dataclass(frozen=True)
class PlannedRuns:
    graph: Graph
    costs: Reals
    """Of each flip at some local optimum."""
    _works: dict[SearchStep, float] = field(default_factory=dict)

    @cached_property
    def population(self) -> Annealer:
        return annealer_for(self.graph)(self.graph, self.costs)

    @cached_property
    def single(self) -> Annealer:
        return SingleReplicaAnnealer(self.graph, self.costs)

    def _annealer(self, step: SearchStep) -> Annealer:
        annealer = self.single if step.method == "single" else self.population
        return annealer.with_schedule(annealer.schedule.part(step.begin, step.end, step.heat))

    def _sweep_work(self, step: SearchStep) -> float:
        """Replicas that keep their local fields pay for each flip, so they are quicker in the cold."""
        graph, annealer = self.graph, self._annealer(step)
        if step.method in ("kicks", "blocks"):
            return 0.8 * Annealer.sweep_work(graph) if step.method == "kicks" else annealer.sweep_work(graph)
        if type(annealer) is Annealer:
            return Annealer.sweep_work(graph) * (0.9 if step.combine == "fuse" else 1.2)
        temperatures = annealer.schedule.at(np.linspace(0.1, 0.9, 5))
        flips = np.exp(-self.costs[1 :: graph.order // 256 + 1, None] / temperatures).mean() * graph.order
        if isinstance(annealer, DenseAnnealer):
            return float(annealer.replicas * (graph.order + flips * (50 + graph.order / 20)))
        return float(graph.order / 2 + flips * (12 + 2 * graph.edges / graph.order))

    def _work(self, step: SearchStep) -> tuple[float, float]:
        """Of one repeat: its fixed part, and that for each sweep."""
        child = 700_000 + min(40 * self.graph.edges, 8000 * self.graph.order) + 100 * self.graph.order
        if step.method == "blocks":
            return child, self._sweep_work(step)
        graph, replicas = self.graph, 1 if step.method == "kicks" else self._annealer(step).replicas
        launches = math.ceil(max(step.parents, 1) / replicas)
        fixed = launches * (
            self.least_work / 2 + (step.combine != "resample") * replicas * (4 * graph.order + graph.edges)
        )
        if step.combine == "recombine":
            fixed += child * (
                1 if step.parents > 1 else 3 if step.parents else min(max(4, graph.order / 500), 18)
            )
        return fixed, launches * self._sweep_work(step)

    @property
    def least_work(self) -> int:
        """Twice what any run costs beside its sweeps. Work is counted roughly in clock cycles."""
        return 500_000 + 20 * self.graph.edges + 80 * self.graph.order

    def work_of(self, step: SearchStep) -> float:
        if step not in self._works:
            fixed, each = self._work(step)
            self._works[step] = step.repeats * (fixed + step.sweeps * each)
        return self._works[step]

    def sized(self, step: SearchStep, work: float) -> SearchStep | None:
        """The step with as many sweeps as fit in this work, or None if too few do."""
        fixed, each = self._work(step)
        sweeps = int((work / step.repeats - fixed) / each)
        return step.model_copy(update={"sweeps": min(sweeps, 10**7)}) if sweeps >= 3 else None

    def run(
        self,
        step: SearchStep,
        states: list[State],
        rng: np.random.Generator,
        should_stop: Callable[[], bool],
        enough: float = -math.inf,
    ) -> tuple[list[State], int]:
        """The states after the step, best first, and the sweeps that it took. The best is never worse."""
        sweeps = 0
        count = max(step.parents, step.method in ("kicks", "blocks"))  # These need a state to begin from.
        for _ in range(step.repeats):
            parents, others = states[:count], states[count:]
            others = states if step.method == "blocks" else others
            if step.combine == "resample" and step.method == "population":
                others = states  # Resampling leaves one family, and longer steps will want the variety.
            children, taken = self._children(step, parents, rng, should_stop)
            children.sort(key=lambda child: child.energy)
            best = lowest([children[0], states[0]])
            donors = [state for state in (states[0], *children[:_MATES]) if state is not best]
            best = local_optimum(self.graph, fused(self.graph, best, [each.spins for each in donors]).spins)
            states = [best, *sorted(children[1:] + others, key=lambda state: state.energy)][:POOL_SIZE]
            if step.combine == "recombine" and len(states) > 1 and best.energy > enough:
                recombiner = Recombiner(max(FEWEST_SWEEPS, step.sweeps // 8), rng, should_stop)
                states[0] = recombiner.best_child(self.graph, states[: max(_MATES, count)])
            sweeps += taken
            if states[0].energy <= enough or should_stop():
                break
        return states, sweeps

    def _children(
        self,
        step: SearchStep,
        parents: list[State],
        rng: np.random.Generator,
        should_stop: Callable[[], bool],
    ) -> tuple[list[State], int]:
        """One for each parent, or just one without any."""
        graph = self.graph
        if step.method == "blocks":
            work = step.sweeps * self.population.sweep_work(graph)
            return [Recombiner(step.sweeps, rng, should_stop, work).best_child(graph, parents)], 0
        if step.method == "kicks":
            work, part = step.sweeps * Annealer.sweep_work(graph), (step.begin, step.end, step.heat)
            return [kicked(graph, parent, work, rng, should_stop, part) for parent in parents], 0
        annealer, children, sweeps = self._annealer(step), list[State](), 0
        for first in range(0, max(len(parents), 1), annealer.replicas):
            own = parents[first : first + annealer.replicas]
            warm = (
                np.stack([own[lane % len(own)].spins for lane in range(annealer.replicas)]) if own else None
            )
            found = annealer.run(
                step.sweeps, rng, should_stop, warm, step.combine == "resample", graded=False
            )
            sweeps += found.sweeps
            lanes = found.energies.argsort(kind="stable")
            if step.combine == "resample":
                children.append(State(found.energies[lanes[0]], found.states[lanes[0]].copy()))
            elif step.combine == "recombine" and len(own) <= 1 < annealer.replicas:
                recombiner = Recombiner(max(FEWEST_SWEEPS, step.sweeps // 8), rng, should_stop)
                children += recombiner.children(graph, found)
            else:
                for place in range(count := max(len(own), 1)):
                    best, *rest = lanes[lanes % count == place]
                    child = State(found.energies[best], found.states[best].copy())
                    donors = [*found.states[rest], *(parent.spins for parent in own[place : place + 1])]
                    children.append(fused(graph, child, donors))
        return children, sweeps

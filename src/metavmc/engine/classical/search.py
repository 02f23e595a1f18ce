"""The refinement of one problem: rounds of ever longer annealing runs, whose results are recombined."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from metavmc.engine.classical.annealer import GROUPS, annealer_for
from metavmc.engine.classical.graph import Graph
from metavmc.engine.classical.recombination import Recombiner, State, fittest, local_optimum, lowest
from metavmc.engine.classical.reduction import Reduction
from metavmc.engine.kernels.spin_graph import Spins
from metavmc.engine.problems.model import SpinModel

RUNS = 2
"""Runs in a round when the work is counted. It cannot follow the number of threads, or the result would."""

_FIRST_WORK, _FEWEST_SWEEPS = 200_000, 24
_BUDGET = 3_000_000_000
"""The default work, about a second's."""
_LONGEST_WORK = 50_000_000_000
"""A lost worker loses the round that it was in, so a run takes no more than about this."""
_CONFIRMATIONS = 8
_ELITE = 12
_GAIN = 0.5
_EXACT_RANGE = 1e-9
"""A reduction is a proof only if no coupling is small enough beside the largest to be lost to rounding."""

Mapper = Callable[[Callable[[int], Any], Iterable[int]], Iterable[Any]]


@dataclass(frozen=True)
class Standing:
    """All that one round leaves for the next. States are those of the reduced problem."""

    length: int
    """Sweeps in each of the next runs."""
    elite: list[State]
    """The best distinct states so far, best first."""
    recombine: bool
    """Whether replicas differ in regions that can be chosen apart, as on lattices. If not, they compete."""
    warm: list[State] = field(default_factory=list)
    rounds: int = 0
    confirmations: int = 0
    """Long runs that found the best energy on their own."""
    work: int = 0
    sweeps: int = 0


class _Run(NamedTuple):
    best: State
    own_energy: float
    """What the run reached without the elite."""
    others: list[State]
    sweeps: int
    recombined_well: bool
    warm_won: bool


class Search:
    def __init__(self, model: SpinModel, seed: tuple[int, ...], keep: int = 1) -> None:
        """With `keep` above 1 the elite holds as many states, and nothing is reduced away."""
        self._seed, self._keep = seed, keep
        self.graph = Graph.of(model.n + 1, model.rows, model.cols, model.couplings)
        self._reduction = Reduction.of(self.graph) if keep == 1 else Reduction([], self.graph)
        core = self._core = self._reduction.core
        spins = np.where(np.random.default_rng(seed).random(core.order) < 0.5, np.int8(1), np.int8(-1))
        spins[0] = 1
        energy, costs = core.descend(spins)
        self._annealer = annealer_for(core, costs) if core.edges else None
        self.sweep_work = self._annealer.work if self._annealer else 1
        length = max(_FEWEST_SWEEPS, _FIRST_WORK // self.sweep_work)
        self.standing = Standing(length, [State(energy, spins)], recombine=core.edges < 5 * core.order)

    @property
    def exhausted(self) -> bool:
        """Whether the reductions left nothing to anneal."""
        return self._annealer is None

    @property
    def proven(self) -> bool:
        if not self.exhausted:
            return False
        sizes = np.abs(self.graph.weights)
        return bool(sizes.min(initial=np.inf) > _EXACT_RANGE * sizes.max(initial=0.0))

    def settled(self, patience: int = 1) -> bool:
        """Whether the default effort, times `patience`, is spent or the best state keeps coming back."""
        standing = self.standing
        budget = patience * min(
            max(_BUDGET, 1000 * self.sweep_work), 2000 * self._core.order * self.sweep_work
        )
        spent = standing.work + RUNS * standing.length * self.sweep_work > 2 * budget
        return self.exhausted or spent or standing.confirmations >= _CONFIRMATIONS * patience

    def full_state(self, state: State) -> State:
        """A state of the elite as a local optimum of the whole problem."""
        return (
            local_optimum(self.graph, self._reduction.expand(state.spins))
            if self._reduction.passes
            else state
        )

    def warm_up(self, states: Spins) -> None:
        """Let these states of the whole problem, best first, start replicas for as long as that pays."""
        projected = self._reduction.project(states * states[:, :1])
        warm = [local_optimum(self._core, spins) for spins in projected]
        standing = self.standing
        self.standing = replace(standing, warm=warm, elite=self._ranked(standing.elite + warm))

    def advance(
        self,
        should_stop: Callable[[], bool],
        enough: float = -np.inf,
        mapper: Mapper = map,
        runs: int = RUNS,
        length: int | None = None,
    ) -> Standing:
        """The standing after one more round. It ends early at the energy `enough` of the reduced problem."""
        before = self.standing
        length = length or before.length
        done: list[_Run] = []
        for run in mapper(functools.partial(self._run, length, should_stop, enough), range(runs)):
            done.append(run)
            if run.best.energy <= enough:
                break
        elite = self._ranked(before.elite + [state for run in done for state in (run.best, *run.others)])
        best = elite[0].energy
        hits = sum(_same(run.own_energy, best) for run in done) if length >= self._core.order else 0
        recombine = any(run.recombined_well for run in done)
        growth = 1 if hits == runs else 1.5 if recombine else 3
        longest = min(1000 * self._core.order, max(_LONGEST_WORK // self.sweep_work, 1000))
        return Standing(
            length=min(int(before.length * growth), max(longest, before.length)),
            elite=elite,
            recombine=recombine,
            warm=[done[0].best, *before.warm[:3]] if done[0].warm_won else [],
            rounds=before.rounds + 1,
            confirmations=hits + before.confirmations * _same(before.elite[0].energy, best),
            work=before.work + len(done) * length * self.sweep_work,
            sweeps=before.sweeps + sum(run.sweeps for run in done),
        )

    def _run(self, length: int, should_stop: Callable[[], bool], enough: float, number: int) -> _Run:
        assert self._annealer
        standing, core = self.standing, self._core
        rng = np.random.default_rng((*self._seed, standing.rounds + 1, number))
        warm = np.stack([state.spins for state in standing.warm]) if standing.warm and number == 0 else None
        # Every third round tries recombination again, once runs are long enough to hide its cost.
        recombine = standing.recombine or (standing.rounds % 2 == 0 and 200 < length < 5000)
        resample = not recombine and warm is None and self._keep == 1
        population = self._annealer.run(length, rng, should_stop, warm, resample)
        best, energies = fittest(core, population), population.energies
        warm_won = (
            warm is not None
            and energies[: len(energies) // GROUPS].min() < energies[len(energies) // GROUPS :].min()
        )
        own_energy, recombined_well, others = best.energy, False, []
        if recombine and best.energy > enough:
            recombiner = Recombiner(max(_FEWEST_SWEEPS, length // 8), rng, should_stop)
            others = recombiner.children(core, population)
            child = recombiner.champion(core, others)
            parents = energies.reshape(GROUPS, -1).min(axis=1)
            gain = parents.mean() - sum(state.energy for state in others) / GROUPS
            recombined_well = gain > max(_GAIN * energies.std(), 1e-12 * abs(best.energy))
            best = lowest([best, child])
            own_energy = best.energy
            if standing.rounds and best.energy > enough:
                mates = {0, *rng.permutation(min(len(standing.elite), _ELITE))[:5]}
                best = recombiner.champion(
                    core, [best, *others[:2], *(standing.elite[k] for k in sorted(mates))]
                )
        if self._keep > 1:
            others += [State(*pair) for pair in zip(energies.tolist(), population.states.copy(), strict=True)]
        own_energy = own_energy if warm is None else np.inf
        return _Run(best, own_energy, others, population.sweeps, recombined_well, warm_won)

    def _ranked(self, states: list[State]) -> list[State]:
        distinct = {state.spins.tobytes(): state for state in states}
        return sorted(distinct.values(), key=lambda state: state.energy)[: max(_ELITE, self._keep)]


def _same(first: float, second: float) -> bool:
    return abs(first - second) <= 1e-13 * abs(second)

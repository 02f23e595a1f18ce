"""The refinement of one problem: rounds of ever longer annealing runs, whose results are recombined."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from metavmc.engine.classical.annealer import Annealer, SingleReplicaAnnealer, annealer_for
from metavmc.engine.classical.device_annealer import annealer_on
from metavmc.engine.classical.kicks import DECISIVE, USEFUL, cost_ratio, kicked
from metavmc.engine.classical.planned_runs import PlannedRuns
from metavmc.engine.classical.recombination import FEWEST_SWEEPS, State, fused, local_optimum, lowest, rated
from metavmc.engine.classical.reduction import Reduction
from metavmc.engine.classical.runs import SELF_AVERAGING, AnnealingRun, RunResult, same
from metavmc.engine.kernels.arrays import Spins
from metavmc.engine.kernels.backends import NUMBA, Backend
from metavmc.engine.problems.graph import Graph
from metavmc.engine.runtime.budget import stop_point
from metavmc.spec.learned_search import POOL_SIZE, SearchStep

_FIRST_WORK, _SETUP_WORK = 150_000, 30
"""The first runs cost about as much as the setup: a fixed part, and a part for each edge."""
_BUDGET = 6_000_000_000
"""The most work by default: about a second on two cores."""
_LONGEST_WORK = 50_000_000_000
"""The most work of one run, since a round that is interrupted is done again."""
THREADED_WORK = 1_000_000
"""Shorter runs would spend their time waiting for the interpreter lock."""
_CONFIRMATIONS = 8
_RESTART_SWEEPS = 4
"""A stalled search splits a run into restarts once it has more than so many sweeps for each spin."""
_ELITE = 12
_KICKS_PER_FLIPS = 8
"""Where kicks are far better than single flips, they get this many times the flips' time."""
_SPINS_PER_SINGLE_SWEEP = 25
_EXACT_RANGE = 1e-9
"""A reduction is a proof only if no coupling is so small beside the largest that rounding could hide it."""

Mapper = Callable[[Callable[[int], Any], range], Iterable[Any]]


@dataclass(frozen=True)
class SearchState:
    """All that one round leaves for the next. States are those of the reduced problem."""

    length: int
    """Sweeps in each of the next runs."""
    recombine: bool
    """Whether to recombine the replicas, which pays on lattices. Otherwise they are resampled."""
    elite: list[State]
    """The best distinct states of the cold runs, best first."""
    warm: list[State] = field(default_factory=list)
    """States for a warm run. The cold runs never see them, so a warm start cannot make the answer worse."""
    rounds: int = 0
    confirmations: int = 0
    """Long cold runs that found the best energy on their own."""
    stalled: bool = False
    """Whether the last round found nothing better."""
    work: int = 0
    sweeps: int = 0
    kick_cost: float | None = None
    """The problem's `cost_ratio`, which the first round measures."""
    plan: list[SearchStep] = field(default_factory=list)
    """The learned rounds that are still to come. They work on the warm states."""
    planned_rounds: int = 0

    def agrees(self, effort: int = 1) -> bool:
        """Whether enough independent runs have found the best energy."""
        return self.confirmations >= _CONFIRMATIONS * effort


class Search:
    """What stays the same in every round. The methods take a SearchState, and give the next."""

    def __init__(
        self,
        graph: Graph,
        streams: Callable[..., np.random.Generator],
        keep: int = 1,
        backend: Backend = NUMBA,
    ) -> None:
        """`streams` maps whole numbers to generators. With `keep` above 1, nothing is reduced away."""
        self.graph, self._streams, self._keep = graph, streams, keep
        self._reduction = Reduction.of(graph) if keep == 1 else Reduction([], graph)
        core = self._core = self._reduction.core
        spins = np.ones(core.order, np.int8)
        spins[1:][streams().random(core.order - 1) < 0.5] = -1
        energy, self._costs = core.descend(spins)
        self._greedy = State(energy, spins)
        self._backend, self.is_exhausted = backend, not core.edges
        """Whether the reductions left nothing to anneal."""
        self._kind = annealer_for(core) if self.is_exhausted else annealer_on(backend, core)
        self.runs = 1 if backend.is_accelerator else 2
        """Runs from random states (cold runs) in a round. Fixed, so that threads cannot change the result."""
        self.sweep_work, self.on_host = self._kind.sweep_work(core), PlannedRuns(core, self._costs)

    def start(self) -> SearchState:
        length = max(FEWEST_SWEEPS, (_FIRST_WORK + _SETUP_WORK * self._core.edges) // self.sweep_work)
        return SearchState(length, _is_local(self._core), [self._greedy])

    @cached_property
    def _annealer(self) -> Annealer:
        if self._backend.is_accelerator:
            return self._kind(self._core, self._costs, self._backend)
        return self.on_host.population

    @cached_property
    def _reduced_energy(self) -> float:
        """What the reductions took out of every state's energy."""
        return self.expanded(self._greedy).energy - self._greedy.energy

    @property
    def is_proof(self) -> bool:
        """Whether the reductions alone give the optimum."""
        sizes = np.abs(self.graph.weights)
        return self.is_exhausted and bool(sizes.min(initial=np.inf) > _EXACT_RANGE * sizes.max(initial=0.0))

    def round_work(self, state: SearchState) -> int:
        if state.plan:
            work = int(self.on_host.work_of(state.plan[0]))
            return work * (self.runs if work >= THREADED_WORK else 1)
        return self.runs * state.length * self.sweep_work

    def round_cost(self, state: SearchState) -> float:
        """As `round_work`, with all that the effort does not count: warm runs, recombination and kicks."""
        if state.plan:
            return self.round_work(state)
        step = SearchStep(
            sweeps=min(state.length, 10**7), combine="recombine" if state.recombine else "resample"
        )
        if self._uses_single_replica(state, state.length):
            step = SearchStep(method="single", sweeps=state.length * SingleReplicaAnnealer.speed)
        has_kicks = state.kick_cost is not None and DECISIVE <= state.kick_cost < USEFUL
        return (self.runs + bool(state.warm)) * self.on_host.work_of(step) * (1.6 if has_kicks else 1)

    def spent(self, state: SearchState, effort: int = 1) -> float:
        """The share of the default work, times `effort`, that is used. It is 1 when no round is due."""
        budget = (
            effort * self.sweep_work * min(max(_BUDGET // self.sweep_work, 2500), 4000 * self._core.order)
        )
        if self.is_exhausted or state.work + self.round_work(state) > budget:
            return 1.0
        return min(1.0, max(state.work / budget, state.confirmations / (_CONFIRMATIONS * effort)))

    def leaders(self, state: SearchState, since: SearchState | None = None) -> list[Spins]:
        """The `keep` best states of the whole problem, but for those that led in an earlier round."""
        known = (
            {id(each.spins) for each in self._best(since)}
            if since and since.rounds + since.planned_rounds
            else set()
        )
        return [self.expanded(each).spins for each in self._best(state) if id(each.spins) not in known]

    def best_spins(self, state: SearchState, count: int) -> list[Spins]:
        return [self.expanded(each).spins for each in self._ranked(state.elite + state.warm)[:count]]

    def energy(self, state: SearchState) -> float:
        """The lowest so far, of the whole problem."""
        return self._best(state)[0].energy + self._reduced_energy

    def _best(self, state: SearchState) -> list[State]:
        states = state.elite + state.warm
        return [lowest(states)] if self._keep == 1 else self._ranked(states)[: self._keep]

    def expanded(self, state: State) -> State:
        """From the reduced problem to the whole."""
        reduction = self._reduction
        return local_optimum(self.graph, reduction.expand(state.spins)) if reduction.passes else state

    def with_warm(self, state: SearchState, states: Spins) -> SearchState:
        """Reheat these states of the whole problem beside the cold runs, for as long as they stay ahead."""
        warm = [local_optimum(self._core, spins) for spins in self._reduction.project(states)]
        return replace(state, warm=self._ranked(state.warm + warm, POOL_SIZE if state.plan else _ELITE))

    def with_plan(self, state: SearchState, plan: Sequence[SearchStep], pool: Sequence[State]) -> SearchState:
        """Follow a learned plan first, from these answers to the whole problem if there are any.

        A plan is learned on the host, for the one best answer. Elsewhere the pool only gives warm states.
        """
        spins = np.array([each.spins for each in pool])
        if not plan or self._keep > 1 or self._backend.is_accelerator:
            return self.with_warm(state, spins[:_ELITE]) if pool else state
        warm = list(pool) or [self._greedy]
        if pool and self._reduction.passes:
            warm = rated(self._core, self._reduction.project(spins))
        return replace(state, plan=list(plan), warm=self._ranked(state.warm + warm, POOL_SIZE))

    def _planned_round(
        self,
        before: SearchState,
        should_stop: Callable[[], bool],
        enough: float,
        mapper: Mapper,
        threads: int | None,
        stretch: float,
    ) -> SearchState:
        step, done = before.plan[0], list[tuple[list[State], int]]()
        work = int(self.on_host.work_of(step))
        copies = (threads or self.runs) if work >= THREADED_WORK else 1
        if stretch != 1:
            repeats = min(step.repeats, max(1, int(stretch * step.repeats))) if stretch < 1 else step.repeats
            sweeps = max(2, int(stretch * step.sweeps * step.repeats / repeats))
            step = step.model_copy(update={"repeats": repeats, "sweeps": sweeps})

        def has_ended() -> bool:
            return bool(done and done[-1][0][0].energy <= enough) or should_stop()

        def run(number: int) -> tuple[list[State], int]:
            rng = self._streams(before.planned_rounds, number, 0)
            return self.on_host.run(step, before.warm, rng, has_ended, enough)

        for outcome in mapper(run, range(copies)):
            done.append(outcome)
            if outcome[0][0].energy <= enough:
                break
        best, *rest = self._ranked([state for states, _ in done for state in states], POOL_SIZE)
        if donors := [states[0].spins for states, _ in done if states[0] is not best]:
            best = local_optimum(self._core, fused(self._core, best, donors).spins)
        if same(best.energy, before.warm[0].energy) and before.planned_rounds:
            best, rest = before.warm[0], [state for state in (best, *rest) if state is not before.warm[0]]
        elite, warm = before.elite, [best, *rest][:POOL_SIZE]
        if len(before.plan) == 1:  # The cold runs take over, with these states as mates.
            elite, warm = self._ranked(warm + elite), []
        return replace(
            before,
            length=max(before.length, int(1.5 * work) // self.sweep_work),
            elite=elite,
            warm=warm,
            work=before.work + len(done) * work,
            sweeps=before.sweeps + sum(sweeps for _, sweeps in done),
            plan=before.plan[1:],
            planned_rounds=before.planned_rounds + 1,
        )

    def solve(self) -> list[Spins]:
        """The leaders after the default work, which has stop points."""
        state = self.start()
        while self.spent(state) < 1:
            stop_point()
            state = self.advance(state, lambda: False)
        return self.leaders(state)

    def _uses_single_replica(self, state: SearchState, sweeps: int) -> bool:
        """A population overtakes one slower replica only once runs are long for the problem's size."""
        sparse = self._kind is Annealer and self._keep == 1
        return sparse and not state.recombine and sweeps * _SPINS_PER_SINGLE_SWEEP < self._core.order

    def advance(
        self,
        before: SearchState,
        should_stop: Callable[[], bool],
        target: float | None = None,
        mapper: Mapper = map,
        threads: int | None = None,
        stretch: float = 1.0,
    ) -> SearchState:
        """The state after one more round, which ends early if a run reaches the energy `target`.

        Under a time limit, a round has a run for each of its `threads`, and `stretch` times its length.
        """
        enough = -np.inf if target is None else target - self._reduced_energy + 1e-12 * abs(target)
        if before.plan:
            return self._planned_round(before, should_stop, enough, mapper, threads, stretch)
        core, done, ended = self._core, list[RunResult](), False
        runs = max(1, threads - bool(before.warm)) if threads else self.runs
        sweeps = max(2, int(stretch * before.length))

        @cache
        def kick_cost() -> float:
            """A first round that reaches its target never needs the trial."""
            if before.kick_cost is not None:
                return before.kick_cost
            return cost_ratio(core, self._greedy.spins, self._costs, self._streams(0))

        single = self._uses_single_replica(before, sweeps)
        annealer, steps = (
            (self.on_host.single, sweeps * SingleReplicaAnnealer.speed)
            if single
            else (self._annealer, sweeps)
        )
        if before.rounds + before.planned_rounds and kick_cost() < DECISIVE:
            steps = max(steps // _KICKS_PER_FLIPS, min(steps, FEWEST_SWEEPS))

        # Recombination gets another try now and then, in runs that are neither very long nor very short.
        retry = not single and before.rounds % 2 == 1 and 600 < sweeps < 20_000
        restarts = before.stalled and steps > _RESTART_SWEEPS * core.order and self._keep == 1

        def stopping() -> bool:
            return ended or should_stop()

        def run(number: int) -> RunResult:
            warm, mates = before.warm if number == runs else [], None
            if before.recombine or (retry and number == runs - 1):
                mates = warm[:1] + before.elite[: _ELITE if before.rounds + before.planned_rounds else 0]
            rng = self._streams(before.rounds, number)
            plan = AnnealingRun(annealer, steps, rng, stopping, enough, self._greedy.energy)
            if restarts and not warm and mates is None:
                found = plan.restarts()
            else:
                found = plan.anneal(warm, mates, self._keep > 1)
            if found.best.energy <= enough or stopping() or kick_cost() >= USEFUL:
                return found
            best = kicked(core, found.best, sweeps * self.sweep_work, rng, stopping)
            return found if same(best.energy, found.best.energy) else found.improved(best, best.energy, [])

        for outcome in mapper(run, range(runs + bool(before.warm))):
            done.append(outcome)
            if ended := outcome.best.energy <= enough:
                break
        cold, reheated = done[:runs], done[runs:]
        elite = self._ranked(before.elite + [state for run in cold for state in (run.best, *run.others)])
        warm = self._ranked(before.warm + [state for run in reheated for state in (run.best, *run.others)])
        best = elite[0].energy
        hits = sum(run.confirmations or sweeps >= core.order for run in cold if same(run.own_energy, best))
        recombine = any(run.recombined_well for run in cold)
        growth = 1 if hits >= runs else 1.5 if recombine else 3
        longest = min(1000 * core.order, max(_LONGEST_WORK // self.sweep_work, 1000))
        return SearchState(
            length=max(before.length, min(int(before.length * growth), longest)),
            recombine=recombine,
            elite=elite,
            warm=warm if warm and warm[0].energy < best and not same(warm[0].energy, best) else [],
            rounds=before.rounds + 1,
            confirmations=hits + before.confirmations * same(before.elite[0].energy, best),
            stalled=same(before.elite[0].energy, best),
            work=before.work + len(cold) * sweeps * self.sweep_work,
            sweeps=before.sweeps + sum(run.sweeps for run in done),
            kick_cost=before.kick_cost if ended else kick_cost(),
            planned_rounds=before.planned_rounds,
        )

    def _ranked(self, states: list[State], count: int = _ELITE) -> list[State]:
        """The best distinct states. Without fields, a state and its mirror image count as one."""
        symmetric = self._core.starts[1] == 0 and not self.is_exhausted
        distinct: dict[bytes, State] = {}
        for state in sorted(states, key=lambda state: state.energy):
            mirrored = symmetric and state.spins[1] < 0
            distinct.setdefault((-state.spins[1:] if mirrored else state.spins[1:]).tobytes(), state)
        return list(distinct.values())[: max(count, self._keep)]


def _is_local(graph: Graph) -> bool:
    """Whether spins feel no more neighbours than on a cubic lattice, or only those with nearby numbers."""
    sizes = np.abs(graph.weights)
    if sizes.sum() ** 2 <= 6.01 * graph.order * np.einsum("i,i", sizes, sizes):
        return True
    if graph.order < SELF_AVERAGING:
        return False
    sites = np.arange(1, graph.order, graph.order // 100)
    middles = graph.neighbours.take((graph.starts[sites] + graph.starts[sites + 1]) // 2, mode="clip")
    return bool(np.median(np.abs(middles - sites)) < graph.order / 30)

"""Training the search on a family: a pool of good answers, a plan of rounds, and a test of both."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

import numpy as np

from metavmc.engine.classical.pool import Pool
from metavmc.engine.classical.recombination import State
from metavmc.engine.classical.search import Search, SearchState
from metavmc.engine.kernels.threads import thread_count
from metavmc.engine.meta import plan_tuning
from metavmc.engine.meta.learned_search import REHEATING, LearnedSearch, profile
from metavmc.engine.meta.mean_problem import mean_problem
from metavmc.engine.meta.speedup import LONG_SOLVE, log_speedups, rounds
from metavmc.engine.meta.splits import Splits
from metavmc.engine.problems.exact import is_tiny
from metavmc.engine.problems.graph import Graph
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.resources import JobResources
from metavmc.engine.runtime.budget import Stopped
from metavmc.engine.runtime.solver import Steps
from metavmc.errors import MetaVMCError
from metavmc.spec.ensembles import OwnProblems
from metavmc.spec.jobs import FineTune, MetaTrain
from metavmc.spec.learned_search import POOL_SIZE, SearchInfo, SearchStep
from metavmc.spec.records import Progress
from metavmc.spec.results import FineTuneResult
from metavmc.spec.starts import BUILTIN, NOT_STORED

_CENTRE, _MEMBERS, _PLAN, _TEST = 0.42, 0.57, 0.8, 1.0
"""The share of the training that is over when each phase ends. Without a pool, the plan has all three."""
_PROBE_WORK = 1e8
_SOLVES, _MOST_WORK = 30, 3e10
"""Without a time limit, training works as much as so many solves, and at most this."""
_TIMED_SOLVES = 1000
_RELATED = 0.25
"""Members are related if one's answer makes up this share of the way from a greedy answer to another's."""
_TUNING_MEMBERS, _TEST_MEMBERS, _MOST_TERMS = 8, 12, 5_000_000
_GROWTH, _MOST_RUNS, _FEWEST_RUNS = 2.5, 240, 16
_SAFE_LEAD = 2.5
_CENTRE_ANSWERS = 12


@dataclass
class SearchTrainingState:
    phase: int = 0
    turn: int = 0
    """How many solves or steps of the phase are done."""
    work: float = 0.0
    seconds: float = 0.0
    """That this work took."""
    most_work: float = _MOST_WORK
    info: SearchInfo = field(default_factory=SearchInfo)
    pool: Pool | None = None
    centre: Pool | None = None
    """The best answers to the family's mean problem."""
    search: SearchState | None = None
    states: list[list[State]] = field(default_factory=list)
    """Of each tuning member, after the plan so far."""
    ranking: list[SearchStep] = field(default_factory=list)
    idle_steps: int = 0
    log_speedups: list[float] = field(default_factory=list)
    """One for each test problem."""


class SearchTraining:
    """It runs on the host, and ends by `deadline` on the job's clock if there is one."""

    def __init__(self, spec: MetaTrain, splits: Splits, job: JobResources, deadline: float | None) -> None:
        self._spec, self._splits, self._job, self._deadline = spec, splits, job, deadline
        self._budget, self.state = job.budget, SearchTrainingState()
        fitting = max(2, _MOST_TERMS // max(1, len(splits.example.pairs)))
        self._count = splits.distinct_count(POOL_SIZE + _TUNING_MEMBERS)
        self._tuning = range(max(1, min(_TUNING_MEMBERS, self._count // 2, fitting)))
        """These members take no part in the pool until the plan is chosen."""

    def steps(self) -> Steps:
        phases = [self._probe, self._solve_centre, self._solve_members, self._tune_plan, self._test]
        for phase in phases[self.state.phase :]:
            with self._budget.stage("search"):
                yield from phase()
            self.state.phase, self.state.turn = self.state.phase + 1, 0

    def learned(self) -> tuple[LearnedSearch, float | None]:
        """With its speedup, if there was time for a test. A plan that only loses time is dropped."""
        state = self.state
        if not state.pool and (not state.info.plan or self._is_slower()):
            return LearnedSearch(state.info.model_copy(update={"plan": []}), None), 1.0
        speedup = math.exp(fmean(state.log_speedups)) if state.log_speedups else None
        return LearnedSearch(state.info, state.pool), speedup

    def _is_slower(self) -> bool:
        return fmean(self.state.log_speedups or [0]) < 0

    def _member(self, index: int) -> SpinModel:
        rng = stream(self._spec.seed, Purpose.SEARCH_TRAINING, 0, index)
        return SpinModel.of(self._splits.distinct(index, rng))

    def _search(self, model: SpinModel, *position: int) -> Search:
        streams = partial(stream, self._spec.seed, Purpose.SEARCH_TRAINING, 1 + self.state.phase, *position)
        return Search(Graph.of_model(model), streams)

    def _work_left(self, share: float) -> float:
        """Until this share of the training is over."""
        state = self.state
        left = share * state.most_work - state.work
        if self._deadline is None:
            return left
        rate = (state.work + 1e7 * thread_count()) / (state.seconds + 0.02)
        return min(left, (share * self._deadline - self._budget.seconds) * rate)

    @contextmanager
    def _working(self, share: float) -> Iterator[Callable[[], bool]]:
        """Gives a `should_stop`. After an interruption, what the block computed must be dropped."""
        state, began = self.state, self._budget.seconds
        fraction = (
            began / self._spec.time_limit if self._spec.time_limit else state.work / state.most_work / 2
        )
        self._job.context.report(Progress(stage="search", fraction=min(fraction, 1.0)))
        yield self._budget.stopper(min(1.0, share + 0.1) * (self._deadline or math.inf))
        if self._budget.interrupted:
            raise Stopped
        state.seconds += self._budget.seconds - began

    def _solved(
        self, search: Search, state: SearchState, most: float, share: float
    ) -> tuple[float, SearchState]:
        with self._working(share) as should_stop:
            return [(0.0, state), *rounds(search, state, most, should_stop)][-1]

    def _answer(self, model: SpinModel, search: Search, state: SearchState, count: int = 1) -> Pool:
        return Pool(np.array(search.best_spins(state, count))[:, 1:], model.problem.labels)

    def _probe(self) -> Steps:
        """Find out how hard the members are, and whether they have their answers in common."""
        state, spec = self.state, self._spec
        models = [self._member(index % self._count) for index in range(2)]
        searches = [self._search(model, index) for index, model in enumerate(models)]
        if any(search.is_exhausted for search in searches) or any(map(is_tiny, models)):
            state.most_work = 0
            return
        most = min(_PROBE_WORK, self._work_left(0.02))
        (work, first), (more, second) = (self._solved(search, search.start(), most, 0) for search in searches)
        solves = _TIMED_SOLVES if self._deadline else _SOLVES * np.clip(spec.most_outer_steps / 100, 0.05, 4)
        state.work, state.most_work = (
            work + more,
            math.inf if self._deadline else solves * _MOST_WORK / _SOLVES,
        )
        if first.agrees() and second.agrees():
            state.most_work = min(state.most_work, solves * state.work / 2)
        pool, greedy = self._answer(models[0], searches[0], first), searches[1].energy(searches[1].start())
        recalled = pool.recall(models[1])
        if recalled and greedy - recalled.states[0].energy >= _RELATED * (
            greedy - searches[1].energy(second)
        ):
            state.pool = pool if self._count == 1 else self._answer(models[1], searches[1], second)
        yield from ()

    def _solve_centre(self) -> Steps:
        """Long searches of the mean problem, whose best answers are the best guess for a new member."""
        state, spec = self.state, self._spec
        if not state.pool:
            return
        problem = self._splits.example
        if isinstance(spec.ensemble, OwnProblems):
            others = range(len(self._tuning), self._count) or self._tuning
            problem = mean_problem(map(self._member, others[: 2 * len(self._tuning)]))
        model = SpinModel.of(problem)
        if not state.turn and not state.search:
            state.centre = self._from_other_workers(model) or self._earlier_pool()
        while state.search or not state.turn or (self._is_worth_a_round() and state.turn < POOL_SIZE):
            search = self._search(model, state.turn)
            if state.search is None:
                recalled = state.centre.recall(model) if state.centre and not state.turn else None
                state.search = search.with_plan(search.start(), [], recalled.states if recalled else ())
            while self._is_worth_a_round():
                with self._working(_CENTRE) as should_stop:
                    done = next(rounds(search, state.search, self._work_left(_CENTRE), should_stop), None)
                if done is None:
                    break
                state.work, state.search = state.work + done[0], done[1]
                yield
            found = self._answer(model, search, state.search, _CENTRE_ANSWERS).after(state.centre)
            state.centre = found.best_on(model, _CENTRE_ANSWERS)
            state.search, state.turn = None, state.turn + 1
        state.pool = state.centre

    def _is_worth_a_round(self) -> bool:
        """A round that is short beside the earlier ones will not beat them."""
        return self._work_left(_CENTRE) > 0.1 * self.state.work

    def _earlier_pool(self) -> Pool | None:
        if (ref := self._spec.initialization) in NOT_STORED:
            return None
        info, weights = self._job.context.load_initialization(ref)
        return LearnedSearch.of(info.search, weights).pool

    def _from_other_workers(self, model: SpinModel) -> Pool | None:
        """Under a time limit, each free worker takes an equal part of most of this phase."""
        context, spec, pool = self._job.context, self._spec, self._earlier_pool()
        if not self._deadline or self.state.most_work < math.inf:
            return None
        if (workers := int(str(context.pinned("workers", lambda: context.workers(free=True))))) < 2:
            return None
        settings = {
            "initialization": BUILTIN,
            "bound": False,
            "device": spec.device,
            "priority": spec.priority,
        }
        settings["time_limit"] = 0.8 * _CENTRE * self._deadline / workers
        seeds = stream(spec.seed, Purpose.SEARCH_TRAINING).integers(2**31, size=workers).tolist()
        children = [
            FineTune.model_validate(settings | {"problems": [model.problem], "seed": seed}) for seed in seeds
        ]
        try:
            outcomes = context.run_children("centre", children)
        except MetaVMCError:  # This job can do the work itself.
            return None
        for outcome in outcomes:
            assert isinstance(outcome.result, FineTuneResult)
            self._budget.add(outcome.result.timing.model_copy(update={"stages": {}}))
            pool = Pool.of_result(outcome.result.problems[0]).after(pool)
        return pool

    def _solve_members(self) -> Steps:
        """Each member's own answer adds variety where the family varies."""
        state = self.state
        members = range(len(self._tuning), self._count)[: POOL_SIZE - _CENTRE_ANSWERS]
        while state.pool and state.turn < len(members) and (left := self._work_left(_MEMBERS)) > 0:
            model = self._member(members[state.turn])
            search, recalled = self._search(model, state.turn), state.pool.recall(model)
            first = search.with_plan(search.start(), REHEATING, recalled.states if recalled else ())
            work, after = self._solved(search, first, left / (len(members) - state.turn), _MEMBERS)
            state.pool = state.pool.after(self._answer(model, search, after))
            state.work, state.turn = state.work + work, state.turn + 1
            yield

    def _tune_plan(self) -> Steps:
        """Add ever longer steps, until they gain nothing or there is no time to compare them."""
        state = self.state
        if self._work_left(_PLAN) <= 0:
            return
        models = [self._member(index) for index in self._tuning]
        searches = [self._search(model, index) for index, model in enumerate(models)]
        if any(search.is_exhausted for search in searches):
            return
        if not state.states:
            self._describe(models, searches)
        while state.idle_steps < 2 and (work := self._step_work(searches[0])) < LONG_SOLVE / 2:
            runs = min(_MOST_RUNS, 40 + 20 * state.turn**2, int(0.4 * self._work_left(_PLAN) / work))
            if runs < _FEWEST_RUNS:
                self._extend_plan(searches)
                break
            self._add_step(searches[: max(2, runs // 6)], work, runs)
            yield
        for model, search, states in zip(models, searches, state.states, strict=True):
            answer = Pool(search.expanded(states[0]).spins[None, 1:], model.problem.labels)
            state.pool = state.pool and state.pool.after(answer)

    def _step_work(self, search: Search) -> float:
        return search.on_host.least_work * _GROWTH**self.state.turn

    def _append(self, search: Search, step: SearchStep) -> None:
        state = self.state
        if sized := search.on_host.sized(step, self._step_work(search)):
            state.info = state.info.model_copy(update={"plan": [*state.info.plan, sized]})
        state.turn += 1

    def _add_step(self, searches: Sequence[Search], work: float, runs: int) -> None:
        state, usual = self.state, plan_tuning.first_candidates(bool(self.state.pool))
        members = [search.on_host for search in searches]
        streams = partial(stream, self._spec.seed, Purpose.SEARCH_TRAINING, 0, 0, state.turn)
        with self._working(_PLAN) as should_stop:
            found = plan_tuning.best_step(
                members, state.states, state.ranking, usual, work, runs, streams, should_stop
            )
        gains = [old[0].energy - new[0].energy for old, new in zip(state.states, found.states, strict=False)]
        state.idle_steps = 0 if max(gains) > 1e-9 else state.idle_steps + 1
        state.states, state.work = found.states + state.states[len(members) :], state.work + found.work
        # Where nothing gains, the ranking is chance, and the usual step suits a harder member.
        state.ranking = usual if (state.idle_steps and state.pool) or not found.ranking else found.ranking
        self._append(searches[0], state.ranking[0])

    def _extend_plan(self, searches: Sequence[Search]) -> None:
        """Guess the longer steps, but only if the plan is so far ahead that a poor guess cannot lose."""
        state, lead = self.state, 0.0
        if state.idle_steps or not state.info.plan:
            return
        work = _SAFE_LEAD * sum(map(searches[0].on_host.work_of, state.info.plan))
        with self._working(_PLAN) as should_stop:
            for search, states in zip(searches[:2], state.states, strict=False):
                *_, (_, untrained) = (
                    (0.0, search.start()),
                    *rounds(search, search.start(), search.runs * work, should_stop),
                )
                lead += untrained.elite[0].energy - states[0].energy
            is_safe = lead > 0 and not should_stop()
        state.work += 2 * searches[0].runs * work
        while is_safe and self._step_work(searches[0]) < LONG_SOLVE / 2:
            self._append(searches[0], plan_tuning.lengthened(state.info.plan[-1]))
            is_safe = not state.pool  # A pool's lead is a head start, which longer solves make up.

    def _describe(self, models: Sequence[SpinModel], searches: Sequence[Search]) -> None:
        """Record how the family is recognised, and where each tuning member's search begins."""
        state, profiles = self.state, [profile(model) for model in models]
        recalls = [state.pool.recall(model) if state.pool else None for model in models]
        state.info = SearchInfo(
            profile={
                name: (min(own[name] for own in profiles), max(own[name] for own in profiles))
                for name in profiles[0]
            },
            plan_needs_pool=bool(state.pool),
            drift=max((recalled.drift for recalled in recalls if recalled), default=0.0),
        )
        state.states = [
            search.with_plan(search.start(), REHEATING, recalled.states if recalled else ()).warm
            for search, recalled in zip(searches, recalls, strict=True)
        ]

    def _test(self) -> Steps:
        """On unseen members. Where time is short, both solves are shorter."""
        state, count = self.state, min(_TEST_MEMBERS, self._splits.count(Purpose.TEST, _TEST_MEMBERS))
        learned = LearnedSearch(state.info, state.pool)
        while (state.pool or state.info.plan) and state.turn < count and (left := self._work_left(_TEST)) > 0:
            if state.turn >= 3 and left < LONG_SOLVE and state.most_work > _MOST_WORK:
                return
            rng = stream(self._spec.seed, Purpose.TEST, state.turn)
            model = SpinModel.of(self._splits.draw(Purpose.TEST, state.turn, rng))
            most = min(LONG_SOLVE, left / (1.6 * max(1, min(3, count) - state.turn)))
            with self._working(_TEST) as should_stop:
                ratios, work = log_speedups(
                    self._search(model, state.turn), learned.guidance(model), most, should_stop
                )
            if ratios and not (self._deadline and self._budget.seconds >= self._deadline):
                state.log_speedups.append(fmean(ratios))
            state.work, state.turn = state.work + work, state.turn + 1
            yield

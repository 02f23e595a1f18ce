"""The classical stages: enumeration, rounds of annealing, and the runners-up."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from metavmc.engine.classical.bound import cheap_bound
from metavmc.engine.classical.neighbourhood import best_nearby
from metavmc.engine.classical.search import THREADED_WORK, SearchState
from metavmc.engine.jobs.fine_tune.batch import FAILURES, BatchSolver
from metavmc.engine.jobs.fine_tune.spin_problem import SpinProblem, SpinState, States, Updates, mean_best
from metavmc.engine.kernels.threads import in_parallel, launchers
from metavmc.engine.problems.exact import best_states, is_tiny
from metavmc.engine.problems.graph import Graph
from metavmc.engine.runtime.memory import in_batches
from metavmc.spec.problems import Ising

_BATCH_WORK = 3e8
_OVERHEAD_WORK = 1e6
_SECONDS_PER_WORK = 1e-9
"""A cautious guess, until a round has been timed."""
_SETUP_SECONDS_PER_TERM = 1.5e-7

_Step = Callable[[SpinProblem, SpinState], SpinState]
_Mapper = Callable[..., Iterable[Any]]


def for_each(
    step: _Step, problems: list[SpinProblem], states: States, mapper: _Mapper = map
) -> dict[SpinProblem, SpinState]:
    """The problems' next states. A failure is that problem's own."""

    def guarded(problem: SpinProblem) -> SpinState:
        try:
            return step(problem, states[problem])
        except FAILURES as failure:
            return states[problem].failing(failure)

    return dict(zip(problems, mapper(guarded, problems), strict=True))


def enumerate_tiny(solver: BatchSolver, states: States) -> Updates:
    should_stop = solver.budget.stopper(solver.at(1))

    def solve(problem: SpinProblem, state: SpinState) -> SpinState:
        if should_stop():
            return state
        best, is_complete = best_states(problem.model, problem.keep, should_stop)
        return (
            replace(problem.offer(state, "exact", best), is_enumerated=True, is_proven=True)
            if is_complete
            else state
        )

    tiny = [
        problem for problem, state in states.items() if is_tiny(problem.model) and not problem.is_done(state)
    ]
    for group in in_batches(tiny, lambda problem: 2**problem.model.n + 2**20, 2**27):
        yield for_each(solve, group, states)


def answer_quickly(problem: SpinProblem, state: SpinState) -> SpinState:
    """Any local optimum, for a problem that there is no time for."""
    spins = np.ones(problem.model.n + 1, np.int8)
    Graph.of_model(problem.model).descend(spins)
    return problem.offer(state, "refine", [spins])


def refine(
    solver: BatchSolver, states: States, until: float = 1.0, effort: float | None = None, rows: bool = True
) -> Updates:
    """Anneal until the share `until` of the time is over, or the share `effort` of the default work is done.

    Without `effort`, all of a time limit is used, or else all of the default work.
    """
    budget, deadline, pace = solver.budget, solver.at(until), _SECONDS_PER_WORK
    most_spent = np.inf if solver.timed and effort is None else effort or 1

    def prepare(problem: SpinProblem, state: SpinState) -> SpinState:
        setup = 0.0 if state.search else _SETUP_SECONDS_PER_TERM * len(problem.model.couplings)
        return (
            state
            if problem.is_done(state) or budget.seconds + setup >= solver.at(1)
            else _prepared(solver, problem, state)
        )

    def spent() -> dict[SpinProblem, float]:
        """The share of the default work that each open search has done."""
        return {
            problem: problem.search.spent(state.search, solver.effort)
            for problem, state in states.items()
            if state.search and not problem.is_done(state) and not problem.search.is_exhausted
        }

    for group in in_batches(states, lambda problem: len(problem.model.couplings) + 2000, 500_000):
        yield for_each(prepare, group, states)
    while (due := [p for p, share in spent().items() if share < most_spent]) and (
        began := budget.seconds
    ) < deadline:
        # An annealing run is worth little until it ends, so the last is stretched or shortened to fit.
        work = {problem: problem.search.round_work(_search_of(states[problem])) for problem in due}
        fits = (deadline - began) / (pace * sum(work.values()))
        stretch, threads = 1.0 if fits > 2.5 else 0.95 * fits, launchers(solver.job.backend)
        for batch in in_batches(work.items(), lambda pair: pair[1] + _OVERHEAD_WORK, _BATCH_WORK * threads):
            threaded = threads > 1 and stretch * sum(own for _, own in batch) > THREADED_WORK * len(batch)
            yield _round(solver, states, [problem for problem, _ in batch], stretch, deadline, threaded)
        if stretch > 0.2:
            pace = (budget.seconds - began) / (sum(work.values()) * stretch)
        done, best = 1 - sum(1 - share for share in spent().values()) / len(states), mean_best(states)
        fraction = solver.batch.fraction + (1 - solver.batch.fraction) * done**2 / 2
        solver.report("refine", fraction, best, [{"best": best}] if rows and best is not None else ())


def _search_of(state: SpinState) -> SearchState:
    assert state.search
    return state.search


def _prepared(solver: BatchSolver, problem: SpinProblem, state: SpinState) -> SpinState:
    """With a search that has taken in the warm states, and what a start has learned about the problem."""
    guidance = None
    if not state.search and (picked := solver.picker.searches.pick(problem.model)):
        state, guidance = replace(state, search_start=picked[0]), picked[1]
        state = problem.offer(state, "refine", [best.spins for best in guidance.states[:1]])
        if problem.is_done(state):
            return state
    search, warm = problem.search, state.warm
    before = state.search or search.start()
    if guidance and not search.is_exhausted:
        before = search.with_plan(before, guidance.plan, guidance.states)
    state = replace(state, search=before, warm=[])
    if search.is_exhausted:
        state = replace(state, is_proven=search.is_proof)
        return problem.offer(state, "exact" if search.is_proof else "refine", search.leaders(before))
    return _advanced(problem, state, search.with_warm(before, np.stack(warm))) if warm else state


def _advanced(problem: SpinProblem, state: SpinState, search: SearchState) -> SpinState:
    return problem.offer(
        replace(state, search=search), "refine", problem.search.leaders(search, state.search)
    )


def _round(
    solver: BatchSolver,
    states: States,
    group: list[SpinProblem],
    stretch: float,
    deadline: float,
    threaded: bool,
) -> dict[SpinProblem, SpinState]:
    """One round for each problem. Threads take a problem each, or the runs of a lone problem."""
    should_stop, threads = solver.budget.stopper(deadline), launchers(solver.job.backend)
    spread: _Mapper = in_parallel if threaded else map
    by_problem = len(group) >= threads

    def advance(problem: SpinProblem, state: SpinState) -> SpinState:
        if should_stop():
            return state
        search, before, model = problem.search, _search_of(state), problem.model
        runs = threads if solver.timed and not by_problem else None
        energy = None if problem.target is None else (problem.target - model.offset) / model.unit
        after = search.advance(before, should_stop, energy, map if by_problem else spread, runs, stretch)
        if solver.budget.interrupted:
            return replace(state, interrupted=search.leaders(after, before))
        state = _advanced(problem, state, after)
        if solver.spec.bound and not state.certificate and not problem.is_done(state):
            return replace(state, certificate=cheap_bound(model))
        return state

    return for_each(advance, group, states, spread if by_problem else map)


def add_runners_up(solver: BatchSolver, states: States) -> Updates:
    should_stop = solver.budget.stopper(solver.at(1))

    def add(problem: SpinProblem, state: SpinState) -> SpinState:
        # Looking further than `keep` also finds states that lie behind slightly worse ones.
        model, seeds = problem.model, [answer.spins for answer in state.answers]
        found = best_nearby(model, seeds, 2 * problem.keep + 16, should_stop)
        if isinstance(model.problem, Ising) and not model.has_fields:
            found += [np.concatenate([spins[:1], -spins[1:]]) for spins in found]
        if solver.budget.interrupted:
            return state
        return replace(problem.offer(state, "refine", found), has_runners_up=True)

    for problem, state in list(states.items()):
        if state.answers and not state.is_enumerated and not state.has_runners_up:
            yield for_each(add, [problem], states)

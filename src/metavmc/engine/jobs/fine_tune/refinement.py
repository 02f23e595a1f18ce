"""The classical stages: enumeration, rounds of annealing, and the runners-up."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from metavmc.engine.classical.bound import cheap_bound
from metavmc.engine.classical.neighbourhood import best_nearby
from metavmc.engine.classical.search import Search, SearchState
from metavmc.engine.jobs.fine_tune.attempt import Attempt
from metavmc.engine.jobs.fine_tune.batch import patience
from metavmc.engine.jobs.fine_tune.stages import StagedSolver
from metavmc.engine.kernels.backends import Backend
from metavmc.engine.kernels.threads import in_parallel, launchers
from metavmc.engine.problems.exact import best_states, is_tiny
from metavmc.engine.problems.graph import Graph
from metavmc.engine.runtime.memory import in_batches
from metavmc.engine.runtime.solver import Steps
from metavmc.spec.problems import Ising

_BATCH_WORK = 3e8
_OVERHEAD_WORK = 1e6
_THREADED_WORK = 1_000_000
"""Shorter rounds would spend their time waiting for the interpreter lock."""
_SECONDS_PER_WORK = 1e-9
"""A cautious guess, until a round has been timed."""
_SETUP_SECONDS_PER_TERM = 1.5e-7


def solve_tiny(batch: StagedSolver) -> Steps:
    should_stop = batch.budget.stopper(batch.at(1))
    tiny = [attempt for attempt in batch.attempts if is_tiny(attempt.model) and not attempt.done]
    for group in in_batches(tiny, lambda attempt: 2**attempt.model.n + 2**20, 2**27):
        for attempt in group:
            if should_stop():
                break
            with attempt.guarded():
                states, complete = best_states(attempt.model, attempt.keep, should_stop)
                if complete:
                    attempt.offer("exact", states, exact=True)
                    attempt.enumerated = attempt.proven = True
        yield


def answer_quickly(attempt: Attempt) -> None:
    """Any local optimum, for a problem that there is no time for."""
    with attempt.guarded():
        spins = np.ones(attempt.model.n + 1, np.int8)
        Graph.of_model(attempt.model).descend(spins)
        attempt.offer("refine", [spins])


def refine(batch: StagedSolver, until: float = 1.0, effort: float | None = None, rows: bool = True) -> Steps:
    """Anneal until the share `until` of the time is over, or the share `effort` of the default work is done.

    Without `effort`, all of a time limit is used, or else all of the default work.
    """
    deadline, job, budget = batch.at(until), batch.job, batch.budget
    factor = patience(batch.spec)
    for group in in_batches(batch.attempts, lambda attempt: len(attempt.model.couplings) + 2000, 500_000):
        for attempt in group:
            setup = 0.0 if attempt.search else _SETUP_SECONDS_PER_TERM * len(attempt.model.couplings)
            if not attempt.done and budget.seconds + setup < batch.at(1):
                with attempt.guarded():
                    _prepare(attempt, job.backend)
        yield

    def is_due(attempt: Attempt) -> bool:
        search = attempt.search
        if attempt.done or search is None or search.exhausted:
            return False
        return (batch.timed and effort is None) or search.spent(factor) < (effort or 1)

    pace = _SECONDS_PER_WORK
    while (due := list(filter(is_due, batch.attempts))) and (began := budget.seconds) < deadline:
        # An annealing run is worth little until it ends, so the last is stretched or shortened to fit.
        work = sum(map(_round_work, due))
        fits = (deadline - began) / (pace * work)
        stretch = 1.0 if fits > 2.5 else 0.95 * fits
        for group in in_batches(
            due, lambda attempt: _round_work(attempt) + _OVERHEAD_WORK, _BATCH_WORK * launchers(job.backend)
        ):
            yield from _advance(batch, group, stretch, deadline)
        if stretch > 0.2:
            pace = (budget.seconds - began) / (work * stretch)
        spent = (
            sum(attempt.search.spent(factor) for attempt in due if attempt.search)
            + len(batch.attempts)
            - len(due)
        )
        best = batch.mean_best()
        fraction = batch.fraction + (1 - batch.fraction) * (spent / len(batch.attempts)) ** 2 / 2
        batch.report("refine", fraction, best, [{"best": best}] if rows and best is not None else ())
        if batch.timed and fits < 0.03:
            break


def _prepare(attempt: Attempt, backend: Backend) -> None:
    search = attempt.search = attempt.search or attempt.new_search(backend)
    if search.exhausted:
        attempt.proven = search.proven
        attempt.offer("exact" if attempt.proven else "refine", map(search.spins, search.standing.elite))
    elif attempt.warm:
        search.add_warm(np.stack(attempt.warm))
    attempt.warm = []


def _search_of(attempt: Attempt) -> Search:
    assert attempt.search
    return attempt.search


def _round_work(attempt: Attempt) -> int:
    search = _search_of(attempt)
    return search.standing.length * search.sweep_work * search.runs


def _advance(batch: StagedSolver, group: list[Attempt], stretch: float, deadline: float) -> Steps:
    """One round for each problem. Threads take a problem each, or the runs of a lone problem."""
    should_stop, threads = batch.budget.stopper(deadline), launchers(batch.job.backend)
    threaded = threads > 1 and stretch * sum(map(_round_work, group)) > _THREADED_WORK * len(group)
    spread: Callable[..., Iterable[Any]] = in_parallel if threaded else map
    by_problem = len(group) >= threads

    def advance(attempt: Attempt) -> SearchState | None:
        search, model, target = _search_of(attempt), attempt.model, batch.spec.target
        runs = search.runs
        if batch.timed and not by_problem:
            runs = max(1, threads - bool(search.standing.warm))
        energy = None if target is None else (target - model.offset) / model.unit
        length = max(2, int(stretch * search.standing.length))
        with attempt.guarded():
            if not should_stop():
                return search.advance(should_stop, energy, map if by_problem else spread, runs, length)
        return None

    standings = zip(group, list((spread if by_problem else map)(advance, group)), strict=True)
    advanced = {attempt: standing for attempt, standing in standings if standing}
    if batch.budget.interrupted:
        # A round that was cut short is run again after a resume, but a cancelled job keeps what it found.
        batch.views = lambda: [_view(attempt, advanced.get(attempt)) for attempt in batch.attempts]
        yield
    for attempt, standing in advanced.items():
        _accept(attempt, standing)
        if batch.spec.bound and not attempt.certificate and not attempt.done:
            attempt.certificate = cheap_bound(attempt.model)
    yield


def _accept(attempt: Attempt, standing: SearchState) -> None:
    search = _search_of(attempt)
    before, search.standing = search.standing, standing
    offered = {id(state.spins) for state in search.leaders(before)} if before.rounds else set()
    if before.warm:
        offered = set()  # Warm states may have joined since the last offer.
    attempt.offer(
        "refine",
        (search.spins(state) for state in search.leaders(standing) if id(state.spins) not in offered),
    )


def _view(attempt: Attempt, standing: SearchState | None) -> Attempt:
    if standing is None:
        return attempt
    view = copy.copy(attempt)
    view.search = copy.copy(attempt.search)
    _accept(view, standing)
    return view


def add_runners_up(batch: StagedSolver) -> Steps:
    should_stop = batch.budget.stopper(batch.at(1))
    pending = [attempt for attempt in batch.attempts if attempt.answers and not attempt.enumerated]
    for attempt in pending:
        model = attempt.model
        with attempt.guarded():
            # Looking further than `keep` also finds states that lie behind slightly worse ones.
            states = best_nearby(
                model, [answer.spins for answer in attempt.answers], 2 * attempt.keep + 16, should_stop
            )
            if isinstance(model.problem, Ising) and not model.has_fields:
                states += [np.concatenate([spins[:1], -spins[1:]]) for spins in states]
            if not batch.budget.interrupted:
                attempt.offer("refine", states)
        yield

"""The stage that bounds each problem's optimum."""

from dataclasses import replace

from metavmc.engine.classical.bound import certify
from metavmc.engine.jobs.fine_tune.batch import FAILURES, BatchSolver, explained
from metavmc.engine.jobs.fine_tune.spin_problem import SpinProblem, SpinState, States, Updates, mean_best
from metavmc.engine.kernels.threads import in_parallel, thread_count
from metavmc.engine.runtime.memory import in_batches

_TIME_SHARE = 0.3
_BATCH_TERMS = 50_000
_THREADED_TERMS = 3000


def bound(solver: BatchSolver, states: States) -> Updates:
    """Solve the relaxations, in a share of the time that is left."""
    budget, threads = solver.budget, thread_count()
    deadline = budget.seconds + _TIME_SHARE * (solver.at(1) - budget.seconds)
    should_stop = budget.stopper(deadline)
    pending = [
        p for p, state in states.items() if not (state.has_tried_sdp or p.on_target(state) or state.failure)
    ]
    terms_left = sum(map(_terms, pending))
    for group in in_batches(pending, _terms, _BATCH_TERMS * threads):
        if should_stop():
            yield {}
            continue
        solver.report("bound", 0, mean_best(states), step=sum(each.has_tried_sdp for each in states.values()))
        terms = sum(map(_terms, group))
        threaded = terms > _THREADED_TERMS * len(group)
        rate = (deadline - budget.seconds) / terms_left * (min(threads, len(group)) if threaded else 1)

        def solve(problem: SpinProblem, rate: float = rate) -> SpinState:
            state = replace(states[problem], has_tried_sdp=True)
            seconds = min(rate * _terms(problem), deadline - budget.seconds)
            value = state.answers[0].value if state.answers else None
            try:
                found = certify(
                    problem.model, should_stop, seconds=seconds if solver.timed else None, value=value
                )
            except FAILURES as failure:
                return state.noting(f"There is no SDP bound: {explained(failure)}.")
            return replace(state, certificate=found)

        solved = dict(zip(group, (in_parallel if threaded else map)(solve, group), strict=True))
        terms_left -= terms
        yield {} if budget.interrupted else solved  # A bound that was cut short is not kept.


def _terms(problem: SpinProblem) -> int:
    return len(problem.model.couplings) + 500

"""The stage that bounds each problem's optimum."""

from metavmc.engine.classical.bound import Certificate, certify
from metavmc.engine.jobs.fine_tune.attempt import Attempt
from metavmc.engine.jobs.fine_tune.batch import FAILURES, explained
from metavmc.engine.jobs.fine_tune.stages import StagedSolver
from metavmc.engine.kernels.threads import in_parallel, thread_count
from metavmc.engine.runtime.memory import in_batches
from metavmc.engine.runtime.solver import Steps

_BATCH_TERMS = 50_000
_THREADED_TERMS = 3000
_LEAST_SECONDS = 0.02
"""Where time is short, some problems get a bound, rather than each a start on one."""


def bound(batch: StagedSolver, share: float) -> Steps:
    """Solve the relaxations in `share` of the time that is left."""
    budget, threads = batch.budget, thread_count()
    deadline = budget.seconds + share * (batch.at(1) - budget.seconds)
    should_stop = budget.stopper(deadline)
    pending = [a for a in batch.attempts if not (a.certified or a.on_target or a.error)]
    terms_left = sum(map(_terms, pending))
    for group in in_batches(pending, _terms, _BATCH_TERMS * threads):
        if should_stop():
            yield
            continue
        certified = sum(attempt.certified for attempt in batch.attempts)
        batch.report("bound", batch.fraction, batch.mean_best(), step=certified)
        terms = sum(map(_terms, group))
        threaded = terms > _THREADED_TERMS * len(group)
        rate = (deadline - budget.seconds) / terms_left * (min(threads, len(group)) if threaded else 1)

        def solve(attempt: Attempt, rate: float = rate) -> Certificate | str:
            seconds = min(max(rate * _terms(attempt), _LEAST_SECONDS), deadline - budget.seconds)
            value = attempt.answers[0].value if attempt.answers else None
            try:
                return certify(
                    attempt.model, should_stop, seconds=seconds if batch.timed else None, value=value
                )
            except FAILURES as failure:
                return f"There is no SDP bound: {explained(failure)}."

        outcomes = list((in_parallel if threaded else map)(solve, group))
        if budget.interrupted:
            yield  # The job ends here, so a bound that was cut short is never kept.
        for attempt, outcome in zip(group, outcomes, strict=True):
            attempt.certified = True
            if isinstance(outcome, str):
                attempt.note(outcome)
            else:
                attempt.certificate = outcome
        terms_left -= terms
        yield


def _terms(attempt: Attempt) -> int:
    return len(attempt.model.couplings) + 500

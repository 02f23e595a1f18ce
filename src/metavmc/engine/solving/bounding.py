"""The stage that bounds each problem's optimum."""

from metavmc.engine.classical.bound import Certificate, certify
from metavmc.engine.kernels.threads import in_parallel, thread_count
from metavmc.engine.solving.attempt import Attempt
from metavmc.engine.solving.stages import StagedWave
from metavmc.engine.solving.wave import FAILURES, explained

_BATCH_TERMS = 50_000
_THREADED_TERMS = 3000
_LEAST_SECONDS = 0.02
"""Where time is short, some problems get a bound, rather than each a start on one."""


def bound(wave: StagedWave, share: float) -> None:
    """Solve the relaxations in `share` of the time that is left."""
    job, threads = wave.job, thread_count()
    deadline = job.seconds + share * (wave.at(1) - job.seconds)
    should_stop = wave.stopper(deadline)
    pending = [a for a in wave.attempts if not (a.certified or a.on_target or a.error)]
    terms_left = sum(map(_terms, pending))
    for batch in wave.batches(pending, _terms, _BATCH_TERMS * threads):
        if should_stop():
            continue
        wave.report("bound", wave.fraction, wave.mean_best(), step=sum(a.certified for a in wave.attempts))
        terms = sum(map(_terms, batch))
        threaded = terms > _THREADED_TERMS * len(batch)
        rate = (deadline - job.seconds) / terms_left * (min(threads, len(batch)) if threaded else 1)

        def solve(attempt: Attempt, rate: float = rate) -> Certificate | str:
            seconds = min(max(rate * _terms(attempt), _LEAST_SECONDS), deadline - job.seconds)
            value = attempt.answers[0].value if attempt.answers else None
            try:
                return certify(
                    attempt.model, should_stop, seconds=seconds if wave.timed else None, value=value
                )
            except FAILURES as failure:
                return f"There is no SDP bound: {explained(failure)}."

        outcomes = list((in_parallel if threaded else map)(solve, batch))
        if wave.interrupted:
            wave.pause()
        for attempt, outcome in zip(batch, outcomes, strict=True):
            attempt.certified = True
            if isinstance(outcome, str):
                attempt.note(outcome)
            else:
                attempt.certificate = outcome
        terms_left -= terms


def _terms(attempt: Attempt) -> int:
    return len(attempt.model.couplings) + 500

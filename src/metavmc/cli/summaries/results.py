"""The summary of a result of any kind."""

from collections.abc import Sequence

from metavmc.cli.summaries.sampling import say_sampling, verdict
from metavmc.cli.summaries.studies import say_study
from metavmc.cli.summaries.tuning import say_fine_tuning
from metavmc.cli.summaries.values import estimate_text, score_fields
from metavmc.cli.terminal import say, say_fields, say_table, text_of
from metavmc.spec.records import Job
from metavmc.spec.results import (
    FineTuneResult,
    MatchResult,
    MetaTrainResult,
    Result,
    SampleResult,
    StudyResult,
)

_STOPS = {
    "time_limit": "stopped at the time limit",
    "target": "reached the target",
    "cancelled": "cancelled",
    "running": "still running",
}


def say_result(result: Result, job: Job, names: Sequence[str] = ()) -> None:
    ending = _STOPS.get(result.stop_reason, "done")
    match result:
        case FineTuneResult():
            say_fine_tuning(result, names)
            if reason := doubt(result, job):
                say(reason)
                ending = "done" if result.stop_reason == "target" else ending
        case MetaTrainResult():
            kept = f"those of outer step {result.best_step} of {result.outer_steps}"
            kept = kept if result.best_step else "those it began with, since no outer step did better"
            stored = result.initialization.label if result.initialization else "none was stored"
            say_fields({"start": stored, "weights": kept} | score_fields(result.scores))
        case MatchResult():
            say_match(result)
        case StudyResult():
            say_study(result)
        case SampleResult():
            say_sampling(result)
        case _:
            say_fields(result.model_dump())
    if not isinstance(result, MatchResult):
        _say_notes(result)
    seconds = result.timing.compute_seconds
    say()
    say(f"Job {job.id}: {ending} after {seconds:.2f} s on {result.device}, seed {result.seed}")


def say_match(result: MatchResult) -> None:
    say_table(
        ((c.label, estimate_text(c.score), c.reason) for c in result.candidates), ("start", "score", "remark")
    )
    say(f"Chose {result.label}: {result.reason}")
    _say_notes(result)


def _say_notes(result: Result) -> None:
    for note in result.notes:
        say(note)


def doubt(result: Result, job: Job) -> str | None:
    """Why a job that succeeded still falls short of what was asked, if it does."""
    if isinstance(result, SampleResult) and not result.converged:
        return verdict(result)
    if not isinstance(result, FineTuneResult):
        return None
    problems = result.problems

    def share(count: int) -> str:
        return f" in {count} of {len(problems)} problems." if len(problems) > 1 else "."

    if isinstance(target := job.spec.get("target"), int | float):
        missed = sum(
            p.value is None or (p.value < target if p.sense == "max" else p.value > target) for p in problems
        )
        return f"The target {text_of(target)} was not reached{share(missed)}" if missed else None
    unsettled = sum(not problem.quantum.converged for problem in problems if problem.quantum)
    return f"NOT converged, so the energy is only an upper bound{share(unsettled)}" if unsettled else None

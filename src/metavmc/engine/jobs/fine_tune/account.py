"""What a problem's result says of how it ended, and of the settings that it had no use for."""

from metavmc.engine.jobs.fine_tune.batch import Ending
from metavmc.spec.jobs import FineTune
from metavmc.spec.results import ProblemResult, StoppedBy, StopReason
from metavmc.spec.settings import unused_note

_CAUSES: dict[StopReason, StoppedBy] = {
    "optimal": "proof",
    "target": "target",
    "time_limit": "time_limit",
    "cancelled": "cancelled",
}
_WHY_NO_NETWORK: dict[StoppedBy | None, str] = {
    "proof": "the answer was proven best before the network ran",
    "target": "the target was reached before the network ran",
    "cancelled": "the job was cancelled before the network ran",
}


def reaches(target: float, result: ProblemResult) -> bool:
    if result.value is None:
        return False
    return result.value >= target if result.sense == "max" else result.value <= target


def accounted(spec: FineTune, ending: Ending, start: str | None, cancelled: bool) -> ProblemResult:
    """The ending's result with these facts. `start` is the name of the start that the request names."""
    result = ending.result
    if result.error:
        return result
    cause = result.stopped_by or _CAUSES.get(ending.stop_reason, "tuning" if result.quantum else "effort")
    if cancelled and cause == "time_limit":
        cause = "cancelled"
    notes = [*result.notes, *_unused(spec, result, cause, start)]
    return result.model_copy(update={"stopped_by": cause, "notes": notes})


def _unused(spec: FineTune, result: ProblemResult, cause: StoppedBy, start: str | None) -> list[str]:
    settings, why = [], None
    if result.start is None:
        settings = ["steps"] * bool(spec.steps) + ["samples", "hidden", "optimizer"]
        why = _WHY_NO_NETWORK.get(cause, "the variational stage was skipped")
        if result.type == "coloring":
            why = "a colouring has no wavefunction"
    elif result.type == "pauli" and spec.quantum.state:
        settings, why = ["hidden"], "the network goes on from `quantum.state`"
    if why is None:
        return unused_note(spec, ["optimizer"], "the network took no step") if result.steps == 0 else []
    return [f"The start {start} was not used: {why}."] * bool(start) + unused_note(spec, settings, why)

"""The engine's one door: a recorded spec and a context go in, and an outcome comes out."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from metavmc.engine.classical.warm_up import load_kernels
from metavmc.engine.context import Context, Outcome
from metavmc.engine.jobs import fine_tune, match, meta_train, sample, study
from metavmc.engine.jobs.running import Running
from metavmc.engine.kernels.backends import select_backend, set_threads
from metavmc.spec.jobs import JobSpec

__all__ = ["execute", "set_threads", "warm_up"]

_JOBS: dict[str, Callable[[Any, Running], Outcome]] = {
    "fine_tune": fine_tune.run,
    "match": match.run,
    "meta_train": meta_train.run,
    "sample": sample.run,
    "study": study.run,
}


def execute(spec: JobSpec, context: Context) -> Outcome:
    """Run a job that `spec.admission.admit` has passed."""
    if getattr(spec, "time_limit", None):
        warm_up(context.device)
    outcome = _JOBS[spec.kind](spec, Running(spec, context))
    return replace(outcome, result=outcome.result.model_copy(update={"artifacts": sorted(outcome.artifacts)}))


@cache
def warm_up(device: str) -> str:
    """Compile or load the kernels of a usual job, so that no time limit pays for it. Give the device."""
    from metavmc.engine.local import LocalStore, run

    backend = select_backend("auto", device)
    problems = [{"ensemble": {"type": "erdos_renyi", "n": n}} for n in (12, 40)]
    job = {"kind": "fine_tune", "problems": problems, "steps": 1, "seed": 0}
    run(job, store=LocalStore(), device=str(backend.device))
    load_kernels()
    return str(backend.device)

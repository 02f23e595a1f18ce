"""The engine's one door: a recorded spec and a context go in, and an outcome comes out."""

import platform
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch

from metavmc.engine.classical.warm_up import load_kernels
from metavmc.engine.entry_points import entry_point
from metavmc.engine.jobs import match, meta_train, study
from metavmc.engine.jobs.fine_tune import shared_network
from metavmc.engine.jobs.sample import Sampling
from metavmc.engine.jobs.unused import unused_settings
from metavmc.engine.kernels.backends import select_backend, set_threads
from metavmc.engine.kernels.compiling import pause_collection_while_compiling
from metavmc.engine.local_store import LocalStore, StoreContext
from metavmc.engine.resources import JobResources, backend_of
from metavmc.engine.runtime.budget import Budget
from metavmc.engine.runtime.context import Context, Outcome
from metavmc.engine.runtime.driver import drive
from metavmc.engine.runtime.solver import Solver
from metavmc.spec.admission import admit
from metavmc.spec.base import parse
from metavmc.spec.jobs import JOB_SPEC, JobSpec

__all__ = ["device_name", "execute", "set_threads", "warm_up"]

_SOLVERS: dict[str, Callable[[Any, JobResources], Solver]] = {
    "fine_tune": shared_network.solver,  # It gives `jobs.fine_tune.job.FineTuning`.
    "match": match.solver,
    "meta_train": meta_train.MetaTraining,
    "sample": Sampling,
    "study": study.solver,
}

pause_collection_while_compiling()
# glibc keeps freed memory up to twice the largest block that it has unmapped, 32 MB at most. Without this
# one, a step's temporaries of a few MB go back to the system and are paged in again each time.
np.empty(31 << 20, np.uint8)


@entry_point()
def execute(spec: JobSpec, context: Context) -> Outcome:
    """Run a job that `spec.admission.admit` has passed."""
    if getattr(spec, "time_limit", None):
        warm_up("cpu" if spec.device == "cpu" else context.device)
    with backend_of(spec, context).launching():
        outcome = drive(_solver, spec, context)
    notes = outcome.result.notes + unused_settings(spec, outcome.result)
    result = outcome.result.model_copy(update={"artifacts": sorted(outcome.artifacts), "notes": notes})
    return replace(outcome, result=result)


def _solver(spec: JobSpec, budget: Budget) -> Solver:
    return _SOLVERS[spec.kind](spec, JobResources(spec, budget))


@cache
@entry_point()
def warm_up(device: str) -> str:
    """Compile or load the kernels of a usual job, so that no time limit pays for it. Give the device."""
    backend = select_backend("auto", device)
    if backend.is_accelerator:
        warm_up("cpu")  # A GPU's worker takes jobs for the CPU too.
    problems = [{"ensemble": {"type": "erdos_renyi", "n": n}} for n in (12, 40)]
    job = {"kind": "fine_tune", "problems": problems, "steps": 5, "seed": 0}
    # A CPU has a kernel for SGD alone, and a GPU has a sweep for each power of two that holds the units.
    on_cpu: list[dict[str, object]] = [{"optimizer": "adam"}]
    on_gpu: list[dict[str, object]] = [{"hidden": hidden} for hidden in (31, 63, 127, 255)]
    for variant in {}, *(on_gpu if backend.compiles_for_each_size else on_cpu):
        context = StoreContext(LocalStore(), str(backend.device))
        execute(admit(parse(JOB_SPEC, job | variant), context.store).spec, context)
    with backend.launching():
        load_kernels(backend)
    return str(backend.device)


def device_name(device: str) -> str:
    """The hardware's name, for a device that `warm_up` gave."""
    return platform.machine() if device == "cpu" else torch.cuda.get_device_name(device)

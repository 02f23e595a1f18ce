"""Jobs in the calling process, with no service."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from metavmc.engine.door import execute
from metavmc.engine.entry_points import entry_point
from metavmc.engine.local_store import STORE_LOCK, LocalStore, StoreContext, Watcher
from metavmc.engine.runtime.context import Outcome
from metavmc.formats.objects import coerce_problems
from metavmc.spec.admission import admit
from metavmc.spec.base import parse
from metavmc.spec.jobs import JOB_SPEC, JobSpec
from metavmc.spec.records import Metric, Progress
from metavmc.spec.results import Result

__all__ = ["LocalContext", "LocalStore", "default_store", "run"]


class LocalContext(StoreContext):
    """Runs jobs, and their children in turn."""

    def run(self, request: JobSpec) -> Outcome:
        outcome = execute(admit(request, self.store).spec, self)
        names: dict[str, object] = {"job_id": uuid.uuid4().hex}
        if outcome.start:
            names["initialization"] = self.store.add_initialization(outcome.start).ref
        result = outcome.result.model_copy(update=names)
        self.store.add_job(result, outcome.artifacts)
        return replace(outcome, result=result)

    def run_children(self, name: str, specs: Sequence[JobSpec]) -> list[Outcome]:
        return [LocalContext(self.store, self.device).run(spec) for spec in specs]


@cache
def default_store() -> LocalStore:
    return LocalStore()


@entry_point()
def run(
    spec: JobSpec | Mapping[str, Any],
    *,
    store: LocalStore | None = None,
    output: Path | str | None = None,
    watch: Watcher | None = None,
    device: str = "auto",
) -> Result:
    """Run one job here and give its result.

    Starts that it trains go into `store`, by default one that lasts as long as the process. The result and
    its artifacts go to the folder `output`. `watch` is called with the progress and the new metrics.
    """
    metrics: list[Metric] = []

    def record(progress: Progress, rows: Sequence[Metric]) -> None:
        metrics.extend(rows)
        if watch:
            watch(progress, rows)

    with STORE_LOCK:  # Or two threads could each make a default store.
        store = store or default_store()
    context = LocalContext(store.for_one_job(), device, record)
    outcome = context.run(parse(JOB_SPEC, coerce_problems(spec)))
    result = outcome.result.with_outputs(outcome.artifacts.__getitem__, metrics.copy)
    if output is not None:
        result.save(output)
    return result

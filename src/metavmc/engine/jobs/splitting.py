"""Sharing a job's problems among the workers.

The job keeps the first part, so that it has curves of its own. Each other part is a child job with the same
spec, in which every problem keeps its index and so its random streams.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any, Generic, TypeVar, cast

from pydantic import JsonValue

from metavmc.engine.checkpoints import Checkpoint
from metavmc.engine.context import Outcome, Yielded
from metavmc.engine.jobs.running import Running
from metavmc.errors import MetaVMCError
from metavmc.spec.jobs import FineTune, Sample
from metavmc.spec.results import Result
from metavmc.spec.settings import PART_ARTIFACT, Part

_PARTS_PER_WORKER = 4
"""Several, so that a slow worker or a hard problem holds up little."""
_MOST_PARTS = 64
_LEAST_SECONDS = {"cpu": 0.5, "cuda": 30.0}
"""A part is worth this much work on one core, or queueing it would cost a good share of what it saves."""

Spec = TypeVar("Spec", FineTune, Sample)


class Split(Generic[Spec]):
    def __init__(self, spec: Spec, job: Running, count: int, seconds: Callable[[], float]) -> None:
        """`seconds` is a rough guess of the time that one core takes for all `count` problems."""
        self._whole: Spec = spec
        self._job, self._count = job, count
        self._device = "cpu" if job.backend.device.type == "cpu" else "cuda"
        self.part, *self._others = [spec.part] if spec.part else self._parts(seconds)
        self.spec: Spec = self._timed(self.part) if self._others else spec
        """The spec, with this job's share of the time limit."""

    def _parts(self, seconds: Callable[[], float]) -> list[Part]:
        count, context = self._count, self._job.context
        worth = int(seconds() / _LEAST_SECONDS[self._device]) if count > 1 else 1
        if (most := min(count, _MOST_PARTS, worth)) < 2:
            return [Part(first=0, end=count)]

        def plan() -> JsonValue:
            # Busy workers gain nothing from a split, but a long job will see them come free.
            if (workers := context.workers(free=worth < _MOST_PARTS)) < 2:
                return {"parts": 1}
            parts = min(most, _PARTS_PER_WORKER * workers)
            newest = max(info.created_at for info in context.list_initializations())
            return {"parts": parts - parts % min(workers, parts), "starts_until": newest.isoformat()}

        pinned = cast(dict[str, Any], context.pinned("split", plan))
        bounds = pairwise(count * index // pinned["parts"] for index in range(pinned["parts"] + 1))
        return [Part(first=first, end=end, starts_until=pinned.get("starts_until")) for first, end in bounds]

    def _timed(self, part: Part) -> Spec:
        if (limit := getattr(self._whole, "time_limit", None)) is None:
            return self._whole
        return self._whole.model_copy(update={"time_limit": limit * (part.end - part.first) / self._count})

    def _outcome(self, part: Part) -> Outcome:
        # Children stay on this kind of device, since another kind rounds differently.
        child = self._timed(part).model_copy(update={"part": part, "device": self._device})
        return self._job.context.run_children(f"problems from {part.first}", [child])[0]

    @property
    def has_children(self) -> bool:
        return bool(self._others)

    @property
    def is_cancelled(self) -> bool:
        return self.has_children and self._job.context.interruption() == "cancel"

    def queue_children(self) -> None:
        for part in self._others:
            with suppress(Yielded):
                self._outcome(part)

    def gather(self) -> Iterator[Checkpoint]:
        """What each child handed over. It raises Yielded while one runs, so checkpoint first.

        After a cancel, it gives what the parts have.
        """
        cancelled = self.is_cancelled
        for part in self._others:
            try:
                outcome = self._outcome(part)
            except (Yielded, MetaVMCError):
                if cancelled:
                    continue
                raise
            self._job.resume(outcome.result.timing)
            yield Checkpoint.from_bytes(outcome.artifacts[PART_ARTIFACT])


def hand_over(result: Result, work: Checkpoint) -> Outcome:
    """A child's outcome. Only its parent makes the artifacts."""
    return Outcome(result, {PART_ARTIFACT: work.to_bytes()})

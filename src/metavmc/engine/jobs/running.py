"""What every job kind has in hand while it runs."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from metavmc.engine.context import Context, Outcome
from metavmc.engine.kernels.backends import select_backend
from metavmc.engine.problems.resolver import Resolver
from metavmc.errors import TooLargeError
from metavmc.spec.jobs import JobSpec
from metavmc.spec.results import StopReason, Timing

_SHRINKAGE, _MOST_THRIFT = 8, 8**4


class Running:
    def __init__(self, spec: JobSpec, context: Context) -> None:
        self.context, self.seed = context, spec.seed
        self.backend = select_backend(spec.device, context.device)
        self.resolver = Resolver(context.load_problem)
        self._began = time.perf_counter()
        self._stages: dict[str, float] = defaultdict(float)

    @property
    def seconds(self) -> float:
        """Compute time so far, including that before a resume."""
        return time.perf_counter() - self._began

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self._stages[name] += time.perf_counter() - began

    def timing(self) -> Timing:
        return Timing(compute_seconds=self.seconds, stages=self._stages)

    def shrink(self) -> None:
        """Prepare to go on from the last checkpoint with smaller waves."""
        if self.backend.thrift >= _MOST_THRIFT:
            raise TooLargeError(
                f"{self.backend.device} ran out of memory, even with the smallest batches; "
                "ask for fewer samples, chains or hidden units, or set device to cpu"
            )
        self.backend = replace(self.backend, thrift=_SHRINKAGE * self.backend.thrift)

    @property
    def has_shrunk(self) -> bool:
        return self.backend.thrift > 1

    def resume(self, earlier: Timing) -> None:
        if self.has_shrunk:  # The clock has counted that time already.
            return
        self._began -= earlier.compute_seconds
        for name, seconds in earlier.stages.items():
            self._stages[name] += seconds

    def result_fields(self, stop_reason: StopReason = "completed") -> dict[str, Any]:
        """The fields that every result has."""
        return {
            "seed": self.seed,
            "device": str(self.backend.device),
            "backend": self.backend.name,
            "stop_reason": stop_reason,
            "timing": self.timing(),
        }

    def parent_fields(self, stages: Mapping[str, Sequence[Outcome]]) -> dict[str, Any]:
        """The same for a job whose children did the work, wherever they ran."""
        results = [child.result for children in stages.values() for child in children]
        seconds = {
            name: sum(child.result.timing.compute_seconds for child in stages[name]) for name in stages
        }
        return self.result_fields() | {
            "device": ", ".join(sorted({result.device for result in results})),
            "backend": ", ".join(sorted({result.backend for result in results})),
            "timing": Timing(compute_seconds=sum(seconds.values()), stages=seconds),
        }

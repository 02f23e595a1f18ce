"""What every kind of job works with: its host, clock, backend and source of problems."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from metavmc.engine.kernels.backends import Backend, select_backend
from metavmc.engine.problems.resolver import Resolver
from metavmc.engine.runtime.budget import Budget
from metavmc.engine.runtime.context import Context, Outcome
from metavmc.spec.jobs import JobSpec
from metavmc.spec.results import StopReason, Timing


def backend_of(spec: JobSpec, context: Context) -> Backend:
    return select_backend(spec.device, context.device)


class JobResources:
    def __init__(self, spec: JobSpec, budget: Budget) -> None:
        self.budget, self.context, self.seed = budget, budget.context, spec.seed
        self.backend = replace(backend_of(spec, self.context), memory_divisor=budget.memory_divisor)
        self.resolver = Resolver(self.context.load_problem)

    def result_fields(self, stop_reason: StopReason = "completed") -> dict[str, Any]:
        """The fields that every result has."""
        return {
            "seed": self.seed,
            "device": str(self.backend.device),
            "backend": self.backend.name,
            "stop_reason": stop_reason,
            "timing": self.budget.timing(),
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

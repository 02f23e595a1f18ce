"""The problems that are in memory together, with their share of the time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from metavmc.engine.jobs.fine_tune.starts import StartPicker
from metavmc.engine.problems.member import Member
from metavmc.engine.resources import JobResources
from metavmc.engine.runtime.checkpoints import Arrays, Checkpoint
from metavmc.engine.runtime.solver import Steps
from metavmc.errors import MetaVMCError, TooLargeError
from metavmc.spec.jobs import FineTune
from metavmc.spec.problems import Problem
from metavmc.spec.records import Metric, Progress
from metavmc.spec.results import ProblemResult, StoppedBy, StopReason

FAILURES = (MetaVMCError, MemoryError, ArithmeticError, np.linalg.LinAlgError)
"""What one problem may raise without ending the job."""
STOP_REASONS: dict[StoppedBy | None, StopReason] = {
    "proof": "optimal",
    "target": "target",
    "time_limit": "time_limit",
    "cancelled": "cancelled",
}
"""The job's reason to stop that follows from a problem's. The other causes give `completed`."""

_TARGET_EFFORT = 8
_MOST_CURVE_ENTRIES = 4_000_000


def explained(failure: BaseException) -> MetaVMCError:
    if isinstance(failure, MemoryError):
        return TooLargeError("there was not enough memory")
    return failure if isinstance(failure, MetaVMCError) else MetaVMCError(str(failure))


class FinishedProblem(NamedTuple):
    result: ProblemResult
    stop_reason: StopReason
    weights: Arrays | None = None
    failure: MetaVMCError | None = None
    """Raised if every problem of the job fails."""


@dataclass
class BatchState:
    """What every kind of batch keeps, beside the state of its own solver."""

    first: int
    end: int
    """Its problems have the indices from `first` up to this."""
    next_row: int = 0
    """The step of the job's next metric row."""
    networks: Arrays | None = None
    """Those of `quantum.state`, kept here since their job may go on and replace them."""
    window: tuple[float, float] = (0.0, math.inf)
    """When the batch begins and when its work must stop, on the job's clock."""
    fraction: float = 0.0
    curves: Arrays = field(default_factory=dict)
    """`mean` and `error`, shaped (steps + 1, member), if the job keeps curves."""


@dataclass
class BatchSolver(ABC):
    """A subclass solves one family of problem types."""

    spec: FineTune
    job: JobResources
    picker: StartPicker
    members: list[Member]
    batch: BatchState
    part: range
    """The indices of all the problems that this worker solves."""

    def __post_init__(self) -> None:
        self.budget, self.timed = self.job.budget, self.spec.time_limit is not None
        self.effort = 1 if self.spec.target is None else _TARGET_EFFORT
        """With a target, a search goes on this many times longer before it gives up."""

    @staticmethod
    @abstractmethod
    def memory(spec: FineTune, problem: Problem) -> int:
        """Bytes, roughly. Batches also share a time limit in this proportion."""

    @abstractmethod
    def steps(self) -> Steps:
        """As `Solver.steps`."""

    @abstractmethod
    def results(self) -> list[ProblemResult]:
        """The best answers during a pause. Looking must not change what the job does."""

    @abstractmethod
    def finish(self, cancelled: bool) -> list[FinishedProblem]: ...

    @abstractmethod
    def snapshot(self) -> Checkpoint:
        """The state during a pause."""

    @abstractmethod
    def restore(self, saved: Checkpoint) -> None:
        """Called before `steps`, which then goes on from the snapshot."""

    def finishing_seconds(self) -> float:
        """The time to keep back for `finish`, and for work that cannot stop at once."""
        return 1e-4 * len(self.members)

    @property
    def keeps_curves(self) -> bool:
        return self.spec.steps != "auto" and self.spec.steps * self.spec.count <= _MOST_CURVE_ENTRIES

    def at(self, share: float) -> float:
        """The moment when this share of the batch's time is over."""
        begin, end = self.batch.window
        return begin + share * (end - begin)

    def report(
        self,
        stage: str,
        fraction: float,
        best: float | None,
        rows: Sequence[dict[str, float]] = (),
        step: int | None = None,
    ) -> None:
        """`fraction` is that of the batch's counted work. Under a time limit, the clock has a say too."""
        batch = self.batch
        metrics = [Metric(step=number, stage=stage, **row) for number, row in enumerate(rows, batch.next_row)]
        batch.next_row, batch.fraction = batch.next_row + len(rows), max(batch.fraction, fraction)
        done = (batch.first - self.part.start + batch.fraction * (batch.end - batch.first)) / len(self.part)
        if limit := self.spec.time_limit:
            done = self.budget.seconds / limit if self.spec.refine else max(done, self.budget.seconds / limit)
        self.job.context.report(Progress(stage=stage, fraction=min(done, 1.0), step=step, best=best), metrics)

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
from metavmc.spec.results import ProblemResult, StopReason

FAILURES = (MetaVMCError, MemoryError, ArithmeticError, np.linalg.LinAlgError)
"""What one problem may raise without ending the job."""

_PATIENCE = 8


def patience(spec: FineTune) -> int:
    """With a target, a search goes on this many times longer before it gives up."""
    return 1 if spec.target is None else _PATIENCE


def explained(failure: BaseException) -> MetaVMCError:
    if isinstance(failure, MemoryError):
        return TooLargeError("there was not enough memory")
    return failure if isinstance(failure, MetaVMCError) else MetaVMCError(str(failure))


class Ending(NamedTuple):
    """How one problem ended."""

    result: ProblemResult
    stop_reason: StopReason
    weights: Arrays | None = None
    failure: MetaVMCError | None = None
    """Raised if every problem of the job fails."""


@dataclass
class Shared:
    """What lasts from one batch to the next."""

    spec: FineTune
    job: JobResources
    picker: StartPicker
    keeps_curves: bool
    row: int = 0
    """The step of the next metric row."""
    states: Arrays | None = None
    """The networks of `quantum.state`. Checkpoints keep them, since their job may go on and replace them."""


@dataclass
class BatchSolver(ABC):
    """A subclass solves one family of problem types."""

    shared: Shared
    members: list[Member]
    portion: tuple[float, float]
    """The fractions of the job that are done before and after this batch."""
    window: tuple[float, float] = (0.0, math.inf)
    """When the batch begins and when its work must stop, on the job's clock."""
    fraction: float = 0.0
    curves: Arrays = field(default_factory=dict)
    """`mean` and `error`, shaped (steps + 1, member), if the job keeps curves."""

    def __post_init__(self) -> None:
        self.spec, self.job, self.budget = self.shared.spec, self.shared.job, self.shared.job.budget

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
    def finish(self, cancelled: bool) -> list[Ending]: ...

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
    def timed(self) -> bool:
        return self.spec.time_limit is not None

    def at(self, share: float) -> float:
        """The moment when this share of the batch's time is over."""
        begin, end = self.window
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
        metrics = [
            Metric(step=number, stage=stage, **row) for number, row in enumerate(rows, self.shared.row)
        ]
        self.shared.row += len(rows)
        self.fraction = max(self.fraction, fraction)
        before, after = self.portion
        done = before + self.fraction * (after - before)
        if limit := self.spec.time_limit:
            done = self.budget.seconds / limit if self.spec.refine else max(done, self.budget.seconds / limit)
        self.job.context.report(Progress(stage=stage, fraction=min(done, 1.0), step=step, best=best), metrics)

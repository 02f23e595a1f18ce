"""The problems that are in memory together, with their share of the time and their link to the host."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from metavmc.engine.checkpoints import Arrays, Checkpoint, is_cancelled
from metavmc.engine.jobs.running import Running
from metavmc.engine.jobs.starts import StartPicker
from metavmc.errors import MetaVMCError, TooLargeError
from metavmc.spec.jobs import FineTune
from metavmc.spec.problems import Problem
from metavmc.spec.records import Metric, Progress
from metavmc.spec.results import ProblemResult, StopReason
from metavmc.spec.solutions import LinedUp, fitting_solutions

FAILURES = (MetaVMCError, MemoryError, ArithmeticError, np.linalg.LinAlgError)
"""What one problem may raise without ending the job."""

_PATIENCE = 8
_MOST_KEPT_ENTRIES = 20_000_000
_PUBLISH_SECONDS = 0.25

Item = TypeVar("Item")


def patience(spec: FineTune) -> int:
    """With a target, a search goes on this many times longer before it gives up."""
    return 1 if spec.target is None else _PATIENCE


def explained(failure: BaseException) -> MetaVMCError:
    if isinstance(failure, MemoryError):
        return TooLargeError("there was not enough memory")
    return failure if isinstance(failure, MetaVMCError) else MetaVMCError(str(failure))


class Cancelled(Exception):
    """The checkpoint is saved, and the wave is to give what it has."""


class Member(NamedTuple):
    number: int
    """The problem's index in the job, which names its random streams."""
    id: str | None
    problem: Problem

    def result(self, **fields: Any) -> ProblemResult:
        problem = self.problem
        sense = "max" if problem.maximise else "min"
        about = {"id": self.id, "type": problem.type, "n": problem.n, "sense": sense}
        return ProblemResult(**about | fields, labels=problem.labels, source=problem.source)

    def initial_solutions(self, spec: FineTune) -> tuple[list[LinedUp], list[str]]:
        return fitting_solutions("initial_solutions", spec.initial_solutions or (), self.problem)

    def kept(self, wanted: int) -> int:
        """How many solutions there is room for."""
        return min(wanted, max(1, _MOST_KEPT_ENTRIES // self.problem.n))

    def notes_on_keeping(self, wanted: int, found: int | None) -> list[str]:
        """Why fewer solutions are listed. `found` is None where no more exist, or none was found."""
        kept, notes = self.kept(wanted), []
        if kept < wanted:
            notes.append(f"At this size, keep is limited to {kept}.")
        if found is not None and found < kept:
            notes.append(f"Only {found} of the {kept} solutions to keep were found.")
        return notes


class Ending(NamedTuple):
    """How one problem ended."""

    result: ProblemResult
    stop_reason: StopReason
    weights: Arrays | None = None
    failure: MetaVMCError | None = None
    """Raised if every problem of the job fails."""


@dataclass
class Course:
    """What lasts from one wave to the next."""

    spec: FineTune
    job: Running
    picker: StartPicker
    keeps_curves: bool
    checkpoint: Callable[["Wave"], Checkpoint]
    publish: Callable[["Wave"], None]
    row: int = 0
    """The step of the next metric row."""
    next_publication: float = 0.05


@dataclass
class Wave(ABC):
    """A subclass solves one family of problem types."""

    course: Course
    members: list[Member]
    portion: tuple[float, float]
    """The fractions of the job that are done before and after this wave."""
    window: tuple[float, float] = (0.0, math.inf)
    """When the wave begins and when its work must stop, on the job's clock."""
    fraction: float = 0.0
    curves: Arrays = field(default_factory=dict)
    """`mean` and `error`, shaped (steps + 1, member), if the course keeps curves. The job saves them."""

    def __post_init__(self) -> None:
        self.spec, self.job = self.course.spec, self.course.job

    @staticmethod
    @abstractmethod
    def memory(spec: FineTune, problem: Problem) -> int:
        """Bytes, roughly. Waves also share a time limit in this proportion."""

    @abstractmethod
    def run(self) -> None:
        """Do the work, with a `pause` at least a few times a second."""

    @abstractmethod
    def results(self) -> list[ProblemResult]:
        """The best answers during a pause. Looking must not change the job's course."""

    @abstractmethod
    def finish(self, cancelled: bool) -> list[Ending]: ...

    @abstractmethod
    def snapshot(self) -> Checkpoint:
        """The state during a pause."""

    @abstractmethod
    def restore(self, saved: Checkpoint) -> None:
        """Called before `run`, which then goes on from the snapshot."""

    def finishing_seconds(self) -> float:
        """The time to keep back for `finish`, and for work that cannot stop at once."""
        return 1e-4 * len(self.members)

    @property
    def timed(self) -> bool:
        return self.spec.time_limit is not None

    def at(self, share: float) -> float:
        """The moment when this share of the wave's time is over."""
        begin, end = self.window
        return begin + share * (end - begin)

    def stopper(self, deadline: float) -> Callable[[], bool]:
        """Tells a kernel's loop, on any thread, to return."""
        return lambda: self.job.seconds >= deadline or self.interrupted

    @property
    def interrupted(self) -> bool:
        """Once true, it stays so."""
        return self.job.context.interruption() is not None

    def pause(self) -> None:
        """Save, publish, or raise Yielded or Cancelled, as due."""
        course = self.course
        if is_cancelled(self.job.context, lambda: course.checkpoint(self)):
            raise Cancelled
        if course.next_publication <= (began := self.job.seconds) < self.at(0.9):
            course.publish(self)
            course.next_publication = began + max(_PUBLISH_SECONDS, 20 * (self.job.seconds - began))

    def batches(self, items: list[Item], work: Callable[[Item], float], most: float) -> Iterator[list[Item]]:
        """The items in groups of about `most` work, each followed by a pause."""
        first, total = 0, 0.0
        for end, item in enumerate(items, 1):
            if (total := total + work(item)) >= most or end == len(items):
                yield items[first:end]
                self.pause()
                first, total = end, 0.0

    def report(
        self,
        stage: str,
        fraction: float,
        best: float | None,
        rows: Sequence[dict[str, float]] = (),
        step: int | None = None,
    ) -> None:
        """`fraction` is that of the wave's counted work. Under a time limit, the clock has a say too."""
        metrics = [
            Metric(step=number, stage=stage, **row) for number, row in enumerate(rows, self.course.row)
        ]
        self.course.row += len(rows)
        self.fraction = max(self.fraction, fraction)
        before, after = self.portion
        done = before + self.fraction * (after - before)
        if limit := self.spec.time_limit:
            done = self.job.seconds / limit if self.spec.refine else max(done, self.job.seconds / limit)
        self.job.context.report(Progress(stage=stage, fraction=min(done, 1.0), step=step, best=best), metrics)

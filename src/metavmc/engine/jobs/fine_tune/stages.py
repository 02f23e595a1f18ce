"""A batch of Max-Cut, QUBO and Ising problems, as its stages see it."""

import math
from collections.abc import Callable

from metavmc.engine.jobs.fine_tune.attempt import Attempt
from metavmc.engine.jobs.fine_tune.batch import BatchSolver
from metavmc.engine.runtime.checkpoints import Arrays


class StagedSolver(BatchSolver):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.attempts = [Attempt(self.spec, member) for member in self.members]
        self.out_of_time = False
        """Whether the time limit cut work short that was asked for."""
        self.begin_stage(0)

    def begin_stage(self, number: int) -> None:
        self.stage = number
        self.views: Callable[[], list[Attempt]] = lambda: self.attempts
        """The attempts with the running stage's unfinished work added."""
        self.scratch: Callable[[], Arrays] = dict
        """What the running stage needs in a checkpoint."""
        self.restored: Arrays = {}

    def mean_best(self) -> float | None:
        values = [attempt.answers[0].value for attempt in self.attempts if attempt.answers]
        return math.fsum(values) / len(values) if values else None

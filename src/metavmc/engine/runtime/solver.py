"""What the driver needs of a job kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import Any

from metavmc.engine.runtime.budget import Budget
from metavmc.engine.runtime.checkpoints import Checkpoint
from metavmc.engine.runtime.context import Outcome, Yielded
from metavmc.engine.runtime.splitting import Split
from metavmc.spec.results import Result

Steps = Generator[None, None, None]
"""Work that pauses at each `yield`, where the driver may save the job or end it."""


class Solver(ABC):
    split: Split[Any] | None = None
    """For a job whose problems can be shared among workers. It then needs `absorb`."""
    publishes_while_running = False
    """Otherwise `best` is asked for only when the job leaves its worker."""

    @abstractmethod
    def steps(self) -> Steps:
        """Do the work, and pause a few times a second. What takes longer runs in `Budget.stoppable`."""

    @abstractmethod
    def outcome(self, cancelled: bool) -> Outcome:
        """After the last step, or on a cancel after any pause or stop."""

    @abstractmethod
    def snapshot(self) -> Checkpoint: ...

    @abstractmethod
    def restore(self, saved: Checkpoint) -> None:
        """Called before `steps`, which then goes on from the snapshot."""

    def best(self) -> Result | None:
        """The answers so far. Looking must change nothing."""
        return None

    def absorb(self, part: Checkpoint) -> None:
        """Merge the finished problems of a child job of `split`."""
        raise NotImplementedError


class SingleStep(Solver):
    """A job that keeps no state, and begins again after an interruption."""

    def __init__(self, run: Callable[[], Outcome], budget: Budget) -> None:
        self._run, self._budget = run, budget

    def steps(self) -> Steps:
        with self._budget.stoppable():
            self._outcome = self._run()
        yield from ()

    def outcome(self, cancelled: bool) -> Outcome:
        if cancelled:
            raise Yielded  # There is no result. The host ends a cancelled job that leaves.
        return self._outcome

    def snapshot(self) -> Checkpoint:
        return Checkpoint({}, {})

    def restore(self, saved: Checkpoint) -> None:
        pass

"""A job's clock and memory, and giving up work when the job must stop."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from metavmc.engine.runtime.context import Context
from metavmc.spec.results import Timing

_PIECE_NANOSECONDS = 1e8
_should_stop: ContextVar[Callable[[], bool] | None] = ContextVar("should_stop", default=None)


class Stopped(Exception):
    """A piece of work was given up. A resumed job does it again."""


def stop_point() -> None:
    """Call this in long computations. It does nothing outside `Budget.stoppable`."""
    if (should_stop := _should_stop.get()) and should_stop():
        raise Stopped


def stop_condition() -> Callable[[], bool] | None:
    """The test that this thread's stop points apply, to pass on to other threads."""
    return _should_stop.get()


def pieces(count: int, nanoseconds: float) -> Iterator[slice]:
    """Cut `count` items, which take about this long in all, into short pieces with stop points between."""
    parts = max(1, min(count, int(nanoseconds / _PIECE_NANOSECONDS)))
    for part in range(parts):
        if part:
            stop_point()
        yield slice(count * part // parts, count * (part + 1) // parts)


@contextmanager
def stopping_when(should_stop: Callable[[], bool] | None) -> Iterator[None]:
    """With None, the work in the block cannot be stopped."""
    token = _should_stop.set(should_stop)
    try:
        yield
    finally:
        _should_stop.reset(token)


class Budget:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.memory_divisor = 1
        """How many times smaller than usual batches are, since the device ran out of memory."""
        self._began = time.perf_counter()
        self._stages: dict[str, float] = defaultdict(float)

    @property
    def seconds(self) -> float:
        """Compute time so far, including that before a resume."""
        return time.perf_counter() - self._began

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        began = time.perf_counter() - self._began
        try:
            yield
        finally:
            self._stages[name] += time.perf_counter() - self._began - began

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """Stop the clock, as while kernels compile."""
        began = time.perf_counter()
        yield
        self._began += time.perf_counter() - began

    def timing(self) -> Timing:
        return Timing(compute_seconds=self.seconds, stages=self._stages)

    def add(self, timing: Timing) -> None:
        """Count the time of an earlier turn, or of a part that ran elsewhere."""
        self._began -= timing.compute_seconds
        for name, seconds in timing.stages.items():
            self._stages[name] += seconds

    @property
    def interrupted(self) -> bool:
        """Whether the job is to cancel or yield. Once true, it stays so."""
        return self.context.interruption() is not None

    def stopper(self, deadline: float) -> Callable[[], bool]:
        """A `should_stop` test for any thread: true at the deadline or on an interruption."""
        return lambda: self.seconds >= deadline or self.interrupted

    def stoppable(self, deadline: float | None = None) -> AbstractContextManager[None]:
        """Let this thread's `stop_point`s raise Stopped, on an interruption or at the deadline.

        The solver's state must be fit for a checkpoint at each of them. Do not pause within the block.
        """
        return stopping_when((lambda: self.interrupted) if deadline is None else self.stopper(deadline))

    @contextmanager
    def until(self, deadline: float | None) -> Iterator[None]:
        """As `stoppable`, but the deadline only ends the block, and the job goes on."""
        try:
            with self.stoppable(deadline):
                yield
        except Stopped:
            if self.interrupted or deadline is None:
                raise

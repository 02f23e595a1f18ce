"""The loop that runs every kind of job."""

import gc
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

import torch

from metavmc.engine.runtime.budget import Budget, Stopped, stopping_when
from metavmc.engine.runtime.checkpoints import Checkpoint, last_checkpoint
from metavmc.engine.runtime.context import Context, Outcome, Yielded
from metavmc.engine.runtime.solver import Solver
from metavmc.errors import TooLargeError
from metavmc.spec.jobs import JobSpec
from metavmc.spec.results import Timing

_DIVISOR_STEP, _LARGEST_DIVISOR = 8, 8**4
_FIRST_PUBLICATION, _PUBLISH_SECONDS = 0.05, 0.25
_PUBLISH_SHARE = 0.05
"""Large results are published less often, so that they take at most this share of the time."""

Build = Callable[[Any, Budget], Solver]
"""Makes the solver for a spec."""


def drive(build: Build, spec: JobSpec, context: Context) -> Outcome:
    """Run a job from its last checkpoint. If a GPU runs out of memory, go on with smaller batches."""
    budget = Budget(context)
    while True:
        with suppress(torch.OutOfMemoryError), stopping_when(None):  # A job may run within another.
            return _Driver(build(spec, budget), budget).run(partial(drive, build))
        gc.collect()  # Only now has the traceback let go of the solver's tensors.
        if budget.memory_divisor >= _LARGEST_DIVISOR:
            raise TooLargeError(
                "the GPU ran out of memory, even with the smallest batches; "
                "ask for fewer samples, chains or hidden units, or set device to cpu"
            )
        budget.memory_divisor *= _DIVISOR_STEP


class _Driver:
    def __init__(self, solver: Solver, budget: Budget) -> None:
        self._solver, self._budget, self._context = solver, budget, budget.context
        self._next_publication = _FIRST_PUBLICATION

    def run(self, drive_part: Callable[[JobSpec, Context], Outcome]) -> Outcome:
        solver, split = self._solver, self._solver.split
        if not self._restore() and split:
            split.queue_children()
        cancelled = not self._take_steps()
        if split and split.has_children:
            if not cancelled:  # The job may now have to wait for its parts, without a worker.
                self._publish()
                self._save()
            cancelled = cancelled or self._context.interruption() == "cancel"
            for part in split.gather(cancelled, drive_part):
                solver.absorb(part)
        return solver.outcome(cancelled)

    def _take_steps(self) -> bool:
        """True once all steps are taken. A cancel gives False, and a yield raises Yielded."""
        with suppress(Stopped), closing(self._solver.steps()) as steps:
            for _ in steps:
                is_due = self._context.checkpoint_due()
                if self._budget.interrupted:
                    break
                if is_due:
                    self._save()
                if self._solver.publishes_while_running and self._budget.seconds >= self._next_publication:
                    self._publish()
            else:
                return True
        self._save()
        if self._context.interruption() == "cancel":
            return False
        self._publish()  # A job that is cancelled while it waits has no other result.
        raise Yielded

    def _publish(self) -> None:
        began = self._budget.seconds
        if best := self._solver.best():
            self._context.publish(best)
        spent = self._budget.seconds - began
        self._next_publication = began + max(_PUBLISH_SECONDS, spent / _PUBLISH_SHARE)

    def _save(self) -> None:
        saved = self._solver.snapshot()
        state = saved.state | {"timing": self._budget.timing().model_dump()}
        self._context.save_checkpoint(Checkpoint(state, saved.arrays).to_bytes())

    def _restore(self) -> bool:
        if (saved := last_checkpoint(self._context)) is None:
            return False
        if self._budget.memory_divisor == 1:  # Otherwise the clock has counted that time already.
            self._budget.add(Timing(**saved.state["timing"]))
        self._solver.restore(saved)
        return True

"""The stage that tunes a wavefunction for each problem."""

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.jobs.fine_tune.attempt import Attempt
from metavmc.engine.jobs.fine_tune.stages import StagedSolver
from metavmc.engine.networks.rbm import to_weights
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.runtime.checkpoints import nested, within
from metavmc.engine.runtime.memory import require_memory
from metavmc.engine.runtime.solver import Steps
from metavmc.engine.vmc.classical import ClassicalTask
from metavmc.engine.vmc.start import Starter
from metavmc.engine.vmc.task import Task
from metavmc.engine.vmc.tuning import Tuned, Tuning
from metavmc.errors import DivergedError, TooLargeError
from metavmc.spec.jobs import FineTune, unless_auto
from metavmc.spec.settings import unused_note

_STEPS_BEFORE_REFINING, _STEPS_FROM_LEARNED, _STEPS_FROM_RANDOM = 5, 30, 300
_MOST_OPTIONAL_WORK = 3e8
"""Past this work in a step, annealing makes better use of the time and memory."""
_OPTIONAL_SHARE = 0.1
_GRACE_SECONDS = 0.2
_SAMPLE_STATES = 8


def _step_seconds(spec: FineTune, task: Task, start: Starter) -> float:
    """A cautious guess. Stochastic reconfiguration solves a system with a row for each sample."""
    samples, optimizer = spec.classical_samples, unless_auto(spec.optimizer) or start.optimizer
    solving = samples**2 * (task.model.n + task.hidden + samples / 3) if optimizer.type == "sr" else 0
    return 1e-10 * (task.work(samples) + solving)


def _overhead_seconds(task: Task, samples: int) -> float:
    """A cautious guess at the time to set a task up and to measure the result."""
    return (
        6e-4 + 5e-7 * len(task.model.couplings) + 1e-7 * samples * task.model.n + 8e-10 * task.work(samples)
    )


def tune(batch: StagedSolver) -> Steps:
    spec = batch.spec
    optional = spec.refine and spec.steps == "auto"
    if batch.restored:
        members = batch.restored["positions"].tolist()
    else:
        members = [
            k for k, a in enumerate(batch.attempts) if not (a.done if optional else a.error or a.on_target)
        ]
    if members and (chosen := _choose(batch, members, optional)):
        yield from _Stage(batch, chosen).steps()


def _choose(batch: StagedSolver, members: list[int], optional: bool) -> list[tuple[Attempt, Task, Starter]]:
    """The problems that there is time and memory for."""
    spec, chosen = batch.spec, list[tuple[Attempt, Task, Starter]]()
    left = batch.at(1) - batch.budget.seconds
    seconds = left * _OPTIONAL_SHARE if optional else left + _GRACE_SECONDS
    steps = (
        _STEPS_BEFORE_REFINING if optional else _STEPS_FROM_LEARNED if spec.steps == "auto" else spec.steps
    )
    picker, choices = batch.shared.picker, [attempt.start for attempt in batch.attempts]
    if batch.restored:  # These passed before, and have their starts.
        seconds = np.inf
    else:
        with batch.budget.stoppable():
            choices = [*picker.pick([attempt.model for attempt in batch.attempts], steps)]
    for position in members:
        attempt, model = batch.attempts[position], batch.attempts[position].model
        start = picker.load(choices[position], model.problem)
        hidden = start.hidden(model.n, unless_auto(spec.hidden))
        task = ClassicalTask.of(model, hidden, stream(spec.seed, Purpose.TUNING, attempt.member.number))
        needed = _overhead_seconds(task, spec.classical_samples)
        if optional:
            needed += steps * _step_seconds(spec, task, start)
        try:
            if optional and task.work(spec.classical_samples) > _MOST_OPTIONAL_WORK:
                raise TooLargeError("annealing does better at this size; set steps to run it")
            if needed > seconds:
                batch.out_of_time |= not optional
                raise TooLargeError("time_limit leaves too little time for it")
            require_memory(
                task.memory(spec.classical_samples), "lower `hidden` or `samples`", batch.job.backend.device
            )
        except TooLargeError as reason:
            if optional or (spec.refine and needed > seconds):
                attempt.note(f"The variational stage was skipped: {reason}.")
            else:
                attempt.error = TooLargeError(f"the variational stage cannot run: {reason}")
            continue
        seconds -= needed
        attempt.start = choices[position]
        if spec.hidden not in ("auto", hidden):
            attempt.note(*unused_note(spec, ["hidden"], f"the start has {hidden} hidden units of its own"))
        chosen.append((attempt, task, start))
    return chosen


class _Stage:
    """The tasks step together, but each ends at its own step, so that company changes no result."""

    def __init__(self, batch: StagedSolver, chosen: list[tuple[Attempt, Task, Starter]]) -> None:
        spec, self.batch = batch.spec, batch
        self.attempts, tasks, starts = zip(*chosen, strict=True)
        self.tuning = Tuning(
            tasks, starts, spec.classical_samples, unless_auto(spec.optimizer), batch.job.backend
        )
        self.goals = np.array([self._steps(attempt) for attempt in self.attempts])
        self.open = np.ones(len(chosen), bool)
        self.positions = np.searchsorted(
            [a.member.number for a in batch.attempts], [a.member.number for a in self.attempts]
        )
        self.closing_seconds = sum(_overhead_seconds(task, spec.classical_samples) for task in tasks) / 4
        self.guessed_pace = sum(_step_seconds(spec, task, start) for _, task, start in chosen)
        if saved := batch.restored:
            self.tuning.restore(within("tuning", saved))
            self.open = saved["open"]
        elif batch.shared.keeps_curves:
            shape = self.goals[0] + 1, len(batch.attempts)
            batch.curves = {"mean": np.full(shape, np.nan), "error": np.full(shape, np.nan)}
        batch.views = self._views
        batch.scratch = lambda: (
            nested("tuning", self.tuning.state()) | {"open": self.open, "positions": self.positions}
        )

    def _steps(self, attempt: Attempt) -> int:
        spec = self.batch.spec
        if spec.steps != "auto":
            return spec.steps
        if spec.refine:
            return _STEPS_BEFORE_REFINING
        return _STEPS_FROM_LEARNED if attempt.start and attempt.start.initialization else _STEPS_FROM_RANDOM

    def steps(self) -> Steps:
        batch, tuning, spec = self.batch, self.tuning, self.batch.spec
        began, resumed_at = batch.budget.seconds, tuning.step
        weight = 0.1 if spec.refine and spec.steps == "auto" else 0.8
        self._close(self.goals <= tuning.step)
        while self.open.any():
            yield
            first, goals = tuning.step, self.goals[self.open]
            count = 1 if spec.target is not None else min(tuning.burst, goals.min() - first)
            if batch.timed:
                if taken := first - resumed_at:
                    fitting = self._steps_that_fit(
                        (batch.budget.seconds - began) / taken, goals.max() - first
                    )
                else:
                    fitting = self._steps_that_fit(self.guessed_pace, 1)
                count = min(count, fitting, max(1, taken))
            if count <= 0:
                batch.out_of_time = True
                self._close(self.open)
                break
            curves = tuning.advance(int(count))
            for name, curve in batch.curves.items():
                curve[first : tuning.step, self.positions[self.open]] = getattr(curves, name)[:, self.open]
            self._report(curves.mean, curves.error, curves.best.mean(1), weight * tuning.step / goals.max())
            self._close((self.goals <= tuning.step) | self._on_target(curves.best[-1]))

    def _steps_that_fit(self, pace: float, wanted: int) -> int:
        """Steps that can all be taken are. If they cannot, refinement keeps half of the time."""
        batch, now = self.batch, self.batch.budget.seconds + self.closing_seconds
        end = batch.at(1)
        if batch.spec.refine and now + pace * wanted > end:
            end = batch.at(0.5)
        return int((end - now) / pace) if end > now else 0

    def _on_target(self, estimates: NDArray[np.float64]) -> NDArray[np.bool_]:
        """The estimates are in single precision, so they only say which states to value exactly."""
        reached = np.zeros(len(self.attempts), bool)
        if (target := self.batch.spec.target) is not None:
            for position, (attempt, estimate) in enumerate(zip(self.attempts, estimates, strict=True)):
                slack = 1e-4 * abs(estimate - attempt.model.offset) + 1e-12 * abs(target)
                reached[position] = self.open[position] and attempt.meets_target(
                    estimate - attempt.sign * slack
                )
        if reached.any():
            for position, spins in enumerate(self.tuning.best()):
                attempt = self.attempts[position]
                reached[position] = reached[position] and attempt.with_offer("variational", [spins]).on_target
        return reached

    def _report(
        self,
        mean: NDArray[np.float64],
        error: NDArray[np.float64],
        best: NDArray[np.float64],
        fraction: float,
    ) -> None:
        """One metric row for each row of `mean` and `error` (step, task), averaged over the tasks."""
        columns = mean.mean(1), np.sqrt(np.square(error).sum(1)) / error.shape[1], best
        rows = [
            dict(zip(("mean", "error", "best"), row, strict=True)) for row in np.transpose(columns).tolist()
        ]
        self.batch.report("variational", fraction, float(best[-1]), rows, self.tuning.step)

    def _views(self) -> list[Attempt]:
        views = list(self.batch.attempts)
        if self.tuning.step:
            for position, spins, is_open in zip(self.positions, self.tuning.best(), self.open, strict=True):
                if is_open:
                    views[position] = views[position].with_offer("variational", [spins])
                    views[position].steps = self.tuning.step
        return views

    def _close(self, ending: NDArray[np.bool_]) -> None:
        """Measure the networks of the tasks that end here. The others go on as if nothing had been drawn."""
        ending, step = ending & self.open, self.tuning.step
        if not ending.any():
            return
        self.open = self.open & ~ending
        state = self.tuning.state() if self.open.any() else None
        results = self.tuning.finish()
        if state:
            self.tuning.restore(state)
        for position in np.flatnonzero(ending):
            attempt = self.attempts[position]
            _accept(attempt, results[position], step)
            if attempt.variational and self.batch.curves:
                for name, curve in self.batch.curves.items():
                    curve[step, self.positions[position]] = getattr(attempt.variational, name)
        measured = [attempt for attempt in self.attempts if attempt.variational]
        if not state and measured:
            fresh = np.array([(a.variational.mean, a.variational.error) for a in measured if a.variational]).T
            best = np.mean([attempt.stage_values["variational"] for attempt in measured], keepdims=True)
            self._report(fresh[:1], fresh[1:], best, self.batch.fraction)


def _accept(attempt: Attempt, tuned: Tuned, steps: int) -> None:
    attempt.steps, attempt.variational = steps, tuned.variational
    if tuned.failure and not attempt.spec.refine:
        attempt.error = DivergedError(tuned.failure)
        return
    if tuned.failure:
        attempt.note(f"The variational stage diverged: {tuned.failure}.")
    else:
        attempt.weights = to_weights(tuned.parameters)
    samples = tuned.samples if attempt.keep > 1 else tuned.samples[: _SAMPLE_STATES * attempt.spec.refine]
    attempt.offer("variational", [tuned.best, *samples], warm=True)

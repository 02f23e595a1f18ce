"""Scoring a start: the network's own mean objective after a few steps."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.meta.task_family import Score
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.quantum.batches import QuantumBatch, in_units
from metavmc.engine.quantum.starts import QuantumStart
from metavmc.engine.runtime.budget import stop_point
from metavmc.engine.runtime.memory import in_batches
from metavmc.engine.vmc.start import Starter
from metavmc.engine.vmc.task import Task, batches_of
from metavmc.engine.vmc.tuning import Tuning
from metavmc.spec.optimizers import Optimizer


@dataclass(frozen=True)
class Trial:
    steps: int
    samples: int | None
    """None is each task's default, over `sample_divisor`."""
    backend: Backend
    hidden: int | None = None
    optimizer: Optimizer | None = None
    with_start: bool = False
    """Average the values before and after the steps, so that a winner's weights are also good untuned."""
    sample_divisor: int = 1

    def task(self, start: Starter, model: SpinModel, rng: Generator) -> Task:
        stop_point()
        return start.task(model, self.hidden, rng)

    def samples_of(self, task: Task) -> int:
        return self.samples or task.default_samples // self.sample_divisor

    def scores(self, start: Starter, problems: Iterable[tuple[SpinModel, Generator]]) -> list[Score]:
        """NaN where the adaptation diverges."""
        scores = []
        tasks = (self.task(start, *problem) for problem in problems)
        for group in in_batches(
            tasks, lambda task: task.memory(self.samples_of(task)), self.backend.batch_bytes
        ):
            values = (self._quantum if isinstance(start, QuantumStart) else self._classical)(start, group)
            for task, (before, after) in zip(group, values.transpose(2, 0, 1), strict=True):
                model, (mean, error) = task.model, (before + after) / 2 if self.with_start else after
                mean = mean if np.isfinite(mean + error) else np.nan
                # Per spin and free of units, so that it adds over problems of any type and size.
                energy = (mean - model.offset) / model.unit / model.n
                scores.append(Score(float(mean), float(energy), model.unit < 0, float(error)))
        return scores

    def _classical(self, start: Starter, tasks: list[Task]) -> NDArray[np.float64]:
        """The mean and its error before and after the steps, shaped (2, 2, task)."""
        values = np.full((2, 2, len(tasks)), np.nan)
        tuning = Tuning(tasks, [start] * len(tasks), self.samples_of(tasks[0]), self.optimizer, self.backend)
        for moment, step in [(0, 0), (1, self.steps)][not self.with_start :]:
            for position, tuned in enumerate(tuning.run(step)):
                if tuned.variational:
                    values[moment, :, position] = tuned.variational.mean, tuned.variational.error
        return values

    def _quantum(self, start: Starter, tasks: list[Task]) -> NDArray[np.float64]:
        assert isinstance(start, QuantumStart)
        values = np.empty((2, 2, len(tasks)))
        for positions in batches_of(tasks):
            stop_point()
            members = [tasks[position] for position in positions]
            batch = QuantumBatch.of(start, members, self.samples_of(members[0]), self.optimizer, self.backend)
            taken = [batch.advance(self.steps)] if self.steps else []
            rows = np.concatenate([*taken, batch.look()], 1)[:, [0, -1]]
            values[:, :, positions] = np.stack(
                [in_units(task, rows[:, :, k], batch.chains.samples) for k, task in enumerate(members)], 2
            ).swapaxes(0, 1)
        return values

"""Scoring a start: the network's own mean objective after a few steps."""

from collections.abc import Iterable
from dataclasses import dataclass

from numpy.random import Generator

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.memory import waves
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.vmc.chains import Task
from metavmc.engine.vmc.start import Starter
from metavmc.engine.vmc.tuning import Tuning
from metavmc.spec.optimizers import Optimizer
from metavmc.spec.starts import Estimate


@dataclass(frozen=True)
class Score:
    value: Estimate
    """In the user's units."""
    energy: float
    """Normalised and per spin, so that it adds over problems of any type and size. Lower is better."""
    maximise: bool


@dataclass(frozen=True)
class Trial:
    steps: int
    samples: int
    backend: Backend
    hidden: int | None = None
    optimizer: Optimizer | None = None
    with_start: bool = False
    """Average the values before and after the steps, so that a winner's weights are also good untuned."""

    def task(self, start: Starter, model: SpinModel, rng: Generator) -> Task:
        return Task.of(model, start.hidden(model.n, self.hidden), rng)

    def scores(self, start: Starter, problems: Iterable[tuple[SpinModel, Generator]]) -> list[Score] | None:
        """None if the adaptation diverges."""
        scores = []
        tasks = (self.task(start, *problem) for problem in problems)
        for wave in waves(tasks, lambda task: task.memory(self.samples)):
            tuning = Tuning(wave, [start] * len(wave), self.samples, self.optimizer, self.backend)
            first = tuning.advance(1) if self.with_start else None
            for position, (task, tuned) in enumerate(zip(wave, tuning.run(self.steps), strict=True)):
                if tuned.variational is None:
                    return None
                model, mean, error = task.model, tuned.variational.mean, tuned.variational.error
                if first:
                    mean, error = (mean + first.mean[0, position]) / 2, (error + first.error[0, position]) / 2
                energy = (mean - model.offset) / model.unit / model.n
                scores.append(Score(Estimate(mean=mean, error=error), energy, model.unit < 0))
        return scores

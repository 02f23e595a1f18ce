"""The outer loop of any meta-training job: take steps, validate, and keep the weights that validate best."""

from abc import ABC, abstractmethod
from statistics import fmean
from typing import Protocol

from metavmc.engine.checkpoints import Arrays, Checkpoint, is_cancelled, last_checkpoint, nested, within
from metavmc.engine.context import Outcome
from metavmc.engine.jobs.running import Running
from metavmc.engine.meta.splits import Splits
from metavmc.engine.problems.repeats import identical_ensemble_note
from metavmc.engine.stats.estimates import estimate
from metavmc.spec.jobs import MetaTrain
from metavmc.spec.records import Metric, Progress
from metavmc.spec.results import MetaTrainResult, Timing
from metavmc.spec.starts import Start

_VALIDATIONS = 10


class Resumable(Protocol):
    def state(self) -> Arrays: ...

    def restore(self, state: Arrays) -> None: ...


class MetaLoop(ABC):
    splits: Splits

    def __init__(self, spec: MetaTrain, job: Running, learner: Resumable) -> None:
        self.spec, self.job, self._learner = spec, job, learner
        self.step = 0
        self.best_step, self.best_energy, self.best_state = 0, float("inf"), learner.state()

    @abstractmethod
    def outer_step(self) -> list[float]:
        """Update the start, and give each task's value after its inner steps."""

    @abstractmethod
    def validation(self) -> tuple[float, float]:
        """A loss, which chooses the weights, and the value that the curve shows."""

    @abstractmethod
    def finish(self) -> Start:
        """Score the weights on problems that neither trained nor chose them."""

    def _validate(self) -> float:
        with self.job.stage("validate"):
            energy, value = self.validation()
        if energy < self.best_energy:
            self.best_step, self.best_energy, self.best_state = self.step, energy, self._learner.state()
        return value

    def _advance(self) -> None:
        with self.job.stage("train"):
            values = self.outer_step()
        self.step += 1
        curves = {"mean": fmean(values)} | ({"error": estimate(values).error} if len(values) > 1 else {})
        if (
            self.step % max(5, self.spec.outer_steps // _VALIDATIONS) == 0
            or self.step == self.spec.outer_steps
        ):
            curves["validation"] = self._validate()
        self._report(curves)

    def _report(self, curves: dict[str, float]) -> None:
        progress = Progress(stage="train", fraction=self.step / self.spec.outer_steps, step=self.step)
        self.job.context.report(progress, [Metric(step=self.step, stage="train", **curves)])

    def _snapshot(self) -> Checkpoint:
        state = {name: getattr(self, name) for name in ("step", "best_step", "best_energy")}
        arrays = nested("now", self._learner.state()) | nested("best", self.best_state)
        return Checkpoint(state | {"timing": self.job.timing().model_dump()}, arrays)

    def _restore(self, saved: Checkpoint) -> None:
        self.job.resume(Timing(**saved.state.pop("timing")))
        vars(self).update(saved.state)
        self._learner.restore(within("now", saved.arrays))
        self.best_state = within("best", saved.arrays)

    def run(self) -> Outcome:
        job, start = self.job, None
        if saved := last_checkpoint(job.context):
            self._restore(saved)
        else:
            self._report({"validation": self._validate()})
        while self.step < self.spec.outer_steps and not is_cancelled(job.context, self._snapshot):
            self._advance()
        if self.step == self.spec.outer_steps:
            self._learner.restore(self.best_state)
            with job.stage("test"):
                start = self.finish()
        result = MetaTrainResult(
            **job.result_fields("completed" if start else "cancelled"),
            scores=start.info.scores if start else None,
            outer_steps=self.step,
            best_step=self.best_step,
            notes=[identical_ensemble_note("the ensemble")] * self.splits.identical,
        )
        return Outcome(result, start=start)

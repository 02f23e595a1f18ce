"""The outer loop of any meta-training job: take steps, validate, and keep the weights that validate best."""

from abc import abstractmethod
from statistics import fmean
from typing import Protocol

from metavmc.engine.meta.splits import Splits
from metavmc.engine.problems.repeats import identical_ensemble_note
from metavmc.engine.resources import JobResources
from metavmc.engine.runtime.checkpoints import Arrays, Checkpoint, nested, within
from metavmc.engine.runtime.context import Outcome
from metavmc.engine.runtime.solver import Solver, Steps
from metavmc.engine.stats.estimates import estimate
from metavmc.spec.jobs import MetaTrain
from metavmc.spec.records import Metric, Progress
from metavmc.spec.results import MetaTrainResult
from metavmc.spec.starts import Start

_VALIDATIONS = 10
_PLAIN_FIELDS = ("step", "best_step", "best_energy")


class Resumable(Protocol):
    def state(self) -> Arrays: ...

    def restore(self, state: Arrays) -> None: ...


class OuterLoop(Solver):
    splits: Splits

    def __init__(self, spec: MetaTrain, job: JobResources, learner: Resumable) -> None:
        self.spec, self.job, self._learner = spec, job, learner
        self.step = 0
        self.best_step, self.best_energy, self.best_state = 0, float("inf"), learner.state()
        self._unreported: dict[str, float] | None = {}
        """The last step's metrics, while they wait for its validation."""
        self._start: Start | None = None

    @abstractmethod
    def outer_step(self) -> list[float]:
        """Update the start, and give each task's value after its inner steps. A stop changes nothing."""

    @abstractmethod
    def validation(self) -> tuple[float, float]:
        """A loss, which chooses the weights, and the value that the curve shows."""

    @abstractmethod
    def finish(self) -> Start:
        """Score the weights on problems that neither trained nor chose them."""

    def steps(self) -> Steps:
        budget = self.job.budget
        if self._unreported is not None:
            self._report(self._unreported)
        while self.step < self.spec.outer_steps:
            yield
            with budget.stage("train"), budget.stoppable():
                values = self.outer_step()
            self.step += 1
            error = {"error": estimate(values).error} if len(values) > 1 else {}
            self._unreported = {"mean": fmean(values)} | error
            self._report(self._unreported)
        self._learner.restore(self.best_state)
        with budget.stage("test"), budget.stoppable():
            self._start = self.finish()

    def _report(self, curves: dict[str, float]) -> None:
        last = self.spec.outer_steps
        if self.step % max(5, last // _VALIDATIONS) == 0 or self.step == last:
            curves = curves | {"validation": self._validate()}
        progress = Progress(stage="train", fraction=self.step / last, step=self.step)
        self.job.context.report(progress, [Metric(step=self.step, stage="train", **curves)])
        self._unreported = None

    def _validate(self) -> float:
        with self.job.budget.stage("validate"), self.job.budget.stoppable():
            energy, value = self.validation()
        if energy < self.best_energy:
            self.best_step, self.best_energy, self.best_state = self.step, energy, self._learner.state()
        return value

    def snapshot(self) -> Checkpoint:
        state = {name: getattr(self, name) for name in _PLAIN_FIELDS} | {"unreported": self._unreported}
        return Checkpoint(state, nested("now", self._learner.state()) | nested("best", self.best_state))

    def restore(self, saved: Checkpoint) -> None:
        self.step, self.best_step, self.best_energy = (saved.state[name] for name in _PLAIN_FIELDS)
        self._unreported = saved.state.get("unreported")
        self._learner.restore(within("now", saved.arrays))
        self.best_state = within("best", saved.arrays)

    def outcome(self, cancelled: bool) -> Outcome:
        result = MetaTrainResult(
            **self.job.result_fields("cancelled" if cancelled else "completed"),
            scores=self._start.info.scores if self._start else None,
            outer_steps=self.step,
            best_step=self.best_step,
            notes=[identical_ensemble_note("the ensemble")] * self.splits.identical,
        )
        return Outcome(result, start=self._start)

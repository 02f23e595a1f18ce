"""The outer loop of meta-training: take steps, validate, and keep the weights that validate best."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean

from metavmc.engine.meta.splits import Splits
from metavmc.engine.meta.task_family import Score, TaskFamily, all_finite
from metavmc.engine.randomness import Purpose
from metavmc.engine.runtime.budget import Budget
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.runtime.solver import Steps
from metavmc.engine.stats.estimates import estimate
from metavmc.errors import DivergedError
from metavmc.spec.jobs import MetaTrain
from metavmc.spec.records import Metric, Progress
from metavmc.spec.starts import Scores

_VALIDATIONS = 10
_OVERTIME = 1.07
"""A test that is under way may run this far past a time limit, since the start is of less use without."""
_REFERENCE_SHARE = 0.1
"""Under a time limit, the test has as many problems as the two references can be scored on in this share."""
_STEPS_PER_VALIDATION = 6
"""Under a time limit, the steps between two validations take at least this many times as long as one."""


@dataclass
class OuterState:
    weights: Arrays
    best_weights: Arrays
    step: int = 0
    best_step: int = 0
    best_loss: float = math.inf
    unreported: dict[str, float] | None = field(default_factory=dict)
    """The last step's metrics, while they wait for its validation."""
    learned: list[Score] = field(default_factory=list)
    baseline: list[Score] = field(default_factory=list)
    random: list[Score] = field(default_factory=list)
    """These three are scores on the test problems."""
    tested_step: int | None = None
    validated_at: float = 0.0
    validation_seconds: float = 0.0
    is_trained: bool = False
    began: float | None = None
    """When the loop got its turn, on the job's clock."""


class OuterLoop:
    """Trains a family's start in place, by `deadline` on the job's clock if there is one."""

    def __init__(
        self, spec: MetaTrain, family: TaskFamily, splits: Splits, budget: Budget, deadline: float | None
    ) -> None:
        self._spec, self._family, self._splits, self._budget = spec, family, splits, budget
        self._deadline = deadline
        self.state = OuterState(weights := family.state(), weights)

    def restore(self, state: OuterState) -> None:
        self.state = state
        self._family.restore(state.weights)

    def steps(self) -> Steps:
        state, family = self.state, self._family
        if self._deadline and state.began is None:
            state.began = self._budget.seconds
        if self._deadline and not state.step and state.unreported is not None:
            self._score_references()
            self._test()  # Of the first weights, in case there is no time for more.
        if state.unreported is not None:
            self._report(state.unreported)
        while not state.is_trained:
            yield
            values: list[float] = []
            with self._stage("train", self._last_step_at()):
                values = family.update(state.step, self._progress())
            if values:
                state.step, state.weights = state.step + 1, family.state()
                error = {"error": estimate(values).error} if len(values) > 1 else {}
                state.unreported = {"mean": fmean(values)} | error
            state.is_trained = not values or self._progress() >= 1
            self._report(state.unreported or {})
        family.restore(state.best_weights)
        if not self._deadline and not state.baseline:
            self._score_references()
        self._test()

    def _test(self) -> None:
        state = self.state
        if state.baseline and state.tested_step != state.best_step:
            with self._stage("test", self._deadline and _OVERTIME * self._deadline):
                scores = self._family.scores(Purpose.TEST, range(len(state.baseline)))
                state.learned, state.tested_step = self._finite(scores), state.best_step

    def scores(self) -> Scores | None:
        """None if the time limit left no room for a test."""
        state = self.state
        if state.tested_step != state.best_step:
            return None
        gains = [
            (own.value - other.value) * (1 if own.maximise else -1)
            for own, other in zip(state.learned, state.baseline, strict=True)
        ]
        means = {
            name: estimate([score.value for score in getattr(state, name)])
            for name in ("learned", "baseline", "random")
        }
        return Scores(**means, gain=estimate(gains), problems=len(gains), unseen=self._splits.unseen)

    def _finite(self, scores: list[Score]) -> list[Score]:
        if not all_finite(scores):
            raise DivergedError(
                f"the inner steps overflowed at outer step {self.state.step}; lower optimizer.learning_rate"
            )
        return scores

    @contextmanager
    def _stage(self, name: str, deadline: float | None) -> Iterator[None]:
        with self._budget.stage(name), self._budget.until(deadline):
            yield

    def _last_step_at(self) -> float | None:
        """Time is kept back for a last validation and the test, with room to spare."""
        return self._deadline and self._deadline - 2.5 * self.state.validation_seconds

    def _progress(self) -> float:
        by_steps, end = self.state.step / self._spec.most_outer_steps, self._last_step_at()
        return by_steps if end is None else min(1.0, max(by_steps, self._share_of_time(end)))

    def _share_of_time(self, end: float | None) -> float:
        began = self.state.began or 0.0
        return (self._budget.seconds - began) / max(end - began, 1e-9) if end else 0.0

    def _score_references(self) -> None:
        """Under a time limit, on twice as many problems each time, while that is cheap."""
        state, count = self.state, self._splits.count(Purpose.TEST, self._spec.validation_tasks)
        while (first := len(state.baseline)) < count:
            if first and 2 * self._share_of_time(self._deadline) > _REFERENCE_SHARE:
                return
            end = min(count, max(2, 2 * first)) if self._deadline else count
            with self._stage("test", self._deadline and _OVERTIME * self._deadline):
                baseline, random = map(self._finite, self._family.references(range(first, end)))
                state.baseline, state.random = state.baseline + baseline, state.random + random
            if len(state.baseline) == first:
                return

    def _is_validation_due(self) -> bool:
        state = self.state
        if state.is_trained or not state.step:
            return True
        if state.step % max(5, self._spec.most_outer_steps // _VALIDATIONS) == 0:
            return True
        pause = max(
            _STEPS_PER_VALIDATION * state.validation_seconds,
            ((self._deadline or math.inf) - (state.began or 0)) / 10,
        )
        return self._budget.seconds >= state.validated_at + pause

    def _report(self, curves: dict[str, float]) -> None:
        state = self.state
        if self._is_validation_due():
            curves = curves | self._validate()
        spent = self._budget.seconds / self._spec.time_limit if self._spec.time_limit else 0.0
        done = state.step / self._spec.most_outer_steps
        fraction = min(1.0, max(spent, (1 + done) / 2 if self._spec.search is True else done))
        metrics = [Metric(step=state.step, stage="train", **curves)] if state.unreported is not None else []
        self._budget.context.report(Progress(stage="train", fraction=fraction, step=state.step), metrics)
        state.unreported = None

    def _validate(self) -> dict[str, float]:
        state, began, scores = self.state, self._budget.seconds, list[Score]()
        count = self._splits.count(Purpose.VALIDATION, self._spec.validation_tasks)
        if self._deadline:
            count = min(count, max(2, len(state.baseline)))
        with self._stage("validate", self._deadline and self._deadline - state.validation_seconds):
            scores = self._finite(self._family.scores(Purpose.VALIDATION, range(count)))
        if not scores:
            return {}
        if self._deadline:
            state.validated_at, state.validation_seconds = self._budget.seconds, self._budget.seconds - began
        if (loss := fmean(score.loss for score in scores)) < state.best_loss:
            state.best_step, state.best_loss, state.best_weights = state.step, loss, state.weights
        return {"validation": fmean(score.value for score in scores)}

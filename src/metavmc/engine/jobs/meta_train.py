"""The meta-training job: learn a start for wavefunctions, or for a sampler's network."""

from dataclasses import replace

from metavmc.engine.meta.deep import DeepFamily, trains_deep
from metavmc.engine.meta.outer_loop import OuterLoop, OuterState
from metavmc.engine.meta.samplers import SamplerFamily
from metavmc.engine.meta.splits import Splits
from metavmc.engine.meta.task_family import TaskFamily
from metavmc.engine.meta.wavefunctions import RbmFamily
from metavmc.engine.problems.repeats import identical_ensemble_note
from metavmc.engine.resources import JobResources
from metavmc.engine.runtime.checkpoints import Checkpoint, from_checkpoint, to_checkpoint, within
from metavmc.engine.runtime.context import Outcome
from metavmc.engine.runtime.solver import Solver, Steps
from metavmc.spec.jobs import MetaTrain
from metavmc.spec.results import MetaTrainResult, StopReason

_UNSCORED = "The start has no scores: time_limit left too little time to test it."


def _family(spec: MetaTrain, splits: Splits, job: JobResources) -> TaskFamily:
    if spec.sampler:
        return SamplerFamily(spec, spec.sampler, splits, job)
    return (DeepFamily if trains_deep(spec, splits, job) else RbmFamily)(spec, splits, job)


class MetaTraining(Solver):
    def __init__(self, spec: MetaTrain, job: JobResources) -> None:
        self._spec, self._job, self._splits = spec, job, Splits.of(spec, job.resolver)
        self._train(_family(spec, self._splits, job))

    def _train(self, family: TaskFamily) -> None:
        self._family, spec = family, self._spec
        self._loop = OuterLoop(spec, family, self._splits, self._job.budget, spec.time_limit)

    def steps(self) -> Steps:
        return self._loop.steps()

    def outcome(self, cancelled: bool) -> Outcome:
        state, start, scores = self._loop.state, None, None
        notes = [identical_ensemble_note("the ensemble")] * self._splits.identical
        reason: StopReason = "cancelled"
        if not cancelled:
            start, scores = self._family.start(), self._loop.scores()
            start = replace(start, info=start.info.model_copy(update={"scores": scores}))
            reason = "completed" if state.step == self._spec.most_outer_steps else "time_limit"
            notes += [_UNSCORED] * (scores is None)
        steps = {"outer_steps": state.step, "best_step": state.best_step}
        result = MetaTrainResult(**self._job.result_fields(reason), **steps, scores=scores, notes=notes)
        return Outcome(result, start=start)

    def snapshot(self) -> Checkpoint:
        return to_checkpoint(self._loop.state)

    def restore(self, saved: Checkpoint) -> None:
        if "best_energy" not in saved.state:
            self._loop.restore(from_checkpoint(OuterState, saved))
            return
        # The first release's form. It had no deep network, which `auto` may have picked now.
        if isinstance(self._family, DeepFamily):
            self._train(RbmFamily(self._spec, self._splits, self._job))
        weights = within("now", saved.arrays), within("best", saved.arrays)
        step, best_step, best_loss = (saved.state[name] for name in ("step", "best_step", "best_energy"))
        is_trained = step == self._spec.most_outer_steps
        self._loop.restore(OuterState(*weights, step, best_step, best_loss, None, is_trained=is_trained))

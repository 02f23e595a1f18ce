"""The meta-training job: learn a start for wavefunctions, with its search, or for a sampler's network."""

from dataclasses import dataclass, replace

from metavmc.engine.meta.deep import DeepFamily, trains_deep
from metavmc.engine.meta.outer_loop import OuterLoop, OuterState
from metavmc.engine.meta.samplers import SamplerFamily
from metavmc.engine.meta.search_training import SearchTraining, SearchTrainingState
from metavmc.engine.meta.splits import Splits
from metavmc.engine.meta.task_family import TaskFamily
from metavmc.engine.meta.wavefunctions import RbmFamily
from metavmc.engine.problems.repeats import identical_ensemble_note
from metavmc.engine.resources import JobResources
from metavmc.engine.runtime.checkpoints import Checkpoint, from_checkpoint, to_checkpoint, within
from metavmc.engine.runtime.context import Outcome
from metavmc.engine.runtime.solver import Solver, Steps
from metavmc.spec.jobs import MetaTrain
from metavmc.spec.problems import Problem
from metavmc.spec.results import MetaTrainResult, StopReason

_UNSCORED = "The start has no scores: time_limit left too little time to test it."
_UNTESTED_SEARCH = "There is no speedup: too little time was left to measure it."
_NETWORK_SHARE, _MOST_NETWORK_SHARE = 0.1, 0.5
"""Of a time limit, beside the search. The network gets more where scoring it takes more."""


@dataclass
class MetaTrainState:
    network: OuterState
    search: SearchTrainingState | None


def _search_deadline(spec: MetaTrain, example: Problem) -> float | None:
    if not spec.time_limit:
        return None
    steps = 1.2e-6 * example.n * min(example.n, 256) * (spec.inner_steps + 5) / 20
    scoring = 0.1 + steps + 4e-6 * len(example.pairs)
    return spec.time_limit * (1 - min(_MOST_NETWORK_SHARE, _NETWORK_SHARE + scoring / spec.time_limit))


def _family(spec: MetaTrain, splits: Splits, job: JobResources) -> TaskFamily:
    if spec.sampler:
        return SamplerFamily(spec, spec.sampler, splits, job)
    return (DeepFamily if trains_deep(spec, splits, job) else RbmFamily)(spec, splits, job)


class MetaTraining(Solver):
    def __init__(self, spec: MetaTrain, job: JobResources) -> None:
        self._spec, self._job, self._splits = spec, job, Splits.of(spec, job.resolver)
        self._search = None
        if spec.search is True:
            deadline = _search_deadline(spec, self._splits.example)
            self._search = SearchTraining(spec, self._splits, job, deadline)
        self._train(_family(spec, self._splits, job))

    def _train(self, family: TaskFamily) -> None:
        self._family, spec = family, self._spec
        self._loop = OuterLoop(spec, family, self._splits, self._job.budget, spec.time_limit)

    def steps(self) -> Steps:
        if self._search:
            yield from self._search.steps()
        yield from self._loop.steps()

    def outcome(self, cancelled: bool) -> Outcome:
        state, start, scores = self._loop.state, None, None
        notes = [identical_ensemble_note("the ensemble")] * self._splits.identical
        reason: StopReason = "cancelled"
        if not cancelled:
            start, scores = self._family.start(), self._loop.scores()
            if self._search:
                learned, speedup = self._search.learned()
                start, scores = (
                    learned.added_to(start),
                    scores and scores.model_copy(update={"speedup": speedup}),
                )
                notes += [_UNTESTED_SEARCH] * (speedup is None)
            start = replace(start, info=start.info.model_copy(update={"scores": scores}))
            reason = "completed" if state.step == self._spec.most_outer_steps else "time_limit"
            notes += [_UNSCORED] * (scores is None)
        steps = {"outer_steps": state.step, "best_step": state.best_step}
        result = MetaTrainResult(**self._job.result_fields(reason), **steps, scores=scores, notes=notes)
        return Outcome(result, start=start)

    def snapshot(self) -> Checkpoint:
        return to_checkpoint(MetaTrainState(self._loop.state, self._search.state if self._search else None))

    def restore(self, saved: Checkpoint) -> None:
        if "best_energy" not in saved.state:
            state = from_checkpoint(MetaTrainState, saved)
            self._loop.restore(state.network)
            if self._search and state.search:
                self._search.state = state.search
            return
        # The first release's form. It had no deep network, which `auto` may have picked now.
        if isinstance(self._family, DeepFamily):
            self._train(RbmFamily(self._spec, self._splits, self._job))
        weights = within("now", saved.arrays), within("best", saved.arrays)
        step, best_step, best_loss = (saved.state[name] for name in ("step", "best_step", "best_energy"))
        is_trained = step == self._spec.most_outer_steps
        self._loop.restore(OuterState(*weights, step, best_step, best_loss, None, is_trained=is_trained))

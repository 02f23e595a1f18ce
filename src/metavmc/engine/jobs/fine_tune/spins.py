"""Solving Max-Cut, QUBO and Ising problems: the order of the stages, and their shares of the time."""

from collections.abc import Callable
from functools import partial

import numpy as np

from metavmc.engine.classical.bound import cheap_bound
from metavmc.engine.jobs.fine_tune.attempt import Attempt
from metavmc.engine.jobs.fine_tune.batch import Ending, patience
from metavmc.engine.jobs.fine_tune.bounding import bound
from metavmc.engine.jobs.fine_tune.refinement import add_runners_up, answer_quickly, refine, solve_tiny
from metavmc.engine.jobs.fine_tune.stages import StagedSolver
from metavmc.engine.jobs.fine_tune.variational import tune
from metavmc.engine.problems.model import SpinModel, Spins
from metavmc.engine.runtime.checkpoints import Arrays, Checkpoint, nested, within
from metavmc.engine.runtime.solver import Steps
from metavmc.spec.jobs import FineTune, unless_auto
from metavmc.spec.problems import Problem
from metavmc.spec.results import ProblemResult, StoppedBy, StopReason
from metavmc.spec.solutions import LinedUp

_FIRST_EFFORT = 0.01
"""The annealing that comes early, so that there is a good answer to read or to prove best."""

_Stage = tuple[str, Callable[[StagedSolver], Steps]]


def _stages(spec: FineTune) -> list[_Stage]:
    """Whatever may end the job early puts the stage that pays best first."""
    timed, aimed, optional = spec.time_limit is not None, spec.target is not None, spec.steps == "auto"
    bounding: list[_Stage] = [("bound", partial(bound, share=0.3))] * spec.bound
    opening: list[_Stage]
    if not spec.refine:
        return [*bounding, ("variational", tune)] if timed else [("variational", tune), *bounding]
    if aimed and optional:
        opening = [("exact", solve_tiny), ("refine", partial(refine, until=0.5)), ("variational", tune)]
    elif timed:
        scout = partial(refine, until=0.1, effort=_FIRST_EFFORT, rows=False)
        opening = [("exact", solve_tiny), ("refine", scout), ("variational", tune)]
    else:
        scout = partial(refine, effort=1 if aimed else _FIRST_EFFORT)
        opening = [("variational", tune), ("exact", solve_tiny), ("refine", scout)]
    if spec.keep == 1:
        return [*opening, *bounding, ("refine", refine)]
    return [*opening, *bounding, ("refine", partial(refine, until=0.8)), ("refine", add_runners_up)]


def _completed(model: SpinModel, given: LinedUp) -> Spins:
    """Each variable that is left out takes the value that suits its given neighbours."""
    spins = np.zeros(model.n + 1, np.int8)
    spins[np.append(0, given.variables + 1)] = model.spins(given.values)
    if not spins.all():
        spins = np.where(spins, spins, np.where(model.symmetric @ spins > 0, -1, 1)).astype(np.int8)
    return spins


class SpinSolver(StagedSolver):
    def __post_init__(self) -> None:
        super().__post_init__()
        for attempt in self.attempts if self.spec.initial_solutions else ():
            fitting, notes = attempt.member.initial_solutions(self.spec)
            attempt.offer("initial", (_completed(attempt.model, given) for given in fitting), warm=True)
            attempt.note(*notes)

    @staticmethod
    def memory(spec: FineTune, problem: Problem) -> int:
        n, hidden = problem.n + 1, unless_auto(spec.hidden) or min(problem.n, 256)
        return (
            20_000 + 150 * len(problem.pairs) + n * (24 * hidden + 8 * spec.classical_samples + 2 * spec.keep)
        )

    def finishing_seconds(self) -> float:
        seconds = super().finishing_seconds()
        for attempt in self.attempts:
            terms, n = len(attempt.model.couplings), attempt.model.n
            seconds += 6e-8 * (terms + n) + (attempt.keep - 1) * (5e-9 * terms + 2e-8 * n)
        return min(seconds, (self.spec.time_limit or 0.0) * 0.6)

    def steps(self) -> Steps:
        for name, stage in _stages(self.spec)[self.stage :]:
            if all(attempt.on_target for attempt in self.attempts):
                return
            with self.budget.stage(name):
                yield from stage(self)
            self.begin_stage(self.stage + 1)

    def results(self) -> list[ProblemResult]:
        return [attempt.result() for attempt in self.views()]

    def finish(self, cancelled: bool) -> list[Ending]:
        endings = []
        for attempt in self.views():
            if not attempt.answers and not attempt.error and self.spec.refine:
                answer_quickly(attempt)
            found = None if attempt.enumerated else len(attempt.answers) or None
            attempt.note(*attempt.member.notes_on_keeping(self.spec.keep, found))
            if self.spec.bound and not attempt.certified and not attempt.error:
                attempt.certificate = attempt.certificate or cheap_bound(attempt.model)
                cause = "was cancelled" if cancelled else "ran out of time"
                cause = "reached its target" if attempt.on_target else cause
                attempt.note(f"There is no SDP bound: the job {cause} first.")
            stopped_by = None if attempt.error else self._stopped_by(attempt, cancelled)
            if stopped_by == "agreement" and attempt.search and attempt.search.standing.warm:
                attempt.note(
                    "The independent runs agreed on a worse value: only a warm start led to this one."
                )
            result = attempt.result(stopped_by)
            endings.append(Ending(result, self._stop_reason(attempt), attempt.weights, attempt.error))
        return endings

    def _stopped_by(self, attempt: Attempt, cancelled: bool) -> StoppedBy:
        search, cut_short = attempt.search, cancelled or self.out_of_time
        if attempt.on_target:
            return "target"
        if not self.spec.refine:
            if not cut_short:
                return "tuning"
        elif attempt.done:
            return "proof" if attempt.provable else "rounding"
        elif search and search.exhausted:
            return "rounding"
        elif search and not self.timed and search.spent(patience(self.spec)) >= 1:
            return "agreement" if search.agrees(patience(self.spec)) else "effort"
        return "cancelled" if cancelled else "time_limit"

    def _stop_reason(self, attempt: Attempt) -> StopReason:
        if attempt.on_target:
            return "target"
        exhausted = attempt.search is not None and attempt.search.exhausted
        if self.out_of_time or (self.timed and self.spec.refine and not attempt.done and not exhausted):
            return "time_limit"
        return "optimal" if self.spec.refine and attempt.done and attempt.provable else "completed"

    def snapshot(self) -> Checkpoint:
        attempts, arrays = (
            [attempt.snapshot() for attempt in self.attempts],
            nested("scratch", self.scratch()),
        )
        for position, attempt in enumerate(attempts):
            arrays |= nested(str(position), attempt.arrays)
        states = [attempt.state for attempt in attempts]
        return Checkpoint({"stage": self.stage, "out_of_time": self.out_of_time, "attempts": states}, arrays)

    def restore(self, saved: Checkpoint) -> None:
        self.stage, self.out_of_time = saved.state["stage"], saved.state["out_of_time"]
        self.restored = within("scratch", saved.arrays)
        arrays: dict[str, Arrays] = {}
        for name, array in saved.arrays.items():
            owner, _, field = name.partition("/")
            arrays.setdefault(owner, {})[field] = array
        for position, (attempt, state) in enumerate(zip(self.attempts, saved.state["attempts"], strict=True)):
            attempt.restore(Checkpoint(state, arrays.get(str(position), {})), self.job.backend)

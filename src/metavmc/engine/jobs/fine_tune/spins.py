"""Solving Max-Cut, QUBO and Ising problems: the order of the stages, and their shares of the time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from metavmc.engine.classical.bound import cheap_bound
from metavmc.engine.jobs.fine_tune.batch import STOP_REASONS, BatchSolver, FinishedProblem
from metavmc.engine.jobs.fine_tune.bounding import bound
from metavmc.engine.jobs.fine_tune.refinement import (
    add_runners_up,
    answer_quickly,
    enumerate_tiny,
    for_each,
    refine,
)
from metavmc.engine.jobs.fine_tune.spin_problem import SpinProblem, SpinState, States, Updates
from metavmc.engine.jobs.fine_tune.variational import VariationalStage, VariationalState
from metavmc.engine.runtime.checkpoints import Checkpoint, from_checkpoint, to_checkpoint
from metavmc.engine.runtime.solver import Steps
from metavmc.spec.jobs import FineTune, unless_auto
from metavmc.spec.problems import Problem
from metavmc.spec.results import ProblemResult, StoppedBy

_FIRST_EFFORT = 0.01
"""The annealing that comes early, so that there is a good answer to read or to prove best."""

_Stage = tuple[str, Callable[[BatchSolver, States], Updates]]


@dataclass
class SpinBatchState:
    stage: int
    """The place of the running stage in the list."""
    problems: list[SpinState]
    variational: VariationalState


class SpinSolver(BatchSolver):
    def __post_init__(self) -> None:
        super().__post_init__()
        problems = [SpinProblem(self.spec, member, self.job.backend) for member in self.members]
        self._stage, self._states = 0, {problem: problem.first_state() for problem in problems}
        self._variational = VariationalStage(self, self._states, VariationalState())

    @staticmethod
    def memory(spec: FineTune, problem: Problem) -> int:
        n, hidden = problem.n + 1, unless_auto(spec.hidden) or min(problem.n, 256)
        return (
            20_000 + 150 * len(problem.pairs) + n * (24 * hidden + 8 * spec.classical_samples + 2 * spec.keep)
        )

    def finishing_seconds(self) -> float:
        seconds = super().finishing_seconds()
        for problem in self._states:
            terms, n = len(problem.model.couplings), problem.model.n
            seconds += 6e-8 * (terms + n) + (problem.keep - 1) * (5e-9 * terms + 2e-8 * n)
        return min(seconds, (self.spec.time_limit or 0.0) * 0.6)

    def _stages(self) -> list[_Stage]:
        """Whatever may end the job early puts the stage that pays best first."""
        spec, has_target = self.spec, self.spec.target is not None
        network: _Stage = ("variational", lambda *_: self._variational.updates())
        exact: _Stage = ("exact", enumerate_tiny)
        bounding: list[_Stage] = [("bound", bound)] * spec.bound
        opening: list[_Stage]
        if not spec.refine:
            return [*bounding, network] if self.timed else [network, *bounding]
        if has_target and spec.steps == "auto":
            opening = [exact, ("refine", partial(refine, until=0.5)), network]
        elif self.timed:
            opening = [
                exact,
                ("refine", partial(refine, until=0.1, effort=_FIRST_EFFORT, rows=False)),
                network,
            ]
        else:
            opening = [network, exact, ("refine", partial(refine, effort=1 if has_target else _FIRST_EFFORT))]
        if spec.keep == 1:
            return [*opening, *bounding, ("refine", refine)]
        return [*opening, *bounding, ("refine", partial(refine, until=0.8)), ("refine", add_runners_up)]

    def steps(self) -> Steps:
        for name, stage in self._stages()[self._stage :]:
            if all(problem.on_target(state) for problem, state in self._states.items()):
                return
            with self.budget.stage(name):
                for updates in stage(self, self._states):
                    self._states.update(updates)
                    yield
            self._stage += 1

    def _present_states(self) -> dict[SpinProblem, SpinState]:
        """With the running stage's unfinished work added."""
        states = self._states | self._variational.preview()
        return {
            problem: problem.offer(state, "refine", state.interrupted) if state.interrupted else state
            for problem, state in states.items()
        }

    def results(self) -> list[ProblemResult]:
        return [problem.result(state) for problem, state in self._present_states().items()]

    def finish(self, cancelled: bool) -> list[FinishedProblem]:
        states = self._present_states()
        unanswered = [
            p for p, state in states.items() if self.spec.refine and not (state.answers or state.failure)
        ]
        states |= for_each(answer_quickly, unanswered, states)
        return [self._finished(problem, state, cancelled) for problem, state in states.items()]

    def _finished(self, problem: SpinProblem, state: SpinState, cancelled: bool) -> FinishedProblem:
        found = None if state.is_enumerated else len(state.answers) or None
        state = state.noting(*problem.member.notes_on_keeping(self.spec.keep, found))
        if self.spec.bound and not state.has_tried_sdp and not state.failure:
            cause = "was cancelled" if cancelled else "ran out of time"
            cause = "reached its target" if problem.on_target(state) else cause
            state = replace(state, certificate=state.certificate or cheap_bound(problem.model))
            state = state.noting(f"There is no SDP bound: the job {cause} first.")
        stopped_by = None if state.failure else self._stopped_by(problem, state, cancelled)
        if stopped_by == "agreement" and state.search and state.search.warm:
            state = state.noting(
                "The independent runs agreed on a worse value: only a warm start led to this one."
            )
        reason = STOP_REASONS.get(stopped_by, "completed")
        if self._variational.is_cut_short and reason != "target":
            reason = "time_limit"
        result = problem.result(state, stopped_by=stopped_by)
        return FinishedProblem(result, reason, state.network.weights, state.failure and state.failure.error())

    def _stopped_by(self, problem: SpinProblem, state: SpinState, cancelled: bool) -> StoppedBy:
        if problem.on_target(state):
            return "target"
        if not self.spec.refine:
            if not cancelled and not self._variational.is_cut_short:
                return "tuning"
        elif problem.is_done(state):
            return "proof" if problem.provable else "rounding"
        elif state.search and problem.search.is_exhausted:
            return "rounding"
        elif state.search and not self.timed and problem.search.spent(state.search, self.effort) >= 1:
            return "agreement" if state.search.agrees(self.effort) else "effort"
        return "cancelled" if cancelled else "time_limit"

    def snapshot(self) -> Checkpoint:
        return to_checkpoint(SpinBatchState(self._stage, [*self._states.values()], self._variational.state()))

    def restore(self, saved: Checkpoint) -> None:
        state = from_checkpoint(SpinBatchState, saved)
        self._stage, self._variational = state.stage, VariationalStage(self, self._states, state.variational)
        for problem, own in zip(list(self._states), state.problems, strict=True):
            self._states[problem] = replace(own, interrupted=[])

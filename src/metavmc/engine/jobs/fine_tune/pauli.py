"""The fine-tuning job's solver for Pauli problems."""

import math
import sys
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from metavmc.engine.jobs.fine_tune.batch import FAILURES, BatchSolver, FinishedProblem, explained
from metavmc.engine.problems.member import Member
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.quantum import old_checkpoints
from metavmc.engine.quantum.candidates import CandidatePool, hamiltonian_for
from metavmc.engine.quantum.kernel_loading import load_annealer, load_kernels
from metavmc.engine.quantum.solver import GroundStates, GroundStatesState, mean_row
from metavmc.engine.quantum.starts import QuantumStart
from metavmc.engine.quantum.states import TunedStart, load_states
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.runtime.budget import Stopped, stop_point
from metavmc.engine.runtime.checkpoints import Checkpoint, from_checkpoint, to_checkpoint
from metavmc.engine.runtime.memory import require_memory
from metavmc.engine.runtime.solver import Steps
from metavmc.errors import MetaVMCError
from metavmc.spec.ensembles import count_of
from metavmc.spec.jobs import FineTune, unless_auto
from metavmc.spec.problems import Problem
from metavmc.spec.results import ProblemResult, StartChoice, StopReason
from metavmc.spec.sampling import TunedState

_USUAL_STEPS = 300
_FIRST_STEP_SHARE = 0.2
_BURN_IN_STEPS, _MEASURING_STEPS = 2, 15
"""The burn-in and a hurried measurement take about as long as this many steps."""
_VERDICT_STEPS = 60
"""The same for a measurement with its projection."""
_SHORT_MEASURING_STEPS = 5
"""The same for the short measurement that ends a problem when time is up."""
_TUNING_SHARE = 0.85
"""The rest of a time limit is for measuring the bias."""
_SET_UP_SHARE = 0.3
"""A step and a short measurement for each problem take about twice as long as setting it up."""
_LAST_CHECK_SHARE = 1.03
"""Checks that have not ended by then are given up, for a short measurement."""


@dataclass
class PauliBatchState:
    starts: dict[int, StartChoice] = field(default_factory=dict)
    left_out: list[int] = field(default_factory=list)
    """The problems that there was no time to set up."""
    cut_short: list[int] = field(default_factory=list)
    """The problems whose steps the time limit ended."""
    solver: GroundStatesState | None = None


class PauliSolver(BatchSolver):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._failures: dict[int, MetaVMCError] = {}
        self._state = PauliBatchState()
        self._pace = 0.0
        """The seconds that the last steps took, each."""
        self._solver: GroundStates | None = None

    @staticmethod
    def memory(spec: FineTune, problem: Problem) -> int:
        n, terms = problem.n, problem.pairs
        has_sectors = np.any((terms.rows != terms.cols) & (terms.rows % 3 < 2))
        network = 24 * n * (unless_auto(spec.hidden) or 2 * n) + 4 * n * (unless_auto(spec.samples) or 1024)
        return 100_000 + (n + 8 if has_sectors else 4) * (network + 200 * len(terms))

    def _tuned_start(self, state: TunedState, member: Member) -> TunedStart:
        if self.batch.networks is None:
            stored = load_states(self.job.context, state.job_id, "quantum.state")
            end = self.spec.part.end if self.spec.part else sum(map(count_of, self.spec.problems))
            wanted = range(state.index + member.number, state.index + end)
            self.batch.networks = {name: stored[name] for name in stored if int(name.split("/")[0]) in wanted}
        return TunedStart.of(self.batch.networks, state.index + member.number)

    def _pool(self, member: Member, model: Hamiltonian, start: QuantumStart) -> CandidatePool:
        spec = self.spec
        pool = CandidatePool(model, spec.quantum, partial(stream, spec.seed, Purpose.TUNING, member.number))
        pool.add_candidates(start, unless_auto(spec.hidden), unless_auto(spec.steps))
        if state := spec.quantum.state:
            pool.go_on_from(self._tuned_start(state, member))
        task = pool.candidates[0].task
        needed = (1 + len(pool.candidates) // 2) * task.memory(
            unless_auto(spec.samples) or task.default_samples
        )
        require_memory(
            needed, "lower `hidden` or `samples`, or hold quantum.magnetization", self.job.backend.device
        )
        return pool

    def _pools(self, deadline: float = math.inf) -> dict[int, CandidatePool]:
        """Past the deadline, only the first problem is set up."""
        spec, picker, pools = self.spec, self.picker, dict[int, CandidatePool]()
        models = [hamiltonian_for(member.problem, spec.quantum) for member in self.members]
        if not self._state.starts:
            choices = picker.pick(models, _USUAL_STEPS if spec.steps == "auto" else spec.steps)
            self._state.starts = dict(zip((member.number for member in self.members), choices, strict=True))
        for member, model in zip(self.members, models, strict=True):
            stop_point()
            if pools and self.budget.seconds >= deadline:
                self._state.left_out.append(member.number)
            try:
                if member.number in self._state.left_out:
                    raise MetaVMCError("the job ran out of time before this problem")
                start = picker.load(self._state.starts[member.number], member.problem)
                assert isinstance(start, QuantumStart)
                pools[member.number] = self._pool(member, model, start)
            except FAILURES as failure:
                self._failures[member.number] = explained(failure)
        return pools

    def _begin(self, pools: dict[int, CandidatePool], saved: GroundStatesState | None = None) -> GroundStates:
        solver = self._solver = GroundStates(pools, self.spec, self.job.backend, saved)
        solver.assessor.out_of_time = lambda: self.budget.seconds >= self.at(1)
        if self.timed:
            solver.time_used = lambda: (
                (self.budget.seconds - self.at(0)) / max(self.at(_TUNING_SHARE) - self.at(0), 1e-9)
            )
        return solver

    def steps(self) -> Steps:
        budget = self.budget
        if self.timed:
            with budget.uncounted():
                load_annealer()
        with budget.stage("variational"):
            with budget.stoppable():
                solver = self._solver or self._begin(self._pools(self.at(_SET_UP_SHARE)))
            try:
                yield from self._tune(solver)
                self._state.cut_short += solver.running()
                if self._can_measure_fully(solver):
                    with budget.stoppable(self.at(_LAST_CHECK_SHARE)):
                        solver.finish()
            except Stopped:  # At the deadline, `finish` gives the open problems a short measurement.
                if budget.interrupted:
                    raise

    def _tune(self, solver: GroundStates) -> Steps:
        budget = self.budget
        while not solver.done:
            yield
            for candidate in solver.candidates() if self.timed else ():
                with budget.uncounted():
                    load_kernels(candidate.task.network, self.job.backend)
            began, first, work = budget.seconds, solver.step, solver.work
            most = self._steps_that_fit(solver)
            if most <= 0 and solver.steps_left:
                return
            # The first step is the least that gives each problem an answer, so the limit does not stop it.
            with budget.stoppable(self.at(_LAST_CHECK_SHARE) if first else None):
                rows = solver.advance(max(most, 0), lambda: budget.seconds > self.at(_FIRST_STEP_SHARE))
            if rows:
                taken = len(rows) + _BURN_IN_STEPS * (first == 0)
                self._pace = (budget.seconds - began) / taken
            else:  # Networks have ended, or have given way to stronger ones.
                self._pace *= max(1, solver.work / work)
            self.report(
                "variational", solver.fraction, rows[-1].get("mean") if rows else None, rows, solver.step
            )

    def _leaders_pace(self, solver: GroundStates) -> float:
        """The part of a step that goes to one network of each problem, which is what gets measured."""
        running = solver.running()
        return self._pace * len(running) / max(1, sum(map(len, running.values())))

    def _can_measure_fully(self, solver: GroundStates) -> bool:
        """A measurement that is given up is lost, so it is begun only if it fits with room to spare."""
        begin = (
            min(self.budget.seconds, self.at(_TUNING_SHARE))
            if solver.may_converge
            else self.at(_TUNING_SHARE)
        )
        spare = self.at(1) - begin if self.timed else math.inf
        return _MEASURING_STEPS * self._leaders_pace(solver) <= spare

    def _steps_that_fit(self, solver: GroundStates) -> int:
        left = self.at(_TUNING_SHARE) - self.budget.seconds
        if not self.timed or not self._pace:
            return int(left > 0) if self.timed else sys.maxsize
        measuring = _MEASURING_STEPS if self._can_measure_fully(solver) else _SHORT_MEASURING_STEPS
        seconds = measuring * self._leaders_pace(solver)
        if solver.may_converge:  # Then a verdict is worth more than the last steps.
            seconds = max(
                seconds, _VERDICT_STEPS * self._leaders_pace(solver) - self.at(1) + self.at(_TUNING_SHARE)
            )
        return int((left - seconds) / self._pace)

    def _failure(self, solver: GroundStates, member: Member) -> MetaVMCError | None:
        return self._failures.get(member.number) or solver.errors.get(member.number)

    def results(self) -> list[ProblemResult]:
        if (solver := self._solver) is None:
            return [member.result() for member in self.members]
        results = []
        for member in self.members:
            failure, start = self._failure(solver, member), self._state.starts[member.number]
            if self.spec.quantum.state:
                start = StartChoice(initialization=None, reason="it goes on from quantum.state")
            fields = found.fields if (found := solver.found.get(member.number)) else {"steps": solver.step}
            results.append(member.result(**fields, start=start, error=failure and str(failure)))
        return results

    def finish(self, cancelled: bool) -> list[FinishedProblem]:
        if (solver := self._solver) is None:
            error = "the job was cancelled before this problem"
            return [FinishedProblem(member.result(error=error), "cancelled") for member in self.members]
        spec, cut_short = self.spec, {*self._state.cut_short, *self._state.left_out, *solver.running()}
        solver.assessor.out_of_time = lambda: True
        with self.budget.stage("variational"):
            solver.finish()
        if self.keeps_curves:
            curves = np.full((2, int(spec.steps) + 1, len(self.members)), np.nan)
            for position, member in enumerate(self.members):
                if found := solver.found.get(member.number):
                    curves[:, : found.curve.shape[1], position] = found.curve
            self.batch.curves = {"mean": curves[0], "error": curves[1]}
        finished, results = [], self.results()
        for member, result in zip(self.members, results, strict=True):
            reason: StopReason = "time_limit" if member.number in cut_short else "completed"
            if (target := spec.target_of(member.number)) is not None and result.reaches(target):
                reason = "target"
            weights = found.weights if (found := solver.found.get(member.number)) else None
            finished.append(FinishedProblem(result, reason, weights, self._failure(solver, member)))
        if fresh := [(r.variational.mean, r.variational.error) for r in results if r.variational]:
            row = mean_row(*np.array(fresh).T)
            self.report("variational", 1.0, row["mean"], [row], solver.step)
        return finished

    def snapshot(self) -> Checkpoint:
        return to_checkpoint(replace(self._state, solver=self._solver.state() if self._solver else None))

    def restore(self, saved: Checkpoint) -> None:
        self._state = state = from_checkpoint(PauliBatchState, saved)
        if "ended" in saved.arrays:
            self._begin(pools := self._pools(), old_checkpoints.carried_over(saved.arrays, pools))
        elif state.solver:
            self._begin(self._pools(), state.solver)

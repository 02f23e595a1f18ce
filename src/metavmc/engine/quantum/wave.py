"""The fine-tuning job's solver for Pauli problems."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np

from metavmc.engine.checkpoints import Arrays, Checkpoint
from metavmc.engine.classical import warm_up
from metavmc.engine.kernels.backends import Backend
from metavmc.engine.memory import require_memory
from metavmc.engine.quantum.batches import Batch
from metavmc.engine.quantum.contest import Contest, hamiltonian_for
from metavmc.engine.quantum.hamiltonian import Hamiltonian
from metavmc.engine.quantum.product_states import ProductStates
from metavmc.engine.quantum.solver import GroundStates, mean_row
from metavmc.engine.quantum.starts import QuantumStart, RandomQuantumStart
from metavmc.engine.quantum.states import TunedStart, load_states
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.solving.wave import FAILURES, Ending, Member, Wave, explained
from metavmc.errors import MetaVMCError
from metavmc.spec.jobs import FineTune, unless_auto
from metavmc.spec.problems import Pauli, Problem
from metavmc.spec.results import ProblemResult, StartChoice, StopReason

_USUAL_STEPS = 300
_FIRST_STEP_SHARE = 0.2
_BURN_IN_STEPS, _CLOSING_STEPS = 2, 15
"""The burn-in and a hurried measurement take about as long as this many steps."""
_TUNING_SHARE = 0.85
"""The rest of a time limit is for measuring the bias."""


def _one_spin() -> Hamiltonian:
    return Hamiltonian.of(Pauli.model_validate({"n": 1, "terms": [["X", [0], 1]]}))


@cache
def _load_annealer() -> None:
    warm_up.load_kernels()
    ProductStates.of(_one_spin(), partial(stream, 0, Purpose.TUNING))


@cache
def _load_kernels(backend: Backend, hidden: int, parts: int) -> None:
    start = RandomQuantumStart()
    task = replace(start.task(_one_spin(), hidden, stream(0, Purpose.TUNING)), parts=parts)
    batch = Batch.of(start, [replace(task, blurs=True)], 2, None, backend)
    batch.advance(2)
    batch.chains.evolve(batch.average, 1.0)
    # The sweep within a sector, and SR in the space of the parameters.
    Batch.of(start, [replace(task, sector=1)], 8 * hidden, None, backend).advance(1)


class PauliWave(Wave):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._failures: dict[int, MetaVMCError] = {}
        self._choices: dict[int, StartChoice] = {}

    @staticmethod
    def memory(spec: FineTune, problem: Problem) -> int:
        n, terms = problem.n, problem.pairs
        has_sectors = np.any((terms.rows != terms.cols) & (terms.rows % 3 < 2))
        network = 24 * n * (unless_auto(spec.hidden) or 2 * n) + 4 * n * (unless_auto(spec.samples) or 1024)
        return 100_000 + (n + 8 if has_sectors else 4) * (network + 200 * len(terms))

    @cached_property
    def _states(self) -> Arrays:
        assert self.spec.quantum.state
        return load_states(self.job.context, self.spec.quantum.state.job_id, "quantum.state")

    def _contest(self, member: Member, model: Hamiltonian, start: QuantumStart) -> Contest:
        spec = self.spec
        contest = Contest(model, spec.quantum, partial(stream, spec.seed, Purpose.TUNING, member.number))
        contest.enter(start, unless_auto(spec.hidden), unless_auto(spec.steps))
        if state := spec.quantum.state:
            contest.go_on_from(TunedStart.of(self._states, state.index + member.number))
            self._choices[member.number] = StartChoice(
                initialization=None, reason="it goes on from quantum.state"
            )
        task = contest.entrants[0].task
        needed = (1 + len(contest.entrants) // 2) * task.memory(
            unless_auto(spec.samples) or task.default_samples
        )
        require_memory(
            needed, "lower `hidden` or `samples`, or hold quantum.magnetization", self.job.backend.device
        )
        return contest

    @cached_property
    def _solver(self) -> GroundStates:
        spec = self.spec
        models = [hamiltonian_for(member.problem, spec.quantum) for member in self.members]
        steps = _USUAL_STEPS if spec.steps == "auto" else spec.steps
        choices, starts = self.course.picker.pick(models, self.members[0].number, steps)
        contests = {}
        for member, model, choice, start in zip(self.members, models, choices, starts, strict=True):
            assert isinstance(start, QuantumStart)
            self._choices[member.number] = choice
            try:
                contests[member.number] = self._contest(member, model, start)
            except FAILURES as failure:
                self._failures[member.number] = explained(failure)
        solver = GroundStates(contests, spec, self.job.backend)
        solver.out_of_time = lambda: self.job.seconds >= self.at(1)
        return solver

    def run(self) -> None:
        if self.timed:
            self._compile()
        with self.job.stage("variational"):
            solver, pace = self._solver, 0.0
            while not solver.done:
                self.pause()
                began, first = self.job.seconds, solver.step
                most = self._steps_that_fit(pace)
                if most <= 0 and first < solver.goal:
                    return
                rows = solver.advance(max(most, 0), lambda: self.job.seconds > self.at(_FIRST_STEP_SHARE))
                pace = (self.job.seconds - began) / max(
                    1, solver.step - first + _BURN_IN_STEPS * (first == 0)
                )
                best = rows[-1].get("mean") if rows else None
                self.report("variational", solver.fraction, best, rows, solver.step)

    def _compile(self) -> None:
        """That is not what the limit is for. A GPU has kernels for each power of two of hidden units."""
        self._off_the_clock(_load_annealer)
        backend, tasks = self.job.backend, [entrant.task for entrant in self._solver.entrants()]
        by_size = backend.compiles_for_each_size
        forms = {(task.hidden.bit_length() if by_size else 1, task.parts) for task in tasks}
        for bits, parts in forms:
            self._off_the_clock(partial(_load_kernels, backend, 2**bits - 1, parts))

    def _off_the_clock(self, work: Callable[[], None]) -> None:
        began = self.job.seconds
        work()
        self.window = (self.window[0] + (spent := self.job.seconds - began), self.window[1] + spent)

    def _steps_that_fit(self, pace: float) -> int:
        """Time is kept back to measure one network of each problem."""
        left, running = self.at(_TUNING_SHARE) - self.job.seconds, self._solver.running()
        if not self.timed or not pace:
            return int(left > 0) if self.timed else sys.maxsize
        return int(left / pace - _CLOSING_STEPS * len(running) / sum(map(len, running.values())))

    def _failure(self, member: Member) -> MetaVMCError | None:
        return self._failures.get(member.number) or self._solver.errors.get(member.number)

    def results(self) -> list[ProblemResult]:
        solver, results = self._solver, []
        for member in self.members:
            failure = self._failure(member)
            fields = solver.fields.get(member.number) or {"steps": solver.step}
            results.append(
                member.result(**fields, start=self._choices[member.number], error=failure and str(failure))
            )
        return results

    def finish(self, cancelled: bool) -> list[Ending]:
        solver, spec, cut_short = self._solver, self.spec, set(self._solver.running())
        if cancelled:
            solver.out_of_time = lambda: True
        with self.job.stage("variational"):
            solver.finish()
        if self.course.keeps_curves:
            curves = np.full((2, solver.goal + 1, len(self.members)), np.nan)
            for position, member in enumerate(self.members):
                if (curve := solver.curves.get(member.number)) is not None:
                    curves[:, : curve.shape[1], position] = curve
            self.curves = {"mean": curves[0], "error": curves[1]}
        endings, results = [], self.results()
        for member, result in zip(self.members, results, strict=True):
            reason: StopReason = "time_limit" if member.number in cut_short else "completed"
            if spec.target is not None and result.value is not None and result.value <= spec.target:
                reason = "target"
            endings.append(Ending(result, reason, solver.weights.get(member.number), self._failure(member)))
        if fresh := [(r.variational.mean, r.variational.error) for r in results if r.variational]:
            row = mean_row(*np.array(fresh).T)
            self.report("variational", 1.0, row["mean"], [row], solver.step)
        return endings

    def snapshot(self) -> Checkpoint:
        return Checkpoint({}, self._solver.state())

    def restore(self, saved: Checkpoint) -> None:
        self._solver.restore(saved.arrays)

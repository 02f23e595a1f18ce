"""The fine-tuning job's solver for Pauli problems."""

import math
import sys
from dataclasses import replace
from functools import cache, partial

import numpy as np

from metavmc.engine.classical import warm_up
from metavmc.engine.jobs.fine_tune.batch import FAILURES, BatchSolver, Ending, explained
from metavmc.engine.kernels.backends import Backend
from metavmc.engine.networks.wavefunctions import WAVEFUNCTIONS
from metavmc.engine.problems.member import Member
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.quantum.batches import Batch
from metavmc.engine.quantum.candidates import CandidatePool, hamiltonian_for
from metavmc.engine.quantum.product_states import ProductStates
from metavmc.engine.quantum.solver import GroundStates, mean_row
from metavmc.engine.quantum.starts import QuantumStart, RandomQuantumStart
from metavmc.engine.quantum.states import TunedStart, load_states
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.runtime.budget import Stopped, stop_point
from metavmc.engine.runtime.checkpoints import Checkpoint
from metavmc.engine.runtime.memory import require_memory
from metavmc.engine.runtime.solver import Steps
from metavmc.errors import MetaVMCError
from metavmc.spec.ensembles import count_of
from metavmc.spec.jobs import FineTune, unless_auto
from metavmc.spec.problems import Pauli, Problem
from metavmc.spec.results import ProblemResult, StartChoice, StopReason
from metavmc.spec.sampling import TunedState

_USUAL_STEPS = 300
_FIRST_STEP_SHARE = 0.2
_BURN_IN_STEPS, _CLOSING_STEPS = 2, 15
"""The burn-in and a hurried measurement take about as long as this many steps."""
_SHORT_CLOSING_STEPS = 5
"""The same for the short measurement that ends a problem when time is up."""
_TUNING_SHARE = 0.85
"""The rest of a time limit is for measuring the bias."""
_SET_UP_SHARE = 0.3
"""A step and a short measurement for each problem take about twice as long as setting it up."""
_CLOSING_SHARE = 1.03
"""Checks that have not ended by then are given up, for a short measurement."""
_UNTRAINED = {name: RandomQuantumStart(network) for name, network in WAVEFUNCTIONS.items()}


def _one_spin() -> Hamiltonian:
    return Hamiltonian.of(Pauli.model_validate({"n": 1, "terms": [["X", [0], 1]]}))


@cache
def _load_annealer() -> None:
    warm_up.load_kernels()
    ProductStates.of(_one_spin(), partial(stream, 0, Purpose.TUNING))


@cache
def _load_kernels(backend: Backend, hidden: int, parts: int) -> None:
    start = RandomQuantumStart()
    task = start.task(_one_spin(), hidden, stream(0, Purpose.TUNING)).with_form(parts=parts)
    batch = Batch.of(start, [replace(task, blurs=True)], 2, None, backend)
    batch.advance(2)
    batch.chains.evolve(batch.average, 1.0)
    # The sweep within a sector, and SR in the space of the parameters.
    Batch.of(start, [task.with_form(sector=1)], 8 * hidden, None, backend).advance(1)


class PauliSolver(BatchSolver):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._failures: dict[int, MetaVMCError] = {}
        self._choices: dict[int, StartChoice] = {}
        self._left_out: list[int] = []
        """The problems that there was no time to set up."""
        self._cut_short: list[int] = []
        """The problems whose steps the time limit ended."""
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
        if self.shared.states is None:
            stored = load_states(self.job.context, state.job_id, "quantum.state")
            end = self.spec.part.end if self.spec.part else sum(map(count_of, self.spec.problems))
            wanted = range(state.index + member.number, state.index + end)
            self.shared.states = {name: stored[name] for name in stored if int(name.split("/")[0]) in wanted}
        return TunedStart.of(self.shared.states, state.index + member.number)

    def _pool(self, member: Member, model: Hamiltonian, start: QuantumStart) -> CandidatePool:
        spec = self.spec
        pool = CandidatePool(model, spec.quantum, partial(stream, spec.seed, Purpose.TUNING, member.number))
        if spec.quantum.network not in ("auto", start.network.name):
            start = _UNTRAINED[spec.quantum.network]
        pool.enter(start, unless_auto(spec.hidden), unless_auto(spec.steps))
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

    def _set_up(self, deadline: float = math.inf) -> GroundStates:
        """Past the deadline, only the first problem is set up."""
        spec, picker, pools = self.spec, self.shared.picker, dict[int, CandidatePool]()
        models = [hamiltonian_for(member.problem, spec.quantum) for member in self.members]
        if not self._choices:
            choices = picker.pick(models, _USUAL_STEPS if spec.steps == "auto" else spec.steps)
            self._choices = dict(zip((member.number for member in self.members), choices, strict=True))
        for member, model in zip(self.members, models, strict=True):
            stop_point()
            if pools and self.budget.seconds >= deadline:
                self._left_out.append(member.number)
            try:
                if member.number in self._left_out:
                    raise MetaVMCError("the job ran out of time before this problem")
                start = picker.load(self._choices[member.number], member.problem)
                assert isinstance(start, QuantumStart)
                pools[member.number] = self._pool(member, model, start)
            except FAILURES as failure:
                self._failures[member.number] = explained(failure)
        solver = GroundStates(pools, spec, self.job.backend)
        solver.out_of_time = lambda: self.budget.seconds >= self.at(1)
        return solver

    def steps(self) -> Steps:
        budget = self.budget
        if self.timed:
            with budget.uncounted():
                _load_annealer()
        with budget.stage("variational"):
            with budget.stoppable():
                solver = self._solver = self._solver or self._set_up(self.at(_SET_UP_SHARE))
            if self.timed:
                self._compile(solver)
            try:
                yield from self._tune(solver)
                self._cut_short += solver.running()
                if self._can_close_fully(solver):
                    with budget.stoppable(self.at(_CLOSING_SHARE)):
                        solver.finish()
            except Stopped:  # At the deadline, `finish` gives the open problems a short measurement.
                if budget.interrupted:
                    raise

    def _tune(self, solver: GroundStates) -> Steps:
        budget = self.budget
        while not solver.done:
            yield
            began, first = budget.seconds, solver.step
            most = self._steps_that_fit(solver)
            if most <= 0 and first < solver.goal:
                return
            # The first step is the least that gives each problem an answer, so the limit does not stop it.
            with budget.stoppable(self.at(_CLOSING_SHARE) if first else None):
                rows = solver.advance(max(most, 0), lambda: budget.seconds > self.at(_FIRST_STEP_SHARE))
            taken = solver.step - first + _BURN_IN_STEPS * (first == 0)
            self._pace = (budget.seconds - began) / max(1, taken)
            best = rows[-1].get("mean") if rows else None
            self.report("variational", solver.fraction, best, rows, solver.step)

    def _compile(self, solver: GroundStates) -> None:
        """That is not what the limit is for. A GPU has kernels for each power of two of hidden units."""
        backend, tasks = self.job.backend, [candidate.task for candidate in solver.candidates()]
        by_size = backend.compiles_for_each_size
        forms = {(task.hidden.bit_length() if by_size else 1, task.network.parts) for task in tasks}
        for bits, parts in forms:
            with self.budget.uncounted():
                _load_kernels(backend, 2**bits - 1, parts)

    def _leaders_pace(self, solver: GroundStates) -> float:
        """The part of a step that goes to one network of each problem, which is what gets measured."""
        running = solver.running()
        return self._pace * len(running) / max(1, sum(map(len, running.values())))

    def _can_close_fully(self, solver: GroundStates) -> bool:
        """A measurement that is given up is lost, so it is begun only if it fits with room to spare."""
        spare = self.at(1) - self.at(_TUNING_SHARE) if self.timed else math.inf
        return _CLOSING_STEPS * self._leaders_pace(solver) <= spare

    def _steps_that_fit(self, solver: GroundStates) -> int:
        left = self.at(_TUNING_SHARE) - self.budget.seconds
        if not self.timed or not self._pace:
            return int(left > 0) if self.timed else sys.maxsize
        closing = _CLOSING_STEPS if self._can_close_fully(solver) else _SHORT_CLOSING_STEPS
        return int((left - closing * self._leaders_pace(solver)) / self._pace)

    def _failure(self, solver: GroundStates, member: Member) -> MetaVMCError | None:
        return self._failures.get(member.number) or solver.errors.get(member.number)

    def results(self) -> list[ProblemResult]:
        if (solver := self._solver) is None:
            return [member.result() for member in self.members]
        results = []
        for member in self.members:
            failure, start = self._failure(solver, member), self._choices[member.number]
            if self.spec.quantum.state:
                start = StartChoice(initialization=None, reason="it goes on from quantum.state")
            fields = solver.fields.get(member.number) or {"steps": solver.step}
            results.append(member.result(**fields, start=start, error=failure and str(failure)))
        return results

    def finish(self, cancelled: bool) -> list[Ending]:
        if (solver := self._solver) is None:
            error = "the job was cancelled before this problem"
            return [Ending(member.result(error=error), "cancelled") for member in self.members]
        spec, cut_short = self.spec, {*self._cut_short, *self._left_out, *solver.running()}
        solver.out_of_time = lambda: True
        with self.budget.stage("variational"):
            solver.finish()
        if self.shared.keeps_curves:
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
            endings.append(
                Ending(result, reason, solver.weights.get(member.number), self._failure(solver, member))
            )
        if fresh := [(r.variational.mean, r.variational.error) for r in results if r.variational]:
            row = mean_row(*np.array(fresh).T)
            self.report("variational", 1.0, row["mean"], [row], solver.step)
        return endings

    def snapshot(self) -> Checkpoint:
        starts = {number: choice.model_dump() for number, choice in self._choices.items()}
        state = {"starts": starts, "left_out": self._left_out, "cut_short": self._cut_short}
        return Checkpoint(state, self._solver.state() if self._solver else {})

    def restore(self, saved: Checkpoint) -> None:
        self._left_out, self._cut_short = (saved.state.get(name, []) for name in ("left_out", "cut_short"))
        starts = saved.state.get("starts", {})
        self._choices = {int(number): StartChoice(**choice) for number, choice in starts.items()}
        if saved.arrays:
            self._solver = self._set_up()
            self._solver.restore(saved.arrays)

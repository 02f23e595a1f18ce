"""The stage that tunes a wavefunction for each problem."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.jobs.fine_tune.batch import BatchSolver
from metavmc.engine.jobs.fine_tune.spin_problem import NetworkRun, SpinProblem, SpinState, States, Updates
from metavmc.engine.networks.rbm import to_weights
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.runtime.memory import require_memory
from metavmc.engine.vmc.start import Starter
from metavmc.engine.vmc.task import Task
from metavmc.engine.vmc.tuning import Tuning, TuningResult
from metavmc.errors import DivergedError, TooLargeError
from metavmc.spec.jobs import FineTune, unless_auto
from metavmc.spec.results import StartChoice
from metavmc.spec.settings import unused_note

_STEPS_BEFORE_REFINING, _STEPS_FROM_LEARNED, _STEPS_FROM_RANDOM = 5, 30, 300
_MOST_OPTIONAL_WORK = 3e8
"""Past this work in a step, annealing makes better use of the time and memory."""
_OPTIONAL_SHARE = 0.1
_GRACE_SECONDS = 0.2
_SAMPLE_STATES = 8

Reals = NDArray[np.float64]


@dataclass
class VariationalState:
    positions: list[int] = field(default_factory=list)
    """Those problems of the batch that have a network."""
    is_open: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))
    """Which of them still take steps."""
    tuning: Arrays = field(default_factory=dict)
    is_cut_short: bool = False
    """Whether the time limit ended work that was asked for."""


def _steps(spec: FineTune, is_learned: bool = True) -> int:
    if spec.steps != "auto":
        return spec.steps
    return (
        _STEPS_BEFORE_REFINING if spec.refine else _STEPS_FROM_LEARNED if is_learned else _STEPS_FROM_RANDOM
    )


def _step_seconds(spec: FineTune, task: Task, start: Starter) -> float:
    """A cautious guess. Stochastic reconfiguration solves a system with a row for each sample."""
    samples, optimizer = spec.classical_samples, unless_auto(spec.optimizer) or start.optimizer
    solving = samples**2 * (task.model.n + task.hidden + samples / 3) if optimizer.type == "sr" else 0
    return 1e-10 * (task.work(samples) + solving)


def _overhead_seconds(task: Task, samples: int) -> float:
    """A cautious guess at the time to set a task up and to measure the result."""
    return (
        6e-4 + 5e-7 * len(task.model.couplings) + 1e-7 * samples * task.model.n + 8e-10 * task.work(samples)
    )


class VariationalStage:
    """The networks step together, but each ends at its own step, so that company changes no result."""

    def __init__(self, solver: BatchSolver, states: States, state: VariationalState) -> None:
        self._solver, self._spec, self._states, self._state = solver, solver.spec, states, state
        self._is_optional = self._spec.refine and self._spec.steps == "auto"
        self._networks: dict[SpinProblem, tuple[Task, Starter]] = {}
        self._tuning: Tuning | None = None

    @property
    def is_cut_short(self) -> bool:
        return self._state.is_cut_short

    def state(self) -> VariationalState:
        if self._tuning is None:
            return self._state
        return replace(self._state, tuning=self._tuning.state() if self._state.is_open.any() else {})

    def preview(self) -> dict[SpinProblem, SpinState]:
        """The open problems' states as if their networks ended now."""
        previews = {}
        if self._tuning and self._tuning.step and self._state.is_open.any():
            for problem, spins, is_open in zip(
                self._networks, self._tuning.best(), self._state.is_open, strict=True
            ):
                if is_open:
                    state = problem.offer(self._states[problem], "variational", [spins])
                    previews[problem] = replace(
                        state, network=state.network._replace(steps=self._tuning.step)
                    )
        return previews

    def updates(self) -> Updates:
        spec, solver, state, problems = self._spec, self._solver, self._state, list(self._states)
        updates = {} if state.positions else self._admit()
        starts = [
            (updates.get(problems[k]) or self._states[problems[k]]).network.start for k in state.positions
        ]
        for position, start in zip(state.positions, starts, strict=True):
            if problems[position] not in self._networks:
                self._networks[problems[position]] = self._network(problems[position], start)
        if not state.is_open.any():
            yield from [updates] if updates else []
            return
        tasks, starters = zip(*self._networks.values(), strict=True)
        tuning = Tuning(
            tasks, starters, spec.classical_samples, unless_auto(spec.optimizer), solver.job.backend
        )
        goals = np.array([_steps(spec, bool(start and start.initialization)) for start in starts])
        if state.tuning:
            tuning.restore(state.tuning)
        elif solver.keeps_curves:
            shape = goals[0] + 1, len(problems)
            solver.batch.curves = {"mean": np.full(shape, np.nan), "error": np.full(shape, np.nan)}
        self._tuning = tuning
        yield updates
        yield from self._tune(tuning, goals)

    def _network(self, problem: SpinProblem, choice: StartChoice | None) -> tuple[Task, Starter]:
        spec, start = self._spec, self._solver.picker.load(choice, problem.model.problem)
        rng = stream(spec.seed, Purpose.TUNING, problem.member.number)
        return start.task(problem.model, unless_auto(spec.hidden), rng), start

    def _admit(self) -> dict[SpinProblem, SpinState]:
        """Give a network to the problems that want one, as far as there is time and memory."""
        spec, solver, optional, updates = (
            self._spec,
            self._solver,
            self._is_optional,
            dict[SpinProblem, SpinState](),
        )
        wanted = [
            not (problem.is_done(state) if optional else state.failure or problem.on_target(state))
            for problem, state in self._states.items()
        ]
        if not any(wanted):
            return updates
        left, samples = solver.at(1) - solver.budget.seconds, spec.classical_samples
        seconds = left * _OPTIONAL_SHARE if optional else left + _GRACE_SECONDS
        with solver.budget.stoppable():
            choices = solver.picker.pick([problem.model for problem in self._states], _steps(spec))
        for position, (problem, state) in enumerate(self._states.items()):
            if not wanted[position]:
                continue
            task, start = self._network(problem, choices[position])
            needed = _overhead_seconds(task, samples) + optional * _steps(spec) * _step_seconds(
                spec, task, start
            )
            try:
                if optional and task.work(samples) > _MOST_OPTIONAL_WORK:
                    raise TooLargeError("annealing does better at this size; set steps to run it")
                if needed > seconds:
                    self._state.is_cut_short |= not optional
                    raise TooLargeError("time_limit leaves too little time for it")
                require_memory(task.memory(samples), "lower `hidden` or `samples`", solver.job.backend.device)
            except TooLargeError as reason:
                if optional or (spec.refine and needed > seconds):
                    updates[problem] = state.noting(f"The variational stage was skipped: {reason}.")
                else:
                    updates[problem] = state.failing(
                        TooLargeError(f"the variational stage cannot run: {reason}")
                    )
                continue
            seconds -= needed
            if spec.hidden not in ("auto", task.hidden):
                why = f"the start has {task.hidden} hidden units of its own"
                state = state.noting(*unused_note(spec, ["hidden"], why))
            updates[problem], self._networks[problem] = (
                replace(state, network=NetworkRun(choices[position])),
                (task, start),
            )
            self._state.positions.append(position)
        self._state.is_open = np.ones(len(self._networks), bool)
        return updates

    def _tune(self, tuning: Tuning, goals: NDArray[np.int64]) -> Updates:
        solver, spec, state = self._solver, self._spec, self._state
        began, resumed_at = solver.budget.seconds, tuning.step
        pace = sum(_step_seconds(spec, *network) for network in self._networks.values())
        closing = (
            sum(_overhead_seconds(task, spec.classical_samples) for task, _ in self._networks.values()) / 4
        )
        ending = state.is_open & (goals <= tuning.step)
        while state.is_open.any():
            if not ending.any():
                first, open_goals = tuning.step, goals[state.is_open]
                count = 1 if spec.target is not None else min(tuning.burst, open_goals.min() - first)
                if solver.timed:
                    if taken := first - resumed_at:
                        pace = (solver.budget.seconds - began) / taken
                    fitting = self._steps_that_fit(pace, open_goals.max() - first if taken else 1, closing)
                    count = min(count, fitting, max(1, taken))
                state.is_cut_short |= bool(count <= 0)
                ending = self._advance(tuning, int(count), goals) if count > 0 else state.is_open
            yield self._close(tuning, ending & state.is_open)
            ending = np.zeros_like(ending)

    def _advance(self, tuning: Tuning, count: int, goals: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Take the steps, and say which networks end after them."""
        first, is_open, curves = tuning.step, self._state.is_open, tuning.advance(count)
        columns = np.array(self._state.positions)[is_open]
        for name, curve in self._solver.batch.curves.items():
            curve[first : tuning.step, columns] = getattr(curves, name)[:, is_open]
        fraction = (0.1 if self._is_optional else 0.8) * tuning.step / goals[is_open].max()
        self._report(tuning, curves.mean, curves.error, curves.best.mean(1), fraction)
        ending: NDArray[np.bool_] = goals <= tuning.step
        # The estimates are in single precision, so they only say when to value the states exactly.
        if self._spec.target is not None and any(
            problem.meets_target(
                best - problem.sign * (1e-4 * abs(best - problem.model.offset) + 1e-12 * abs(best))
            )
            for problem, best, own in zip(self._networks, curves.best[-1], is_open, strict=True)
            if own
        ):
            previews = self.preview()
            ending |= [
                problem in previews and problem.on_target(previews[problem]) for problem in self._networks
            ]
        return ending

    def _steps_that_fit(self, pace: float, wanted: int, closing: float) -> int:
        """Steps that can all be taken are. If they cannot, refinement keeps half of the time."""
        now, end = self._solver.budget.seconds + closing, self._solver.at(1)
        if self._spec.refine and now + pace * wanted > end:
            end = self._solver.at(0.5)
        return int((end - now) / pace) if end > now else 0

    def _report(self, tuning: Tuning, mean: Reals, error: Reals, best: Reals, fraction: float) -> None:
        """One metric row for each row of `mean` and `error` (step, task), averaged over the tasks."""
        columns = mean.mean(1), np.sqrt(np.square(error).sum(1)) / error.shape[1], best
        rows = [
            dict(zip(("mean", "error", "best"), row, strict=True)) for row in np.transpose(columns).tolist()
        ]
        self._solver.report("variational", fraction, float(best[-1]), rows, tuning.step)

    def _close(self, tuning: Tuning, ending: NDArray[np.bool_]) -> dict[SpinProblem, SpinState]:
        """Measure the networks that end here. The others go on as if nothing had been drawn."""
        if not ending.any():
            return {}
        state, updates = self._state, {}
        state.is_open = state.is_open & ~ending
        before = tuning.state() if state.is_open.any() else None
        for position, problem, tuned, ends in zip(
            state.positions, self._networks, tuning.finish(), ending, strict=True
        ):
            if ends:
                updates[problem] = _with_network(problem, self._states[problem], tuned, tuning.step)
                for name, curve in self._solver.batch.curves.items():
                    curve[tuning.step, position] = getattr(tuned.variational, name, np.nan)
        if before:
            tuning.restore(before)
        elif fresh := [
            (found.mean, found.error, each.stage_values["variational"])
            for each in {**self._states, **updates}.values()
            if (found := each.network.variational)
        ]:
            mean, error, best = np.array(fresh).T[:, None]
            self._report(tuning, mean, error, best.mean(1), 0)
        return updates


def _with_network(problem: SpinProblem, state: SpinState, tuned: TuningResult, steps: int) -> SpinState:
    weights = None if tuned.failure else to_weights(tuned.parameters)
    state = replace(state, network=NetworkRun(state.network.start, steps, tuned.variational, weights))
    if tuned.failure and not problem.spec.refine:
        return state.failing(DivergedError(tuned.failure))
    if tuned.failure:
        state = state.noting(f"The variational stage diverged: {tuned.failure}.")
    samples = tuned.samples if problem.keep > 1 else tuned.samples[: _SAMPLE_STATES * problem.spec.refine]
    return problem.offer(state, "variational", [tuned.best, *samples], warm=True)

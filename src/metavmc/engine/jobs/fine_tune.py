"""The fine-tuning job: its problems go through the stages in waves that fit in memory."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from metavmc.engine.checkpoints import Arrays, Checkpoint, last_checkpoint, nested, within
from metavmc.engine.classical.bound import cheap_bound
from metavmc.engine.context import Outcome
from metavmc.engine.jobs.running import Running
from metavmc.engine.jobs.starts import StartPicker
from metavmc.engine.memory import waves
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.solving.attempt import FAILURES, Attempt, explained
from metavmc.engine.solving.bounding import bound
from metavmc.engine.solving.refinement import add_runners_up, answer_quickly, refine, solve_tiny
from metavmc.engine.solving.variational import tune
from metavmc.engine.solving.wave import Cancelled, Wave
from metavmc.engine.statistics import estimate
from metavmc.errors import MetaVMCError
from metavmc.formats.export import solutions_csv
from metavmc.spec.ensembles import Draws, count_of
from metavmc.spec.jobs import FineTune, unless_auto
from metavmc.spec.problems import Problem
from metavmc.spec.results import FineTuneResult, Group, ProblemResult, StopReason, Timing

_MOST_CURVE_ENTRIES = 4_000_000
_STOP_REASONS: tuple[StopReason, ...] = ("cancelled", "time_limit", "completed", "target", "optimal")
"""The job's is the first that any of its problems has."""
_FIRST_EFFORT = 0.01
"""The annealing that comes early, so that there is a good answer to read or to prove best."""
_GRACE_SECONDS = 0.1
"""How long past its limit a job still gives each waiting problem some answer."""

_Stage = tuple[str, Callable[[Wave], None]]


def run(spec: FineTune, job: Running) -> Outcome:
    return _FineTuning(spec, job).run()


def _stages(spec: FineTune, tune_wave: Callable[[Wave], None]) -> list[_Stage]:
    """The order of work. Whatever may end the job early puts the stage that pays best first."""
    timed, aimed, optional = spec.time_limit is not None, spec.target is not None, spec.steps == "auto"
    bounding: list[_Stage] = [("bound", partial(bound, share=0.3 if spec.refine else 1.0))] * spec.bound
    opening: list[_Stage]
    if not spec.refine:
        return [("variational", tune_wave), *bounding]
    if aimed and optional:
        opening = [("exact", solve_tiny), ("refine", partial(refine, until=0.5)), ("variational", tune_wave)]
    elif timed:
        scout = partial(refine, until=0.1, effort=_FIRST_EFFORT, rows=False)
        opening = [("exact", solve_tiny), ("refine", scout), ("variational", tune_wave)]
    else:
        scout = partial(refine, effort=1 if aimed else _FIRST_EFFORT)
        opening = [("variational", tune_wave), ("exact", solve_tiny), ("refine", scout)]
    if spec.keep == 1:
        return [*opening, *bounding, ("refine", refine)]
    return [*opening, *bounding, ("refine", partial(refine, until=0.8)), ("refine", add_runners_up)]


def _not_started(problem_id: str | None, error: str) -> ProblemResult:
    return ProblemResult(id=problem_id, type="unknown", n=0, sense="min", error=error)


class _FineTuning:
    def __init__(self, spec: FineTune, job: Running) -> None:
        self.spec, self.job, self.limit = spec, job, spec.time_limit or math.inf
        self.entries = job.resolver.entries(spec.problems, spec.seed)
        self.results: dict[int, ProblemResult] = {}
        self.reasons: set[StopReason] = set()
        self.curves: list[tuple[list[int], Arrays]] = []
        """Each finished wave's problems and their curves."""
        self.failures: dict[int, MetaVMCError] = {}
        self.first = self.row = 0
        self.closing_seconds = 0.0
        """What the result and the artifacts of the problems so far will take to write."""

    def run(self) -> Outcome:
        spec, job = self.spec, self.job
        picker, curve_steps = StartPicker(spec, job), _MOST_CURVE_ENTRIES // len(self.entries)
        stages = _stages(spec, lambda wave: tune(wave, picker, curve_steps))
        saved = last_checkpoint(job.context)
        if saved:
            self._restore(saved)
        for attempts in waves(self._attempts(saved.state["end"] if saved else 0), self._memory):
            end = attempts[-1].index + 1
            portion = self.first / len(self.entries), end / len(self.entries)
            wave = Wave(spec, job, attempts, self._snapshot, self._publish, portion, row=self.row)
            self._begin(wave, saved)
            try:
                for name, stage in stages[wave.stage :]:
                    if not all(attempt.on_target for attempt in attempts):
                        with job.stage(name):
                            stage(wave)
                    wave.stage, wave.scratch, wave.restored = wave.stage + 1, dict, {}
            except Cancelled:
                self.reasons.add("cancelled")
            self._end(wave)
            self.first, self.row, saved = end, wave.row, None
            if "cancelled" in self.reasons:
                break
        return self._outcome()

    def _attempts(self, resumed_end: int) -> Iterator[Attempt]:
        for index in range(self.first, len(self.entries)):
            late = (
                self.job.seconds + self.closing_seconds + self._unanswered(index)
                > self.limit + _GRACE_SECONDS
            )
            if late and index >= max(resumed_end, 1):
                self.reasons.add("time_limit")
                return
            entry = self.entries[index]
            try:
                yield Attempt(self.spec, index, entry.id, SpinModel.of(entry.load()))
            except FAILURES as failure:
                self.failures[index] = explained(failure)
                self.results[index] = _not_started(entry.id, str(self.failures[index]))

    def _unanswered(self, index: int) -> float:
        """The least time that the problems loaded before `index` still need."""
        return 1e-4 * (index - self.first)

    def _memory(self, subject: Attempt | Problem) -> int:
        """Bytes, roughly, with the widest network that any start may bring."""
        problem, spec = subject.model.problem if isinstance(subject, Attempt) else subject, self.spec
        n, hidden = problem.n + 1, unless_auto(spec.hidden) or min(problem.n, 256)
        return 20_000 + 150 * len(problem.pairs) + 24 * n * hidden + n * (8 * spec.samples + 2 * spec.keep)

    @cached_property
    def _typical_memory(self) -> float:
        """Of the problems that wait, judged by the last."""
        with suppress(*FAILURES):
            return self._memory(self.entries[-1].load())
        return 0.0

    def _begin(self, wave: Wave, saved: Checkpoint | None) -> None:
        attempts = wave.attempts
        if saved:
            state = saved.state
            wave.window, wave.stage, wave.row, wave.fraction, wave.out_of_time = state["wave"]
            wave.restored, wave.curves = within("scratch", saved.arrays), within("curves", saved.arrays)
            arrays: dict[str, Arrays] = {}
            for name, array in within("attempts", saved.arrays).items():
                owner, _, field = name.partition("/")
                arrays.setdefault(owner, {})[field] = array
            for position, (attempt, fields) in enumerate(zip(attempts, state["attempts"], strict=True)):
                attempt.restore(Checkpoint(fields, arrays.get(str(position), {})))
            return
        by_length: dict[int, list[list[int]]] = {}
        for solution in self.spec.initial_solutions or ():
            by_length.setdefault(len(solution), []).append(solution)
        for attempt in attempts if by_length and self.spec.refine else ():
            coding = set(attempt.model.problem.variable_values)
            fitting = [solution for solution in by_length.get(attempt.model.n, ()) if set(solution) <= coding]
            attempt.offer("initial", map(attempt.model.spins, fitting), warm=True)
        if wave.timed:
            self.closing_seconds += sum(1e-5 + 4e-7 * attempt.model.n for attempt in attempts)
            ending = sum(
                1e-4 + 6e-8 * (len(a.model.couplings) + a.model.n) * min(a.keep, 10) for a in attempts
            )
            size, waiting = sum(map(self._memory, attempts)), len(self.entries) - attempts[-1].index - 1
            share = size / (size + waiting * self._typical_memory) if waiting else 1.0
            now = self.job.seconds
            wave.window = now, now + share * (self.limit - self.closing_seconds - now) - ending

    def _end(self, wave: Wave) -> None:
        spec, cancelled = self.spec, "cancelled" in self.reasons
        for attempt in wave.attempts:
            if not attempt.answers and not attempt.error and spec.refine:
                answer_quickly(attempt)
            if spec.bound and not attempt.certified and not attempt.error:
                attempt.certificate = attempt.certificate or cheap_bound(attempt.model)
                cause = (
                    "reached its target"
                    if attempt.on_target
                    else "was cancelled"
                    if cancelled
                    else "ran out of time"
                )
                attempt.note(f"There is no SDP bound: the job {cause} first.")
            self.results[attempt.index] = attempt.result()
            if attempt.error:
                self.failures[attempt.index] = attempt.error
            else:
                self.reasons.add(self._stop_reason(wave, attempt))
        if wave.curves:
            self.curves.append(([attempt.index for attempt in wave.attempts], wave.curves))

    def _stop_reason(self, wave: Wave, attempt: Attempt) -> StopReason:
        if attempt.on_target:
            return "target"
        exhausted = attempt.search is not None and attempt.search.exhausted
        if wave.out_of_time or (wave.timed and self.spec.refine and not attempt.done and not exhausted):
            return "time_limit"
        return "optimal" if self.spec.refine and attempt.done else "completed"

    def _result(self, stop_reason: StopReason, current: Sequence[Attempt] = ()) -> FineTuneResult:
        results = self.results | {attempt.index: attempt.result() for attempt in current}
        cause = {"running": "has not started on", "cancelled": "was cancelled before"}.get(
            stop_reason, "ran out of time before"
        )
        waiting = _not_started(None, f"the job {cause} this problem")
        problems = [
            results.get(index) or (waiting.model_copy(update={"id": entry.id}) if entry.id else waiting)
            for index, entry in enumerate(self.entries)
        ]
        groups, first = [], 0
        for named in self.spec.problems:
            members = problems[first : first + count_of(named)]
            if isinstance(named, Draws):
                values = [member.value for member in members if member.value is not None]
                means = [member.variational.mean for member in members if member.variational]
                value, variational = (estimate(part) if len(part) > 1 else None for part in (values, means))
                groups.append(Group(first=first, count=len(members), value=value, variational=variational))
            first += len(members)
        return FineTuneResult(**self.job.result_fields(stop_reason), problems=problems, groups=groups)

    def _publish(self, current: Sequence[Attempt]) -> None:
        if self.results or any(attempt.answers for attempt in current):
            self.job.context.publish(self._result("running", current))

    def _outcome(self) -> Outcome:
        if all(result.error for result in self.results.values()) and "cancelled" not in self.reasons:
            first = min(self.results)
            raise self.failures.get(first) or MetaVMCError(self.results[first].error)
        result = self._result(next(reason for reason in _STOP_REASONS if reason in self.reasons))
        artifacts = {"solutions.csv": solutions_csv(result.problems)}
        if self.curves:
            steps = len(self.curves[0][1]["mean"])
            whole = {name: np.full((steps, len(self.entries)), np.nan) for name in ("mean", "error")}
            for indices, curves in self.curves:
                for name, curve in curves.items():
                    whole[name][:, indices] = curve
            np.savez(file := io.BytesIO(), mean=whole["mean"], error=whole["error"])
            artifacts["curves.npz"] = file.getvalue()
        return Outcome(result.model_copy(update={"timing": self.job.timing()}), artifacts)

    def _snapshot(self, wave: Wave) -> Checkpoint:
        attempts = [attempt.snapshot() for attempt in wave.attempts]
        state = {
            "timing": self.job.timing().model_dump(),
            "first": self.first,
            "end": wave.attempts[-1].index + 1,
            "closing_seconds": self.closing_seconds,
            "reasons": sorted(self.reasons),
            "results": {
                index: result.model_dump(exclude_defaults=True) for index, result in self.results.items()
            },
            "curves": [indices for indices, _ in self.curves],
            "wave": [wave.window, wave.stage, wave.row, wave.fraction, wave.out_of_time],
            "attempts": [attempt.state for attempt in attempts],
        }
        arrays = nested("scratch", wave.scratch()) | nested("curves", wave.curves)
        for position, attempt in enumerate(attempts):
            arrays |= nested(f"attempts/{position}", attempt.arrays)
        for position, (_, curves) in enumerate(self.curves):
            arrays |= nested(f"earlier curves/{position}", curves)
        return Checkpoint(state, arrays)

    def _restore(self, saved: Checkpoint) -> None:
        state = saved.state
        self.job.resume(Timing(**state["timing"]))
        self.first, self.closing_seconds, self.reasons = (
            state["first"],
            state["closing_seconds"],
            set(state["reasons"]),
        )
        self.results = {int(index): ProblemResult(**fields) for index, fields in state["results"].items()}
        self.curves = [
            (indices, within(f"earlier curves/{position}", saved.arrays))
            for position, indices in enumerate(state["curves"])
        ]

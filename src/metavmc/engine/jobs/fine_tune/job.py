"""The fine-tuning job: its problems are solved in batches that fit in memory."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, groupby, pairwise

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.jobs.fine_tune import old_checkpoints
from metavmc.engine.jobs.fine_tune.batch import FAILURES, STOP_REASONS, BatchSolver, BatchState, explained
from metavmc.engine.jobs.fine_tune.colorings import ColoringSolver
from metavmc.engine.jobs.fine_tune.pauli import PauliSolver
from metavmc.engine.jobs.fine_tune.results import FinishedProblems, groups_of
from metavmc.engine.jobs.fine_tune.spins import SpinSolver
from metavmc.engine.jobs.fine_tune.starts import StartPicker
from metavmc.engine.jobs.unused import unused_by_problem
from metavmc.engine.meta.learned_search import LearnedSearch
from metavmc.engine.problems.member import Member
from metavmc.engine.problems.repeats import identical_note
from metavmc.engine.resources import JobResources
from metavmc.engine.runtime.checkpoints import Checkpoint, from_checkpoint, nested, to_checkpoint, within
from metavmc.engine.runtime.context import Outcome
from metavmc.engine.runtime.memory import in_batches
from metavmc.engine.runtime.solver import Solver, Steps
from metavmc.engine.runtime.splitting import Split, hand_over
from metavmc.errors import Failure
from metavmc.spec.ensembles import count_of
from metavmc.spec.jobs import FineTune
from metavmc.spec.problems import Problem, Source
from metavmc.spec.results import FineTuneResult, ProblemResult, StopReason
from metavmc.spec.settings import Part
from metavmc.spec.starts import Start, StartInfo

_SOLVERS: dict[str, type[BatchSolver]] = {
    "maxcut": SpinSolver,
    "qubo": SpinSolver,
    "ising": SpinSolver,
    "coloring": ColoringSolver,
    "pauli": PauliSolver,
}

_CAUSES = {reason: cause for cause, reason in STOP_REASONS.items()}
_WHY_NOT_STARTED = {"running": "has not started on", "cancelled": "was cancelled before"}
_SECONDS_PER_BYTE = 7e-8
"""Refining a problem, or 500 steps on it, takes about this long for each byte that it needs."""
_MARGIN_SECONDS = 0.02
"""Kernels notice a deadline a little late."""
_GRACE_SECONDS, _GRACE_SHARE = 0.05, 0.03
"""Once time is up, waiting problems still get a quick answer for this long, or this share of the limit."""
_SURVEY_SHARE = 0.05
"""The share of a time limit that may go into finding out how large the problems are."""


def _writing_seconds(problem: Problem) -> float:
    """Roughly what the problem adds to making the result and the artifacts."""
    return 2e-5 + 4e-7 * problem.n


def _not_started(problem_id: str | None, source: Source | None, error: str) -> ProblemResult:
    return ProblemResult(id=problem_id, source=source, type="unknown", n=0, sense="min", error=error)


@dataclass
class FineTuneState:
    finished: FinishedProblems
    batch: BatchState
    """The running batch, or else the last."""
    deadline: float
    """Comes earlier by the time that the finished problems will take to write."""


class FineTuning(Solver):
    publishes_while_running = True

    def __init__(self, spec: FineTune, job: JobResources) -> None:
        self.job, self.budget, self.spec = job, job.budget, spec
        self.entries = job.resolver.entries(spec.problems, spec.seed)
        self.split = Split(spec, job.budget, job.backend.device, spec.count, self._rough_seconds, self._size)
        self.spec, part = self.split.spec, self.split.part
        self.part, self._picker = range(part.first, part.end), StartPicker(self.spec, job, self.entries, part)
        limit = self.spec.time_limit or math.inf
        deadline = limit - min(_MARGIN_SECONDS, limit / 20)
        self.state = FineTuneState(FinishedProblems(), BatchState(part.first, part.first), deadline)
        self._solver: BatchSolver | None = None

    def steps(self) -> Steps:
        if self._solver:
            yield from self._solver.steps()
            self._finish_batch(cancelled=False)
        began = self.budget.seconds
        for members in self._batches():
            last = self.state.batch
            self.state.batch = BatchState(last.end, members[-1].number + 1, last.next_row, last.networks)
            solver = self._begin_batch(members)
            if solver.timed:
                self._allot_time(solver, self.budget.seconds - began)
            yield from solver.steps()
            self._finish_batch(cancelled=False)
            began = self.budget.seconds

    def _begin_batch(self, members: list[Member]) -> BatchSolver:
        kind = _SOLVERS[members[0].problem.type]
        self._solver = kind(self.spec, self.job, self._picker, members, self.state.batch, self.part)
        return self._solver

    def _finish_batch(self, cancelled: bool) -> None:
        if not (solver := self._solver):
            return
        finished, is_averaged = self.state.finished, self.spec.count > len(self.spec.problems)
        for member, found in zip(solver.members, solver.finish(cancelled), strict=True):
            result = found.result
            if not result.stopped_by and not result.error:
                cause = _CAUSES.get(found.stop_reason, "tuning" if result.quantum else "effort")
                cause = "cancelled" if cancelled and cause == "time_limit" else cause
                result = result.model_copy(update={"stopped_by": cause})
            if notes := unused_by_problem(self.spec, result, self._picker.named):
                result = result.model_copy(update={"notes": [*result.notes, *notes]})
            finished.add(member, found._replace(result=result), is_averaged)
        if solver.batch.curves:
            finished.curves.append(([member.number for member in solver.members], solver.batch.curves))
        self._solver = None

    def outcome(self, cancelled: bool) -> Outcome:
        finished = self.state.finished
        if cancelled:
            finished.reasons.add("cancelled")
            self._finish_batch(cancelled=True)
        result = self._result(finished.stop_reason(bool(self.spec.part)), {})
        if self.spec.part:
            return hand_over(result, to_checkpoint(finished))
        artifacts = finished.artifacts(result.problems)
        start = self._updated_start(result.problems) if self.spec.update and not cancelled else None
        return Outcome(result.model_copy(update={"timing": self.budget.timing()}), artifacts, start)

    def _updated_start(self, problems: list[ProblemResult]) -> Start | None:
        if not (answered := [problem for problem in problems if problem.solution is not None]):
            return None
        stored, weights = self.job.context.load_initialization(self.spec.initialization)
        info = StartInfo(
            **{name: getattr(stored, name) for name in StartInfo.model_fields} | {"parent": stored.id}
        )
        start = Start(self.spec.update if isinstance(self.spec.update, str) else stored.name, info, weights)
        return LearnedSearch.of(stored.search, weights).with_answers(answered).added_to(start)

    def absorb(self, part: Checkpoint) -> None:
        if "failures" in part.state:
            self.state.finished.merge(from_checkpoint(FinishedProblems, part))
        else:
            self.state.finished.merge(old_checkpoints.finished_problems(part.state, part.arrays))

    def _batches(self) -> Iterator[list[Member]]:
        members = self._members(self._in_time(range(self.state.batch.end, self.part.stop)))
        for _, alike in groupby(members, lambda member: _SOLVERS[member.problem.type]):
            yield from in_batches(
                alike, lambda member: self._memory(member.problem), self.job.backend.batch_bytes
            )

    def _in_time(self, numbers: range) -> Iterator[int]:
        """The problems that there is time for.

        The grace begins when time is found to be up, so a batch that overran does not use it up.
        """
        grace, cutoff = max(_GRACE_SECONDS, _GRACE_SHARE * (self.spec.time_limit or 0)), math.inf
        for number in numbers:
            now = self.budget.seconds + 2e-4 * (
                number - self.state.batch.end
            )  # With what the loaded ones are owed.
            if now > cutoff:
                self.state.finished.reasons.add("time_limit")
                return
            if now > self.state.deadline:
                cutoff = min(cutoff, now + grace)
            yield number

    def _members(self, numbers: Iterable[int]) -> Iterator[Member]:
        for number in numbers:
            try:
                yield Member.of(number, self.entries[number].id, self.entries[number].load(), self.spec)
            except FAILURES as failure:
                entry, finished = self.entries[number], self.state.finished
                finished.failures[number] = Failure.of(explained(failure))
                finished.results[number] = _not_started(entry.id, entry.source, str(explained(failure)))

    def _memory(self, problem: Problem) -> int:
        return _SOLVERS[problem.type].memory(self.spec, problem)

    def _memory_at(self, number: int) -> int:
        with suppress(*FAILURES):
            return self._memory(self.entries[number].load())
        return 1

    @cached_property
    def _summed_sizes(self) -> NDArray[np.float64]:
        """The memory of the problems before each index.

        Under a time limit, one problem of each entry of the request is loaded, while that takes little
        time. The others are taken to be like the last.
        """
        own = self.spec.part or Part(first=0, end=len(self.entries))
        until = self.budget.seconds + _SURVEY_SHARE * (self.spec.time_limit or 0)
        sizes = np.full(own.end, float(self._memory_at(own.end - 1)))
        for first, end in pairwise(accumulate(map(count_of, self.spec.problems), initial=0)):
            if own.first < end < own.end and self.budget.seconds < until:
                sizes[first:end] = self._memory_at(end - 1)
        return np.append(0, sizes.cumsum())

    def _size(self, first: int, end: int) -> float:
        return float(self._summed_sizes[end] - self._summed_sizes[first]) if first < end else 0.0

    def _rough_seconds(self) -> float:
        spec = self.spec
        if spec.refine and spec.time_limit:  # Refinement uses all the time that it is given.
            return spec.time_limit
        effort = spec.refine + (15 if spec.steps == "auto" else spec.steps) / 500
        usual = _SECONDS_PER_BYTE * effort * self._size(0, len(self.entries))
        return min(usual, spec.time_limit or math.inf)

    def _allot_time(self, solver: BatchSolver, loading_seconds: float) -> None:
        """Keep back what it takes to give every waiting problem some answer, and share the rest by size."""
        state, problems = self.state, [member.problem for member in solver.members]
        writing, finishing = sum(map(_writing_seconds, problems)), solver.finishing_seconds()
        state.deadline -= writing
        later_batches = self._size(state.batch.end, self.part.stop) / sum(map(self._memory, problems))
        owed = finishing + later_batches * (2 * loading_seconds + finishing + writing)
        now = self.budget.seconds
        state.batch.window = now, now + (state.deadline - now - owed) / (1 + later_batches)

    def _result(self, stop_reason: StopReason, unfinished: dict[int, ProblemResult]) -> FineTuneResult:
        spec, finished = self.spec, self.state.finished
        known, waiting = finished.results | unfinished, cache(_not_started)
        error = f"the job {_WHY_NOT_STARTED.get(stop_reason, 'ran out of time before')} this problem"
        problems = []
        for number in self.part if spec.part else range(spec.count):
            entry, target = self.entries[number], spec.target_of(number)
            result = known.get(number) or waiting(entry.id, entry.source, error)
            if target is not None and (stop_reason != "running" or number in finished.results):
                result = result.model_copy(update={"target_reached": result.reaches(target)})
            problems.append(result)
        groups = [] if spec.part else groups_of(spec, problems, finished.digests)
        reached = {problem.target_reached for problem in problems}
        return FineTuneResult(
            **self.job.result_fields(stop_reason),
            problems=problems,
            groups=groups,
            target_reached=None if None in reached else all(reached),
            notes=[identical_note(group.first, group.count) for group in groups if group.identical],
        )

    def best(self) -> FineTuneResult | None:
        unfinished = {}
        if solver := self._solver:
            if self.budget.seconds >= solver.at(0.9):  # The batch needs the time that is left.
                return None
            unfinished = dict(
                zip((member.number for member in solver.members), solver.results(), strict=True)
            )
        if self.state.finished.results or any(result.value is not None for result in unfinished.values()):
            return self._result("running", unfinished)
        return None

    def snapshot(self) -> Checkpoint:
        """Without a solver, the job has finished its own part."""
        own, inner = to_checkpoint(self.state), self._solver and self._solver.snapshot()
        if not inner:
            return own
        return Checkpoint(own.state | {"solver": inner.state}, own.arrays | nested("solver", inner.arrays))

    def restore(self, saved: Checkpoint) -> None:
        inner = None
        if old := saved.state.get("ledger"):
            finished = old_checkpoints.finished_problems(old, within("ledger", saved.arrays))
            self.state = FineTuneState(finished, self.state.batch, saved.state["deadline"])
            if "wave" in saved.state:
                self.state.batch, inner = old_checkpoints.running_batch(saved)
        else:
            self.state = from_checkpoint(FineTuneState, saved)
            if "solver" in saved.state:
                inner = Checkpoint(saved.state["solver"], within("solver", saved.arrays))
        batch = self.state.batch
        if inner is None:
            batch.end = self.part.stop
        elif self.budget.memory_divisor > 1:  # Smaller batches begin anew.
            batch.end = batch.first
        else:  # A saved batch keeps its members, whatever size batches have on this device.
            self._begin_batch(list(self._members(range(batch.first, batch.end)))).restore(inner)

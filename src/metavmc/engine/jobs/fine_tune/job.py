"""The fine-tuning job: its problems are solved in batches that fit in memory."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, groupby, pairwise

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.jobs.fine_tune.account import accounted
from metavmc.engine.jobs.fine_tune.batch import FAILURES, BatchSolver, Shared, explained
from metavmc.engine.jobs.fine_tune.colorings import ColoringSolver
from metavmc.engine.jobs.fine_tune.ledger import Ledger
from metavmc.engine.jobs.fine_tune.pauli import PauliSolver
from metavmc.engine.jobs.fine_tune.spins import SpinSolver
from metavmc.engine.jobs.fine_tune.starts import StartPicker
from metavmc.engine.problems.member import Member
from metavmc.engine.problems.repeats import identical_note
from metavmc.engine.resources import JobResources
from metavmc.engine.runtime.checkpoints import Checkpoint, nested, within
from metavmc.engine.runtime.context import Outcome
from metavmc.engine.runtime.memory import in_batches
from metavmc.engine.runtime.solver import Solver, Steps
from metavmc.engine.runtime.splitting import Split, hand_over
from metavmc.spec.ensembles import count_of
from metavmc.spec.jobs import FineTune
from metavmc.spec.problems import Problem
from metavmc.spec.results import FineTuneResult, ProblemResult, StopReason
from metavmc.spec.settings import Part

_SOLVERS: dict[str, type[BatchSolver]] = {
    "maxcut": SpinSolver,
    "qubo": SpinSolver,
    "ising": SpinSolver,
    "coloring": ColoringSolver,
    "pauli": PauliSolver,
}

_BATCH = "wave"
"""The name under which stored checkpoints hold the running batch."""
_MOST_CURVE_ENTRIES = 4_000_000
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


class FineTuning(Solver):
    publishes_while_running = True

    def __init__(self, spec: FineTune, job: JobResources) -> None:
        self.job, self.budget, self.spec = job, job.budget, spec
        self.entries = job.resolver.entries(spec.problems, spec.seed)
        self.split = Split(
            spec, job.budget, job.backend.device.type, len(self.entries), self._rough_seconds, self._size
        )
        spec, part = self.split.spec, self.split.part
        self.spec, self.part, self.ledger = spec, part, Ledger(spec, self.entries)
        keeps_curves = spec.steps != "auto" and spec.steps * len(self.entries) <= _MOST_CURVE_ENTRIES
        self.shared = Shared(spec, job, StartPicker(spec, job, self.entries, part), keeps_curves)
        self.first = part.first
        """The first problem that is not finished."""
        limit = spec.time_limit or math.inf
        self.deadline = limit - min(_MARGIN_SECONDS, limit / 20)
        """Moves forward by the time that the finished problems will take to write."""
        self._batch: BatchSolver | None = None

    def steps(self) -> Steps:
        if self._batch:
            yield from self._batch.steps()
            self._finish_batch(cancelled=False)
        began = self.budget.seconds
        for members in self._batches():
            batch = self._begin_batch(members)
            if batch.timed:
                self._allot_time(batch, self.budget.seconds - began)
            yield from batch.steps()
            self._finish_batch(cancelled=False)
            began = self.budget.seconds

    def _begin_batch(self, members: list[Member]) -> BatchSolver:
        part, end = self.part, members[-1].number + 1
        before, after = ((number - part.first) / (part.end - part.first) for number in (self.first, end))
        self._batch = _SOLVERS[members[0].problem.type](self.shared, members, (before, after))
        return self._batch

    def _finish_batch(self, cancelled: bool) -> None:
        if batch := self._batch:
            for member, ending in zip(batch.members, batch.finish(cancelled), strict=True):
                result = accounted(self.spec, ending, self.shared.picker.named, cancelled)
                self.ledger.add(member, ending._replace(result=result))
            self.ledger.add_curves([member.number for member in batch.members], batch.curves)
            self.first, self._batch = batch.members[-1].number + 1, None

    def outcome(self, cancelled: bool) -> Outcome:
        if cancelled:
            self.ledger.reasons.add("cancelled")
            self._finish_batch(cancelled=True)
        result = self._result(self.ledger.stop_reason(), {})
        if self.spec.part:
            return hand_over(result, self.ledger.snapshot())
        artifacts = self.ledger.artifacts(result.problems)
        return Outcome(result.model_copy(update={"timing": self.budget.timing()}), artifacts)

    def absorb(self, part: Checkpoint) -> None:
        self.ledger.absorb(part)

    def _batches(self) -> Iterator[list[Member]]:
        members = self._members(self._in_time(range(self.first, self.part.end)))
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
            now = self.budget.seconds + 2e-4 * (number - self.first)  # With what the loaded ones are owed.
            if now > cutoff:
                self.ledger.reasons.add("time_limit")
                return
            if now > self.deadline:
                cutoff = min(cutoff, now + grace)
            yield number

    def _members(self, numbers: Iterable[int]) -> Iterator[Member]:
        for number in numbers:
            try:
                yield Member(number, self.entries[number].id, self.entries[number].load())
            except FAILURES as failure:
                self.ledger.add_failure(number, explained(failure))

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

    def _allot_time(self, batch: BatchSolver, loading_seconds: float) -> None:
        """Keep back what it takes to give every waiting problem some answer, and share the rest by size."""
        writing = sum(_writing_seconds(member.problem) for member in batch.members)
        finishing, self.deadline = batch.finishing_seconds(), self.deadline - writing
        size = sum(self._memory(member.problem) for member in batch.members)
        later_batches = self._size(batch.members[-1].number + 1, self.part.end) / size
        owed = finishing + later_batches * (2 * loading_seconds + finishing + writing)
        now = self.budget.seconds
        batch.window = now, now + (self.deadline - now - owed) / (1 + later_batches)

    def _result(self, stop_reason: StopReason, unfinished: dict[int, ProblemResult]) -> FineTuneResult:
        problems = self.ledger.problems(stop_reason, unfinished)
        groups, reached = self.ledger.groups(problems), {problem.target_reached for problem in problems}
        return FineTuneResult(
            **self.job.result_fields(stop_reason),
            problems=problems,
            groups=groups,
            target_reached=None if None in reached else all(reached),
            notes=[identical_note(group.first, group.count) for group in groups if group.identical],
        )

    def best(self) -> FineTuneResult | None:
        unfinished = {}
        if batch := self._batch:
            if self.budget.seconds >= batch.at(0.9):  # The batch needs the time that is left.
                return None
            unfinished = dict(zip((member.number for member in batch.members), batch.results(), strict=True))
        if self.ledger.results or any(result.value is not None for result in unfinished.values()):
            return self._result("running", unfinished)
        return None

    def snapshot(self) -> Checkpoint:
        """Without a batch, the job has finished its own part."""
        ledger = self.ledger.snapshot()
        state = {
            "first": self.first,
            "deadline": self.deadline,
            "row": self.shared.row,
            "ledger": ledger.state,
        }
        arrays = nested("ledger", ledger.arrays)
        if batch := self._batch:
            inner, end = batch.snapshot(), batch.members[-1].number + 1
            state |= {"end": end, "window": batch.window, "fraction": batch.fraction, _BATCH: inner.state}
            arrays |= nested(_BATCH, inner.arrays) | nested("curves", batch.curves)
            arrays |= nested("states", self.shared.states or {})
        return Checkpoint(state, arrays)

    def restore(self, saved: Checkpoint) -> None:
        state = saved.state
        self.first, self.deadline, self.shared.row = state["first"], state["deadline"], state["row"]
        self.ledger.absorb(Checkpoint(state["ledger"], within("ledger", saved.arrays)))
        self.shared.states = within("states", saved.arrays) or None
        if _BATCH not in state:
            self.first = self.part.end
        elif self.budget.memory_divisor == 1:  # Smaller batches begin anew.
            # A saved batch keeps its members, whatever size batches have on this device.
            batch = self._begin_batch(list(self._members(range(self.first, state["end"]))))
            batch.window, batch.fraction = state["window"], state["fraction"]
            batch.curves = within("curves", saved.arrays)
            batch.restore(Checkpoint(state[_BATCH], within(_BATCH, saved.arrays)))

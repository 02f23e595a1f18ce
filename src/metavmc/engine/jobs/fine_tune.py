"""The fine-tuning job: its problems are solved in waves that fit in memory."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import groupby

from metavmc.engine.checkpoints import Checkpoint, last_checkpoint, nested, within
from metavmc.engine.context import Outcome
from metavmc.engine.jobs.running import Running
from metavmc.engine.jobs.splitting import Split, hand_over
from metavmc.engine.jobs.starts import StartPicker
from metavmc.engine.memory import waves
from metavmc.engine.problems.repeats import identical_note
from metavmc.engine.quantum.wave import PauliWave
from metavmc.engine.solving.account import accounted
from metavmc.engine.solving.colorings import ColoringWave
from metavmc.engine.solving.ledger import Ledger
from metavmc.engine.solving.spins import SpinWave
from metavmc.engine.solving.wave import FAILURES, Cancelled, Course, Member, Wave, explained
from metavmc.spec.jobs import FineTune
from metavmc.spec.problems import Problem
from metavmc.spec.results import FineTuneResult, ProblemResult, StopReason, Timing

_SOLVERS: dict[str, type[Wave]] = {
    "maxcut": SpinWave,
    "qubo": SpinWave,
    "ising": SpinWave,
    "coloring": ColoringWave,
    "pauli": PauliWave,
}

_MOST_CURVE_ENTRIES = 4_000_000
_SECONDS_PER_BYTE = 7e-8
"""Refining a problem, or 500 steps on it, takes about this long for each byte that it needs."""
_MARGIN_SECONDS = 0.02
"""Kernels notice a deadline a little late."""
_GRACE_SECONDS = 0.05
"""How long past its limit a job still gives each waiting problem some answer."""


def run(spec: FineTune, job: Running) -> Outcome:
    return _FineTuning(spec, job).run()


def _writing_seconds(problem: Problem) -> float:
    """Roughly what the problem adds to making the result and the artifacts."""
    return 2e-5 + 4e-7 * problem.n


class _FineTuning:
    def __init__(self, spec: FineTune, job: Running) -> None:
        self.job, self.entries = job, job.resolver.entries(spec.problems, spec.seed)
        self.spec = spec
        self.split = Split(spec, job, len(self.entries), self._rough_seconds)
        self.spec = spec = self.split.spec
        self.ledger, part = Ledger(spec, self.entries), self.split.part
        keeps_curves = spec.steps != "auto" and spec.steps * len(self.entries) <= _MOST_CURVE_ENTRIES
        picker = StartPicker(spec, job, self.entries, part)
        self.course = Course(spec, job, picker, keeps_curves, self._snapshot, self._publish)
        self.first = part.first
        """The first problem that is not finished."""
        limit = spec.time_limit or math.inf
        self.deadline = limit - min(_MARGIN_SECONDS, limit / 20)
        """Moves forward by the time that the finished problems will take to write."""

    def run(self) -> Outcome:
        ledger, split = self.ledger, self.split
        if saved := last_checkpoint(self.job.context):
            self._restore(saved)
        else:
            split.queue_children()
        if not saved or "wave" in saved.state:
            self._solve(None if self.job.has_shrunk else saved)  # Smaller waves begin anew.
            if split.has_children and "cancelled" not in ledger.reasons:
                self._publish(None)
                self.job.context.save_checkpoint(self._snapshot(None).to_bytes())
        for handed in split.gather():
            ledger.absorb(handed)
        if split.is_cancelled:
            ledger.reasons.add("cancelled")
        result = self._result(ledger.stop_reason(), {})
        if self.spec.part:
            return hand_over(result, ledger.snapshot())
        artifacts = ledger.artifacts(result.problems)
        return Outcome(result.model_copy(update={"timing": self.job.timing()}), artifacts)

    def _solve(self, saved: Checkpoint | None) -> None:
        ledger, part, began = self.ledger, self.split.part, self.job.seconds
        for solver, members in self._waves(saved.state["end"] if saved else self.first):
            end = members[-1].number + 1
            before, after = ((number - part.first) / (part.end - part.first) for number in (self.first, end))
            wave = solver(self.course, members, (before, after))
            if saved:
                wave.window, wave.fraction = saved.state["window"], saved.state["fraction"]
                wave.curves = within("curves", saved.arrays)
                wave.restore(Checkpoint(saved.state["wave"], within("wave", saved.arrays)))
            elif wave.timed:
                self._allot_time(wave, self.job.seconds - began)
            try:
                wave.run()
            except Cancelled:
                ledger.reasons.add("cancelled")
            cancelled = "cancelled" in ledger.reasons
            for member, ending in zip(members, wave.finish(cancelled), strict=True):
                result = accounted(self.spec, ending, self.course.picker.named, cancelled)
                ledger.add(member, ending._replace(result=result))
            ledger.add_curves([member.number for member in members], wave.curves)
            self.first, saved, began = end, None, self.job.seconds
            if cancelled:
                break

    def _waves(self, saved_end: int) -> Iterator[tuple[type[Wave], list[Member]]]:
        """A saved wave keeps its members, whatever size waves have on this device."""
        if saved := list(self._members(self.first, saved_end, needed=saved_end)):
            yield _SOLVERS[saved[0].problem.type], saved
        part, size = self.split.part, self.job.backend.wave_bytes
        rest = self._members(saved_end, part.end, needed=part.first + 1)
        for solver, members in groupby(rest, lambda member: _SOLVERS[member.problem.type]):
            for wave in waves(members, lambda member: self._memory(member.problem), size):
                yield solver, wave

    def _members(self, first: int, end: int, needed: int) -> Iterator[Member]:
        """The problems that there is time for. Those before `needed` are loaded in any case."""
        for number, entry in enumerate(self.entries[first:end], first):
            owed = 2e-4 * (number - self.first)
            if number >= needed and self.job.seconds + owed > self.deadline + _GRACE_SECONDS:
                self.ledger.reasons.add("time_limit")
                return
            try:
                yield Member(number, entry.id, entry.load())
            except FAILURES as failure:
                self.ledger.add_failure(number, explained(failure))

    def _memory(self, problem: Problem) -> int:
        return _SOLVERS[problem.type].memory(self.spec, problem)

    @cached_property
    def _typical_memory(self) -> int:
        """Of the problems that wait, judged by the last."""
        with suppress(*FAILURES):
            return self._memory(self.entries[-1].load())
        return 0

    def _rough_seconds(self) -> float:
        spec = self.spec
        if spec.refine and spec.time_limit:  # Refinement uses all the time that it is given.
            return spec.time_limit
        effort = spec.refine + (15 if spec.steps == "auto" else spec.steps) / 500
        usual = _SECONDS_PER_BYTE * effort * self._typical_memory * len(self.entries)
        return min(usual, spec.time_limit or math.inf)

    def _allot_time(self, wave: Wave, loading_seconds: float) -> None:
        """Keep back what it takes to give every waiting problem some answer, and share the rest by size."""
        writing = sum(_writing_seconds(member.problem) for member in wave.members)
        finishing, self.deadline = wave.finishing_seconds(), self.deadline - writing
        waiting = self.split.part.end - wave.members[-1].number - 1
        size = sum(self._memory(member.problem) for member in wave.members)
        later_waves = waiting * self._typical_memory / size if waiting else 0.0
        owed = finishing + later_waves * (2 * loading_seconds + finishing + writing)
        now = self.job.seconds
        wave.window = now, now + (self.deadline - now - owed) / (1 + later_waves)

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

    def _publish(self, wave: Wave | None) -> None:
        numbers = [member.number for member in wave.members] if wave else []
        unfinished = dict(zip(numbers, wave.results() if wave else [], strict=True))
        if self.ledger.results or any(result.value is not None for result in unfinished.values()):
            self.job.context.publish(self._result("running", unfinished))

    def _snapshot(self, wave: Wave | None) -> Checkpoint:
        """Without a wave, the job has finished its own part."""
        ledger = self.ledger.snapshot()
        state = {
            "timing": self.job.timing().model_dump(),
            "first": self.first,
            "deadline": self.deadline,
            "row": self.course.row,
            "ledger": ledger.state,
        }
        arrays = nested("ledger", ledger.arrays)
        if wave:
            inner, end = wave.snapshot(), wave.members[-1].number + 1
            state |= {"end": end, "window": wave.window, "fraction": wave.fraction, "wave": inner.state}
            arrays |= nested("wave", inner.arrays) | nested("curves", wave.curves)
        return Checkpoint(state, arrays)

    def _restore(self, saved: Checkpoint) -> None:
        state = saved.state
        self.job.resume(Timing(**state["timing"]))
        self.first, self.deadline, self.course.row = state["first"], state["deadline"], state["row"]
        self.ledger.absorb(Checkpoint(state["ledger"], within("ledger", saved.arrays)))

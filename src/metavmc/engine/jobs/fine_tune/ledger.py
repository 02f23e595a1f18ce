"""What a fine-tuning job keeps of its finished problems, and the result and artifacts made of it."""

import io
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import safetensors.numpy

from metavmc.engine.jobs.fine_tune.account import reaches
from metavmc.engine.jobs.fine_tune.batch import Ending
from metavmc.engine.problems.member import Member
from metavmc.engine.problems.repeats import are_identical, digest
from metavmc.engine.problems.resolver import Entry
from metavmc.engine.quantum.averages import disorder_average, energies_csv
from metavmc.engine.runtime.checkpoints import Arrays, Checkpoint, nested, within
from metavmc.engine.stats.estimates import estimate
from metavmc.errors import MetaVMCError
from metavmc.formats.export import solutions_csv
from metavmc.spec.ensembles import Draws, count_of
from metavmc.spec.jobs import FineTune
from metavmc.spec.problems import Source, pack_problem
from metavmc.spec.results import Group, ProblemResult, StopReason
from metavmc.spec.starts import Estimate

_CUT_SHORT: tuple[StopReason, ...] = ("cancelled", "time_limit")
_WHY_NOT_STARTED = {"running": "has not started on", "cancelled": "was cancelled before"}
_MOST_WEIGHT_MEGABYTES = 64


def _not_started(problem_id: str | None, source: Source | None, error: str) -> ProblemResult:
    return ProblemResult(id=problem_id, source=source, type="unknown", n=0, sense="min", error=error)


class Ledger:
    def __init__(self, spec: FineTune, entries: Sequence[Entry]) -> None:
        self._spec, self._entries = spec, entries
        self._numbers = range(spec.part.first, spec.part.end) if spec.part else range(len(entries))
        self.results: dict[int, ProblemResult] = {}
        self.reasons: set[StopReason] = set()
        self._failures: dict[int, MetaVMCError] = {}
        self._digests: dict[int, str] = {}
        self._has_means = any(count_of(named) > 1 for named in spec.problems)
        self._curves: Arrays = {}
        self._weights: Arrays = {}

    def add_failure(self, number: int, failure: MetaVMCError) -> None:
        """A problem that could not be loaded or drawn."""
        self._failures[number], entry = failure, self._entries[number]
        self.results[number] = self._judged(_not_started(entry.id, entry.source, str(failure)))

    def _judged(self, result: ProblemResult) -> ProblemResult:
        if (target := self._spec.target) is None:
            return result
        return result.model_copy(update={"target_reached": reaches(target, result)})

    def add(self, member: Member, ending: Ending) -> None:
        result = self._judged(ending.result)
        if self._has_means:
            self._digests[member.number] = member.id or digest(member.problem)
        if ending.failure:
            self._failures[member.number] = ending.failure
        if not result.error or ending.stop_reason == "time_limit":
            self.reasons.add(ending.stop_reason)
        if ending.weights:
            size = sum(tensor.nbytes for tensor in ending.weights.values()) + 16 * len(member.problem.pairs)
            # Judged by the problem alone, so that every way to split the job keeps the same ones.
            if (member.number + 1) * size <= _MOST_WEIGHT_MEGABYTES * 2**20:
                # A drawn problem has no id, so a later job has no other way to it.
                problem = np.frombuffer(pack_problem(member.problem), np.uint8)
                self._weights |= nested(str(member.number), ending.weights | {"problem": problem})
            else:
                note = f"The network is not stored: a job keeps about the first {_MOST_WEIGHT_MEGABYTES} MB."
                result = result.model_copy(update={"notes": [*result.notes, note]})
        self.results[member.number] = result

    def add_curves(self, numbers: Sequence[int], curves: Arrays) -> None:
        for name, curve in curves.items():
            if name not in self._curves:
                self._curves[name] = np.full((len(curve), len(self._entries)), np.nan)
            self._curves[name][:, numbers] = curve

    def stop_reason(self) -> StopReason:
        """Raises the first problem's failure if no problem of the whole job has succeeded."""
        if "cancelled" not in self.reasons and all(result.error for result in self.results.values()):
            if self._spec.part:
                return "completed"
            first = min(self.results)
            raise self._failures.get(first) or MetaVMCError(self.results[first].error)
        if len(self.reasons) == 1:
            return next(iter(self.reasons))
        # `target` and `optimal` are said of a job only if they hold for each of its problems.
        return next((reason for reason in _CUT_SHORT if reason in self.reasons), "completed")

    def problems(
        self, stop_reason: StopReason, unfinished: Mapping[int, ProblemResult]
    ) -> list[ProblemResult]:
        results = {**self.results, **unfinished}
        error = f"the job {_WHY_NOT_STARTED.get(stop_reason, 'ran out of time before')} this problem"

        @cache
        def waiting(problem_id: str | None, source: Source | None) -> ProblemResult:
            result = _not_started(problem_id, source, error)
            return result if stop_reason == "running" else self._judged(result)

        entries = self._entries
        return [results.get(k) or waiting(entries[k].id, entries[k].source) for k in self._numbers]

    def groups(self, problems: Sequence[ProblemResult]) -> list[Group]:
        groups, first = [], 0
        for named in () if self._spec.part else self._spec.problems:
            members = problems[first : first + count_of(named)]
            if isinstance(named, Draws):
                values = [member.value for member in members if member.value is not None]
                means = [member.variational.mean for member in members if member.variational]
                value, variational = (estimate(part) if len(part) > 1 else None for part in (values, means))
                answered = (k for k, member in enumerate(members, first) if member.value is not None)
                place = {"first": first, "count": len(members), "answered": len(values)}
                place["identical"] = are_identical(self._digests, answered)
                quantum = disorder_average(members)
                if quantum and len(values) == 1:
                    (alone,) = (member.variational for member in members if member.variational)
                    value = variational = Estimate(mean=alone.mean, error=alone.error)
                groups.append(Group(**place, value=value, variational=variational, quantum=quantum))
            first += len(members)
        return groups

    def artifacts(self, problems: Sequence[ProblemResult]) -> dict[str, bytes]:
        artifacts = {"solutions.csv": solutions_csv(problems)}
        if any(problem.quantum for problem in problems):
            if all(problem.solution is None for problem in problems):
                artifacts.clear()
            artifacts["energies.csv"] = energies_csv(problems)
        if self._curves:
            mean, error = self._curves["mean"], self._curves["error"]
            reached = np.flatnonzero(np.isfinite(mean).any(1)).max(initial=0) + 1
            np.savez(file := io.BytesIO(), mean=mean[:reached], error=error[:reached])
            artifacts["curves.npz"] = file.getvalue()
        if self._weights:
            artifacts["weights.safetensors"] = safetensors.numpy.save(self._weights)
        return artifacts

    def snapshot(self) -> Checkpoint:
        results = {number: result.model_dump(mode="json") for number, result in self.results.items()}
        curves = {name: curve[:, list(results)] for name, curve in self._curves.items()}
        state = {"results": results, "reasons": sorted(self.reasons), "digests": self._digests}
        return Checkpoint(state, nested("curves", curves) | nested("weights", self._weights))

    def absorb(self, saved: Checkpoint) -> None:
        """Add a snapshot: this job's own after a resume, or that of a child."""
        results = {int(number): ProblemResult(**fields) for number, fields in saved.state["results"].items()}
        self.results |= {number: self._judged(result) for number, result in results.items()}
        self._digests |= {int(number): each for number, each in saved.state.get("digests", {}).items()}
        self.reasons.update(saved.state["reasons"])
        self.add_curves(list(results), within("curves", saved.arrays))
        self._weights |= within("weights", saved.arrays)

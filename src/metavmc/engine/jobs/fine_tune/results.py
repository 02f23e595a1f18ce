"""What a fine-tuning job keeps of its finished problems, and the result and artifacts made of it."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import safetensors.numpy

from metavmc.engine.jobs.fine_tune.batch import FinishedProblem
from metavmc.engine.problems.member import Member
from metavmc.engine.problems.repeats import are_identical, digest
from metavmc.engine.quantum.averages import disorder_average, energies_csv
from metavmc.engine.runtime.checkpoints import Arrays, nested
from metavmc.engine.stats.estimates import estimate
from metavmc.errors import Failure
from metavmc.formats.export import solutions_csv
from metavmc.spec.ensembles import Draws, count_of
from metavmc.spec.jobs import FineTune
from metavmc.spec.problems import pack_problem
from metavmc.spec.results import Group, ProblemResult, StopReason
from metavmc.spec.starts import Estimate

_MOST_WEIGHT_MEGABYTES = 64


@dataclass
class FinishedProblems:
    """By each problem's index in the job."""

    results: dict[int, ProblemResult] = field(default_factory=dict)
    reasons: set[StopReason] = field(default_factory=set)
    failures: dict[int, Failure] = field(default_factory=dict)
    digests: dict[int, str] = field(default_factory=dict)
    curves: list[tuple[list[int], Arrays]] = field(default_factory=list)
    """The indices of each batch, and its `BatchState.curves`."""
    weights: Arrays = field(default_factory=dict)

    def add(self, member: Member, finished: FinishedProblem, is_averaged: bool) -> None:
        number, result = member.number, finished.result
        if is_averaged:
            self.digests[number] = member.id or digest(member.given)
        if finished.failure:
            self.failures[number] = Failure.of(finished.failure)
        if not result.error or finished.stop_reason == "time_limit":
            self.reasons.add(finished.stop_reason)
        if finished.weights:
            size = sum(tensor.nbytes for tensor in finished.weights.values()) + 16 * len(member.problem.pairs)
            # Judged by the problem alone, so that every way to split the job keeps the same ones.
            if (number + 1) * size <= _MOST_WEIGHT_MEGABYTES * 2**20:
                # A drawn problem has no id, so a later job has no other way to it.
                problem = np.frombuffer(pack_problem(member.problem), np.uint8)
                self.weights |= nested(str(number), finished.weights | {"problem": problem})
            else:
                note = f"The network is not stored: a job keeps about the first {_MOST_WEIGHT_MEGABYTES} MB."
                result = result.model_copy(update={"notes": [*result.notes, note]})
        self.results[number] = result

    def merge(self, other: "FinishedProblems") -> None:
        self.results |= other.results
        self.reasons |= other.reasons
        self.failures |= other.failures
        self.digests |= other.digests
        self.curves += other.curves
        self.weights |= other.weights

    def stop_reason(self, is_part: bool) -> StopReason:
        """Raises the first problem's failure if no problem of the whole job has succeeded."""
        if "cancelled" not in self.reasons and all(result.error for result in self.results.values()):
            if is_part:
                return "completed"
            first = min(self.results)
            raise self.failures.get(first, Failure(str(self.results[first].error))).error()
        if len(self.reasons) == 1:
            return next(iter(self.reasons))
        # `target` and `optimal` are said of a job only if they hold for each of its problems.
        cut_short: list[StopReason] = ["cancelled", "time_limit"]
        return next((reason for reason in cut_short if reason in self.reasons), "completed")

    def artifacts(self, problems: Sequence[ProblemResult]) -> dict[str, bytes]:
        artifacts = {"solutions.csv": solutions_csv(problems)}
        if any(problem.quantum for problem in problems):
            if all(problem.solution is None for problem in problems):
                artifacts.clear()
            artifacts["energies.csv"] = energies_csv(problems)
        if self.curves:
            table = np.full((2, len(self.curves[0][1]["mean"]), len(problems)), np.nan)
            for numbers, curves in self.curves:
                table[:, :, numbers] = curves["mean"], curves["error"]
            mean, error = table[:, : np.flatnonzero(np.isfinite(table[0]).any(1)).max(initial=0) + 1]
            np.savez(file := io.BytesIO(), mean=mean, error=error)
            artifacts["curves.npz"] = file.getvalue()
        if self.weights:
            artifacts["weights.safetensors"] = safetensors.numpy.save(self.weights)
        return artifacts


def groups_of(spec: FineTune, problems: Sequence[ProblemResult], digests: Mapping[int, str]) -> list[Group]:
    """The means over each entry of the request that draws several problems."""
    groups, first = [], 0
    for named in spec.problems:
        members = problems[first : first + count_of(named)]
        if isinstance(named, Draws):
            values = [member.value for member in members if member.value is not None]
            means = [member.variational.mean for member in members if member.variational]
            value, variational = (estimate(part) if len(part) > 1 else None for part in (values, means))
            answered = (k for k, member in enumerate(members, first) if member.value is not None)
            place = {"first": first, "count": len(members), "answered": len(values)}
            place["identical"] = are_identical(digests, answered)
            quantum = disorder_average(members)
            if quantum and len(values) == 1:
                (alone,) = (member.variational for member in members if member.variational)
                value = variational = Estimate(mean=alone.mean, error=alone.error)
            groups.append(Group(**place, value=value, variational=variational, quantum=quantum))
        first += len(members)
    return groups

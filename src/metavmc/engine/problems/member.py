"""One of a fine-tuning job's problems."""

from typing import Any, NamedTuple

from metavmc.spec.jobs import FineTune
from metavmc.spec.limits import kept_solutions
from metavmc.spec.problems import Problem
from metavmc.spec.results import ProblemResult
from metavmc.spec.solutions import LinedUp, fitting_solutions


class Member(NamedTuple):
    number: int
    """The problem's index in the job, which names its random streams."""
    id: str | None
    problem: Problem

    def result(self, **fields: Any) -> ProblemResult:
        problem = self.problem
        sense = "max" if problem.maximise else "min"
        about = {"id": self.id, "type": problem.type, "n": problem.n, "sense": sense}
        return ProblemResult(**about | fields, labels=problem.labels, source=problem.source)

    def initial_solutions(self, spec: FineTune) -> tuple[list[LinedUp], list[str]]:
        return fitting_solutions("initial_solutions", spec.initial_solutions or (), self.problem)

    def kept(self, wanted: int) -> int:
        """How many solutions there is room for."""
        return kept_solutions(wanted, self.problem.n)

    def notes_on_keeping(self, wanted: int, found: int | None) -> list[str]:
        """Why fewer solutions are listed. `found` is None where no more exist, or none was found."""
        kept, notes = self.kept(wanted), []
        if kept < wanted:
            notes.append(f"At this size, keep is limited to {kept}.")
        if found is not None and found < kept:
            notes.append(f"Only {found} of the {kept} solutions to keep were found.")
        return notes

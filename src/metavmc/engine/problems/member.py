"""One of a fine-tuning job's problems."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from metavmc.engine.problems.fixed_variables import FixedVariables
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
    """What is solved: the user's problem, without the variables that are `fixed`."""
    fixed: FixedVariables | None = None

    @classmethod
    def of(cls, number: int, id: str | None, problem: Problem, spec: FineTune) -> "Member":
        fixed = FixedVariables.of(problem, spec.fixed) if spec.fixed else None
        return cls(number, id, fixed.rest if fixed else problem, fixed)

    @property
    def given(self) -> Problem:
        """The user's problem."""
        return self.fixed.whole if self.fixed else self.problem

    def decoded(self, solution: NDArray[Any]) -> NDArray[Any]:
        """A solution of `problem` in the user's variables."""
        return self.fixed.expanded(solution) if self.fixed else solution

    def value(self, solution: NDArray[Any]) -> float:
        """The user's own objective, at a solution of `problem`."""
        return self.given.value(self.decoded(solution))

    def result(self, **fields: Any) -> ProblemResult:
        problem = self.given
        sense = "max" if problem.maximise else "min"
        about = {"id": self.id, "type": problem.type, "n": problem.n, "sense": sense}
        return ProblemResult(**about | fields, labels=problem.labels, source=problem.source)

    def initial_solutions(self, spec: FineTune) -> tuple[list[LinedUp], list[str]]:
        fitting, notes = fitting_solutions("initial_solutions", spec.initial_solutions or (), self.given)
        return list(map(self.fixed.restricted, fitting)) if self.fixed else fitting, notes

    def kept(self, wanted: int) -> int:
        """How many solutions there is room for."""
        return kept_solutions(wanted, self.given.n) if not self.fixed or len(self.fixed.free) else 1

    def notes_on_keeping(self, wanted: int, found: int | None) -> list[str]:
        """Why fewer solutions are listed. `found` is None where no more exist, or none was found."""
        kept, notes = self.kept(wanted), []
        if kept_solutions(wanted, self.given.n) < wanted:
            notes.append(f"At this size, keep is limited to {kept}.")
        if found is not None and found < kept:
            notes.append(f"Only {found} of the {kept} solutions to keep were found.")
        return notes

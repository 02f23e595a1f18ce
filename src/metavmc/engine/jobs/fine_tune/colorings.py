"""The fine-tuning job on colourings: a search for the fewest conflicts, with no wavefunction."""

from dataclasses import dataclass
from statistics import fmean

from metavmc.engine.classical.color_search import ColorSearch, ColorState
from metavmc.engine.jobs.fine_tune.batch import BatchSolver, FinishedProblem
from metavmc.engine.kernels.threads import in_parallel, launchers
from metavmc.engine.problems.member import Member
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.runtime.checkpoints import Checkpoint, from_checkpoint, to_checkpoint
from metavmc.engine.runtime.memory import in_batches
from metavmc.engine.runtime.solver import Steps
from metavmc.spec.jobs import FineTune
from metavmc.spec.problems import Coloring, Problem
from metavmc.spec.results import ProblemResult, Solution, Stage, StopReason


@dataclass
class ColoringBatchState:
    searches: list[ColorState]


class ColoringSolver(BatchSolver):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._given = {member.number: member.initial_solutions(self.spec) for member in self.members}
        self.searches = [self._search(member) for member in self.members]
        self._members = dict(zip(self.searches, self.members, strict=True))

    @staticmethod
    def memory(spec: FineTune, problem: Problem) -> int:
        return 20_000 + 150 * len(problem.pairs) + problem.n * (60 + 4 * spec.keep)

    def _search(self, member: Member) -> ColorSearch:
        spec, problem = self.spec, member.problem
        assert isinstance(problem, Coloring)
        given, _ = self._given[member.number]
        key = int(stream(spec.seed, Purpose.REFINEMENT, member.number).integers(2**63))
        return ColorSearch(problem, key, member.kept(spec.keep), given, self.job.backend)

    def _stop_reason(self, search: ColorSearch) -> StopReason | None:
        member = self._members[search]
        if (target := self.spec.target_of(member.number)) is not None and self._value(search) <= target:
            return "target"
        if search.is_complete:
            return "optimal"
        return "completed" if not self.timed and self._spent(search) >= 1 else None

    def _value(self, search: ColorSearch) -> float:
        member = self._members[search]
        return member.value(search.state.found[0]) if member.fixed else search.values[0]

    def _spent(self, search: ColorSearch) -> float:
        return search.spent / self.effort

    def steps(self) -> Steps:
        # Those that have had least come first, so that a resume goes on where it stopped.
        while due := sorted((s for s in self.searches if not self._stop_reason(s)), key=self._spent):
            before = self._best()
            for group in in_batches(due, lambda _: 1, launchers(self.job.backend)):
                if self.budget.seconds >= self.at(1):
                    return
                with self.budget.stage("refine"):
                    list(in_parallel(ColorSearch.advance, group))
                yield
            done = fmean(1 if self._stop_reason(s) else min(1, self._spent(s)) for s in self.searches)
            best = self._best()
            self.report("refine", done, best, [{"best": best}] * (best < before))

    def _best(self) -> float:
        return fmean(map(self._value, self.searches))

    def results(self) -> list[ProblemResult]:
        return list(map(self._result, self.members, self.searches))

    def _result(self, member: Member, search: ColorSearch) -> ProblemResult:
        spec, found = self.spec, [(member.value(each), member.decoded(each)) for each in search.state.found]
        found.sort(key=lambda pair: pair[0])
        value, colors = found[0]
        least = member.fixed.held_conflicts() if member.fixed else 0.0
        given: dict[Stage, float] = {} if search.given is None else {"initial": search.given + least}
        solutions = (Solution(value=value, solution=colors) for value, colors in found)
        notes = self._given[member.number][1] + member.notes_on_keeping(spec.keep, len(found))
        return member.result(
            value=value,
            solution=colors,
            found_by="initial" if value == given.get("initial") else "refine",
            stage_values=given | {"refine": value},
            solutions=list(solutions) if spec.keep > 1 else None,
            sweeps=search.state.sweeps,
            bound=least if spec.bound else None,
            gap=(value - least) / (value or 1) if spec.bound else None,
            optimal=value == least,
            notes=notes,
        )

    def finish(self, cancelled: bool) -> list[FinishedProblem]:
        otherwise: StopReason = "cancelled" if cancelled else "time_limit"
        pairs = zip(self.results(), self.searches, strict=True)
        return [FinishedProblem(result, self._stop_reason(search) or otherwise) for result, search in pairs]

    def finishing_seconds(self) -> float:
        return super().finishing_seconds() + max(search.step_seconds for search in self.searches)

    def snapshot(self) -> Checkpoint:
        return to_checkpoint(ColoringBatchState([search.state for search in self.searches]))

    def restore(self, saved: Checkpoint) -> None:
        for search, state in zip(
            self.searches, from_checkpoint(ColoringBatchState, saved).searches, strict=True
        ):
            search.restore(state)

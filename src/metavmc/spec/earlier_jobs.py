"""What a request takes from earlier jobs, and the checks that it lines up with the request's problems."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Protocol

from metavmc.errors import InvalidInputError, NotFoundError
from metavmc.spec.ensembles import count_of
from metavmc.spec.fit import FitCheck, Outline
from metavmc.spec.jobs import FineTune, JobSpec, Sample
from metavmc.spec.problems import Label
from metavmc.spec.results import FineTuneResult, ProblemResult
from metavmc.spec.solutions import EarlierSolution, GivenSolution, has_arbitrary_order
from metavmc.spec.starts import is_reordering

RECENT_JOBS = 20


class EarlierJobs(Protocol):
    def load_result(self, job_id: str) -> FineTuneResult:
        """Of a fine-tuning job that has ended. Raises NotFoundError."""

    def recent_results(self, n: int) -> Iterable[FineTuneResult]:
        """Of the last `RECENT_JOBS` fine-tuning jobs that solved a stored problem of `n` variables."""


def _given(spec: JobSpec) -> tuple[str, list[GivenSolution]]:
    if isinstance(spec, Sample) and isinstance(spec.initial_states, list):
        return "initial_states", spec.initial_states
    return "initial_solutions", (spec.initial_solutions or []) if isinstance(spec, FineTune) else []


def with_earlier_solutions(spec: JobSpec, jobs: EarlierJobs) -> JobSpec:
    """The spec with a copy of each solution that it names by its job."""
    (field, given), load = _given(spec), cache(jobs.load_result)
    copied = [
        _copied(solution, load, f"{field}.{place}") if isinstance(solution, EarlierSolution) else solution
        for place, solution in enumerate(given)
    ]
    return spec.model_copy(update={field: copied}) if given else spec


def _copied(named: EarlierSolution, load: Callable[[str], FineTuneResult], field: str) -> EarlierSolution:
    try:
        problems = load(named.job_id).problems
    except NotFoundError as error:
        if named.assignment:  # A repeat of a recorded request.
            return named
        raise InvalidInputError(f"{field}.job_id: {error}") from None
    if named.index >= len(problems) or not (assignment := problems[named.index].assignment):
        raise InvalidInputError(f"{field}.index: that job has no solution to a problem {named.index}")
    if len(by_text := {str(label): value for label, value in assignment.items()}) < len(assignment):
        raise InvalidInputError(f"{field}: two of that problem's labels read the same as text; give a list")
    if named.assignment not in (None, by_text):
        raise InvalidInputError(
            f"{field}.assignment: this is not that job's solution; give only one of the two"
        )
    return named.model_copy(update={"assignment": by_text})


def check_order(spec: JobSpec, fit: FitCheck, jobs: EarlierJobs) -> None:
    """Refuse what goes by position, where it is known to be for the same variables in another order."""
    if not isinstance(spec, FineTune | Sample):
        return
    field, given = _given(spec)
    if lists := [solution for solution in given if isinstance(solution, list)]:
        outlines = fit.problem_outlines(spec)
        for n in sorted(set(map(len, lists))):
            alike = [outline for outline in outlines if outline.labels and len(outline.labels) == n]
            _check_lists(field, lists, alike, jobs)
    if isinstance(spec, FineTune):
        _check_tuned_states(spec, fit, jobs)


def _check_lists(field: str, lists: list[list[int]], outlines: Sequence[Outline], jobs: EarlierJobs) -> None:
    advice = 'give it by label, as a result\'s `assignment` is, or as {"job_id": ..., "index": ...}'
    orders: dict[frozenset[Label], Outline] = {}
    for outline in outlines:
        first = orders.setdefault(frozenset(outline.labels or ()), outline)
        if first.labels != outline.labels:
            raise InvalidInputError(
                f"{field}: {first.field} and {outline.field} have the same variables in different orders, "
                f"so a list cannot fit both; {advice}"
            )
    if not (arbitrary := {names: each for names, each in orders.items() if has_arbitrary_order(each.labels)}):
        return
    # A list does not say where it comes from, but it is usually the answer of a recent job.
    wanted, confirmed = set(map(tuple, lists)), set()
    suspect: dict[tuple[str, tuple[int, ...]], str | None] = {}
    for result in jobs.recent_results(len(next(iter(arbitrary)))):
        for problem in result.problems:
            if own := arbitrary.get(frozenset(problem.labels or ())):
                for solution in wanted.intersection(_solutions(problem)):
                    if problem.labels == own.labels:
                        confirmed.add((own.field, solution))
                    else:
                        suspect[own.field, solution] = result.job_id
    for key, job_id in suspect.items():
        if key not in confirmed:
            raise InvalidInputError(
                f"{field}: this list is an answer of the job {job_id}, whose problem has the variables of "
                f"{key[0]} in another order; {advice}"
            )


def _solutions(problem: ProblemResult) -> Iterator[tuple[int, ...]]:
    for found in (problem, *(problem.solutions or ())):
        if found.solution is not None:
            yield tuple(found.solution.tolist())


def _check_tuned_states(spec: FineTune, fit: FitCheck, jobs: EarlierJobs) -> None:
    if not (state := spec.quantum.state):
        return
    load, first = cache(jobs.load_result), state.index
    for place, entry in enumerate(spec.problems):
        for outline in fit.outlines(entry, f"problems.{place}"):
            if outline.type != "pauli" or not outline.labels:
                continue
            try:
                earlier = load(state.job_id).problems[first : first + count_of(entry)]
            except NotFoundError:  # It may still end before this job begins.
                return
            if any(is_reordering(problem.labels, outline.labels) for problem in earlier):
                raise InvalidInputError(
                    f"quantum.state: that network has the sites of {outline.field} in another order; "
                    "list the labels in the same order"
                )
        first += count_of(entry)

"""Turn a request into the spec that is recorded, or refuse it before any work is queued."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol, TypeVar

from metavmc.errors import InvalidInputError, NotFoundError, TooLargeError
from metavmc.spec.base import Request
from metavmc.spec.earlier_jobs import EarlierJobs, check_order, with_earlier_solutions
from metavmc.spec.ensembles import ProblemRef
from metavmc.spec.fit import FitCheck
from metavmc.spec.jobs import FineTune, JobSpec, MetaTrain
from metavmc.spec.limits import limits
from metavmc.spec.neural_fit import has_map
from metavmc.spec.problems import Problem, Source
from metavmc.spec.starts import BUILTIN, NOT_STORED, Initialization

MAX_NESTING = 12

Node = TypeVar("Node")


class Catalogue(EarlierJobs, Protocol):
    """The stored problems, starts and results. Lookups raise NotFoundError."""

    def add_inline(self, problem: Problem) -> str:
        """Store a job's own problem, without its `source`, and give its id."""

    def load_problem(self, problem_id: str) -> Problem: ...

    def find_source(self, problem_id: str) -> Source | None:
        """Of the submitter's latest upload of a stored problem."""

    def find_initialization(self, ref: str) -> Initialization:
        """Look a start up by its id, `name` or `name@version`."""


@dataclass(frozen=True)
class Admitted:
    spec: JobSpec
    problem_ids: set[str]
    initialization_ids: set[str]


def admit(request: JobSpec, catalogue: Catalogue) -> Admitted:
    """Store the inline problems, name every problem and start by id, and check that they fit together.

    Files with the same content share an id, so each reference also records its file's name and reading.
    """
    problem_ids: set[str] = set()
    initialization_ids: set[str] = set()
    fit = FitCheck(catalogue.load_problem, catalogue.find_initialization)
    find_source = cache(catalogue.find_source)

    def by_id(field: str, value: object) -> object:
        if isinstance(value, Problem):
            limits().check_size(value.n, len(value.pairs))
            fit.stored_outline(problem_id := catalogue.add_inline(value), value)
            value = ProblemRef(id=problem_id, source=value.source)
        if isinstance(value, ProblemRef):
            fit.stored_outline(value.id)
            problem_ids.add(value.id)
            if value.source == "auto":
                value = ProblemRef(id=value.id, source=find_source(value.id))
        elif field == "initialization" and isinstance(value, str) and value not in NOT_STORED:
            value = catalogue.find_initialization(value).id
            initialization_ids.add(value)
        return value

    if isinstance(request, FineTune) and isinstance(request.update, str) and request.initialization == "auto":
        request = request.model_copy(update={"initialization": _latest(request.update, catalogue)})
    spec = with_earlier_solutions(_rewrite(request, by_id), catalogue)
    if isinstance(spec, MetaTrain) and "conditioned" not in request.model_fields_set:
        conditioned = not spec.sampler or has_map(spec.sampler, fit.outlines(spec.ensemble, "ensemble"))
        if initialization_ids:
            conditioned = catalogue.find_initialization(spec.initialization).conditioned
        spec = spec.model_copy(update={"conditioned": conditioned})
    fit.check(spec)
    if isinstance(spec, MetaTrain) and spec.search == "auto":
        is_classical = not spec.sampler and next(fit.outlines(spec.ensemble, "ensemble")).type != "pauli"
        spec = spec.model_copy(update={"search": spec.conditioned and is_classical})
    check_order(spec, fit, catalogue)
    return Admitted(spec, problem_ids, initialization_ids)


def _latest(name: str, catalogue: Catalogue) -> str:
    try:
        return catalogue.find_initialization(name).id
    except NotFoundError:
        return BUILTIN


def _rewrite(node: Node, change: Callable[[str, object], Any], path: tuple[str, ...] = ()) -> Node:
    """Apply `change` to every field at any depth. Errors name the field."""
    if len(path) > (most := min(MAX_NESTING, limits().max_nesting)):
        raise TooLargeError(f"{'.'.join(path)}: ensembles are nested more than {most} fields deep")
    try:
        changed = change(path[-1] if path else "", node)
    except (NotFoundError, TooLargeError) as error:
        kind = TooLargeError if isinstance(error, TooLargeError) else InvalidInputError
        raise kind(f"{'.'.join(path)}: {error}") from None
    if isinstance(changed, Request):
        parts = {
            name: value for name, value in vars(changed).items() if isinstance(value, (str, list, Request))
        }
        changed = changed.model_copy(
            update={name: _rewrite(value, change, (*path, name)) for name, value in parts.items()}
        )
    elif isinstance(changed, list) and changed and isinstance(changed[0], Request):
        changed = [_rewrite(item, change, (*path, str(index))) for index, item in enumerate(changed)]
    result: Node = changed
    return result

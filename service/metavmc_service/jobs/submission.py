"""How requests become queued jobs."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress

from pydantic import BaseModel
from sqlalchemy import Connection
from sqlalchemy.exc import IntegrityError

from metavmc.errors import BusyError, ConflictError, InvalidInputError, MetaVMCError, NotFoundError
from metavmc.spec.admission import admit
from metavmc.spec.earlier_jobs import RECENT_JOBS
from metavmc.spec.ensembles import Draw, Draws, ProblemRef
from metavmc.spec.fit import FitCheck
from metavmc.spec.jobs import FineTune, JobSpec
from metavmc.spec.problems import Problem, Source, pack_problem, problem_id, unpack_problem
from metavmc.spec.records import Job
from metavmc.spec.results import FineTuneResult
from metavmc.spec.starts import Initialization
from metavmc_service.db import initializations, jobs, outputs, problems, statistics
from metavmc_service.db.database import Database
from metavmc_service.output_names import BEST, RESULT

FULL_QUEUE_PAUSE_SECONDS = 5
MOST_SEARCHED_BYTES = 32 * 2**20
"""A larger result of another job could use up the memory that reading a request may take."""


class HeavyError(MetaVMCError):
    """The work is more than the API's own process should do."""


class Catalogue:
    """Holds new problems back, so that a refused request stores nothing and admission holds no lock."""

    def __init__(self, database: Database, most_terms: int | None = None, user: str | None = None) -> None:
        self.database, self.user = database, user
        self._terms_left = most_terms
        self._new: dict[str, problems.Packed] = {}

    def add_inline(self, problem: Problem) -> str:
        packed = problems.Packed.of(problem)
        self._new[packed.id] = packed
        return packed.id

    def load_problem(self, problem_id: str) -> Problem:
        if problem_id in self._new:
            return unpack_problem(self._new[problem_id].content)
        with self.database.read() as connection:
            if self._terms_left is not None:
                info = problems.info(connection, problem_id)
                self._spend(10 * info.n + info.terms)  # Each label becomes a Python object.
            return problems.load(connection, problem_id)

    def load_result(self, job_id: str) -> FineTuneResult:
        with self.database.read() as connection:
            if (size := jobs.result_size(connection, job_id)) is not None:
                self._spend(size)
                if content := outputs.get(connection, job_id, RESULT, BEST):
                    return FineTuneResult.model_validate_json(content)
        raise NotFoundError(f"no fine_tune job that has ended with a result has the id {job_id!r}")

    def recent_results(self, n: int) -> Iterator[FineTuneResult]:
        with self.database.read() as connection:
            sizes = jobs.recent_result_sizes(connection, n, RECENT_JOBS)
        for job_id, size in sizes.items():
            if size <= MOST_SEARCHED_BYTES:
                with suppress(NotFoundError):  # It has just been deleted or resumed.
                    yield self.load_result(job_id)

    def _spend(self, terms: int) -> None:
        if self._terms_left is not None:
            self._terms_left -= terms
            if self._terms_left < 0:
                raise HeavyError

    def find_source(self, problem_id: str) -> Source | None:
        with suppress(NotFoundError), self.database.read() as connection:  # The job itself may bring it.
            return problems.info(connection, problem_id, self.user).source
        return None

    def find_initialization(self, ref: str) -> Initialization:
        with self.database.read() as connection:
            return initializations.find(connection, ref)

    def store(self, connection: Connection) -> None:
        for id in sorted(self._new):  # In one order, so that two submissions cannot deadlock.
            problems.add(connection, self._new[id])


def submit(catalogue: Catalogue, request: JobSpec, key: str | None, most_queued: int) -> Job:
    """Queue a job, unless this caller has done so with this idempotency key."""
    database, submitted_by = catalogue.database, catalogue.user
    own_key = request_hash = None
    if key is not None:
        own_key = f"{submitted_by or ''}/{key}"  # Two people may well both choose `run-1`.
        request_hash = hashlib.sha256(json.dumps(_as_sent(request)).encode()).hexdigest()
        if earlier := _earlier(database, own_key, request_hash):
            return earlier
    admitted = admit(request, catalogue)
    try:
        with database.write() as connection:
            if statistics.queue_is_full(connection, most_queued):
                raise BusyError(
                    f"the queue holds its limit of {most_queued:,} jobs (METAVMC_MAX_QUEUED_JOBS)",
                    FULL_QUEUE_PAUSE_SECONDS,
                )
            catalogue.store(connection)
            columns = {"idempotency_key": own_key, "request_hash": request_hash, "submitted_by": submitted_by}
            job = jobs.add(connection, admitted, **columns)
    except IntegrityError:
        raise ConflictError(
            "a problem or an initialization that the job names has just been deleted"
        ) from None
    # With no job, another request with this key came first.
    return job or submit(catalogue, request, key, most_queued)


def draw(catalogue: Catalogue, request: Draw, most_terms: int | None) -> Problem:
    """The problem that a job would draw, if a job with it would be admitted. Nothing is stored."""
    if request.seed is None:
        raise InvalidInputError("seed: give one, so that a job with the same draw gets the same problem")
    try:
        admit(FineTune(problems=[Draws(**dict(request))]), catalogue)
    except InvalidInputError as error:
        raise error.__class__(str(error).removeprefix("problems.0.")) from None
    outlines = FitCheck(catalogue.load_problem, catalogue.find_initialization).outlines(request, "")
    if most_terms is not None and sum(each.sizes[1] + each.terms for each in outlines) > most_terms:
        raise HeavyError
    from metavmc.engine.problems.resolver import Resolver  # SciPy would slow every start of the API.

    return Resolver(catalogue.load_problem).one(request)


def _earlier(database: Database, idempotency_key: str, request_hash: str) -> Job | None:
    with database.read() as connection:
        if (earlier := jobs.by_key(connection, idempotency_key)) is None:
            return None
        if earlier.request_hash != request_hash:
            raise InvalidInputError(
                f"Idempotency-Key: the job {earlier.id} came from a different request with this key"
            )
        return jobs.get(connection, earlier.id)


def _as_sent(node: object) -> object:
    """What a request says, whatever its spelling, and without the seeds that were drawn for it."""
    if isinstance(node, Problem):
        return problem_id(pack_problem(node))
    if isinstance(node, ProblemRef) and node.source == "auto":
        return {"id": node.id}  # Keys that were stored before references had a source must still match.
    if isinstance(node, BaseModel):
        return {
            name: _as_sent(value) for name, value in node if name != "seed" or name in node.model_fields_set
        }
    if isinstance(node, dict):
        return {name: _as_sent(value) for name, value in node.items()}
    return [_as_sent(item) for item in node] if isinstance(node, list | tuple) else node

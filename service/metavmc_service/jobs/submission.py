"""How requests become queued jobs."""

import hashlib
import json
from collections.abc import Sequence

from pydantic import BaseModel
from sqlalchemy import Connection
from sqlalchemy.exc import IntegrityError

from metavmc.errors import ConflictError, InvalidInputError
from metavmc.spec.admission import admit
from metavmc.spec.ensembles import Draw, Draws
from metavmc.spec.jobs import FineTune, JobSpec
from metavmc.spec.problems import Problem, pack_problem, problem_id, unpack_problem
from metavmc.spec.records import Job
from metavmc.spec.starts import Initialization
from metavmc_service.backend import Backend
from metavmc_service.db import initializations, jobs, leases, problems
from metavmc_service.db.database import Database


class _Catalogue:
    """Holds new problems back, so that a refused request stores nothing and admission holds no lock."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._new: dict[str, problems.Packed] = {}

    def add_problem(self, problem: Problem) -> str:
        packed = problems.Packed.of(problem)
        self._new[packed.id] = packed
        return packed.id

    def load_problem(self, problem_id: str) -> Problem:
        if problem_id in self._new:
            return unpack_problem(self._new[problem_id].content)
        with self._database.read() as connection:
            return problems.load(connection, problem_id)

    def find_initialization(self, ref: str) -> Initialization:
        with self._database.read() as connection:
            return initializations.find(connection, ref)

    def store(self, connection: Connection) -> None:
        for id in sorted(self._new):  # In one order, so that two submissions cannot deadlock.
            problems.add(connection, self._new[id])


def submit(backend: Backend, request: JobSpec, idempotency_key: str | None = None) -> Job:
    request_hash = None
    if idempotency_key is not None:
        request_hash = hashlib.sha256(json.dumps(_as_sent(request)).encode()).hexdigest()
        if earlier := _earlier(backend.database, idempotency_key, request_hash):
            return earlier
    catalogue = _Catalogue(backend.database)
    admitted = admit(request, catalogue)
    try:
        with backend.database.write() as connection:
            catalogue.store(connection)
            job = jobs.add(connection, admitted, idempotency_key=idempotency_key, request_hash=request_hash)
    except IntegrityError:
        raise ConflictError(
            "a problem or an initialization that the job names has just been deleted"
        ) from None
    if job is None:  # Another request with this key came first.
        return submit(backend, request, idempotency_key)
    backend.broker.wake(request.device)
    return job


def submit_children(
    backend: Backend, lease: leases.Lease, priority: int, batch: str, requests: Sequence[JobSpec]
) -> None:
    """Queue a running job's children at its own priority, unless it is being cancelled."""
    catalogue = _Catalogue(backend.database)
    admitted = [admit(request, catalogue) for request in requests]
    with backend.database.write() as connection:
        if leases.renew(connection, lease) or jobs.children(connection, lease.job_id, batch):
            return
        catalogue.store(connection)
        for child in admitted:
            jobs.add(connection, child, parent_id=lease.job_id, batch=batch, priority=priority)
    for request in requests:
        backend.broker.wake(request.device)


def draw(database: Database, request: Draw) -> Problem:
    """The problem that a job would draw, if a job with it would be admitted. Nothing is stored."""
    from metavmc.engine.problems.resolver import Resolver  # SciPy would slow every start of the API.

    if request.seed is None:
        raise InvalidInputError("seed: give one, so that a job with the same draw gets the same problem")
    catalogue = _Catalogue(database)
    try:
        admit(FineTune(problems=[Draws(**dict(request))]), catalogue)
    except InvalidInputError as error:
        raise error.__class__(str(error).removeprefix("problems.0.")) from None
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
    if isinstance(node, BaseModel):
        return {
            name: _as_sent(value) for name, value in node if name != "seed" or name in node.model_fields_set
        }
    if isinstance(node, dict):
        return {name: _as_sent(value) for name, value in node.items()}
    return [_as_sent(item) for item in node] if isinstance(node, list | tuple) else node

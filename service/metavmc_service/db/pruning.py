"""Deleting what is old and no longer in use."""

import json
from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, Select, delete, exists, select

from metavmc.spec.records import FINISHED
from metavmc_service.db.tables import (
    RESUMABLE,
    UNFINISHED,
    initialization_problems,
    job_problems,
    jobs,
    outputs,
    problems,
)
from metavmc_service.output_names import WEIGHTS


def old_jobs(connection: Connection, before: float) -> Sequence[str]:
    """The users' own jobs that ended before this time, and that no job which stays may still need."""
    ids = connection.scalars(_ended(before).order_by(jobs.c.seq)).all()
    needed = _needed(connection, before)
    return [id for id in ids if id not in needed]


def remove_jobs(connection: Connection, ids: Sequence[str], before: float) -> int:
    """Their children and outputs go with them. A job that has been resumed or named meanwhile stays."""
    unneeded = set(ids) - _needed(connection, before)
    locked = connection.scalars(_ended(before).where(jobs.c.id.in_(unneeded)).with_for_update()).all()
    connection.execute(delete(jobs).where(jobs.c.id.in_(locked)))
    return len(locked)


def unused_problems(connection: Connection, before: float) -> Sequence[str]:
    return connection.scalars(_unused(before)).all()


def remove_problems(connection: Connection, ids: Sequence[str], before: float) -> int:
    among = problems.c.id.in_(ids)
    # Locked first, so that the next statement sees every job that named them in the meantime.
    connection.execute(select(problems.c.id).where(among).order_by(problems.c.id).with_for_update())
    unused = connection.scalars(_unused(before).where(among)).all()
    connection.execute(delete(problems).where(problems.c.id.in_(unused)))
    return len(unused)


def _ended(before: float) -> Select[str]:
    return select(jobs.c.id).where(
        jobs.c.finished_at < before, jobs.c.status.in_(FINISHED), jobs.c.parent_id.is_(None)
    )


def _needed(connection: Connection, before: float) -> set[str]:
    """The jobs whose wavefunctions a live or resumable job reads, and the parents of both kinds."""
    live = jobs.c.status.in_(UNFINISHED) | (jobs.c.status.in_(RESUMABLE) & (jobs.c.finished_at >= before))
    needed = set(_states_read(connection, live))
    parents = select(jobs.c.parent_id).where(jobs.c.parent_id.is_not(None)).distinct()
    needed |= set(connection.scalars(parents.where(live)))
    while older := set(connection.scalars(parents.where(jobs.c.id.in_(needed)))) - needed:
        needed |= older
    return needed


def reader_of(connection: Connection, id: str) -> str | None:
    """Another job that may still run, and reads a wavefunction of this job or of one of its children."""
    family = select(jobs.c.id).where((jobs.c.id == id) | (jobs.c.parent_id == id))
    weights = select(outputs.c.job_id).where(outputs.c.job_id.in_(family), outputs.c.name == WEIGHTS)
    if not (owners := connection.scalars(weights).all()):  # That spares most deletions a search of the queue.
        return None
    readers = _states_read(connection, jobs.c.status.in_(UNFINISHED + RESUMABLE) & jobs.c.id.not_in(family))
    return next((readers[owner] for owner in owners if owner in readers), None)


def _states_read(connection: Connection, among: ColumnElement[bool]) -> dict[str, str]:
    """For each job whose wavefunction these jobs name, one that does. They load it anew on every turn."""
    readers = {}
    for row in connection.execute(
        select(*jobs.c["id", "parent_id", "spec"]).where(among, jobs.c.spec.contains('"job_id"'))
    ):
        spec = json.loads(row.spec)
        if state := spec.get("state") or (spec.get("quantum") or {}).get("state"):
            readers[state["job_id"]] = row.parent_id or row.id
    return readers


def _unused(before: float) -> Select[str]:
    uses = (
        exists().where(table.c.problem_id == problems.c.id)
        for table in (job_problems, initialization_problems)
    )
    return select(problems.c.id).where(problems.c.created_at < before, *(~use for use in uses))

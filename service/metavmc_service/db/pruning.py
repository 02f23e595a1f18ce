"""Deleting what is old and no longer in use."""

import json
from collections.abc import Sequence

from sqlalchemy import Connection, Select, delete, exists, select

from metavmc.spec.records import FINISHED
from metavmc_service.db.tables import initialization_problems, job_problems, jobs, problems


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
    """The jobs whose wavefunctions a live or resumable job samples, and the parents of both kinds."""
    live = jobs.c.status.in_(("queued", "running")) | (
        jobs.c.status.in_(("failed", "cancelled")) & (jobs.c.finished_at >= before)
    )
    specs = select(jobs.c.spec).where(live, jobs.c.kind == "sample", jobs.c.spec.contains('"job_id"'))
    needed = {state["job_id"] for spec in connection.scalars(specs) if (state := json.loads(spec)["state"])}
    parents = select(jobs.c.parent_id).where(jobs.c.parent_id.is_not(None)).distinct()
    needed |= set(connection.scalars(parents.where(live)))
    while older := set(connection.scalars(parents.where(jobs.c.id.in_(needed)))) - needed:
        needed |= older
    return needed


def _unused(before: float) -> Select[str]:
    uses = (
        exists().where(table.c.problem_id == problems.c.id)
        for table in (job_problems, initialization_problems)
    )
    return select(problems.c.id).where(problems.c.created_at < before, *(~use for use in uses))

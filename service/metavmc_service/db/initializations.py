"""Stored starts: immutable, numbered versions under a name."""

import json
import re
import uuid
from collections.abc import Iterator
from typing import Any

import safetensors.numpy
from sqlalchemy import ColumnElement, Connection, Row, delete, func, insert, literal, select

from metavmc.errors import ConflictError, NotFoundError
from metavmc.spec.base import FORMAT_VERSION
from metavmc.spec.records import Page
from metavmc.spec.starts import BUILTIN, Initialization, Start, StartInfo
from metavmc_service.db.database import Window, newest_first, upsert, without_content
from metavmc_service.db.tables import (
    initialization_names,
    initialization_problems,
    initializations,
    job_initializations,
    jobs,
    problems,
)

_NEWEST_FIRST = without_content(initializations).order_by(initializations.c.seq.desc())


def add(connection: Connection, start: Start, job_id: str | None = None) -> Initialization:
    """Store the next version under the start's name."""
    id = uuid.uuid4().hex
    row = {
        "id": id,
        "name": start.name,
        "version": _advance_version(connection, start.name, by=1),
        "job_id": job_id,
        "info": start.info.model_dump_json(),
        "content": _packed_weights(start),
    }
    connection.execute(insert(initializations), row)
    # An imported start may name problems that only its first home has.
    for problem_id in set(_problem_ids(start.info.ensemble)):
        stored = select(literal(id), problems.c.id).where(problems.c.id == problem_id)
        connection.execute(
            insert(initialization_problems).from_select(initialization_problems.c.keys(), stored)
        )
    return find(connection, id)


def add_if_changed(connection: Connection, start: Start) -> None:
    # Advancing by nothing locks the name, so processes that start together add one version between them.
    known = _advance_version(connection, start.name, by=0)
    if not known or weights(connection, find(connection, start.name).id) != _packed_weights(start):
        add(connection, start)


def find(connection: Connection, ref: str) -> Initialization:
    """Look a start up by its id, `name` or `name@version`."""
    columns = initializations.c
    ways: list[ColumnElement[bool]]
    if numbered := re.fullmatch(r"(.+)@([0-9]{1,9})", ref):
        ways = [(columns.name == numbered[1]) & (columns.version == int(numbered[2]))]
    else:
        ways = [columns.id == ref, columns.name == ref]
    for way in ways:
        if row := connection.execute(_NEWEST_FIRST.where(way).limit(1)).first():
            return _record(row)
    raise _missing(ref)


def weights(connection: Connection, id: str) -> bytes:
    """A safetensors file."""
    content: bytes | None = connection.scalar(
        select(initializations.c.content).where(initializations.c.id == id)
    )
    if content is None:
        raise _missing(id)
    return content


def load(connection: Connection, ref: str) -> Start:
    found = find(connection, ref)
    info = StartInfo.model_validate(dict(found))
    return Start(found.name, info, safetensors.numpy.load(weights(connection, found.id)))


def every(connection: Connection) -> list[Initialization]:
    return [_record(row) for row in connection.execute(_NEWEST_FIRST)]


def made_by(connection: Connection, job_id: str) -> str | None:
    query = select(initializations.c.id).where(initializations.c.job_id == job_id)
    id: str | None = connection.scalar(query.order_by(initializations.c.seq.desc()))
    return id


def page(connection: Connection, window: Window, name: str | None) -> Page[Initialization]:
    query = without_content(initializations)
    if name is not None:
        query = query.where(initializations.c.name == name)
    return newest_first(connection, query, window, _record)


def mark_used(connection: Connection, id: str, job_id: str) -> None:
    statement = upsert(connection, job_initializations).on_conflict_do_nothing()
    connection.execute(statement, {"job_id": job_id, "initialization_id": id})


def remove(connection: Connection, ref: str) -> None:
    found = find(connection, ref)
    if found.name == BUILTIN:
        raise ConflictError("the builtin start ships with metavmc and cannot be deleted")
    this = initializations.c.id == found.id
    connection.execute(select(initializations.c.id).where(this).with_for_update())
    named = func.coalesce(jobs.c.parent_id, jobs.c.id)  # A child goes only with its parent.
    users = select(named).select_from(jobs).join(job_initializations)
    users = users.where(job_initializations.c.initialization_id == found.id, jobs.c.status != "succeeded")
    if user := connection.scalar(users.limit(1)):
        raise ConflictError(
            f"the initialization is in use by the job {user}, which has not ended or can be resumed; "
            "delete that job first"
        )
    connection.execute(delete(initializations).where(this))


def _advance_version(connection: Connection, name: str, by: int) -> int:
    last = initialization_names.c.last_version
    statement = upsert(connection, initialization_names).values(name=name, last_version=by)
    statement = statement.on_conflict_do_update(index_elements=["name"], set_={"last_version": last + by})
    version: int = connection.execute(statement.returning(last)).scalar_one()
    return version


def _packed_weights(start: Start) -> bytes:
    return safetensors.numpy.save(start.weights, {"format_version": str(FORMAT_VERSION)})


def _problem_ids(node: object) -> Iterator[str]:
    if isinstance(node, dict):
        if isinstance(id := node.get("id"), str) and id.isalnum():
            yield id
        node = list(node.values())
    if isinstance(node, list):
        for item in node:
            yield from _problem_ids(item)


def _missing(ref: str) -> NotFoundError:
    return NotFoundError(f"no initialization has the id or name {ref!r}")


def _record(row: Row[Any]) -> Initialization:
    return Initialization.model_validate(json.loads(row.info) | row._asdict())

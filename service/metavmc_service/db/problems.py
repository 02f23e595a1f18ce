"""Stored problems. The id is a hash of the content; a file's name and reading belong to its uploader."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Self

from sqlalchemy import Connection, Row, Select, delete, select

from metavmc.errors import ConflictError, NotFoundError
from metavmc.spec.problems import Problem, Source, pack_problem, problem_id, unpack_problem
from metavmc.spec.records import Page, ProblemInfo
from metavmc_service.db.database import Item, Window, newest_first, upsert, without_content
from metavmc_service.db.tables import initialization_problems, job_problems, problems, uploads

_NO_TOKEN = ""


@dataclass(frozen=True)
class Packed:
    """A problem's row. Packing takes time, so it is done before a transaction begins."""

    id: str
    type: str
    n: int
    terms: int
    sense: str
    content: bytes

    @classmethod
    def of(cls, problem: Problem) -> Self:
        content = pack_problem(problem)
        sense = "max" if problem.maximise else "min"
        return cls(problem_id(content), problem.type, problem.n, len(problem.pairs), sense, content)


def add(connection: Connection, packed: Packed) -> None:
    this = problems.c.id == packed.id
    # The lock keeps the problem from being deleted before this transaction has named it.
    if (
        connection.scalar(select(problems.c.id).where(this).with_for_update(read=True, key_share=True))
        is None
    ):
        connection.execute(upsert(connection, problems).on_conflict_do_nothing(), asdict(packed))


def add_upload(connection: Connection, id: str, user: str | None, source: Source | None) -> None:
    latest = {"source": source.model_dump_json() if source else None}
    statement = upsert(connection, uploads).values(problem_id=id, uploaded_by=user or _NO_TOKEN, **latest)
    connection.execute(statement.on_conflict_do_update(index_elements=uploads.primary_key, set_=latest))


def info(connection: Connection, id: str, user: str | None = None) -> ProblemInfo:
    return _info(_found(connection.execute(_seen_by(user).where(problems.c.id == id)).first(), id))


def load_packed(connection: Connection, id: str) -> bytes:
    content: bytes | None = connection.scalar(select(problems.c.content).where(problems.c.id == id))
    return _found(content, id)


def load(connection: Connection, id: str, source: Source | None = None) -> Problem:
    return unpack_problem(load_packed(connection, id), source)


def page(connection: Connection, window: Window, user: str | None) -> Page[ProblemInfo]:
    return newest_first(connection, _seen_by(user), window, _info)


def remove(connection: Connection, id: str) -> None:
    _found(connection.execute(select(problems.c.id).where(problems.c.id == id).with_for_update()).first(), id)
    for kind, uses in (("job", job_problems), ("initialization", initialization_problems)):
        if user := connection.scalar(select(uses.c[f"{kind}_id"]).where(uses.c.problem_id == id).limit(1)):
            raise ConflictError(f"the problem is in use by the {kind} {user}; delete that first")
    connection.execute(delete(problems).where(problems.c.id == id))


def _found(row: Item | None, id: str) -> Item:
    if row is None:
        raise NotFoundError(f"no problem has the id {id!r}")
    return row


def _seen_by(user: str | None) -> Select[Any]:
    """The problems, each with the source of the user's own upload, or else of one made without a token."""
    by = uploads.c.uploaded_by
    visible = select(uploads.c.source).where(
        uploads.c.problem_id == problems.c.id, by.in_([user or _NO_TOKEN, _NO_TOKEN])
    )
    source = visible.order_by(by == _NO_TOKEN).limit(1).scalar_subquery()
    return without_content(problems).add_columns(source.label("source"))


def _info(row: Row[Any]) -> ProblemInfo:
    return ProblemInfo.model_validate(row._asdict() | {"source": json.loads(row.source or "null")})

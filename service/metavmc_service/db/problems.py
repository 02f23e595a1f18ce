"""Stored problems. The id is a hash of the content."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from sqlalchemy import Connection, Row, delete, select, update

from metavmc.errors import ConflictError, NotFoundError
from metavmc.spec.problems import Problem, Source, pack_problem, problem_id, unpack_problem
from metavmc.spec.records import Page, ProblemInfo
from metavmc_service.db.database import Item, Window, newest_first, upsert, without_content
from metavmc_service.db.tables import initialization_problems, job_problems, problems


@dataclass(frozen=True)
class Packed:
    """A problem's row. Packing takes time, so it is done before a transaction begins."""

    id: str
    type: str
    n: int
    terms: int
    sense: str
    source: str | None
    content: bytes

    @classmethod
    def of(cls, problem: Problem) -> Self:
        content = pack_problem(problem)
        sense = "max" if problem.maximise else "min"
        source = problem.source.model_dump_json() if problem.source else None
        return cls(problem_id(content), problem.type, problem.n, len(problem.pairs), sense, source, content)


def add(connection: Connection, packed: Packed) -> None:
    this = problems.c.id == packed.id
    # The lock keeps the problem from being deleted before this transaction has named it.
    if (
        connection.scalar(select(problems.c.id).where(this).with_for_update(read=True, key_share=True))
        is None
    ):
        connection.execute(upsert(connection, problems).on_conflict_do_nothing(), asdict(packed))
    elif packed.source:
        changed = problems.c.source.is_distinct_from(packed.source)
        connection.execute(update(problems).where(this, changed).values(source=packed.source))


def info(connection: Connection, id: str) -> ProblemInfo:
    return _info(_found(connection.execute(without_content(problems).where(problems.c.id == id)).first(), id))


def load_packed(connection: Connection, id: str) -> tuple[bytes, Source | None]:
    query = select(problems.c.source, problems.c.content).where(problems.c.id == id)
    row = _found(connection.execute(query).first(), id)
    return row.content, _source(row)


def load(connection: Connection, id: str) -> Problem:
    return unpack_problem(*load_packed(connection, id))


def page(connection: Connection, window: Window) -> Page[ProblemInfo]:
    return newest_first(connection, without_content(problems), window, _info)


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


def _source(row: Any) -> Source | None:
    return Source.model_validate_json(row.source) if row.source else None


def _info(row: Row[Any]) -> ProblemInfo:
    return ProblemInfo.model_validate(row._asdict() | {"source": _source(row)})

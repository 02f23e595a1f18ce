"""What each kind of request body means, and how it is stored."""

import re
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import ProblemType
from metavmc.formats.files import read_problem
from metavmc.spec.base import Request, Text, parse
from metavmc.spec.ensembles import Draw, OneProblem, ProblemRef
from metavmc.spec.jobs import JOB_SPEC, Match, MatchRequest
from metavmc.spec.limits import Limits, limits, other_limits
from metavmc.spec.problems import PROBLEM, Sense
from metavmc.spec.records import Job, ProblemInfo
from metavmc.spec.starts import Initialization, import_start
from metavmc_service.db import initializations, problems
from metavmc_service.db.database import Database
from metavmc_service.jobs import submission
from metavmc_service.jobs.submission import HeavyError
from metavmc_service.settings import Settings

# Work up to these sizes takes about a tenth of a second.
LIGHT_BYTES = 2 * 2**20
LIGHT_JSON_BYTES = 384 * 2**10
LIGHT_JSON_OBJECTS = 2000
LIGHT_VARIABLES = 200_000
LIGHT_DRAWN_TERMS = 30_000
LIGHT_LOADED_TERMS = 5_000_000

SEND_AS_IT_IS = "send the file's own bytes, as curl --data-binary @FILE does"
MATCH_REQUEST = TypeAdapter(MatchRequest)
ONE_PROBLEM: TypeAdapter[OneProblem] = TypeAdapter(OneProblem)
_NEEDS_NO_LINES = re.compile(rb"(\xef\xbb\xbf)?\s*([{\[<]|graph\s*\[|$)")


class FileOptions(Request):
    filename: Text | None = None
    """Marks the body as a file. Its ending may tell the format."""
    format: Text | None = None
    sense: Sense | None = None
    type: ProblemType | None = None
    """What a graph, an edge list or a matrix stands for."""
    colors: int | None = None
    """Makes a graph a colouring problem."""
    index: int | None = None
    """Which problem to take from a file of several."""
    encoding: Text | None = None
    """The codec of a text that is not UTF-8, such as `cp1252`."""


class _LightLimits(Limits):
    """A small file can unpack to much, or announce millions of variables."""

    light_bytes: int

    @property
    def unpacked_bytes(self) -> int:
        return min(self.light_bytes, super().unpacked_bytes)

    def check_unpacked(self, size: int) -> None:
        if size > self.light_bytes:
            raise HeavyError
        super().check_unpacked(size)

    def check_size(self, variables: float = 0, terms: float = 0, problems: int = 0, field: str = "") -> None:
        super().check_size(variables, terms, problems, field)
        if variables > LIGHT_VARIABLES:
            raise HeavyError


def looks_light(body: bytes) -> bool:
    """JSON costs more than a table, above all where each of its values is wrong. So do GML and XML."""
    objects = body.count(b"{") + body.count(b"<") + body.count(b"[") * (b"graph" in body)
    return not objects or (objects <= LIGHT_JSON_OBJECTS and len(body) <= LIGHT_JSON_BYTES)


@dataclass(frozen=True)
class Reader:
    database: Database
    settings: Settings
    light: bool
    """Raise HeavyError, with nothing stored, rather than do much work."""

    def job(self, body: bytes, key: str | None, submitted_by: str | None, match: bool) -> Job:
        request = Match(**dict(parse(MATCH_REQUEST, body))) if match else parse(JOB_SPEC, body)
        return submission.submit(self._catalogue(submitted_by), request, key, self.settings.max_queued_jobs)

    def problem(
        self, body: bytes, content_type: str, options: dict[str, Any], user: str | None
    ) -> ProblemInfo:
        _check_line_ends(body, content_type)
        problem: OneProblem
        if "filename" in options or "format" in options:
            most = LIGHT_JSON_BYTES if body.startswith(b"\x1f\x8b") else LIGHT_BYTES  # gzip may hold JSON.
            with other_limits(_LightLimits(**dict(limits()), light_bytes=most) if self.light else limits()):
                problem = read_problem(body, **options)
        elif options:
            raise InvalidInputError("these query parameters describe a file, so they need filename or format")
        else:
            # Through the union, a large problem takes three times as long to parse.
            inline = b'"ensemble"' not in body and b'"id"' not in body
            problem = parse(PROBLEM, body) if inline else parse(ONE_PROBLEM, body)
        if isinstance(problem, Draw):
            problem = submission.draw(
                self._catalogue(user), problem, LIGHT_DRAWN_TERMS if self.light else None
            )
        if isinstance(problem, ProblemRef):
            with self.database.read() as connection:
                return problems.info(connection, problem.id, user)
        limits().check_size(problem.n, len(problem.pairs))
        packed = problems.Packed.of(problem)
        with self.database.write() as connection:
            problems.add(connection, packed)
            problems.add_upload(connection, packed.id, user, problem.source)
            return problems.info(connection, packed.id, user)

    def initialization(self, body: bytes, name: str | None) -> Initialization:
        start = import_start(body).renamed(name)
        with self.database.write() as connection:
            return initializations.add(connection, start)

    def _catalogue(self, user: str | None) -> submission.Catalogue:
        return submission.Catalogue(self.database, LIGHT_LOADED_TERMS if self.light else None, user)


def _check_line_ends(body: bytes, content_type: str) -> None:
    """`curl -d` strips line ends and NULs. The rest may even read: the edges 1,2 and 2,3 become 1,22,3."""
    as_form = content_type.startswith("application/x-www-form-urlencoded")
    if as_form and not re.search(rb"[\r\n\0]", body) and not _NEEDS_NO_LINES.match(body):
        raise InvalidInputError(f"the body has no line end, and curl -d strips them: {SEND_AS_IT_IS}")

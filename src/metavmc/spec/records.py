"""The service's resources as users read them."""

from datetime import datetime
from typing import Generic, Literal, TypeVar

from pydantic import ConfigDict, Field, JsonValue

from metavmc.spec.base import Reply
from metavmc.spec.ensembles import ProblemRef
from metavmc.spec.problems import Sense, Source

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
FINISHED: tuple[Status, ...] = ("succeeded", "failed", "cancelled")

Item = TypeVar("Item")


class Page(Reply, Generic[Item]):
    # Each `Page[X]` would otherwise look for docstrings in the source line that mentions it.
    model_config = ConfigDict(use_attribute_docstrings=False)

    items: list[Item]
    next: str | None = Field(None, description="The cursor of the following page.")


class ProblemInfo(Reply):
    id: str
    type: str
    n: int
    terms: int
    """Distinct pairs with a coefficient other than zero."""
    sense: Sense
    source: Source | None = None
    """Of the caller's latest upload of this problem."""
    created_at: datetime

    @property
    def ref(self) -> ProblemRef:
        """Names the problem in a job under this `source`, whatever is uploaded later."""
        return ProblemRef(id=self.id, source=self.source)


class Progress(Reply):
    stage: str
    fraction: float
    """Of the whole job, from 0 to 1."""
    step: int | None = None
    best: float | None = None
    """The best value so far, averaged over the problems in hand."""
    until: float | None = None
    """Where child jobs do the stage's work: the fraction that they will have brought the job to."""


class Metric(Reply):
    """One point of a job's curves. Its other fields are numbers, such as `mean`, `error` and `best`."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float]

    step: int
    """Rises through the whole job, so it names the row."""
    stage: str


class Job(Reply):
    id: str
    kind: str
    status: Status
    spec: dict[str, JsonValue]
    """The request with every default filled in, and problems and starts by id."""
    choices: dict[str, JsonValue] = {}
    """What `auto` chose."""
    progress: Progress | None = None
    error: str | None = None
    attempts: int
    """1, plus 1 for each lost worker."""
    parent_id: str | None = None
    submitted_by: str | None = None
    """The name of the token that submitted it."""
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None


class Worker(Reply):
    id: str
    host: str
    device: str
    """`cpu` or `cuda:K`."""
    device_name: str
    threads: int
    version: str
    status: Literal["idle", "busy"]
    job_id: str | None = None
    started_at: datetime
    seen_at: datetime


class Identity(Reply):
    """Who the service takes the caller for."""

    name: str | None = None
    """The token's name. Null if the service needs no token."""
    read_only: bool = False

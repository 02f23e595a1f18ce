"""What a running job may ask of its host, a worker or `metavmc.run`. This module loads no numerics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Protocol

from pydantic import JsonValue

from metavmc.spec.jobs import JobSpec
from metavmc.spec.problems import Problem
from metavmc.spec.records import Metric, Progress
from metavmc.spec.results import Result
from metavmc.spec.starts import Initialization, Start, Weights


class Yielded(Exception):
    """The job has saved what it needs, and goes back to the queue."""


@dataclass(frozen=True)
class Outcome:
    result: Result
    artifacts: dict[str, bytes] = field(default_factory=dict)
    start: Start | None = None
    """A start to store. The host then names it in `result.initialization`."""


class Context(Protocol):
    """`report`, `interruption` and `checkpoint_due` are called at every step, so they must not block."""

    @property
    def device(self) -> str:
        """The host's device: `auto`, `cpu` or `cuda:K`."""

    def report(self, progress: Progress, metrics: Sequence[Metric] = ()) -> None:
        """After a resume, the steps since the checkpoint are reported again."""

    def publish(self, result: Result) -> None:
        """Offer the best answer so far."""

    def interruption(self) -> Literal["cancel", "yield"] | None:
        """On `cancel` the job returns what it has; on `yield` it raises Yielded. Both checkpoint first.

        It is not taken back while the job runs.
        """

    def checkpoint_due(self) -> bool: ...

    def save_checkpoint(self, checkpoint: bytes) -> None: ...

    def load_checkpoint(self) -> bytes | None: ...

    def pinned(self, name: str, choose: Callable[[], JsonValue]) -> JsonValue:
        """The choice recorded under this name. The first call makes and records it."""

    def load_problem(self, problem_id: str) -> Problem: ...

    def list_initializations(self) -> list[Initialization]:
        """Every stored start, newest first."""

    def load_initialization(self, ref: str) -> tuple[Initialization, Weights]: ...

    def load_artifact(self, job_id: str, name: str) -> bytes:
        """A file of an earlier job. Raises NotFoundError."""

    def workers(self, *, free: bool) -> int:
        """How many workers could run this job's children, this one included.

        With `free`, it leaves out those that other jobs hold or wait for.
        """

    def run_children(self, name: str, specs: Sequence[JobSpec]) -> list[Outcome]:
        """The outcomes of child jobs, which are submitted once for each `name`.

        A service raises Yielded while they run, and starts the parent again when they have ended.
        A child that failed or was cancelled raises MetaVMCError.
        """

    def load_part_checkpoint(self, name: str) -> bytes | None:
        """The last checkpoint of the part that was submitted under this name."""


def starts_until(context: Context) -> datetime:
    """`auto` passes over starts that were stored after this moment, which is pinned for the whole job."""

    def newest() -> str:
        return max(info.created_at for info in context.list_initializations()).isoformat()

    return datetime.fromisoformat(str(context.pinned("starts_until", newest)))

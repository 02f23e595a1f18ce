"""What jobs in the calling process read and leave behind."""

import copy
import threading
import uuid
from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from pydantic import JsonValue

from metavmc.engine.runtime.context import Outcome
from metavmc.errors import NotFoundError
from metavmc.spec.earlier_jobs import RECENT_JOBS
from metavmc.spec.jobs import JobSpec
from metavmc.spec.problems import Problem, Source, pack_problem, problem_id
from metavmc.spec.records import Metric, Progress
from metavmc.spec.results import FineTuneResult, ProblemResult, Result
from metavmc.spec.starts import Initialization, Start, Weights, builtin_starts, export_start, import_start

KEPT_JOBS = 100
KEPT_BYTES = 256 * 2**20

STORE_LOCK = threading.RLock()
"""Jobs in several threads may share a store. A lock of its own would keep a store from being pickled."""

Watcher = Callable[[Progress, Sequence[Metric]], None]


def _rough_bytes(problem: ProblemResult) -> int:
    """The memory of its solutions, and of the Python objects for its labels or its sites' estimates."""
    objects = 1500 if problem.quantum else 60 if problem.labels else 0
    return 2000 + problem.n * (objects + 8 * (1 + len(problem.solutions or ())))


class _KeptJob(NamedTuple):
    artifacts: dict[str, bytes]
    answers: FineTuneResult | None
    size: int


class LocalStore:
    """Problems, starts and recent jobs' files and answers, in memory. Export a start to keep it."""

    def __init__(self) -> None:
        self._problems: MutableMapping[str, Problem] = {}
        self._sources: dict[str, Source | None] = {}
        self._starts: list[tuple[Initialization, Start]] = []
        self._jobs: dict[str, _KeptJob] = {}
        for start in builtin_starts():
            self.add_initialization(start)

    def add_problem(self, problem: Problem) -> str:
        self._sources[key := self.add_inline(problem)] = problem.source
        return key

    def add_inline(self, problem: Problem) -> str:
        self._problems[key := problem_id(pack_problem(problem))] = problem.model_copy(update={"source": None})
        return key

    def find_source(self, problem_id: str) -> Source | None:
        return self._sources.get(problem_id)

    def load_problem(self, problem_id: str) -> Problem:
        if problem_id not in self._problems:
            raise NotFoundError(f"no problem has the id {problem_id!r}")
        return self._problems[problem_id].model_copy(update={"source": self.find_source(problem_id)})

    def add_initialization(self, start: Start) -> Initialization:
        with STORE_LOCK:
            version = 1 + sum(info.name == start.name for info, _ in self._starts)
            names = {"id": uuid.uuid4().hex, "name": start.name, "version": version}
            added = Initialization(**dict(start.info), **names, created_at=datetime.now(UTC))
            self._starts.append((added, start))
        return added

    def _find(self, ref: str) -> tuple[Initialization, Start]:
        for info, start in reversed(self._starts):
            if ref in (info.id, info.name, info.label):
                return info, start
        raise NotFoundError(f"no initialization is called {ref!r}")

    def find_initialization(self, ref: str) -> Initialization:
        return self._find(ref)[0]

    def list_initializations(self) -> list[Initialization]:
        return [info for info, _ in reversed(self._starts)]

    def weights(self, ref: str) -> Weights:
        return {name: tensor.copy() for name, tensor in self._find(ref)[1].weights.items()}

    def export_initialization(self, ref: str) -> bytes:
        return export_start(self._find(ref)[1])

    def import_initialization(self, data: bytes, name: str | None = None) -> Initialization:
        return self.add_initialization(import_start(data).renamed(name))

    def add_job(self, result: Result, artifacts: dict[str, bytes]) -> None:
        """The oldest jobs are dropped, so that a loop of jobs takes bounded memory."""
        assert result.job_id
        answers = result if isinstance(result, FineTuneResult) else None
        size = sum(map(len, artifacts.values())) + sum(map(_rough_bytes, answers.problems if answers else ()))
        with STORE_LOCK:
            self._jobs[result.job_id] = _KeptJob(artifacts, answers, size)
            while len(self._jobs) > KEPT_JOBS or (
                len(self._jobs) > 1 and sum(job.size for job in self._jobs.values()) > KEPT_BYTES
            ):
                del self._jobs[next(iter(self._jobs))]

    def load_result(self, job_id: str) -> FineTuneResult:
        if not (job := self._jobs.get(job_id)) or not job.answers:
            raise NotFoundError(f"no recent fine_tune job has the id {job_id!r}")
        return job.answers

    def recent_results(self, n: int) -> list[FineTuneResult]:
        with STORE_LOCK:
            results = [job.answers for job in self._jobs.values() if job.answers]
        return [result for result in results if any(each.n == n for each in result.problems)][-RECENT_JOBS:]

    def artifact(self, job_id: str, name: str) -> bytes:
        if not (job := self._jobs.get(job_id)):
            raise NotFoundError(f"no recent job has the id {job_id!r}; pass `output` to keep a job's files")
        if name not in job.artifacts:
            raise NotFoundError(f"job {job_id} has no artifact {name!r}")
        return job.artifacts[name]

    def for_one_job(self) -> "LocalStore":
        """A view that shares the starts and files, and forgets the problems that are added to it."""
        view = copy.copy(self)
        view._problems = ChainMap({}, self._problems)
        return view


class StoreContext:
    """A host that reads from a LocalStore, and never interrupts a job."""

    def __init__(self, store: LocalStore, device: str = "auto", watch: Watcher | None = None) -> None:
        self.store, self.device, self._watch = store, device, watch
        self._choices: dict[str, JsonValue] = {}

    def report(self, progress: Progress, metrics: Sequence[Metric] = ()) -> None:
        if self._watch:
            self._watch(progress, metrics)

    def publish(self, result: Result) -> None:
        pass

    def interruption(self) -> Literal["cancel", "yield"] | None:
        return None

    def checkpoint_due(self) -> bool:
        return False

    def save_checkpoint(self, checkpoint: bytes) -> None:
        pass

    def load_checkpoint(self) -> bytes | None:
        return None

    def pinned(self, name: str, choose: Callable[[], JsonValue]) -> JsonValue:
        if name not in self._choices:
            self._choices[name] = choose()
        return self._choices[name]

    def load_problem(self, problem_id: str) -> Problem:
        return self.store.load_problem(problem_id)

    def list_initializations(self) -> list[Initialization]:
        return self.store.list_initializations()

    def load_initialization(self, ref: str) -> tuple[Initialization, Weights]:
        return self.store.find_initialization(ref), self.store.weights(ref)

    def load_artifact(self, job_id: str, name: str) -> bytes:
        return self.store.artifact(job_id, name)

    def workers(self, *, free: bool) -> int:
        return 1

    def run_children(self, name: str, specs: Sequence[JobSpec]) -> list[Outcome]:
        raise NotImplementedError("child jobs need a LocalContext")

    def load_part_checkpoint(self, name: str) -> bytes | None:
        return None

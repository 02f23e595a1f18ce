"""What jobs give back. Values are in the user's own variables, units and sense."""

from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PrivateAttr, TypeAdapter

from metavmc.errors import InvalidInputError, NotFoundError
from metavmc.spec.base import Reply, one_of
from metavmc.spec.learned_search import SearchInfo
from metavmc.spec.outputs import Assignment, Curves, Outputs, ReplyWithArrays
from metavmc.spec.problems import Label, Sense, Source
from metavmc.spec.quantum import DisorderAverage, QuantumResult
from metavmc.spec.records import Metric
from metavmc.spec.sampler_studies import SamplerRow
from metavmc.spec.sampling import ESTIMATES, SampledGroup, SampledProblem, Temperature
from metavmc.spec.starts import Estimate, InitializationRef, Scores

StopReason = Literal["completed", "time_limit", "target", "optimal", "cancelled", "running"]
"""`running` marks the best answer so far of a job that goes on."""
StoppedBy = Literal["proof", "target", "agreement", "effort", "rounding", "tuning", "time_limit", "cancelled"]
Stage = Literal["initial", "exact", "variational", "refine"]
Reference = Literal["best", "sdp", "none"]


class Timing(Reply):
    compute_seconds: float
    stages: dict[str, float] = {}
    """Seconds in each stage."""


class _Result(ReplyWithArrays):
    job_id: str | None = None
    """Set by the host. Later jobs name this one by it."""
    seed: int
    device: str
    backend: str
    stop_reason: StopReason
    timing: Timing
    artifacts: list[str] = []
    notes: list[str] = []
    """What the job left out or had no use for, in plain words."""
    _outputs: Outputs = PrivateAttr(default_factory=Outputs)

    def with_outputs(self, artifact: Callable[[str], bytes], metrics: Callable[[], Iterable[Metric]]) -> Self:
        """A copy that gets its files and curves from these functions, when they are first asked for."""
        attached = self.model_copy()
        attached._outputs = Outputs(artifact, metrics)
        return attached

    @property
    def curves(self) -> Curves:
        """The job's metrics, as in `curves["variational"]["mean"]`."""
        return self._outputs.curves()

    def artifact(self, name: str) -> bytes:
        """One of the files that `artifacts` lists."""
        if name not in self.artifacts:
            raise NotFoundError(f"the job has no {name}; its files are {self.artifacts}")
        return self._outputs.artifact(name)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write `result.json` and every artifact into the folder."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, "result.json").write_bytes(self.model_dump_json().encode())
        for name in self.artifacts:
            Path(folder, Path(name).name).write_bytes(self.artifact(name))


class MetaTrainResult(_Result):
    kind: Literal["meta_train"] = "meta_train"
    initialization: InitializationRef | None = None
    """The stored start. A cancelled job stores none."""
    scores: Scores | None = None
    outer_steps: int
    best_step: int
    """The outer step whose weights validated best, and were kept."""


class Variational(Estimate):
    """Fresh samples from the tuned network alone."""

    best: float


class Solution(ReplyWithArrays):
    value: float
    solution: Assignment


class StartChoice(Reply):
    initialization: InitializationRef | None
    """Null for a random start."""
    reason: str

    @property
    def label(self) -> str:
        return self.initialization.label if self.initialization else "random"


class ProblemResult(ReplyWithArrays):
    id: str | None = None
    """The stored problem; null for one that was drawn."""
    type: str
    n: int
    sense: Sense
    labels: list[Label] | None = None
    source: Source | None = None
    value: float | None = None
    solution: Assignment | None = None
    found_by: Stage | None = None
    """The stage that found `value` first."""
    stage_values: dict[Stage, float] = {}
    """The best value of each stage that ran."""
    solutions: list[Solution] | None = None
    """With `keep` above 1, the best distinct solutions, best first."""
    variational: Variational | None = None
    quantum: QuantumResult | None = None
    """For a `pauli` problem: its checks and observables."""
    start: StartChoice | None = None
    search: StartChoice | None = None
    """The start whose pool and plan the search used, or why it used none of a start that has them."""
    steps: int = 0
    sweeps: int = 0
    """Annealing sweeps, added over all replicas."""
    stopped_by: StoppedBy | None = None
    """What ended the work. `agreement`: independent runs kept finding one value. `effort`: the default
    work ran out before they did. `rounding`: nothing was left to search, but rounding rules out a
    proof. `tuning`: the network was all that ran. Null while the work goes on, or after an error."""
    target_reached: bool | None = None
    """Null without a target, and while the work goes on."""
    bound: float | None = None
    gap: float | None = None
    optimal: bool = False
    sdp_bound: float | None = None
    notes: list[str] = []
    """Anything that the job recovered from or left out, in plain words."""
    error: str | None = None

    def reaches(self, target: float) -> bool:
        """Whether the value is at least this good."""
        if self.value is None:
            return False
        return self.value >= target if self.sense == "max" else self.value <= target

    @property
    def assignment(self) -> dict[Label, int]:
        """The solution by the variables' labels, or by their indices. Empty if there is none."""
        if self.solution is None:
            return {}
        return dict(zip(self.labels or range(self.n), self.solution.tolist(), strict=True))


class Group(Reply):
    """The mean over the problems that one entry of `problems` drew."""

    first: int
    count: int
    answered: int = 0
    """How many of them have a value. The means leave out those that failed or ran out of time."""
    identical: bool = False
    """Whether those are all one problem, so that the means are no average over disorder."""
    value: Estimate | None
    variational: Estimate | None
    quantum: DisorderAverage | None = None


class FineTuneResult(_Result):
    kind: Literal["fine_tune"] = "fine_tune"
    problems: list[ProblemResult]
    groups: list[Group] = []
    target_reached: bool | None = None
    """Whether every problem reached it. Null without a target, and while the job goes on."""
    initialization: InitializationRef | None = None
    """With `update`, the new version of the start."""

    @property
    def values(self) -> NDArray[np.float64]:
        """Each problem's value, with NaN for one that has none."""
        return np.array([problem.value for problem in self.problems], np.float64)


class Candidate(StartChoice):
    score: Estimate | None
    """The network's mean objective, averaged over the trial's first and last step; null if not tried."""


class MatchResult(_Result, StartChoice):
    kind: Literal["match"] = "match"
    candidates: list[Candidate]
    """Best first."""
    search: SearchInfo | None = None
    """The start's plan, if it suits the problem. Its pool is then the tensor `pool` among the weights."""
    weights_url: str | None = None
    """Where a service offers the artifact `weights.safetensors`."""


class StudyRow(Reply):
    ensemble: str
    start: str
    initialization: InitializationRef | None
    sense: Sense | None
    """`max` if a higher score is better. Null for the plain values of problems of both senses."""
    scores: dict[int, Estimate]
    """By step: the network's mean value over the reference, averaged over the problems."""


class StudyResult(_Result):
    kind: Literal["study"] = "study"
    reference: Reference
    table: list[StudyRow] | list[SamplerRow]
    """A row for each ensemble and start, or for each ensemble, sampler and beta."""


class SampleResult(_Result):
    kind: Literal["sample"] = "sample"
    converged: bool
    """Whether every temperature converged."""
    temperatures: list[Temperature]
    """In the order of `betas`, averaged over the problems. Empty if a cancel came before the first draws."""
    problems: list[SampledProblem]
    groups: list[SampledGroup] = []
    initialization: InitializationRef | None = None
    """The stored networks, if `neural.name` asked for that."""

    @property
    def betas(self) -> NDArray[np.float64]:
        return np.array([found.beta for found in self.temperatures], np.float64)

    def estimates(self, name: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The means and the errors of a field such as `energy`, by beta. NaN where there is none."""
        if name not in ESTIMATES:
            raise InvalidInputError(f"no estimate is named {name!r}; there are {', '.join(ESTIMATES)}")
        found = [getattr(each, name) for each in self.temperatures]
        means, errors = ([getattr(each, part, np.nan) for each in found] for part in ("mean", "error"))
        return np.array(means, np.float64), np.array(errors, np.float64)

    @property
    def states(self) -> NDArray[np.int8]:
        """Shaped (beta, chain, draw, n). A disorder average puts an axis for the problem first."""
        return self._kept("states")

    @property
    def energies(self) -> NDArray[np.float64]:
        """Shaped like `states`, without its last axis."""
        return self._kept("energies")

    def _kept(self, name: str) -> NDArray[Any]:
        arrays = self._outputs.arrays("samples.npz") if "samples.npz" in self.artifacts else {}
        if name not in arrays:
            raise NotFoundError(f'the job kept no {name}; ask for them with "keep": "{name}"')
        return arrays[name]


Result = MetaTrainResult | FineTuneResult | MatchResult | StudyResult | SampleResult
RESULT: TypeAdapter[Result] = one_of(Result, "kind")

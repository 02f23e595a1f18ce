"""What jobs give back. Values are in the user's own variables, units and sense."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from metavmc.spec.base import Reply
from metavmc.spec.problems import Label, Sense, Source
from metavmc.spec.quantum import DisorderAverage, QuantumResult
from metavmc.spec.sampler_studies import SamplerRow
from metavmc.spec.sampling import SampledGroup, SampledProblem, Temperature
from metavmc.spec.starts import Estimate, InitializationRef, Scores

StopReason = Literal["completed", "time_limit", "target", "optimal", "cancelled", "running"]
"""`running` marks the best answer so far of a job that goes on."""
Stage = Literal["initial", "exact", "variational", "refine"]


class Timing(Reply):
    compute_seconds: float
    stages: dict[str, float] = {}
    """Seconds in each stage."""


class _Result(Reply):
    job_id: str | None = None
    """Set by the host. Later jobs name this one by it."""
    seed: int
    device: str
    backend: str
    stop_reason: StopReason
    timing: Timing
    artifacts: list[str] = []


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


class Solution(Reply):
    value: float
    solution: list[int]


class StartChoice(Reply):
    initialization: InitializationRef | None
    """Null for a random start."""
    reason: str


class ProblemResult(Reply):
    id: str | None = None
    """The stored problem; null for one that was drawn."""
    type: str
    n: int
    sense: Sense
    labels: list[Label] | None = None
    source: Source | None = None
    value: float | None = None
    solution: list[int] | None = None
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
    steps: int = 0
    sweeps: int = 0
    """Annealing sweeps, added over all replicas."""
    bound: float | None = None
    gap: float | None = None
    optimal: bool = False
    sdp_bound: float | None = None
    notes: list[str] = []
    """Anything that the job recovered from or left out, in plain words."""
    error: str | None = None


class Group(Reply):
    """The mean over the problems that one entry of `problems` drew."""

    first: int
    count: int
    answered: int = 0
    """How many of them have a value. The means leave out those that failed or ran out of time."""
    value: Estimate | None
    variational: Estimate | None
    quantum: DisorderAverage | None = None


class FineTuneResult(_Result):
    kind: Literal["fine_tune"] = "fine_tune"
    problems: list[ProblemResult]
    groups: list[Group] = []


class Candidate(Reply):
    initialization: InitializationRef | None
    """Null for the random start."""
    score: Estimate | None
    """The network's mean objective, averaged over the trial's first and last step; null if not tried."""
    reason: str


class MatchResult(_Result, StartChoice):
    kind: Literal["match"] = "match"
    candidates: list[Candidate]
    """Best first."""
    weights_url: str | None = None
    """Where a service offers the artifact `weights.safetensors`."""


class StudyRow(Reply):
    ensemble: str
    start: str
    initialization: InitializationRef | None
    scores: dict[int, Estimate]
    """By step: the network's mean value over the reference, averaged over the problems."""


class StudyResult(_Result):
    kind: Literal["study"] = "study"
    reference: Literal["best", "sdp", "none"]
    table: list[StudyRow]
    samplers: list[SamplerRow] = []
    """In place of `table`, for a study of samplers."""
    notes: list[str] = []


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
    notes: list[str] = []


Result = MetaTrainResult | FineTuneResult | MatchResult | StudyResult | SampleResult
RESULT: TypeAdapter[Result] = TypeAdapter(Annotated[Result, Field(discriminator="kind")])

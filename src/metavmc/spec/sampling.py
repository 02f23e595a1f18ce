"""The sampling job, and what it reports at each temperature."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from metavmc.errors import TooLargeError
from metavmc.spec.base import Reply, Request, Text
from metavmc.spec.ensembles import OneProblem, ProblemEntry, ProblemList, count_of
from metavmc.spec.neural import NEURAL_METHODS, NetworkReport, Neural
from metavmc.spec.problems import Label, Source
from metavmc.spec.settings import Auto, JobBase, Part
from metavmc.spec.solutions import GivenSolutions
from metavmc.spec.starts import Estimate

MAX_SAMPLED_COLORS = 127
"""States are stored as int8."""
MAX_SAMPLE_BYTES = 512 * 2**20
MAX_DRAWS = 16_000_000
"""Over all temperatures and chains of one problem. Each leaves some 20 bytes of measurements."""
MAX_ROWS = 50_000
"""Problems times temperatures."""
CHAIN_GROUP = 16
"""Chains run in whole groups. Those beyond the request take part in the checks, but give no samples."""
WINDOW = 128
"""The draws in each window of the burn-in."""
_AUTO_BYTES = 64 * 2**20

Method = Literal["local", "parallel_tempering", "neural", "sequential_tempering"]
Update = Literal["auto", "heat_bath", "metropolis"]
InitialStates = Literal["dispersed", "random", "planted"] | GivenSolutions
Kept = Literal["states", "energies", "nothing"]
Beta = Annotated[float, Field(ge=0, le=1e40)]


class TunedState(Request):
    """The wavefunction that a fine-tuning job left for one of its problems."""

    job_id: Text
    index: Annotated[int, Field(ge=0)] = 0


class Sample(JobBase):
    """Draw states with the weight `exp(-beta * energy)`, and judge whether the draws can be trusted."""

    kind: Literal["sample"] = "sample"
    problem: OneProblem | None = None
    problems: ProblemList | None = None
    """In place of `problem`, for a disorder average."""
    state: TunedState | None = None
    """In place of `problem` and `betas`, to draw with the weight `|psi|^2`."""
    betas: Annotated[list[Beta], Field(min_length=1, max_length=1024)] | None = None
    method: Method | Auto = "auto"
    update: Update = "auto"
    """`auto` is heat bath for colours and for hot spins, and Metropolis for cold spins."""
    ladder: Literal["auto", "betas"] = "auto"
    """Tempering adds and tunes rungs from beta = 0 on, or uses `betas` alone."""
    chains: Annotated[int, Field(ge=1, le=65_536)] = 16
    draws: Annotated[int, Field(ge=1)] = 1000
    """For each chain."""
    thin: Annotated[int, Field(ge=1, le=10**9)] | Auto = "auto"
    """Sweeps per draw. `auto` follows the autocorrelation time that the burn-in measures."""
    burn_in: Annotated[int, Field(ge=0, le=10**12)] | Auto = "auto"
    """Sweeps before the first draw."""
    effort: Annotated[float, Field(ge=1e-3, le=1e6)] = 1.0
    """Scales the most work that `auto` may spend on a problem: at 1, some ten seconds of one core."""
    initial_states: InitialStates = "dispersed"
    """`dispersed` mixes random and low-energy starts. Given solutions start the first chains, one each."""
    keep: Kept | Auto = "auto"
    """What `samples.npz` holds. `auto` is `states`, but for a disorder average the most that fits 64 MiB."""

    neural: Neural | None = None
    """The settings of the methods `neural` and `sequential_tempering`. With them, `auto` is `neural`."""
    part: Part | None = None
    """Set by the service, in the child jobs that share a job's problems."""

    @model_validator(mode="before")
    @classmethod
    def _fill_neural(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        if data.get("neural") is None:
            return data | {"neural": {}} if data.get("method") in NEURAL_METHODS else data
        return data | {"method": "neural"} if data.get("method", "auto") == "auto" else data

    @model_validator(mode="after")
    def _check_neural(self) -> Self:
        if self.neural is None:
            return self
        if self.state or self.method not in NEURAL_METHODS:
            raise ValueError("neural needs betas, and the method neural or sequential_tempering")
        if self.method == "sequential_tempering" and self.neural.training == "variational":
            raise ValueError("sequential_tempering fits by likelihood: leave neural.training out")
        neural, defaults, sequential = self.neural, Neural(), self.method == "sequential_tempering"
        fits = sequential or neural.block_size or neural.training == "likelihood"
        if not fits and (neural.l2, neural.dropout) != (defaults.l2, defaults.dropout):
            raise ValueError("neural.l2 and neural.dropout apply to fits: set neural.training to likelihood")
        if not sequential and neural.stages != defaults.stages:
            raise ValueError("neural.stages needs the method sequential_tempering")
        if self.ladder != "auto":
            raise ValueError("ladder is for parallel tempering; neural methods swap nothing")
        if self.neural.name and self.problems:
            raise ValueError("neural.name stores one problem's networks; for an ensemble, use meta_train")
        return self

    @property
    def named(self) -> list[ProblemEntry | OneProblem]:
        return [self.problem] if self.problem else list(self.problems or ())

    @property
    def count(self) -> int:
        return max(1, sum(map(count_of, self.named)))

    @property
    def width(self) -> int:
        """The chains that run."""
        return -(-self.chains // CHAIN_GROUP) * CHAIN_GROUP

    @model_validator(mode="after")
    def _check_request(self) -> Self:
        if sum(subject is not None for subject in (self.problem, self.problems, self.state)) != 1:
            raise ValueError("give one of problem, problems and state")
        if self.state is None and self.betas is None:
            raise ValueError("betas is needed: the inverse temperatures to sample at")
        if self.state and (self.betas or self.method == "parallel_tempering" or self.update != "auto"):
            raise ValueError(
                "a wavefunction has no temperature: with state, leave out betas, method and update"
            )
        if self.state and self.initial_states not in ("dispersed", "random"):
            raise ValueError("with state, initial_states is dispersed or random")
        if self.betas and len(set(self.betas)) < len(self.betas):
            raise ValueError("betas lists a value twice")
        if self.chains * self.draws < 2:
            raise ValueError("an error bar needs at least two draws")
        if isinstance(self.initial_states, list) and len(self.initial_states) > self.chains:
            raise ValueError(f"initial_states has more states than the {self.chains} chains")
        if self.count * len(self.betas or [0]) > MAX_ROWS:
            raise ValueError(f"problems times betas may be at most {MAX_ROWS:,}; split the job")
        if self.part:
            self.part.check_within(self.count)
        return self

    def kept(self, n: int | None) -> Kept:
        """What is kept for problems of `n` variables, or of several sizes. Too much raises TooLargeError."""
        temperatures = len(self.betas or [0])
        rows = self.count * temperatures * self.chains
        sizes: dict[Kept, int] = {"states": rows * (8 + (n or 0)), "energies": rows * 8, "nothing": 1}
        keep = self.keep
        if keep == "auto":
            fitting = (name for name in sizes if name != "states" or n)
            fitting = (
                name for name in fitting if not self.problems or sizes[name] * self.draws <= _AUTO_BYTES
            )
            keep = next(fitting, "nothing")
        measurable, storable = MAX_DRAWS // (temperatures * self.width), MAX_SAMPLE_BYTES // sizes[keep]
        measurable *= measurable >= WINDOW
        if self.draws > (most := min(measurable, storable)):
            limit = (
                f"the limit for samples is {MAX_SAMPLE_BYTES >> 20} MiB (`keep` says what is stored)"
                if storable < measurable
                else f"the limit is {MAX_DRAWS:,} draws over all betas and chains"
            )
            advice = f"at most {most} draws would fit, and a larger `thin` costs no memory"
            raise TooLargeError(f"draws: {limit}; {advice if most else 'use fewer chains or betas'}")
        return keep


class Mixing(Reply):
    """How well one observable mixed. Each figure is null where it cannot be estimated."""

    ess: float | None = None
    """Effective samples over all chains."""
    tau: float | None = None
    """The integrated autocorrelation time, in draws."""
    r_hat: float | None = None
    """Split and rank-normalised."""


class Histogram(Reply):
    edges: list[float]
    probabilities: list[float]
    errors: list[float]


class TimeCorrelation(Reply):
    """The mean overlap of a chain with its own past. In equilibrium it decays to `overlap`."""

    sweeps: list[int]
    overlaps: list[float]


class Temperature(Mixing):
    """The results at one beta. `ess`, `tau` and `r_hat` are the worst of `observables`."""

    beta: float | None
    """Null for a wavefunction."""
    converged: bool
    """True only if every check passed, and had the power to fail."""
    reasons: list[str]
    """Each failure, and what to try next."""
    energy: Estimate
    specific_heat: Estimate | None = None
    """`beta^2 Var(energy) / n`."""
    free_energy: Estimate | None = None
    """`-ln Z / beta`. It needs a tempering ladder that starts at beta = 0, as does `entropy`."""
    entropy: Estimate | None = None
    """Of the whole system, in nats."""
    magnetization: Estimate | None = None
    """The mean spin, where the values 0 and 1 count as -1 and +1. Null for colours."""
    abs_magnetization: Estimate | None = None
    """Its modulus. For colours, the excess of the commonest one, from 0 to 1."""
    binder: Estimate | None = None
    """`1 - <m^4> / (3 <m^2>^2)`."""
    overlap: Estimate | None = None
    """Between independent chains, after the best flip or relabelling if that is a symmetry."""
    overlap_binder: Estimate | None = None
    overlap_distribution: Histogram | None = None
    time_correlation: TimeCorrelation | None = None
    acceptance: dict[str, float] = {}
    """`local` is the share of updates that changed a variable; `swap` is with the next hotter rung."""
    round_trips: float | None = None
    """For each chain, how often a replica came to this beta from the hottest rung."""
    observables: dict[str, Mixing] = {}
    network: NetworkReport | None = None
    """Of the network whose moves the chains took."""


ESTIMATES = [
    name
    for name, field in Temperature.model_fields.items()
    if field.annotation in (Estimate, Estimate | None)
]


class Plan(Reply):
    """How a problem was sampled, with all that `auto` chose."""

    method: Method
    burn_in: int
    thin: int
    draws: int
    """Fewer than requested if the job was cancelled."""
    ladder: list[float] | None = None
    swap_acceptance: list[float] | None = None
    """Between each rung of the ladder and the next."""
    updates: int
    """Single-variable updates over all chains and rungs, with the burn-in."""


class SampledProblem(Reply):
    index: int | None = None
    """Its place among the job's problems. A cancelled job lists only those that finished."""
    id: str | None = None
    type: str
    n: int
    labels: list[Label] | None = None
    """The variables, in the order in which the states hold them."""
    source: Source | None = None
    plan: Plan
    temperatures: list[Temperature]
    """Among several problems, without `overlap_distribution`, `time_correlation` and `observables`."""


class SampledGroup(Reply):
    """The average over the problems that one entry of `problems` drew."""

    first: int
    count: int
    identical: bool = False
    """Whether they are all one problem, so that this is no average over disorder."""
    temperatures: list[Temperature]

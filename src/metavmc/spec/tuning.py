"""The jobs that train, choose and adapt wavefunctions."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from metavmc.spec.base import MAX_PROBLEMS, Coefficient, Request, Seed
from metavmc.spec.ensembles import Ensemble, OneProblem, ProblemList, count_of, mentions_pauli
from metavmc.spec.neural import SAMPLER_DEFAULTS, SamplerTraining
from metavmc.spec.optimizers import Adam, Optimizer, Sgd
from metavmc.spec.quantum import QuantumSettings
from metavmc.spec.settings import Auto, Hidden, JobBase, Part, Samples, Steps, unless_auto
from metavmc.spec.solutions import FixedValues, GivenSolutions
from metavmc.spec.starts import Algorithm, Name, StartRef

CLASSICAL_SAMPLES = 128
_USUAL_OUTER_STEPS, _MOST_OUTER_STEPS = 100, 10_000_000

_Seconds = Annotated[float, Field(gt=0, le=1e8)]


class Training(Request):
    """How a start is meta-trained."""

    name: Name = "default"
    """The start is stored as the next version under this name."""
    network: Literal["rbm", "projected", "deep"] | Auto = "auto"
    """`auto` is `deep` for `pauli` problems with exchange or signs, unless other settings ask for the RBM."""
    algorithm: Algorithm = "fomaml"
    hessian: Literal["fixed_samples", "full"] = "fixed_samples"
    """For `maml`: hold the samples fixed, which is quieter, or estimate the whole Hessian."""
    conditioned: bool = True
    """Learn a map from a problem to its weights, not one set of weights. `pretrain` turns it off."""
    initialization: StartRef = "auto"
    """Where training begins: an earlier start, `random` as in the paper, or `auto`, which uses `builtin`."""
    outer_steps: Annotated[int, Field(ge=1, le=_MOST_OUTER_STEPS)] | Auto = _USUAL_OUTER_STEPS
    """`auto`, the default with a `time_limit`, is as many as fit."""
    tasks: Annotated[int, Field(ge=1, le=4096)] = 16
    """Problems in each outer step."""
    inner_steps: Annotated[int, Field(ge=0, le=1000)] = 15
    samples: Samples | Auto = "auto"
    hidden: Hidden | Auto = "auto"
    optimizer: Optimizer | Auto = "auto"
    """The inner optimiser. `auto` is SGD, but SR for `pauli` problems unless the algorithm is `maml`."""
    outer_optimizer: Annotated[Sgd | Adam, Field(discriminator="type")] | Auto = "auto"
    """`auto` is the paper's SGD for one set of weights on classical problems, and otherwise Adam."""
    validation_tasks: Annotated[int, Field(ge=2, le=4096)] = 32
    """Unseen problems that choose the best weights. As many others give the final score."""

    @model_validator(mode="before")
    @classmethod
    def _pretraining_is_fixed(cls, data: object) -> object:
        if isinstance(data, dict) and data.get("algorithm") == "pretrain":
            return {"conditioned": False} | data
        return data

    @model_validator(mode="after")
    def _check_algorithm(self) -> Self:
        if self.algorithm == "maml" and self.optimizer != "auto" and self.optimizer.type != "sgd":
            raise ValueError("maml differentiates through SGD steps: use optimizer sgd, or algorithm fomaml")
        if self.hessian == "full" and self.algorithm != "maml":
            raise ValueError("only maml uses a Hessian: set algorithm to maml, or leave hessian out")
        if self.algorithm == "pretrain" and self.conditioned:
            raise ValueError("pretrain fits one set of weights to one problem, so it cannot be conditioned")
        if self.algorithm == "reptile" and self.inner_steps == 0:
            raise ValueError("reptile moves towards the adapted weights, so it needs inner_steps above 0")
        return self

    @model_validator(mode="after")
    def _check_network(self) -> Self:
        if self.network == "projected":
            raise ValueError(
                "network projected is tied to one Hamiltonian's symmetries, so it is not meta-trained: "
                "use deep here, or set quantum.network in a fine_tune job"
            )
        if self.network == "deep" and (reason := self.against_deep):
            raise ValueError(reason)
        return self

    @property
    def against_deep(self) -> str | None:
        """Why these settings cannot train the deep network, or None if they can."""
        if self.algorithm == "maml":
            return "maml needs second derivatives, which the deep network lacks: use fomaml, or network rbm"
        if not self.conditioned:
            return "the deep network is always conditioned: for one set of weights, use network rbm"
        return None


def with_quantum_defaults(training: dict[str, object]) -> dict[str, object]:
    """A map that is good before any step does best on `pauli` problems, and needs no inner steps to learn."""
    if "algorithm" not in training and training.get("conditioned", True) and not training.get("inner_steps"):
        return {"algorithm": "multitask", "inner_steps": 0, "outer_steps": 600, "tasks": 8} | training
    return {"inner_steps": 3, "tasks": 8} | training


class MetaTrain(Training, JobBase):
    """Learn a start from which problems of an ensemble adapt in a few steps."""

    kind: Literal["meta_train"] = "meta_train"
    ensemble: Ensemble
    sampler: SamplerTraining | None = None
    """Learn a start for a neural sampler's network, in place of a wavefunction."""
    time_limit: _Seconds | None = None
    """Seconds of compute for the whole job, which keeps the best start that it has by then."""
    search: bool | Auto = "auto"
    """Also train the search: a pool of good answers and a plan of rounds. `auto` does so for a conditioned
    start on Max-Cut, QUBO and Ising problems."""

    @property
    def most_outer_steps(self) -> int:
        return unless_auto(self.outer_steps) or (_MOST_OUTER_STEPS if self.time_limit else _USUAL_OUTER_STEPS)

    @model_validator(mode="before")
    @classmethod
    def _suit_samplers(cls, data: object) -> object:
        return SAMPLER_DEFAULTS | data if isinstance(data, dict) and data.get("sampler") else data

    @model_validator(mode="before")
    @classmethod
    def _suit_pauli_problems(cls, data: object) -> object:
        return with_quantum_defaults(data) if isinstance(data, dict) and mentions_pauli(data) else data

    @model_validator(mode="before")
    @classmethod
    def _fill_the_time(cls, data: object) -> object:
        """The last of these validators runs first, so this default wins over theirs."""
        return {"outer_steps": "auto"} | data if isinstance(data, dict) and data.get("time_limit") else data


class FineTune(JobBase):
    """Solve problems: adapt a wavefunction to each, refine its samples and bound the optimum."""

    kind: Literal["fine_tune"] = "fine_tune"
    problems: ProblemList
    initialization: StartRef = "auto"
    """`auto`, `random`, or a stored start's id, `name` or `name@version`."""
    steps: Steps | Auto = "auto"
    samples: Samples | Auto = "auto"
    """Chains, each of which gives one sample a step. `auto` is 128, and 512 to 1,024 for `pauli` problems."""
    hidden: Hidden | Auto = "auto"
    """Hidden units of a random or a conditioned start."""
    optimizer: Optimizer | Auto = "auto"
    """`auto` is the optimiser that the start was trained for."""
    refine: bool = True
    bound: bool = True
    time_limit: _Seconds | None = None
    """Seconds of compute for the whole job."""
    target: Coefficient | list[Coefficient] | None = None
    """Stop work on a problem once its value is at least this good. A list has a value for each problem."""
    fixed: FixedValues | None = None
    """The values that these variables, by label, must take in every problem."""
    initial_solutions: GivenSolutions | None = None
    """Answers as lists, as objects by label, or by their jobs. Each seeds every problem that it fits."""
    keep: Annotated[int, Field(ge=1, le=10_000)] = 1
    """How many of the best distinct solutions to return."""
    update: bool | Name = False
    """Add the answers to a new version of the start that `initialization` names. A name in place of true
    stores the version under that name, and begins from `builtin` if no start has it yet."""
    quantum: QuantumSettings = QuantumSettings()
    """For `pauli` problems."""
    part: Part | None = None
    """Set by the service, in the child jobs that share a job's problems."""

    @property
    def count(self) -> int:
        return sum(map(count_of, self.problems))

    def target_of(self, index: int) -> float | None:
        return self.target[index] if isinstance(self.target, list) else self.target

    @property
    def classical_samples(self) -> int:
        return unless_auto(self.samples) or CLASSICAL_SAMPLES

    @model_validator(mode="after")
    def _check_count(self) -> Self:
        if (count := self.count) > MAX_PROBLEMS:
            raise ValueError(f"problems holds {count:,} problems; the limit for a job is {MAX_PROBLEMS:,}")
        if isinstance(self.target, list) and len(self.target) != count:
            raise ValueError(f"target has {len(self.target):,} values, and the job {count:,} problems")
        if self.part:
            self.part.check_within(count)
        return self


class MatchRequest(Request):
    """Rank the stored starts for one problem, and give the best one's weights for it."""

    problem: OneProblem
    initialization: StartRef = "auto"
    """Name a start to get its weights for the problem, whether or not it ranks first."""
    hidden: Hidden | Auto = "auto"
    seed: Seed = 0


class Match(MatchRequest, JobBase):
    kind: Literal["match"] = "match"
    priority: Annotated[int, Field(ge=-100, le=100)] = 50

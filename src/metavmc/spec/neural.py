"""Neural samplers: their settings, and what a job reports about a trained network."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from metavmc.spec.base import Reply, Request
from metavmc.spec.optimizers import Rate
from metavmc.spec.settings import Auto, Samples, Steps
from metavmc.spec.starts import Architecture, Depth, Estimate, Name, StartRef, Width

NEURAL_METHODS = ("neural", "sequential_tempering")
SPIN_NETWORKS = ("curie_weiss", "sk")
SAMPLER_DEFAULTS = {
    "name": "sampler",
    "outer_steps": 800,
    "tasks": 2,
    "inner_steps": 1,
    "validation_tasks": 8,
}
"""Of a meta-training job for a sampler."""

Fault = Literal["overfit", "underfit", "high_energy", "mode_collapse", "undetermined"]
Share = Annotated[float, Field(ge=0, le=0.9)]


class NetworkChoice(Request):
    network: Architecture | Auto = "auto"
    """`auto` is `twobo` for spins on a narrow graph, `made` for other spins, and `shared` for colours."""
    depth: Depth | Auto = "auto"
    """Layers of `made`, `gade` or `transformer`; 1 or 2 for `twobo`; for `sk`, its RSB steps plus 1."""
    width: Width | Auto = "auto"
    """Hidden channels."""

    @model_validator(mode="after")
    def _check_depth(self) -> Self:
        if self.network == "auto" and not self.depth == self.width == "auto":
            raise ValueError("depth and width need a network: name one")
        deepest = {"shared": 1, "nade": 1, "curie_weiss": 1, "twobo": 2}.get(self.network)
        if deepest and self.depth != "auto" and self.depth > deepest:
            raise ValueError(f"the depth of {self.network} is at most {deepest}")
        return self


class Neural(NetworkChoice):
    """How a sampling job trains its networks and moves with them. Each beta gets a network of its own."""

    sweeps: Annotated[int, Field(ge=0, le=100_000)] | Auto = "auto"
    """Local sweeps after each neural move. `auto` gives both equal time, and with 0 the network is alone."""
    block_size: Annotated[int, Field(ge=1, le=4096)] | None = None
    """Redraw blocks of up to so many variables in turn, each given its boundary, and not all at once."""
    training: Literal["variational", "likelihood"] | Auto = "auto"
    """`auto` is `variational`, but sequential tempering and blocks fit by `likelihood`."""
    steps: Steps | Auto = "auto"
    """Of Adam, for each beta. `auto` follows `effort`, and is 0 for a network stored for this very target."""
    batch: Samples = 256
    learning_rate: Rate | Auto = "auto"
    annealing: Share | Auto = "auto"
    """The share of variational steps in which beta rises from 0. `auto` is 0.25, and 0 for a stored start."""
    variance_stop: Annotated[float, Field(ge=0)] = 1e-4
    """Variational training ends once the annealing is over and `Var Q / n` is below this."""
    population: Annotated[int, Field(ge=64, le=65_536)] = 512
    """Chains that give the samples to fit, and against which the network is checked."""
    samples: Annotated[int, Field(ge=64, le=10_000_000)] = 16_384
    """States to fit by likelihood, with those that are held out."""
    validation: Annotated[float, Field(ge=0.05, le=0.9)] = 0.2
    """The share of the population that is held out."""
    keep_best: bool = True
    """Keep the weights with the best validation likelihood, and not the last."""
    l2: Annotated[float, Field(ge=0, le=1e6)] = 1e-6
    dropout: Share = 0.0
    """Of the inputs. Like `l2`, it applies to fits by likelihood."""
    stages: Annotated[int, Field(ge=1, le=10_000)] = 8
    """Sequential tempering takes about so many steps in beta, from where local moves mix fast."""
    initialization: StartRef = "random"
    """A stored network, or a meta-learned start. It brings its own `network`, `depth` and `width`."""
    name: Name | None = None
    """Store the trained networks as the next version under this name."""

    @model_validator(mode="after")
    def _check_training(self) -> Self:
        if self.block_size and self.training == "variational":
            raise ValueError("blocks are fitted to samples of their boundaries: use training likelihood")
        if self.initialization == "auto":
            raise ValueError("initialization is random, or the name of a stored network")
        return self


class SamplerTraining(NetworkChoice):
    """The sampler that a meta-training job learns a start for. A conditioned start is for `twobo`."""

    beta: Annotated[float, Field(gt=0, le=1e6)]


class NetworkReport(Reply):
    """A trained network at one beta. Values are of the whole system; blocks have only likelihoods."""

    network: Architecture
    steps: int
    """Of training at this beta."""
    sweeps: int
    """Local ones after each neural move."""
    faults: list[Fault] = []
    reasons: list[str] = []
    """Each fault in words. If the chains failed, the verdict has these too."""
    decisive: bool = False
    """Whether the faults fail the verdict even where the chains look healthy."""
    longest_rejection: int = 0
    """The most neural moves in a row that one chain rejected."""
    energy: Estimate | None = None
    entropy: Estimate | None = None
    free_energy: Estimate | None = None
    """The variational one, an upper bound."""
    importance_free_energy: Estimate | None = None
    """By importance sampling. It cannot see what the network misses."""
    importance_ess: float | None = None
    """Of the importance weights, as a share of the draws."""
    q_variance: float | None = None
    """`Var Q / n` under the network, where `Q = beta * energy + ln g`."""
    overlap: Estimate | None = None
    """Between two of its draws."""
    reference_energy: Estimate | None = None
    """Of the population, as are the next two."""
    reference_entropy: Estimate | None = None
    """With `ln Z` by population annealing. Null if the population has not mixed, or its runs disagree."""
    acceptance: float | None = None
    """Of a global move from its states."""
    own_acceptance: float | None = None
    """Of a chain that knows only the network's own draws."""
    stranded: float | None = None
    """The share of the population from which a global move is all but never accepted."""
    training_nll: Estimate | None = None
    validation_nll: Estimate | None = None
    """`-ln g` of states that were not fitted, an upper bound on the true entropy."""

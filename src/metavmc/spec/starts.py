"""Initializations: learned starts, their lineage and their files."""

import json
from dataclasses import dataclass
from datetime import datetime
from importlib.resources import files
from typing import Annotated, Any, Literal

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, JsonValue, TypeAdapter
from safetensors import SafetensorError

from metavmc.errors import InvalidInputError
from metavmc.spec.base import FORMAT_VERSION, Reply, Text, Variables, parse
from metavmc.spec.deep import WIDTH_STEP, deep_shapes, deep_width
from metavmc.spec.learned_search import POOL, POOL_LABELS, SearchInfo, check_pool
from metavmc.spec.optimizers import Optimizer, Rate
from metavmc.spec.problems import Label

BUILTIN = "builtin"
"""The name of the conditioned start that ships with the package."""
NOT_STORED = ("auto", "random")
"""Values of an `initialization` field that name no stored start."""
_RESERVED = (*NOT_STORED, BUILTIN, "match", "import")


def _not_reserved(name: str) -> str:
    if name in _RESERVED:
        raise ValueError(f"the name {name!r} is reserved")
    return name


Name = Annotated[str, Field(max_length=100, pattern=r"^\w([\w .-]*\w)?$"), AfterValidator(_not_reserved)]
StartRef = Annotated[Text, Field(min_length=1)]
Algorithm = Literal["maml", "fomaml", "reptile", "multitask", "pretrain"]
Architecture = Literal["made", "shared", "nade", "gade", "transformer", "twobo", "curie_weiss", "sk"]
Depth = Annotated[int, Field(ge=1, le=16)]
Width = Annotated[int, Field(ge=1, le=1024)]
Weights = dict[str, NDArray[Any]]
CONDITIONED_SHAPES = {"layers": (8, 4), "readout": (3,)}
QUANTUM_SHAPES = {"sites": (8, 16), "neighbours": (3, 32, 16), "gates": (17, 12, 11), "biases": (16, 2)}


class Estimate(Reply):
    mean: float
    error: float
    """One standard error of the mean."""


class Scores(Reply):
    """The network's own mean objective after the inner steps, averaged over test problems."""

    learned: Estimate
    baseline: Estimate | None = None
    """From the start that the user has without this training. Null in starts of the first release."""
    random: Estimate
    gain: Estimate
    """Over `baseline`, or over `random` if that is null. Positive is better in either sense."""
    speedup: float | None = None
    """The untrained search's time to equal answers, over the trained one's. Null if no search was trained."""
    problems: int
    unseen: bool
    """False if the ensemble had too few distinct problems to hold any back from training."""


class SamplerInfo(Reply):
    """What marks a start as a sampler's network. Its one tensor, `parameters`, has a row for each beta."""

    network: Architecture
    depth: Depth
    width: Width
    colors: int | None = None
    block_size: Annotated[int, Field(ge=1)] | None = None
    betas: Annotated[list[float], Field(min_length=1)]
    size: int
    """Of a row."""
    target: Text | None = None
    """A digest of the one problem that it was trained on."""


class StartInfo(Reply):
    """What a start is, and where it came from."""

    conditioned: bool
    quantum: bool = False
    """Whether it serves `pauli` problems, or the others."""
    network: Literal["rbm", "deep"] = "rbm"
    """The wavefunction that its weights are for."""
    n: Variables | None = None
    """The size that a fixed start fits."""
    labels: list[Label] | None = None
    """The variables of a fixed start, if its problems named them."""
    hidden: Annotated[int, Field(ge=1, le=65_536)]
    """Hidden units. A conditioned start for `pauli` problems has this many for each spin, or this width
    if it is deep."""
    algorithm: Algorithm
    optimizer: Optimizer
    step_sizes: list[Rate] = []
    """The learned rate of each inner step, as a multiple of the default rate."""
    inner_steps: Annotated[int, Field(ge=0, le=1000)]
    ensemble: dict[str, JsonValue]
    parent: Text | None = None
    """The id of the start from which training went on."""
    scores: Scores | None = None
    sampler: SamplerInfo | None = None
    search: SearchInfo | None = None

    def misfit(self, problem_type: str, n: int, labels: list[Label] | None) -> str | None:
        """Why the start cannot serve a problem with these variables, or None if it can."""
        if self.sampler:
            return "it is a sampler's network, and no wavefunction"
        if self.quantum != (problem_type == "pauli"):
            kind = "pauli" if self.quantum else "classical"
            return f"it was trained on {kind} problems, and this one is of type {problem_type}"
        return None if self.conditioned else misfit(self.n, self.labels, n, labels)


def misfit(
    own_n: int | None, own_labels: list[Label] | None, n: int, labels: list[Label] | None
) -> str | None:
    """Why one set of weights cannot serve a problem, or None if it can."""
    if n != own_n:
        return f"it is one set of weights for {own_n} variables, and the problem has {n}"
    if labels and own_labels and (unknown := set(labels) - set(own_labels)):
        return f"it has no weights for the variable {min(unknown, key=str)!r}"
    return None


def is_reordering(labels: list[Label] | None, others: list[Label] | None) -> bool:
    return labels != others and set(labels or ()) == set(others or ())


class InitializationRef(Reply):
    id: str
    name: str
    version: int

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def ref(self) -> "InitializationRef":
        return InitializationRef(id=self.id, name=self.name, version=self.version)


class Initialization(StartInfo, InitializationRef):
    """One immutable version of a start."""

    job_id: str | None = None
    created_at: datetime


@dataclass(frozen=True)
class Start:
    """A start's whole content, before or after it is stored."""

    name: str
    info: StartInfo
    weights: Weights

    def renamed(self, name: str | None) -> "Start":
        """The start under a name that users may give: this one, or else its own."""
        return Start(parse(_NAMED, {"name": name or self.name}).name, self.info, self.weights)


class _Named(Reply):
    name: Name


_NAMED = TypeAdapter(_Named)


class _Export(Reply):
    format_version: Literal[1]
    name: Text
    info: StartInfo


def export_start(start: Start) -> bytes:
    """One safetensors file with the weights, and the description in its metadata."""
    description = _Export(format_version=FORMAT_VERSION, name=start.name, info=start.info)
    return safetensors.numpy.save(start.weights, {"metavmc": description.model_dump_json()})


def import_start(data: bytes) -> Start:
    """Read and check a file that `export_start` wrote."""
    try:
        weights = safetensors.numpy.load(data)
    except (SafetensorError, KeyError, TypeError) as error:
        raise InvalidInputError(f"this is not a safetensors file of float32 weights: {error}") from None
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    if (description := (header.get("__metadata__") or {}).get("metavmc")) is None:
        raise InvalidInputError("the file holds bare weights; import the file that an export gives")
    export = parse(TypeAdapter(_Export), description.encode())
    _check_weights(export.info, weights)
    return Start(export.name, export.info, weights)


def _check_weights(info: StartInfo, weights: Weights) -> None:
    check_pool(info.search, weights)
    weights = {name: tensor for name, tensor in weights.items() if name not in (POOL, POOL_LABELS)}
    if not all(tensor.dtype == np.float32 and np.isfinite(tensor).all() for tensor in weights.values()):
        raise InvalidInputError("weights must be finite float32 numbers")
    shapes = {name: tensor.shape for name, tensor in weights.items()}
    fixed = {"weight": (info.n, info.hidden), "visible_bias": (info.n,), "hidden_bias": (info.hidden,)}
    conditioned = QUANTUM_SHAPES if info.quantum else CONDITIONED_SHAPES
    if info.network == "deep":
        if not (info.conditioned and info.quantum) or info.hidden != deep_width(info.hidden):
            raise InvalidInputError(
                f"a deep start is conditioned and quantum, with a width in steps of {WIDTH_STEP}"
            )
        parts = 2 if shapes.get("deep.head_bias", ())[:1] == (2,) else 1
        conditioned = {f"deep.{name}": shape for name, shape in deep_shapes(info.hidden, parts).items()}
    network = info.sampler and {"parameters": (len(info.sampler.betas), info.sampler.size)}
    if shapes != (expected := network or (conditioned if info.conditioned else fixed)):
        raise InvalidInputError(f"the tensors must have the shapes {expected}, not {shapes}")
    if info.labels is not None and not len(info.labels) == len(set(info.labels)) == info.n:
        raise InvalidInputError(f"labels must be {info.n} distinct names")


def builtin_starts() -> list[Start]:
    """The starts that ship with the package. Every store holds them."""
    folder = files("metavmc.spec")
    return [
        import_start(file.read_bytes()) for file in folder.iterdir() if file.name.endswith(".safetensors")
    ]

"""Families of problems, and the ways to name a problem: inline, by id, or as a draw from a family."""

import math
from abc import abstractmethod
from typing import Annotated, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, Discriminator, Field, Tag, model_validator

from metavmc.spec.base import (
    MAX_PROBLEMS,
    MAX_TERMS,
    MAX_VARIABLES,
    Coefficient,
    Request,
    Seed,
    Text,
    Variables,
)
from metavmc.spec.pauli import MAX_SPINS
from metavmc.spec.problems import Colors, Problem, Source
from metavmc.spec.settings import Auto
from metavmc.spec.terms import Terms


def _ordered(size: float | tuple[float, float]) -> float | tuple[float, float]:
    if isinstance(size, tuple) and size[0] > size[1]:
        raise ValueError("a range is [smallest, largest]")
    return size


Size = Annotated[Variables | tuple[Variables, Variables], AfterValidator(_ordered)]
"""A number, or an inclusive range from which each problem draws its own."""
Strength = Annotated[Coefficient | tuple[Coefficient, Coefficient], AfterValidator(_ordered)]
"""A number, or a range from which each bond or site draws its own uniformly."""
Probability = Annotated[float, Field(ge=0, le=1)]
Distribution = Literal["gaussian", "pm1"]


def size_range(size: Size) -> tuple[int, int]:
    return size if isinstance(size, tuple) else (size, size)


class ProblemRef(Request):
    """A stored problem."""

    id: Text
    source: Source | Auto | None = "auto"
    """The file's name and reading, which the job records. `auto` is that of the caller's latest upload."""


class Draw(Request):
    """One problem from an ensemble."""

    ensemble: "Ensemble"
    seed: Seed | None = None
    """By default it follows from the job's seed."""


class Draws(Draw):
    """Many problems from an ensemble. The result gives their mean and its error."""

    count: Annotated[int, Field(ge=1, le=MAX_PROBLEMS)] = 1


def _way_of_naming(value: object) -> str | None:
    if isinstance(value, BaseModel):
        value = vars(value)
    if not isinstance(value, dict):
        return None
    return next((f"<{key}>" for key in ("type", "id", "ensemble") if key in value), None)


_NAMING = Discriminator(
    _way_of_naming,
    custom_error_type="problem",
    custom_error_message="a problem needs 'type' (given inline), 'id' (stored) or 'ensemble' (drawn)",
)
_Given = Annotated[Problem, Field(discriminator="type"), Tag("<type>")] | Annotated[ProblemRef, Tag("<id>")]
OneProblem = Annotated[_Given | Annotated[Draw, Tag("<ensemble>")], _NAMING]
ProblemEntry = Annotated[_Given | Annotated[Draws, Tag("<ensemble>")], _NAMING]
ProblemList = Annotated[list[ProblemEntry], Field(min_length=1, max_length=MAX_PROBLEMS)]


def count_of(entry: Problem | ProblemRef | Draw) -> int:
    return entry.count if isinstance(entry, Draws) else 1


class Generated(Request):
    """An ensemble that needs no stored problem, so its size is known from its fields."""

    problem_type: ClassVar[str] = "maxcut"

    @abstractmethod
    def sizes(self) -> tuple[int, int]:
        """The fewest and the most variables."""

    @abstractmethod
    def degree(self) -> float:
        """The mean number of couplings per variable, at the largest size."""

    def terms(self) -> float:
        return self.sizes()[1] * self.degree() / 2

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        most = MAX_SPINS if self.problem_type == "pauli" else MAX_VARIABLES
        if self.sizes()[1] > most or self.terms() > MAX_TERMS:
            raise ValueError(
                f"its problems would pass the limit of {most:,} variables or {MAX_TERMS:,} terms"
            )
        return self


class _Sized(Generated):
    n: Size = 50

    def sizes(self) -> tuple[int, int]:
        return size_range(self.n)


class ErdosRenyi(_Sized):
    """Max-Cut on graphs in which each pair is an edge with probability `p`."""

    type: Literal["erdos_renyi"] = "erdos_renyi"
    p: Probability = 0.5

    def degree(self) -> float:
        return self.p * (self.sizes()[1] - 1)


class RandomRegular(_Sized):
    """Max-Cut on graphs in which every vertex has `d` edges."""

    type: Literal["random_regular"] = "random_regular"
    d: Annotated[int, Field(ge=1)] = 3

    def degree(self) -> float:
        return self.d

    @model_validator(mode="after")
    def _check_exists(self) -> Self:
        fewest, most = self.sizes()
        if self.d >= fewest or (fewest == most and fewest * self.d % 2):
            raise ValueError("a regular graph needs d below n, and an even n * d")
        return self


class Glass(_Sized):
    distribution: Distribution = "gaussian"

    def degree(self) -> float:
        return self.sizes()[1] - 1


class SherringtonKirkpatrick(Glass):
    """Ising spin glasses that couple every pair, with mean 0 and variance 1 / n."""

    problem_type = "ising"

    type: Literal["sk"] = "sk"


class RandomQubo(_Sized):
    """QUBO problems in which each term, linear or quadratic, is present with probability `p` and normal."""

    problem_type = "qubo"

    type: Literal["random_qubo"] = "random_qubo"
    p: Probability = 0.5

    def degree(self) -> float:
        return self.p * (self.sizes()[1] + 1)


class CurieWeiss(_Sized):
    """The Ising ferromagnet with J = -1 / n on every pair."""

    problem_type = "ising"

    type: Literal["curie_weiss"] = "curie_weiss"

    def degree(self) -> float:
        return self.sizes()[1] - 1


def _lattice_sizes(shape: list[Size]) -> tuple[int, int]:
    shortest, longest = zip(*map(size_range, shape), strict=True)
    return math.prod(shortest), math.prod(longest)


class _Lattice(Generated):
    problem_type = "ising"

    shape: Annotated[list[Size], Field(min_length=1, max_length=4)]
    periodic: bool = True

    def sizes(self) -> tuple[int, int]:
        return _lattice_sizes(self.shape)

    def degree(self) -> float:
        return 2 * len(self.shape)


class Ferromagnet(_Lattice):
    """The Ising model with J = -1 on a hypercubic lattice. Two sites share one bond at most."""

    type: Literal["ferromagnet"] = "ferromagnet"


class EdwardsAnderson(_Lattice):
    """Ising spin glasses on a square or cubic lattice. Two sites share one bond at most."""

    type: Literal["edwards_anderson"] = "edwards_anderson"
    shape: Annotated[list[Size], Field(min_length=2, max_length=3)]
    distribution: Distribution = "gaussian"


class _ColoredGraph(_Sized):
    problem_type = "coloring"

    n: Size = 250
    colors: Colors = 10
    c: Annotated[float, Field(ge=0)] = 40.0
    """The mean degree: a graph has `c * n / 2` edges, rounded."""

    def degree(self) -> float:
        return self.c

    @model_validator(mode="after")
    def _check_degree(self) -> Self:
        if self.c > self.sizes()[0] - 1:
            raise ValueError(f"the mean degree c is {self.c:g}, but can be at most n - 1")
        return self


class RandomColoring(_ColoredGraph):
    """Colouring of uniformly random simple graphs."""

    type: Literal["random_coloring"] = "random_coloring"


class PlantedColoring(_ColoredGraph):
    """Quiet planting: each graph comes with a colouring that is an exact sample of it at `beta`."""

    type: Literal["planted_coloring"] = "planted_coloring"
    beta: Annotated[float, Field(ge=0, le=1e6)]


class Graph(_Sized):
    """The user's own bonds. An edge's weight multiplies its coupling."""

    type: Literal["edges"] = "edges"
    n: Variables
    edges: Terms

    def degree(self) -> float:
        return 2 * len(self.edges) / self.n

    @model_validator(mode="after")
    def _check_edges(self) -> Self:
        if self.edges.span > self.n or len(self.edges.without_diagonal()) < len(self.edges):
            raise ValueError(f"edges must join two different sites from 0 to {self.n - 1}")
        return self


class Magnet(Generated):
    """Quantum spins on a hypercubic lattice, where two sites share one bond at most, or on a graph."""

    problem_type = "pauli"

    shape: Annotated[list[Size], Field(min_length=1, max_length=4)] | None = None
    periodic: bool = True
    graph: Annotated[Graph | ErdosRenyi | RandomRegular, Field(discriminator="type")] | None = None
    """In place of `shape`."""
    coupling: Strength = 1.0

    def sizes(self) -> tuple[int, int]:
        return self.graph.sizes() if self.graph else _lattice_sizes(self.shape or [1])

    def degree(self) -> float:
        return self.graph.degree() if self.graph else 2 * len(self.shape or ())

    @model_validator(mode="after")
    def _check_geometry(self) -> Self:
        if (self.shape is None) == (self.graph is None):
            raise ValueError("give one of shape and graph")
        return self


class TransverseIsing(Magnet):
    """`H = -sum J ZZ - sum g X - sum h Z`, with J, g and h from the three strengths."""

    type: Literal["transverse_ising"] = "transverse_ising"
    field: Strength = 1.0
    longitudinal_field: Strength = 0.0


class Heisenberg(Magnet):
    """`H = sum J (XX + YY + ZZ) - sum h Z`."""

    type: Literal["heisenberg"] = "heisenberg"
    field: Strength = 0.0


class XXZ(Magnet):
    """`H = sum J (XX + YY + anisotropy ZZ) - sum h Z`."""

    type: Literal["xxz"] = "xxz"
    anisotropy: Strength = 1.0
    field: Strength = 0.0


class J1J2(_Lattice):
    """The Heisenberg model with bonds to second neighbours too. Two sites share one bond at most."""

    problem_type = "pauli"

    type: Literal["j1_j2"] = "j1_j2"
    shape: Annotated[list[Size], Field(min_length=1, max_length=2)]
    j1: Strength = 1.0
    j2: Strength = 0.5
    field: Strength = 0.0


class QuantumSK(Glass):
    """`H = sum J ZZ - sum g X` on every pair, where J has mean 0 and variance 1 / n."""

    problem_type = "pauli"

    type: Literal["quantum_sk"] = "quantum_sk"
    n: Size = 20
    field: Strength = 1.0


class PerturbedGraph(Request):
    """Max-Cut on `A + (X + X') / 2` rounded at 0.5, where A is the base graph and X is normal noise."""

    type: Literal["perturbed_graph"] = "perturbed_graph"
    sigma: Annotated[float, Field(ge=0, le=1e6)] = 0.5
    base: OneProblem | None = None
    """The user's own base graph. Without it, one is drawn from `n`, `p` and `base_seed`."""
    n: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """The size of a drawn base graph; 50 by default."""
    p: Probability = 0.5
    base_seed: Seed = 0

    @model_validator(mode="before")
    @classmethod
    def _default_size(cls, data: object) -> object:
        if isinstance(data, dict) and data.get("base") is None and data.get("n") is None:
            return data | {"n": 50}
        return data

    @property
    def origin(self) -> OneProblem:
        return self.base or Draw(ensemble=ErdosRenyi(n=self.n, p=self.p), seed=self.base_seed)

    @property
    def flip_probability(self) -> float:
        """The chance that the noise adds or removes the edge of a given pair."""
        return math.erfc(0.5 / self.sigma) / 2 if self.sigma else 0.0


class PerturbedWeights(Request):
    """A problem of any type with each of its coefficients multiplied by `1 + sigma * normal noise`."""

    type: Literal["perturbed_weights"] = "perturbed_weights"
    base: OneProblem
    sigma: Annotated[float, Field(ge=0, le=1e6)] = 0.1

    @property
    def origin(self) -> OneProblem:
        return self.base


class OwnProblems(Request):
    """The user's own problems, each equally likely."""

    type: Literal["problems"] = "problems"
    problems: ProblemList


QuantumEnsemble = TransverseIsing | Heisenberg | XXZ | J1J2 | QuantumSK
Ensemble = Annotated[
    PerturbedGraph
    | PerturbedWeights
    | OwnProblems
    | ErdosRenyi
    | RandomRegular
    | SherringtonKirkpatrick
    | RandomQubo
    | EdwardsAnderson
    | Ferromagnet
    | CurieWeiss
    | RandomColoring
    | PlantedColoring
    | QuantumEnsemble,
    Field(discriminator="type"),
]

for _model in (Draw, Draws, PerturbedGraph, PerturbedWeights, OwnProblems):
    _model.model_rebuild()

_QUANTUM_TYPES = {"pauli", *(kind.model_fields["type"].default for kind in get_args(QuantumEnsemble))}


def mentions_pauli(given: object, depth: int = 0) -> bool:
    """Whether an ensemble, as it was given, has quantum problems. Some defaults depend on that."""
    given = vars(given) if isinstance(given, Request) else given
    if isinstance(given, dict):
        parts = [given.get(field) for field in ("ensemble", "problems", "base")]
        return str(given.get("type")) in _QUANTUM_TYPES or mentions_pauli(parts, depth + 1)
    return isinstance(given, list) and depth < 32 and any(mentions_pauli(part, depth + 1) for part in given)

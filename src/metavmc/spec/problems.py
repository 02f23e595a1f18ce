"""Max-Cut, QUBO, Ising, colouring and Pauli problems, in the user's own variables, units and sense."""

import hashlib
import json
from abc import abstractmethod
from contextlib import suppress
from typing import Annotated, ClassVar, Literal, Self, get_args

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, StrictInt, TypeAdapter, ValidationError, field_validator, model_validator

from metavmc.spec.base import MAX_COEFFICIENT, MAX_TERMS, Coefficient, Reply, Request, Text, Variables, one_of
from metavmc.spec.pauli import MAX_SPINS, PauliString, PauliTerms
from metavmc.spec.terms import Terms

Sense = Literal["min", "max"]
Label = StrictInt | Text
Colors = Annotated[int, Field(ge=2, le=4096)]


class Source(Reply):
    """How a file was read."""

    filename: Text | None = None
    format: Text
    lines: int | None = None
    """Coefficient lines or edge entries in the file, before repeats were merged and zeros dropped."""
    notes: tuple[Text, ...] = ()
    """Each convention that was applied, in plain words."""


class _QuadraticProblem(Request):
    pairs_field: ClassVar[str]
    variable_values: ClassVar[tuple[int, int]] = (0, 1)
    indices_per_variable: ClassVar[int] = 1

    n: Variables
    labels: list[Label] | None = None
    """A distinct name for each variable."""
    source: Source | None = None
    """How the problem's file was read. It has no part in the problem's id."""

    @property
    def pairs(self) -> Terms:
        terms: Terms = getattr(self, self.pairs_field)
        return terms

    @property
    def maximise(self) -> bool:
        return False

    @property
    def magnitude(self) -> float:
        """The sum of the sizes of all coefficients, which no value of the objective exceeds."""
        others = [getattr(self, "offset", 0.0), *(getattr(self, "fields", None) or ())]
        return float(np.abs(self.pairs.values).sum() + np.abs(others).sum())

    @abstractmethod
    def value(self, solution: ArrayLike) -> float:
        """The objective at one solution."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if (last := (self.pairs.span - 1) // self.indices_per_variable) >= self.n:
            raise ValueError(
                f"{self.pairs_field} has the index {last}, "
                f"but with n = {self.n} indices run from 0 to {self.n - 1}"
            )
        if self.labels is not None and not len(self.labels) == len(set(self.labels)) == self.n:
            raise ValueError(f"labels must be {self.n} distinct names, one for each variable")
        return self

    def _pair_sum(self, state: NDArray[np.int8]) -> float:
        return float(np.sum(self.pairs.values * (state.take(self.pairs.rows) * state.take(self.pairs.cols))))


class MaxCut(_QuadraticProblem):
    """Maximise the weight of the edges whose ends lie on different sides."""

    pairs_field = "edges"

    type: Literal["maxcut"] = "maxcut"
    edges: Terms

    @field_validator("edges")
    @classmethod
    def _drop_loops(cls, edges: Terms) -> Terms:
        return edges.without_diagonal()  # No cut holds a loop.

    @property
    def maximise(self) -> bool:
        return True

    def value(self, solution: ArrayLike) -> float:
        side = np.asarray(solution, np.int8)
        return float(np.sum(self.edges.values * (side.take(self.edges.rows) != side.take(self.edges.cols))))


class Qubo(_QuadraticProblem):
    """Minimise or maximise `offset + sum q x_i x_j` over x in {0, 1}."""

    pairs_field = "terms"

    type: Literal["qubo"] = "qubo"
    terms: Terms
    offset: Coefficient = 0.0
    sense: Sense = "min"

    @property
    def maximise(self) -> bool:
        return self.sense == "max"

    def value(self, solution: ArrayLike) -> float:
        return self.offset + self._pair_sum(np.asarray(solution, np.int8))


class Ising(_QuadraticProblem):
    """Minimise `offset + sum J s_i s_j + sum h_i s_i` over s in {-1, +1}."""

    pairs_field = "couplings"
    variable_values = (-1, 1)

    type: Literal["ising"] = "ising"
    couplings: Terms = Field(default=[], validate_default=True)
    fields: list[Coefficient] | None = None
    offset: Coefficient = 0.0

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if self.fields is not None and len(self.fields) != self.n:
            raise ValueError(f"fields has {len(self.fields)} entries, but n is {self.n}")
        if len(loops := self.couplings.rows[self.couplings.rows == self.couplings.cols]):
            raise ValueError(f"couplings joins spin {loops[0]} to itself; put a linear term in fields")
        return self

    def value(self, solution: ArrayLike) -> float:
        spins = np.asarray(solution, np.int8)
        linear = 0.0 if self.fields is None else float(np.sum(np.multiply(self.fields, spins)))
        return self.offset + self._pair_sum(spins) + linear


class Coloring(_QuadraticProblem):
    """Minimise the number of edges with one colour at both ends. An edge that is given twice counts twice."""

    pairs_field = "edges"

    type: Literal["coloring"] = "coloring"
    edges: Terms
    colors: Colors
    planted: list[Annotated[int, Field(ge=0)]] | None = None
    """The colouring around which the graph was drawn, if any. Sampling can start from it."""

    @model_validator(mode="after")
    def _check_graph(self) -> Self:
        counts = self.edges.values
        if len(loops := self.edges.rows[self.edges.rows == self.edges.cols]):
            raise ValueError(f"edges joins vertex {loops[0]} to itself, which no colouring can satisfy")
        if np.any(counts < 1) or np.any(counts % 1) or counts.sum() > MAX_TERMS:
            raise ValueError(
                f"edges: a weight counts an edge, so it is whole and positive, {MAX_TERMS:,} in all"
            )
        if self.planted is not None and (len(self.planted) != self.n or max(self.planted) >= self.colors):
            raise ValueError(f"planted must give each of the {self.n} vertices a colour below {self.colors}")
        return self

    def value(self, solution: ArrayLike) -> float:
        color = np.asarray(solution)
        return float(np.sum(self.edges.values[color[self.edges.rows] == color[self.edges.cols]]))


_STRING: TypeAdapter[PauliString] = TypeAdapter(PauliString)


def _constant(term: object) -> float | None:
    """The coefficient of a well-formed multiple of the identity."""
    if isinstance(term, list | tuple) and term and isinstance(term[0], str) and not term[0].strip("Ii"):
        with suppress(ValidationError):
            return _STRING.validate_python(term)[2]
    return None


class Pauli(_QuadraticProblem):
    """Find the lowest eigenvalue of `offset` plus a real sum of one- and two-site Pauli terms."""

    pairs_field = "terms"
    variable_values = (-1, 1)
    indices_per_variable = 3

    type: Literal["pauli"] = "pauli"
    n: Annotated[int, Field(ge=1, le=MAX_SPINS)]
    terms: PauliTerms
    offset: Coefficient = 0.0

    @model_validator(mode="before")
    @classmethod
    def _gather_constants(cls, data: object) -> object:
        if not isinstance(data, dict) or not isinstance(terms := data.get("terms"), list | tuple):
            return data
        constants, offset = list(map(_constant, terms)), data.get("offset", 0.0)
        if not isinstance(offset, int | float) or abs(offset) > MAX_COEFFICIENT:
            return data
        others = [term for term, constant in zip(terms, constants, strict=True) if constant is None]
        return data | {"terms": others, "offset": offset + sum(filter(None, constants))}

    def value(self, solution: ArrayLike) -> float:
        """The mean energy of the product state with these eigenvalues of Z."""
        means = np.outer(np.asarray(solution, np.int8), [0, 0, 1]).ravel()
        rows, cols = self.terms.rows, self.terms.cols
        return self.offset + float(self.terms.values @ (means[rows] * np.where(rows == cols, 1, means[cols])))


Problem = MaxCut | Qubo | Ising | Coloring | Pauli
_TYPES: dict[str, type[Problem]] = {kind.model_fields["type"].default: kind for kind in get_args(Problem)}
PROBLEM: TypeAdapter[Problem] = one_of(Problem, "type")


def pack_problem(problem: Problem) -> bytes:
    """The stored form, a safetensors file. Equal problems give equal bytes; `source` is left out."""
    header = problem.model_dump(exclude={problem.pairs_field, "source"})
    if isinstance(problem, Ising) and not any(problem.fields or ()):
        header["fields"] = None
    pairs = problem.pairs
    tensors: dict[str, NDArray[np.generic]] = {"rows": pairs.rows, "cols": pairs.cols, "values": pairs.values}
    # A tensor, because safetensors caps the size of its own header and does not keep its key order.
    tensors["header"] = np.frombuffer(json.dumps(header, sort_keys=True).encode(), np.uint8)
    return safetensors.numpy.save(tensors)


def unpack_problem(packed: bytes, source: Source | None = None) -> Problem:
    tensors = safetensors.numpy.load(packed)
    header = json.loads(tensors.pop("header").tobytes())
    pairs = Terms(**tensors, span=int(tensors["cols"].max(initial=-1)) + 1)
    field = _TYPES[header["type"]].pairs_field
    return PROBLEM.validate_python(header | {field: pairs, "source": source})


def problem_id(packed: bytes) -> str:
    return hashlib.sha256(packed).hexdigest()[:32]

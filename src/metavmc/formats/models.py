"""dimod's binary quadratic models, in memory and as JSON."""

from collections.abc import Hashable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, TypeAdapter

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import Entries, Reading
from metavmc.formats.graphs import as_hashable
from metavmc.spec.base import Coefficient, parse


class _Serialised(BaseModel):
    """What `BinaryQuadraticModel.to_serializable` writes. Reading it here spares the service dimod."""

    variable_labels: list[Any]
    variable_type: Literal["SPIN", "BINARY"]
    offset: Coefficient
    linear_biases: list[float]
    quadratic_biases: list[float]
    quadratic_head: list[int]
    quadratic_tail: list[int]


_SERIALISED = TypeAdapter(_Serialised)


def read_bqm_json(document: Any, _: Reading) -> Entries:
    model = parse(_SERIALISED, document)
    n, head, tail = len(model.variable_labels), model.quadratic_head, model.quadratic_tail
    if len(model.linear_biases) != n or not len(head) == len(tail) == len(model.quadratic_biases):
        raise InvalidInputError("the lists of labels, biases, heads and tails do not match in length")
    if (
        min(head + tail, default=0) < 0
        or max(head + tail, default=-1) >= n
        or any(map(int.__eq__, head, tail))
    ):
        raise InvalidInputError(f"quadratic_head and quadratic_tail must pair positions from 0 to {n - 1}")
    names = list(map(as_hashable, model.variable_labels))
    pairs = head, tail, model.quadratic_biases
    return _entries(names, model.variable_type, model.linear_biases, pairs, model.offset)


def from_bqm(model: Any) -> Entries:
    names = list(model.variables)
    linear, pairs, offset = model.to_numpy_vectors(variable_order=names)
    return _entries(names, model.vartype.name, linear, pairs, offset)


def _entries(
    names: Sequence[Hashable], vartype: str, linear: ArrayLike, pairs: Sequence[ArrayLike], offset: float
) -> Entries:
    first, second = (np.append(np.arange(len(names)), np.asarray(ends, np.int64)) for ends in pairs[:2])
    values = np.append(np.asarray(linear, np.float64), np.asarray(pairs[2], np.float64))
    kind: Literal["ising", "qubo"] = "ising" if vartype == "SPIN" else "qubo"
    return Entries(len(names), first, second, values, names, type=kind, offset=float(offset), repeats="add")

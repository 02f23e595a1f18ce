"""dimod's binary quadratic models, in memory and in its files. Reading them here spares the service dimod."""

import io
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from metavmc.errors import InvalidInputError
from metavmc.formats.entries import Entries, ProblemType, Reading, check_size
from metavmc.formats.graphs import as_hashable
from metavmc.formats.packing import damage_as_error

_TYPES: dict[str, ProblemType] = {"SPIN": "ising", "BINARY": "qubo"}


def from_bqm(model: Any) -> Entries:
    names = list(model.variables)
    return _entries(names, model.vartype.name, *model.to_numpy_vectors(variable_order=names))


@damage_as_error("dimod JSON")
def read_bqm_json(model: Any, _: Reading) -> Entries:
    """What `BinaryQuadraticModel.to_serializable` writes."""
    pairs = model["quadratic_head"], model["quadratic_tail"], model["quadratic_biases"]
    return _entries(
        model["variable_labels"], model["variable_type"], model["linear_biases"], pairs, model["offset"]
    )


@damage_as_error("dimod")
def read_bqm_file(data: bytes, _: Reading) -> Entries:
    """What `BinaryQuadraticModel.to_file` writes, in the versions 1 and 2 that its docstring specifies."""
    stream = io.BytesIO(data)

    def section(*magics: bytes) -> Any:
        if stream.read(len(magics[0])) not in magics:
            raise ValueError("it is not in version 1 or 2 of the format")
        return json.loads(stream.read(int.from_bytes(stream.read(4), "little")))

    def records(count: int, **fields: str) -> Any:
        record = np.dtype(list(fields.items()))
        return np.frombuffer(stream.read(count * record.itemsize), record, count)

    header = section(b"DIMODBQM\1\0", b"DIMODBQM\2\0")
    (n, pairs), dtype = header["shape"], header["dtype"]
    check_size(n, pairs)
    offset, linear = records(1, bias=dtype)["bias"][0], records(n, start=header["ntype"], bias=dtype)
    neighbours = records(2 * pairs, variable=header["itype"], bias=dtype)
    names = section(b"VARS") if header["variables"] is True else header["variables"] or range(n)
    owners = np.searchsorted(linear["start"], np.arange(2 * pairs), side="right") - 1
    lower = neighbours["variable"] < owners  # Each pair is listed under both of its variables.
    quadratic = owners[lower], neighbours["variable"][lower], neighbours["bias"][lower]
    return _entries(names, header["vartype"], linear["bias"], quadratic, offset)


def _entries(names: Sequence[Any], vartype: str, linear: Any, pairs: Sequence[Any], offset: float) -> Entries:
    n, ends = len(names), np.array(pairs[:2])
    if len(linear) != n or ends.shape != (2, len(pairs[2])):
        raise InvalidInputError("the lists of labels, biases, heads and tails do not match in length")
    if not np.isin(ends, np.arange(n)).all() or (ends[0] == ends[1]).any():
        raise InvalidInputError(f"the quadratic biases must pair positions from 0 to {n - 1}")
    first, second = (np.append(np.arange(n), column) for column in ends.astype(np.int64))
    values = np.concatenate([np.asarray(linear, np.float64), np.asarray(pairs[2], np.float64)])
    labels = list(map(as_hashable, names))
    return Entries(
        n, first, second, values, labels, type=_TYPES[vartype], offset=float(offset), repeats="add"
    )

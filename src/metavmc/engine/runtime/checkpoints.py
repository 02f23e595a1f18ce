"""Saving a job's state."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from metavmc.engine.runtime.context import Context

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Checkpoint:
    state: dict[str, Any]
    """Anything that JSON can hold."""
    arrays: Arrays

    def to_bytes(self) -> bytes:
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        return safetensors.numpy.save(arrays | {"": np.frombuffer(json.dumps(self.state).encode(), np.uint8)})

    @classmethod
    def from_bytes(cls, data: bytes) -> "Checkpoint":
        arrays = safetensors.numpy.load(data)
        return cls(json.loads(arrays.pop("").tobytes()), arrays)


def last_checkpoint(context: Context) -> Checkpoint | None:
    data = context.load_checkpoint()
    return None if data is None else Checkpoint.from_bytes(data)


def nested(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def within(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    """The inverse of `nested`."""
    head = f"{prefix}/"
    return {name.removeprefix(head): array for name, array in arrays.items() if name.startswith(head)}

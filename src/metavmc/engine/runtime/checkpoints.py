"""Saving a job's state.

State is plain data: a dataclass or named tuple of arrays, tensors, numbers, strings, pydantic models, NumPy
generators, other such classes, and lists, tuples, sets and dicts of these. Any of them may be `X | None`.
`to_checkpoint` saves it by the names of its fields, and `from_checkpoint` builds it from their annotations.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from itertools import repeat
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from pydantic import BaseModel

from metavmc.engine.runtime.context import Context

Arrays = dict[str, NDArray[Any]]
State = TypeVar("State")

_HOST = torch.device("cpu")
_annotations = cache(get_type_hints)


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


def to_checkpoint(state: object) -> Checkpoint:
    """Arrays on the host are not copied, so write the checkpoint before the state changes."""
    arrays: Arrays = {}
    return Checkpoint(_encoded(state, "", arrays), arrays)


def from_checkpoint(kind: type[State], saved: Checkpoint, device: torch.device = _HOST) -> State:
    """The inverse of `to_checkpoint`. Arrays are copied, and tensors go to `device`.

    A field that the checkpoint lacks takes its default, and one that the class lacks is ignored.
    """
    return cast("State", _decoded(kind, saved.state, saved.arrays, device))


def _field_names(kind: Any) -> list[str] | None:
    """None unless it is a dataclass or a named tuple."""
    return [field.name for field in fields(kind)] if is_dataclass(kind) else getattr(kind, "_fields", None)


def _encoded(value: Any, path: str, arrays: Arrays) -> Any:
    """The value for JSON. Its arrays go into `arrays`, and leave their names behind."""
    if isinstance(value, np.ndarray | torch.Tensor):
        arrays[path] = value if isinstance(value, np.ndarray) else value.detach().cpu().numpy()
        return {"$array": path, "shape": list(value.shape), "tensor": isinstance(value, torch.Tensor)}
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if (names := _field_names(type(value))) is not None:
        value = {name: getattr(value, name) for name in names}
    if isinstance(value, Mapping):
        return {str(key): _encoded(item, f"{path}/{key}", arrays) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        items = sorted(value) if isinstance(value, set) else value
        return [_encoded(item, f"{path}/{index}", arrays) for index, item in enumerate(items)]
    return value.item() if isinstance(value, np.generic) else value


def _decoded(annotation: Any, value: Any, arrays: Arrays, device: torch.device) -> Any:
    if not isinstance(value, dict | list):
        return value
    if isinstance(value, dict) and "$array" in value:
        array = arrays[value["$array"]].reshape(value["shape"]).copy()
        return torch.from_numpy(array).to(device) if value["tensor"] else array
    if get_origin(annotation) in (Union, UnionType):
        (annotation,) = set(get_args(annotation)) - {NoneType}
    kind, inner = get_origin(annotation) or annotation, get_args(annotation)

    def part(annotation: Any, item: Any) -> Any:
        return _decoded(annotation, item, arrays, device)

    if isinstance(value, list):
        is_record = kind is tuple and inner and inner[-1] is not ...
        items = map(part, inner if is_record else repeat(inner[0] if inner else Any), value)
        return kind(items) if kind in (tuple, set) else list(items)
    if issubclass(kind, BaseModel):
        return kind.model_validate(value)
    if kind is np.random.Generator:
        generator = np.random.default_rng()
        generator.bit_generator.state = value
        return generator
    if (names := _field_names(kind)) is not None:
        return kind(**{name: part(_annotations(kind)[name], value[name]) for name in names if name in value})
    key_kind, item_kind = inner or (str, Any)
    as_key = key_kind if key_kind in (int, float) else str
    return {as_key(key): part(item_kind, item) for key, item in value.items()}


def last_checkpoint(context: Context) -> Checkpoint | None:
    data = context.load_checkpoint()
    return None if data is None else Checkpoint.from_bytes(data)


def nested(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def within(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    """The inverse of `nested`."""
    head = f"{prefix}/"
    return {name.removeprefix(head): array for name, array in arrays.items() if name.startswith(head)}

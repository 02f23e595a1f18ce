"""Reads a stored result without a model for each of its problems.

For 100,000 problems, those would double the time and the memory that it takes.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from inspect import isfunction
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import from_json

from metavmc.spec.results import RESULT, Result


@contextmanager
def collector_paused() -> Iterator[None]:
    """A result's objects hold no cycle, and searching them for one takes longer than reading them."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def read_result(stored: bytes) -> Result:
    """Its problems have the fields and the own methods of their model, but none of pydantic's."""
    fields = from_json(stored)
    if not (problems := fields.get("problems")):
        return RESULT.validate_python(fields)
    result = RESULT.validate_python(fields | {"problems": []})
    (model,) = get_args(type(result).model_fields["problems"].annotation)
    return result.model_copy(update={"problems": list(map(_view_of(model), problems))})


class _View:
    def __init__(self, fields: dict[str, Any]) -> None:
        self.__dict__ = fields


@cache
def _view_of(model: type[BaseModel]) -> type[_View]:
    """Plain fields are read as they were stored, and the others are validated on use."""
    members = {
        name: field.default if _is_plain(field.annotation) else _validated(name, field)
        for name, field in model.model_fields.items()
    }
    methods = {name: each for name, each in vars(model).items() if isfunction(each) and name[0] != "_"}
    return type(model.__name__, (_View,), members | methods)


def _is_plain(annotation: Any) -> bool:
    """Whether it holds no models and no arrays."""
    if parts := get_args(annotation):
        return all(map(_is_plain, parts))
    return isinstance(annotation, str) or annotation in (str, int, float, bool, type(None))


def _validated(name: str, field: FieldInfo) -> property:
    validate = TypeAdapter(field.rebuild_annotation()).validate_python
    return property(lambda view: field.default if (raw := view.__dict__.get(name)) is None else validate(raw))

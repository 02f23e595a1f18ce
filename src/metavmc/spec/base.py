"""The base classes and limits that all requests and replies share."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from metavmc import spec
from metavmc.errors import InvalidInputError

FORMAT_VERSION = 1
"""The version of stored specs, results, problems and weights."""

MAX_VARIABLES = 5_000_000
MAX_TERMS = 50_000_000
MAX_COEFFICIENT = 1e100
MAX_PROBLEMS = 100_000

Seed = Annotated[int, Field(ge=0, lt=2**63)]
Variables = Annotated[int, Field(ge=1, le=MAX_VARIABLES)]
Coefficient = Annotated[float, Field(ge=-MAX_COEFFICIENT, le=MAX_COEFFICIENT, allow_inf_nan=False)]
Text = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]

T = TypeVar("T")

_FAULTS_TOLD = 5
_BUILDING = ConfigDict(defer_build=spec.BUILD_ON_USE, use_attribute_docstrings=not spec.BUILD_ON_USE)


class Request(BaseModel):
    """Something that users send. A misspelt field is an error, never a silent default."""

    model_config = _BUILDING | ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class Reply(BaseModel):
    """Something that users get. Unknown fields are dropped, so a client can read a newer service."""

    model_config = _BUILDING | ConfigDict(allow_inf_nan=False, frozen=True)


def one_of(models: Any, told_by: str) -> TypeAdapter[Any]:
    """For a union of models, which one field tells apart."""
    return TypeAdapter(Annotated[models, Field(discriminator=told_by)], config=_BUILDING)


def describe_errors(errors: Sequence[Mapping[str, Any]], total: int = 0) -> str:
    """Pydantic's errors as one line that names each field and echoes no input."""
    faults = []
    for error in errors[:_FAULTS_TOLD]:
        # Parts such as "literal['auto']" name a member of a union, not a field.
        unknown = error["type"] == "extra_forbidden"
        path = [str(part) for part in error["loc"]]
        field = ".".join(
            part for part in path if re.fullmatch(r"\w+", part) or (unknown and part == path[-1])
        )
        message = error["msg"].removeprefix("Value error, ")
        faults.append(f"{field}: {message}" if field else message)
    untold = max(total, len(errors)) - len(faults)
    more = f" (and {untold} more)" if untold else ""
    return "; ".join(faults) + more


def describe_settings(error: ValidationError) -> str:
    """The same, for fields that come from the environment."""
    return describe_errors(
        [fault | {"loc": [f"METAVMC_{fault['loc'][0]}".upper()]} for fault in error.errors()]
    )


def parse(adapter: TypeAdapter[T], data: object) -> T:
    """Validate JSON bytes, a dict or a typed object."""
    try:
        return adapter.validate_json(data) if isinstance(data, bytes) else adapter.validate_python(data)
    except ValidationError as error:
        raise InvalidInputError(describe_errors(_first_faults(error), total=error.error_count())) from None


def _first_faults(error: ValidationError) -> list[dict[str, Any]]:
    """A long list can be wrong in each of its entries, and as Python objects their faults take gigabytes."""
    text = error.json(include_url=False, include_context=False, include_input=False)
    faults, position = [], 0
    for _ in range(min(_FAULTS_TOLD, error.error_count())):
        fault, position = json.JSONDecoder().raw_decode(text, position + 1)
        faults.append(fault)
    return faults

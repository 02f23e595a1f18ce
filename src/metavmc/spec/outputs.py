"""A job's solutions, files and curves as NumPy arrays."""

import io
from collections.abc import Callable, Iterable
from typing import Annotated, Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import GetPydanticSchema
from pydantic_core import core_schema

from metavmc.errors import ConflictError
from metavmc.spec.base import Reply
from metavmc.spec.records import Metric

Curves = dict[str, dict[str, NDArray[np.float64]]]
"""By stage, then by column: `step`, and some of `mean`, `error`, `best` and `validation`."""


def _as_array(value: object, as_list: core_schema.ValidatorFunctionWrapHandler) -> NDArray[np.int64]:
    is_ready = isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "iu"
    return np.array(value if is_ready else as_list(value), np.int64)


def _assignment_schema(*_: object) -> core_schema.CoreSchema:
    numbers = core_schema.list_schema(core_schema.int_schema())
    return core_schema.json_or_python_schema(
        json_schema=core_schema.no_info_after_validator_function(lambda v: np.array(v, np.int64), numbers),
        python_schema=core_schema.no_info_wrap_validator_function(_as_array, numbers),
        serialization=core_schema.plain_serializer_function_ser_schema(
            np.ndarray.tolist, return_schema=numbers
        ),
    )


Assignment = Annotated[NDArray[np.int64], GetPydanticSchema(_assignment_schema)]
"""A value for each variable: a list in JSON. Its 64 bits keep `x @ Q @ x` from overflowing."""


class ReplyWithArrays(Reply):
    """Equal to another if their JSON is. Pydantic's own test cannot compare arrays."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.model_dump() == other.model_dump()


def curves_of(metrics: Iterable[Metric]) -> Curves:
    """A column holds NaN at the steps that lack it."""
    stages: dict[str, list[dict[str, float]]] = {}
    for metric in metrics:
        stages.setdefault(metric.stage, []).append({"step": metric.step, **(metric.model_extra or {})})
    return {
        stage: {
            column: np.array([row.get(column, np.nan) for row in rows], np.float64)
            for column in dict.fromkeys(column for row in rows for column in row)
        }
        for stage, rows in stages.items()
    }


def _detached(*_: object) -> NoReturn:
    raise ConflictError("this copy of the result has no files or curves; use client.result(result.job_id)")


class Outputs:
    """Where a result gets its files and curves: its service, or the process that ran it."""

    def __init__(
        self,
        artifact: Callable[[str], bytes] = _detached,
        metrics: Callable[[], Iterable[Metric]] = _detached,
    ) -> None:
        self.artifact, self._metrics = artifact, metrics
        self._arrays: dict[str, dict[str, NDArray[Any]]] = {}
        self._curves: Curves | None = None

    def arrays(self, name: str) -> dict[str, NDArray[Any]]:
        if name not in self._arrays:
            with np.load(io.BytesIO(self.artifact(name))) as file:
                self._arrays[name] = dict(file)
        return self._arrays[name]

    def curves(self) -> Curves:
        if self._curves is None:
            self._curves = curves_of(self._metrics())
        return self._curves

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        """A result that a process pool passes on takes no connection and no token along."""
        return type(self), ()

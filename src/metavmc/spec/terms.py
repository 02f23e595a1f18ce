"""A sparse list of pair coefficients, held as arrays so that millions of them stay cheap."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import GetCoreSchemaHandler
from pydantic_core import core_schema

from metavmc.errors import InvalidInputError, TooLargeError
from metavmc.spec.base import MAX_COEFFICIENT, MAX_TERMS, MAX_VARIABLES

_ROW = np.dtype([("i", np.int64), ("j", np.int64), ("value", np.float64)])


@dataclass(frozen=True, eq=False)
class Terms:
    """Coefficients in canonical form: `rows <= cols`, sorted, each pair once, none zero.

    In JSON they are a list of `[i, j]` or `[i, j, value]`. Build them with `Terms.of`.
    """

    rows: NDArray[np.int32]
    cols: NDArray[np.int32]
    values: NDArray[np.float64]
    span: int
    """One more than the largest index that was given, even with a coefficient of zero."""

    @classmethod
    def of(cls, first: ArrayLike, second: ArrayLike, values: ArrayLike = 1.0) -> Self:
        """Put terms into canonical form. A pair that is given twice, in either order, adds up."""
        rows = np.minimum(first, second).astype(np.int64)
        cols = np.maximum(first, second).astype(np.int64)
        weights = np.broadcast_to(np.asarray(values, np.float64), rows.shape)
        span = int(cols.max(initial=-1)) + 1
        if len(rows) > MAX_TERMS:
            raise TooLargeError(f"{len(rows):,} terms are more than the limit of {MAX_TERMS:,}")
        if rows.min(initial=0) < 0 or span > MAX_VARIABLES:
            raise InvalidInputError(f"indices must lie between 0 and {MAX_VARIABLES - 1:,}")
        keys = rows * span + cols
        if np.any(keys[1:] <= keys[:-1]):
            keys, positions = np.unique(keys, return_inverse=True)
            weights = np.asarray(np.bincount(positions, weights), np.float64)
            rows, cols = np.divmod(keys, span)
        if not np.all(np.abs(weights) <= MAX_COEFFICIENT):
            raise InvalidInputError(f"coefficients must be finite and at most {MAX_COEFFICIENT:g} in size")
        kept = weights != 0
        return cls(rows[kept].astype(np.int32), cols[kept].astype(np.int32), weights[kept], span)

    def without_diagonal(self) -> Self:
        kept = self.rows != self.cols
        return type(self)(self.rows[kept], self.cols[kept], self.values[kept], self.span)

    def to_list(self) -> list[tuple[int, int, float]]:
        return list(zip(self.rows.tolist(), self.cols.tolist(), self.values.tolist(), strict=True))

    def __len__(self) -> int:
        return len(self.values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Terms) and all(
            np.array_equal(getattr(self, name), getattr(other, name)) for name in ("rows", "cols", "values")
        )

    @classmethod
    def __get_pydantic_core_schema__(cls, _: type, __: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        def from_rows(rows: list[tuple[int, int, float]]) -> Terms:
            table = np.array(rows, _ROW)
            return cls.of(table["i"], table["j"], table["value"])

        def validate(value: object, as_rows: core_schema.ValidatorFunctionWrapHandler) -> Terms:
            return value if isinstance(value, Terms) else from_rows(as_rows(value))

        index = core_schema.int_schema(ge=0, lt=MAX_VARIABLES)
        value = core_schema.with_default_schema(core_schema.float_schema(allow_inf_nan=False), default=1.0)
        rows = core_schema.list_schema(core_schema.tuple_schema([index, index, value]), fail_fast=True)
        as_list = core_schema.plain_serializer_function_ser_schema(cls.to_list, return_schema=rows)
        return core_schema.json_or_python_schema(
            json_schema=core_schema.no_info_after_validator_function(from_rows, rows),
            python_schema=core_schema.no_info_wrap_validator_function(validate, rows),
            serialization=as_list,
        )

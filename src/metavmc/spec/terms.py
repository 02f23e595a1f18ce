"""A sparse list of pair coefficients, held as arrays so that millions of them stay cheap."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import GetCoreSchemaHandler
from pydantic_core import core_schema

from metavmc.errors import InvalidInputError, TooLargeError
from metavmc.spec.base import MAX_COEFFICIENT, MAX_TERMS, MAX_VARIABLES

MAX_EXACT = 2**53
"""A float holds every whole number below this, and rounds most of those above."""

# A number that may be past 2^53 and has 16 digits or more: written out, with an exponent, or in groups.
_LONG_NUMBER = re.compile(
    r"(?<![\d.])[1-9](\d{14}0*+\.?0*+[1-9]|\.\d{14}0*+[1-9]\d*+[eE]\+?[1-9]\d|\d?\d?([^\w\n]\d{3}){5})"
)


def within_bounds(values: NDArray[np.float64]) -> bool:
    return -MAX_COEFFICIENT <= float(values.min(initial=0)) <= float(values.max(initial=0)) <= MAX_COEFFICIENT


def _check_bounds(values: NDArray[np.float64]) -> None:
    if not within_bounds(values):
        raise InvalidInputError(f"coefficients must be finite and at most {MAX_COEFFICIENT:g} in size")


def add_repeats(
    values: NDArray[np.float64], repeated: NDArray[np.bool_], given: Iterable[object] | None
) -> NDArray[np.float64]:
    """The sum of each run of repeats. It is rounded only once, so their order cannot change it.

    `repeated` says of each value but the first whether it belongs with the one before. `given` holds the
    numbers as they were before they became floats, or their text. It is None if their digits are not known.
    """
    _check_bounds(values)
    starts = np.flatnonzero(np.append(True, ~repeated))
    ends = np.append(starts[1:], len(values))
    sums = np.add.reduceat(values, starts)
    long = ends - starts > 2
    sums[long] = [math.fsum(values[start:end]) for start, end in zip(starts[long], ends[long], strict=True)]
    # The engine claims no proof where a coefficient may have been rounded, but cannot see one that cancels.
    cancelled = values[(np.abs(values) >= MAX_EXACT) & np.repeat(np.abs(sums) < MAX_EXACT, ends - starts)]
    if len(cancelled) and (given is None or any(_LONG_NUMBER.search(str(number)) for number in given)):
        raise InvalidInputError(
            f"the coefficient {cancelled[0]:.17g} is past 2^53, where whole numbers are rounded, and it "
            "cancels with a repeat of its pair: give that pair once, with its sum"
        )
    return sums


def _is_canonical(rows: NDArray[Any], cols: NDArray[Any]) -> bool:
    return bool(
        rows.size == cols.size > 1
        and (rows[1:] >= rows[:-1]).all()
        and (rows <= cols).all()
        and ((rows[1:] > rows[:-1]) | (cols[1:] > cols[:-1])).all()
    )


def sorted_pairs(
    first: ArrayLike, second: ArrayLike, span: int
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int64] | None, NDArray[np.bool_]]:
    """The pairs, each with its lower index first, in a stable order. Indices are from 0 to `span - 1`.

    Also gives where each came from, or None if none moved, and whether each but the first is a repeat.
    """
    first, second = np.asarray(first), np.asarray(second)
    if _is_canonical(first, second):
        return first.astype(np.int32), second.astype(np.int32), None, np.zeros(len(first) - 1, bool)
    width, order = span.bit_length(), None
    keys = np.minimum(first, second).astype(np.int64, copy=False)
    keys <<= width
    keys |= np.maximum(first, second).astype(np.int64, copy=False)
    if (keys[1:] < keys[:-1]).any():
        # A sort of keys with their positions in the low bits is several times faster than an argsort.
        bits = len(keys).bit_length()
        dropped = max(0, 2 * width + bits - 63)
        order = keys >> dropped
        order <<= bits
        order |= np.arange(len(keys), dtype=np.int32)
        order.sort()
        # Fetching whole keys from their old places would miss the cache on each one.
        lowest = keys.astype(np.min_scalar_type((1 << dropped) - 1)) & (1 << dropped) - 1 if dropped else None
        np.right_shift(order, bits, out=keys)
        order &= (1 << bits) - 1
        if lowest is not None:
            keys <<= dropped
            keys |= lowest.take(order)
        if dropped and (keys[1:] < keys[:-1]).any():  # They are all but sorted, which this sort is quick at.
            order = order.take(keys.argsort(kind="stable"))
            keys.sort(kind="stable")
    repeated, cols = keys[1:] == keys[:-1], keys.astype(np.int32)
    cols &= (1 << width) - 1
    keys >>= width
    return keys.astype(np.int32), cols, order, repeated


def _cells(rows: object) -> Iterable[object] | None:
    """An iterator has been used up by the time that its rows are checked."""
    return chain.from_iterable(rows) if isinstance(rows, list | tuple | np.ndarray) else None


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
    def of(
        cls,
        first: ArrayLike,
        second: ArrayLike,
        values: ArrayLike = 1.0,
        given: Iterable[object] | None = None,
    ) -> Self:
        """Put terms into canonical form. A pair given twice, in either order, adds up: see `add_repeats`."""
        first, second = np.asarray(first), np.asarray(second)
        if (count := max(first.size, second.size)) > MAX_TERMS:
            raise TooLargeError(f"{count:,} terms are more than the limit of {MAX_TERMS:,}")
        span = int(max(first.max(), second.max())) + 1 if count else 0
        if count and (min(first.min(), second.min()) < 0 or span > MAX_VARIABLES):
            raise InvalidInputError(f"indices must lie between 0 and {MAX_VARIABLES - 1:,}")
        rows, cols, order, repeated = sorted_pairs(first, second, span)
        weights = np.empty(len(rows))
        weights[:] = values
        weights = weights if order is None else weights.take(order)
        if repeated.any():
            firsts = np.append(True, ~repeated)
            rows, cols = rows[firsts], cols[firsts]
            weights = add_repeats(weights, repeated, given)
        return cls.of_sorted(rows, cols, weights)

    @classmethod
    def of_sorted(cls, rows: NDArray[np.int32], cols: NDArray[np.int32], values: NDArray[np.float64]) -> Self:
        """For distinct pairs in the order of `sorted_pairs`. The arrays are kept, not copied."""
        _check_bounds(values)
        values = values.astype(np.float64, copy=False)
        return cls(rows, cols, values, int(cols.max(initial=-1)) + 1)._where(values != 0)

    def without_diagonal(self) -> Self:
        return self._where(self.rows != self.cols)

    def _where(self, kept: NDArray[np.bool_]) -> Self:
        if kept.all():
            return self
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
        def from_rows(rows: list[tuple[int, int, float]], given: Any = None) -> Terms:
            first, second, values = (
                np.fromiter(chain.from_iterable(rows), float, 3 * len(rows)).reshape(-1, 3).T
            )
            return cls.of(first, second, values, given)

        def validate(value: object, as_rows: core_schema.ValidatorFunctionWrapHandler) -> Terms:
            return value if isinstance(value, Terms) else from_rows(as_rows(value), _cells(value))

        index = core_schema.int_schema(ge=0, lt=MAX_VARIABLES)
        value = core_schema.with_default_schema(core_schema.float_schema(allow_inf_nan=False), default=1.0)
        rows = core_schema.list_schema(core_schema.tuple_schema([index, index, value]), fail_fast=True)
        as_list = core_schema.plain_serializer_function_ser_schema(cls.to_list, return_schema=rows)
        return core_schema.json_or_python_schema(
            json_schema=core_schema.no_info_after_validator_function(from_rows, rows),
            python_schema=core_schema.no_info_wrap_validator_function(validate, rows),
            serialization=as_list,
        )

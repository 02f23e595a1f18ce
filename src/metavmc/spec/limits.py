"""The limits on input that an operator can set. They apply to new input, never to what is stored."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Annotated

from pydantic import Field, ValidationError

from metavmc.errors import InvalidInputError, TooLargeError
from metavmc.spec.base import MAX_PROBLEMS, MAX_TERMS, MAX_VARIABLES, Request, describe_settings

_MOST_KEPT_ENTRIES = 20_000_000


def kept_solutions(wanted: int, n: int) -> int:
    """How many solutions of one problem there is room for."""
    return min(wanted, max(1, _MOST_KEPT_ENTRIES // n))


class Limits(Request):
    """Each field is set by `METAVMC_` and its name in capitals."""

    max_unpacked_mb: Annotated[float, Field(gt=0, le=2**20)] = 512
    max_nesting: Annotated[int, Field(ge=4, le=100)] = 100
    """Levels of XML elements, of GML lists, or of fields in a request."""
    max_variables: Annotated[int, Field(ge=1, le=MAX_VARIABLES)] = MAX_VARIABLES
    max_terms: Annotated[int, Field(ge=1, le=MAX_TERMS)] = MAX_TERMS
    max_problems: Annotated[int, Field(ge=1, le=MAX_PROBLEMS)] = MAX_PROBLEMS
    """In one job."""
    max_job_memory_gb: Annotated[float, Field(gt=0, le=2**20)] = 128

    @property
    def unpacked_bytes(self) -> int:
        return int(self.max_unpacked_mb * 2**20)

    @property
    def job_bytes(self) -> int:
        return int(self.max_job_memory_gb * 2**30)

    def check_unpacked(self, size: int) -> None:
        if size > self.unpacked_bytes:
            raise TooLargeError(
                f"unpacked, the file is larger than the limit of {self.max_unpacked_mb:g} MiB "
                "(METAVMC_MAX_UNPACKED_MB)"
            )

    def check_nesting(self, depth: int, what: str) -> None:
        if depth > self.max_nesting:
            raise TooLargeError(
                f"{what} nested more than {self.max_nesting} levels deep (METAVMC_MAX_NESTING)"
            )

    def check_size(self, variables: float = 0, terms: float = 0, problems: int = 0, field: str = "") -> None:
        for noun, count in (("variables", variables), ("terms", terms), ("problems", problems)):
            if count > (most := getattr(self, f"max_{noun}")):
                raise TooLargeError(
                    f"{field}{field and ': '}{count:,.0f} {noun} are more than the limit of {most:,} "
                    f"(METAVMC_MAX_{noun.upper()})"
                )


_other: ContextVar[Limits | None] = ContextVar("other_limits", default=None)


def limits() -> Limits:
    return _other.get() or _from_environment()


@contextmanager
def other_limits(chosen: Limits) -> Iterator[None]:
    """Use these in this thread, in place of the environment's."""
    before = _other.set(chosen)
    try:
        yield
    finally:
        _other.reset(before)


@cache
def _from_environment() -> Limits:
    given = {name: os.environ.get(f"METAVMC_{name.upper()}") for name in Limits.model_fields}
    try:
        return Limits.model_validate({name: value for name, value in given.items() if value})
    except ValidationError as error:
        raise InvalidInputError(describe_settings(error)) from None

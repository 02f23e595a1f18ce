"""What a start has learned about searching its family."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter

from metavmc.errors import InvalidInputError
from metavmc.spec.base import Reply, parse
from metavmc.spec.problems import Label

POOL, POOL_LABELS = "search/pool", "search/labels"
"""The tensors of a start's pool: int8 answers shaped (answer, variable), and their labels as JSON."""
POOL_SIZE = 32

_Share = Annotated[float, Field(ge=0, le=1)]
_Finite = Annotated[float, Field(allow_inf_nan=False)]


class SearchStep(Reply):
    """One round of a learned search."""

    method: Literal["population", "single", "kicks", "blocks"] = "population"
    """Anneal many replicas side by side, or one; anneal by moves of several spins; or anneal the blocks of
    spins that move together in all parents."""
    parents: Annotated[int, Field(ge=0, le=POOL_SIZE)] = 0
    """How many of the best states so far are reheated. With 0, the replicas begin at random."""
    combine: Literal["resample", "fuse", "recombine"] = "resample"
    begin: _Share = 0.0
    end: _Share = 1.0
    """The part of the usual schedule that is run."""
    heat: Annotated[float, Field(ge=0.1, le=10)] = 1.0
    """Multiplies its temperatures."""
    repeats: Annotated[int, Field(ge=1, le=1000)] = 1
    sweeps: Annotated[int, Field(ge=1, le=10**7)] = 1
    """In each repeat. Blocks get as many as take the time of these."""


class SearchInfo(Reply):
    plan: Annotated[list[SearchStep], Field(max_length=32)] = []
    """The rounds that come before those of the untrained search."""
    plan_needs_pool: bool = False
    profile: dict[str, tuple[_Finite, _Finite]] = {}
    """The family's range of each statistic by which a problem is recognised."""
    pool: Annotated[int, Field(ge=0, le=POOL_SIZE)] = 0
    """How many answers it holds. They are kept only if the family's members have their answers in common."""
    drift: _Share = 0.05
    """The share of variables that a new member would flip in the pool's best answer."""


def check_pool(info: SearchInfo | None, tensors: Mapping[str, NDArray[Any]]) -> None:
    count, pool = info.pool if info else 0, tensors.get(POOL)
    if pool is None and not count and POOL_LABELS not in tensors:
        return
    is_shaped = pool is not None and pool.dtype == np.int8 and pool.ndim == 2 and len(pool) == count
    if pool is None or not is_shaped or not pool.size or not -1 <= pool.min() <= pool.max() <= 1:
        raise InvalidInputError(f"{POOL} must hold search.pool = {count} rows of -1, 0 and 1, as int8")
    if POOL_LABELS in tensors:
        labels = parse(TypeAdapter(list[Label]), tensors[POOL_LABELS].tobytes())
        if len(labels) != pool.shape[1]:
            raise InvalidInputError(f"{POOL_LABELS} must name each of the pool's {pool.shape[1]} variables")

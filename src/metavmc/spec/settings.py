"""The settings that job kinds share."""

import secrets
from collections.abc import Iterable
from typing import Annotated, Literal, TypeVar

from pydantic import AwareDatetime, Field

from metavmc.spec.base import MAX_PROBLEMS, Request, Seed

Auto = Literal["auto"]
Steps = Annotated[int, Field(ge=0, le=10_000_000)]
Samples = Annotated[int, Field(ge=2, le=65_536)]
Hidden = Annotated[int, Field(ge=1, le=65_536)]

PART_ARTIFACT = "part.safetensors"
"""What a child job with a `part` hands to its parent."""

Setting = TypeVar("Setting")


def unless_auto(setting: Setting | Auto) -> Setting | None:
    return None if isinstance(setting, str) else setting


def unused_note(request: Request, fields: Iterable[str], why: str, prefix: str = "") -> list[str]:
    """A note on those of the fields that are not at their defaults, if there are any."""
    defaults = type(request).model_fields
    given = [f"`{prefix}{name}`" for name in fields if getattr(request, name) != defaults[name].default]
    return [f"{', '.join(given)} {'were' if given[1:] else 'was'} not used: {why}."] if given else []


class Part(Request):
    """A range of a job's problems."""

    first: Annotated[int, Field(ge=0, lt=MAX_PROBLEMS)]
    end: Annotated[int, Field(ge=1, le=MAX_PROBLEMS)]
    """One past the last."""
    starts_until: AwareDatetime | None = None
    """`auto` passes over starts that were stored later."""

    def check_within(self, count: int) -> None:
        if not self.first < self.end <= count:
            raise ValueError(f"part must be a range of the job's {count:,} problems")


class JobBase(Request):
    seed: Seed = Field(default_factory=lambda: secrets.randbits(31))
    """Decides the result. By default a new one is drawn and recorded."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    priority: Annotated[int, Field(ge=-100, le=100)] = 0
    """Higher runs first."""

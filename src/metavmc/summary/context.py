"""What a summary may know besides the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from metavmc.spec.records import FINISHED, Job
from metavmc.summary.blocks import Medium

Point = Mapping[str, Any]
"""The fields of a `Metric`."""


@dataclass(frozen=True)
class Context:
    medium: Medium
    job: Job | None = None
    points: Sequence[Point] = ()
    """The job's metrics by step, or an even choice of them."""
    point_count: int = 0
    """How many there were to choose from."""
    is_split: bool = False
    """Whether workers may have shared the job, so that the points cover only its first part."""
    names: Sequence[str] = ()
    """What the user calls each problem."""
    most_rows: int | None = None
    """Of a page's table of problems."""
    chosen: int = 0
    """The place of the problem that a page shows in full."""

    @property
    def request(self) -> Mapping[str, Any]:
        return self.job.spec if self.job else {}

    @property
    def is_live(self) -> bool:
        return self.job is not None and self.job.status not in FINISHED

    @property
    def first_problem(self) -> int:
        """The number of the job's first problem, which is above 0 in a later part of a split job."""
        return int((self.request.get("part") or {}).get("first", 0))

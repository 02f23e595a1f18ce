"""Every job kind."""

from pydantic import TypeAdapter

from metavmc.spec.base import one_of
from metavmc.spec.sampling import Sample
from metavmc.spec.settings import unless_auto
from metavmc.spec.studies import Study
from metavmc.spec.tuning import FineTune, Match, MatchRequest, MetaTrain

__all__ = [
    "JOB_SPEC",
    "FineTune",
    "JobSpec",
    "Match",
    "MatchRequest",
    "MetaTrain",
    "Sample",
    "Study",
    "unless_auto",
]

JobSpec = MetaTrain | FineTune | Match | Study | Sample
JOB_SPEC: TypeAdapter[JobSpec] = one_of(JobSpec, "kind")

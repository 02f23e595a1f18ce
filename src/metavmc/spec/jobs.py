"""Every job kind."""

from typing import Annotated

from pydantic import Field, TypeAdapter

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
JOB_SPEC: TypeAdapter[JobSpec] = TypeAdapter(Annotated[JobSpec, Field(discriminator="kind")])

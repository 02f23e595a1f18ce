"""The names of a job's stored outputs. They stand apart so that the compute process loads no SQLAlchemy."""

from metavmc.spec.settings import PART_ARTIFACT

RESULT = "result"
BEST = "best"
CHECKPOINT = "checkpoint"
ARTIFACTS = "artifacts/"
WEIGHTS = ARTIFACTS + "weights.safetensors"
PART = ARTIFACTS + PART_ARTIFACT
"""What a part of a split job hands to its parent."""
PART_BATCH = "part: "
"""Begins the name under which such a part is submitted."""

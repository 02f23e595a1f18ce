"""The names of a job's stored outputs. They stand apart so that the compute process loads no SQLAlchemy."""

RESULT = "result"
BEST = "best"
CHECKPOINT = "checkpoint"
ARTIFACTS = "artifacts/"

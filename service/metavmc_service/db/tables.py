"""The schema. JSON is kept as text, because JSONB reorders keys and rewrites numbers.

Times are seconds since 1970 by the database's clock. Large columns come last, so that SQLite reads the
others without walking through them.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    false,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from metavmc.spec.base import FORMAT_VERSION
from metavmc.spec.records import Status

REVISION = "0004"
"""The migration that gives this schema."""

UNFINISHED: tuple[Status, ...] = ("queued", "running")
RESUMABLE: tuple[Status, ...] = ("failed", "cancelled")
PATIENCE_SECONDS = 0.25
"""How long a queued job is left to the idle worker that its message wakes."""

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


class Now(FunctionElement[float]):
    """The one clock that all machines share."""

    type = Double()
    inherit_cache = True


@compiles(Now)
def _now_on_sqlite(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _now_on_postgres(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


def _resource() -> list[Column[Any]]:
    return [
        Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("created_at", Double, nullable=False, default=Now()),
        _format_version(),
    ]


def _format_version() -> Column[int]:
    return Column("format_version", Integer, nullable=False, default=FORMAT_VERSION)


def _owner(kind: str) -> Column[str]:
    return Column(f"{kind}_id", Text, ForeignKey(f"{kind}s.id", ondelete="CASCADE"), primary_key=True)


def _used_problem() -> Column[str]:
    return Column("problem_id", Text, ForeignKey("problems.id"), primary_key=True, index=True)


problems = Table(
    "problems",
    metadata,
    *_resource(),
    Column("type", Text, nullable=False),
    Column("n", Integer, nullable=False),
    Column("terms", Integer, nullable=False),
    Column("sense", Text, nullable=False),
    Column("content", LargeBinary, nullable=False),
)

# Each user's latest upload of a problem. Files with the same content share the problem's row.
uploads = Table(
    "uploads",
    metadata,
    _owner("problem"),
    Column("uploaded_by", Text, primary_key=True),  # The token's name, or empty.
    Column("source", Text),
)

jobs = Table(
    "jobs",
    metadata,
    *_resource(),
    Column("kind", Text, nullable=False),
    Column("status", Text, nullable=False, default="queued"),
    Column("device", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("parent_id", Text, ForeignKey("jobs.id", ondelete="CASCADE")),
    Column("batch", Text),  # The parent's name for the children that it submitted together.
    Column("idempotency_key", Text, unique=True),
    Column("request_hash", Text),
    Column("lease", Integer, nullable=False, default=0),
    Column("lease_expires", Double),
    Column("cancel_requested", Boolean, nullable=False, default=False),
    Column("attempts", Integer, nullable=False, default=1),
    Column("failures", Integer, nullable=False, default=0),  # Workers lost since the submission or a resume.
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("error_status", Integer),
    Column("error", Text),
    Column("progress", Text),
    Column("choices", Text, nullable=False, default="{}"),
    Column("spec", Text, nullable=False),
    Column("submitted_by", Text),
    Column("worker_id", Text),  # The last to claim it.
    Column("served", Double, nullable=False, server_default="0"),  # Seconds on workers, plus a handicap.
    # When it may next ask a busy worker to make way.
    Column("asks_at", Double, nullable=False, default=Now() + PATIENCE_SECONDS, server_default="0"),
    Column("awaits_children", Boolean, nullable=False, server_default=false()),
    # The seconds of work that it lost by making way, since it last got any further.
    Column("setback", Double, nullable=False, server_default="0"),
    Index(None, "kind", "seq"),
    Index(None, "status", "seq"),
    Index(None, "parent_id", "seq"),
    Index(None, "parent_id", "status"),
    Index(None, "finished_at"),
)
Index("ix_jobs_queue", jobs.c.status, jobs.c.priority.desc(), jobs.c.seq)
Index("ix_jobs_turns", jobs.c.status, jobs.c.priority.desc(), jobs.c.served, jobs.c.seq)

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("host", Text, nullable=False),
    Column("machine", Text, nullable=False),  # The same for all containers on one kernel.
    Column("cores", Text, nullable=False),  # The numbers of those that it may use.
    Column("device", Text, nullable=False),
    Column("device_name", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("threads", Integer),  # Null: its share of the cores.
    Column("started_at", Double, nullable=False),
    Column("seen_at", Double, nullable=False),
    Column("expires", Double, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("hash", Text, nullable=False, unique=True),
    Column("read_only", Boolean, nullable=False),
    Column("created_at", Double, nullable=False, default=Now()),
    Column("revoked_at", Double),
)

outputs = Table(
    "outputs",
    metadata,
    _owner("job"),
    Column("name", Text, primary_key=True),  # result, best, checkpoint or artifacts/NAME
    _format_version(),
    Column("content", LargeBinary, nullable=False),
)

# Fast jobs report thousands of points a second, so a row holds a run of them.
metrics = Table(
    "metrics",
    metadata,
    _owner("job"),
    Column("last_step", BigInteger, primary_key=True),
    Column("points", Text, nullable=False),  # One line of JSON each.
    Column("steps", Text, nullable=False, server_default=""),
)

initializations = Table(
    "initializations",
    metadata,
    *_resource(),
    Column("name", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("job_id", Text, index=True),  # No foreign key: the lineage outlives the job.
    Column("info", Text, nullable=False),
    Column("content", LargeBinary, nullable=False),
    UniqueConstraint("name", "version"),
)

# Outlives the versions, so that no number is given twice.
initialization_names = Table(
    "initialization_names",
    metadata,
    Column("name", Text, primary_key=True),
    Column("last_version", Integer, nullable=False),
)

job_problems = Table("job_problems", metadata, _owner("job"), _used_problem())
initialization_problems = Table(
    "initialization_problems", metadata, _owner("initialization"), _used_problem()
)
job_initializations = Table(
    "job_initializations", metadata, _owner("job"), _owner("initialization"), Index(None, "initialization_id")
)

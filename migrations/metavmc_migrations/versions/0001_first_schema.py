"""Problems, jobs with their outputs, and initializations."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _needed(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_, nullable=False) for name, type_ in types.items()]


def _optional(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_) for name, type_ in types.items()]


def _table(
    name: str,
    key: list[str],
    *columns: sa.Column[Any],
    unique: tuple[str, ...] = (),
    indexes: tuple[str, ...] = (),
    owners: dict[str, str] | None = None,
) -> None:
    """An entry of `unique` or `indexes` lists column names. `owners` maps columns to the tables they name."""
    constraints: list[sa.Constraint] = [sa.PrimaryKeyConstraint(*key, name=f"pk_{name}")]
    constraints += [
        sa.UniqueConstraint(*names.split(), name="_".join(["uq", name, *names.split()])) for names in unique
    ]
    for column, owner in (owners or {}).items():
        on_delete = None if owner == "problems" else "CASCADE"
        constraints.append(
            sa.ForeignKeyConstraint([column], [f"{owner}.id"], name=f"fk_{name}_{column}", ondelete=on_delete)
        )
    op.create_table(name, *columns, *constraints)
    for names in indexes:
        op.create_index("_".join(["ix", name, *names.split()]), name, names.split())


def _resource() -> list[sa.Column[Any]]:
    seq = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    return _needed(seq=seq, id=sa.Text, created_at=sa.Double, format_version=sa.Integer)


def upgrade() -> None:
    _table(
        "problems",
        ["seq"],
        *_resource(),
        *_needed(type=sa.Text, n=sa.Integer, terms=sa.Integer, sense=sa.Text),
        *_optional(source=sa.Text),
        *_needed(content=sa.LargeBinary),
        unique=("id",),
    )
    _table(
        "jobs",
        ["seq"],
        *_resource(),
        *_needed(kind=sa.Text, status=sa.Text, device=sa.Text, priority=sa.Integer),
        *_optional(parent_id=sa.Text, batch=sa.Text, idempotency_key=sa.Text, request_hash=sa.Text),
        *_needed(lease=sa.Integer),
        *_optional(lease_expires=sa.Double),
        *_needed(cancel_requested=sa.Boolean, attempts=sa.Integer, failures=sa.Integer),
        *_optional(started_at=sa.Double, finished_at=sa.Double),
        *_optional(error_status=sa.Integer, error=sa.Text, progress=sa.Text),
        *_needed(choices=sa.Text, spec=sa.Text),
        unique=("id", "idempotency_key"),
        indexes=("status seq", "parent_id seq", "parent_id status"),
        owners={"parent_id": "jobs"},
    )
    op.create_index("ix_jobs_queue", "jobs", ["status", sa.text("priority DESC"), "seq"])
    _table(
        "outputs",
        ["job_id", "name"],
        *_needed(job_id=sa.Text, name=sa.Text, format_version=sa.Integer, content=sa.LargeBinary),
        owners={"job_id": "jobs"},
    )
    _table(
        "metrics",
        ["job_id", "step"],
        *_needed(job_id=sa.Text, step=sa.BigInteger, point=sa.Text),
        owners={"job_id": "jobs"},
    )
    _table(
        "initializations",
        ["seq"],
        *_resource(),
        *_needed(name=sa.Text, version=sa.Integer),
        *_optional(job_id=sa.Text),
        *_needed(info=sa.Text, content=sa.LargeBinary),
        unique=("id", "name version"),
        indexes=("job_id",),
    )
    _table("initialization_names", ["name"], *_needed(name=sa.Text, last_version=sa.Integer))
    for user, used in (("job", "problem"), ("initialization", "problem"), ("job", "initialization")):
        owners = {f"{user}_id": f"{user}s", f"{used}_id": f"{used}s"}
        columns = _needed(**dict.fromkeys(owners, sa.Text))
        _table(f"{user}_{used}s", list(owners), *columns, indexes=(f"{used}_id",), owners=owners)
    if op.get_bind().dialect.name == "postgresql":
        # Compressing arrays of numbers costs far more time than it saves.
        for table in ("problems", "outputs", "initializations"):
            op.execute(f"ALTER TABLE {table} ALTER content SET STORAGE EXTERNAL")

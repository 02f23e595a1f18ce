"""Workers, tokens, turns for jobs, and curves in chunks."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "workers",
        sa.Column("id", sa.Text, nullable=False),
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in ("host", "machine", "cores", "device", "device_name", "version")
        ),
        sa.Column("threads", sa.Integer),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("started_at", "seen_at", "expires")),
        sa.PrimaryKeyConstraint("id", name="pk_workers"),
    )
    op.create_table(
        "tokens",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("hash", sa.Text, nullable=False),
        sa.Column("read_only", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("revoked_at", sa.Double),
        sa.PrimaryKeyConstraint("name", name="pk_tokens"),
        sa.UniqueConstraint("hash", name="uq_tokens_hash"),
    )

    for name in ("submitted_by", "worker_id"):
        op.add_column("jobs", sa.Column(name, sa.Text))
    for name in ("served", "asks_at"):
        op.add_column("jobs", sa.Column(name, sa.Double, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("awaits_children", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_index("ix_jobs_kind_seq", "jobs", ["kind", "seq"])
    op.create_index("ix_jobs_turns", "jobs", ["status", sa.text("priority DESC"), "served", "seq"])
    op.create_index("ix_jobs_finished_at", "jobs", ["finished_at"])

    op.alter_column("metrics", "step", new_column_name="last_step")
    op.alter_column("metrics", "point", new_column_name="points")
    op.add_column("metrics", sa.Column("steps", sa.Text, nullable=False, server_default=""))
    op.execute("UPDATE metrics SET steps = '[' || last_step || ']'")
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER TABLE metrics ALTER points SET STORAGE EXTERNAL, ALTER steps SET STORAGE EXTERNAL")

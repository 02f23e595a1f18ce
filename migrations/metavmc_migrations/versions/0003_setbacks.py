"""What making way has cost each job."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("setback", sa.Double, nullable=False, server_default="0"))

"""A file's name and reading move from its problem to its uploader, and into the jobs that name it."""

import json
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "uploads",
        sa.Column("problem_id", sa.Text, nullable=False),
        sa.Column("uploaded_by", sa.Text, nullable=False),
        sa.Column("source", sa.Text),
        sa.PrimaryKeyConstraint("problem_id", "uploaded_by", name="pk_uploads"),
        sa.ForeignKeyConstraint(
            ["problem_id"], ["problems.id"], name="fk_uploads_problem_id", ondelete="CASCADE"
        ),
    )
    # Nobody recorded who uploaded these, so they count as uploads without a token.
    op.execute("INSERT INTO uploads SELECT id, '', source FROM problems WHERE source IS NOT NULL")
    op.drop_column("problems", "source")
    connection = op.get_bind()
    latest = {row.problem_id: row.source for row in connection.execute(sa.text("SELECT * FROM uploads"))}
    for job_id in connection.scalars(sa.text("""SELECT id FROM jobs WHERE spec LIKE '%{"id"%'""")).all():
        _record_sources(connection, job_id, latest)


def _record_sources(connection: sa.Connection, job_id: str, latest: dict[str, str]) -> None:
    """A fine-tuning job's result knows the names that it ran under. The others get the latest ones."""
    this = {"id": job_id}
    spec = json.loads(connection.execute(sa.text("SELECT spec FROM jobs WHERE id = :id"), this).scalar_one())
    references, own = list(_references(spec)), {}
    if spec["kind"] == "fine_tune" and any(reference["id"] in latest for reference in references):
        query = sa.text("SELECT content FROM outputs WHERE job_id = :id AND name IN ('result', 'best')")
        if result := connection.scalar(query, this):
            own = {each["id"]: each["source"] for each in json.loads(result)["problems"] if each["n"]}
    for reference in references:
        reference["source"] = own.get(reference["id"], json.loads(latest.get(reference["id"], "null")))
    changed = this | {"spec": json.dumps(spec, separators=(",", ":"))}
    connection.execute(sa.text("UPDATE jobs SET spec = :spec WHERE id = :id"), changed)


def _references(node: object) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict) and isinstance(node.get("id"), str):
        yield node
    elif isinstance(node, dict | list):
        for part in node.values() if isinstance(node, dict) else node:
            yield from _references(part)

"""Named tokens. Only their hashes are stored, and a revoked token keeps its row."""

import hashlib
import secrets
from datetime import datetime

from sqlalchemy import Connection, select, update

from metavmc.errors import ConflictError, NotFoundError
from metavmc.spec.base import Reply
from metavmc_service.db.database import upsert
from metavmc_service.db.tables import Now, tokens
from metavmc_service.settings import NAMED_TOKEN_PREFIX


class Token(Reply):
    name: str
    read_only: bool
    created_at: datetime
    revoked_at: datetime | None = None


def hash_of(secret: bytes) -> str:
    """A fast hash is enough, as nobody can guess 256 random bits."""
    return hashlib.sha256(secret).hexdigest()


def add(connection: Connection, name: str, read_only: bool) -> str:
    """Give the new token's secret. The name of a revoked token may be used again."""
    secret = NAMED_TOKEN_PREFIX + secrets.token_hex(32)
    row = {"hash": hash_of(secret.encode()), "read_only": read_only, "created_at": Now(), "revoked_at": None}
    statement = upsert(connection, tokens).values(name=name, **row)
    statement = statement.on_conflict_do_update(
        index_elements=["name"], set_=row, where=tokens.c.revoked_at.is_not(None)
    )
    if connection.scalar(statement.returning(tokens.c.name)) is None:
        raise ConflictError(f"a token named {name!r} exists; to replace it, revoke it first")
    return secret


def revoke(connection: Connection, name: str) -> None:
    statement = update(tokens).where(tokens.c.name == name, tokens.c.revoked_at.is_(None))
    if connection.scalar(statement.values(revoked_at=Now()).returning(tokens.c.name)) is None:
        raise NotFoundError(f"no token in force has the name {name!r}")


def by_hash(connection: Connection) -> dict[str, Token]:
    """Every token, also the revoked ones, in the order of their names."""
    rows = connection.execute(select(tokens).order_by(tokens.c.name))
    return {row.hash: Token.model_validate(row._asdict()) for row in rows}

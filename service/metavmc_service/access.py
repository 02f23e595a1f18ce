"""Who holds a token."""

import asyncio
import secrets
import time
from pathlib import Path

from metavmc.errors import InvalidInputError, UnauthorizedError
from metavmc.spec.records import Identity
from metavmc_service.db import tokens
from metavmc_service.db.database import Database
from metavmc_service.settings import NAMED_TOKEN_PREFIX, Settings

FRESH_SECONDS = 0.5
"""No request is judged by an older reading of the tokens."""
OWN_TOKEN_NAME = "METAVMC_TOKEN"


class Keyring:
    """`METAVMC_TOKEN` and the named tokens. Requests share each reading of the database."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._database = database
        given = settings.token.get_secret_value().strip() if settings.token else ""
        # A user's shell holds a named token in the same variable. It must keep its rights, and be revocable.
        own = given and not given.startswith(NAMED_TOKEN_PREFIX)
        self._own_hash = tokens.hash_of(given.encode(errors="replace")) if own else ""
        self.required = settings.token is not None
        """Whether callers need a token. It never turns false again."""
        self._reading: asyncio.Task[None] | None = None
        self._read()

    async def identify(self, secret: bytes) -> Identity:
        digest = tokens.hash_of(secret)
        if secrets.compare_digest(digest, self._own_hash):
            return Identity(name=OWN_TOKEN_NAME)
        asked = time.monotonic()
        while asked - self._read_at > FRESH_SECONDS:
            if self._reading is None or self._reading.done():
                self._reading = asyncio.create_task(asyncio.to_thread(self._read))
                # If all who asked have hung up, asyncio would log a failure as never retrieved.
                self._reading.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.shield(self._reading)
        if not self.required:
            return Identity()
        if (token := self._named.get(digest)) is None:
            raise UnauthorizedError(
                "the token is missing or wrong: send Authorization: Bearer <token>, or set METAVMC_TOKEN"
            )
        if token.revoked_at:
            raise UnauthorizedError("the token has been revoked")
        return Identity(name=token.name, read_only=token.read_only)

    def _read(self) -> None:
        began = time.monotonic()
        with self._database.read() as connection:
            self._named = tokens.by_hash(connection)
        self.required |= bool(self._named)
        self._read_at = began


def require_token(settings: Settings, data: Path, host: str) -> None:
    """Refuse to listen on `host` for a service that would let anyone in."""
    from metavmc_service.backend import open_backend  # The operator's commands need no Celery.

    if settings.token is None and not Keyring(settings, open_backend(settings, data).database).required:
        raise InvalidInputError(
            f"other machines could reach the host {host!r}, "
            "so first set METAVMC_TOKEN or run: metavmc tokens create NAME"
        )

"""A wait, an event stream or an upload can outlast its token, so the token is checked while it is open."""

import asyncio
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from metavmc.errors import UnauthorizedError
from metavmc_service.access import FRESH_SECONDS, Keyring
from metavmc_service.api.errors import reply_to


class OpenRequest:
    """Once the token is revoked, the route is told that the caller has hung up, and its reply is withheld."""

    def __init__(self, keyring: Keyring, secret: bytes, scope: Scope, receive: Receive, send: Send) -> None:
        self._keyring, self._secret = keyring, secret
        self._scope, self._receive, self._send = scope, receive, send
        self._refusal: UnauthorizedError | SQLAlchemyError | None = None
        self._started = self._complete = False

    async def serve(self, app: ASGIApp) -> None:
        await app(self._scope, self._checked_receive, self._checked_send)
        if self._refusal and not self._started:
            await reply_to(self._refusal)(self._scope, self._receive, self._send)
        elif self._refusal and not self._complete:
            await self._send({"type": "http.response.body"})

    async def _checked_receive(self) -> Message:
        while not self._refusal:
            message = None
            with suppress(TimeoutError):
                async with asyncio.timeout(FRESH_SECONDS):
                    message = await self._receive()
            with suppress(SQLAlchemyError):  # Waits stay open through an outage.
                await self._check()
            if message and not self._refusal:
                return message
        return {"type": "http.disconnect"}

    async def _checked_send(self, message: Message) -> None:
        # A 503 tells no secret, and should not wait a second time for a database that is away.
        if message.get("more_body") or message.get("status", 503) != 503:
            try:
                await self._check()
            except SQLAlchemyError as error:
                if self._keyring.required:
                    self._refusal = error
        if not self._refusal:
            self._started = True
            self._complete = message["type"] == "http.response.body" and not message.get("more_body")
            await self._send(message)

    async def _check(self) -> None:
        try:
            await self._keyring.identify(self._secret)
        except UnauthorizedError as error:
            self._refusal = error

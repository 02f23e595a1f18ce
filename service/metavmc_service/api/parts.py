"""The parameters and replies that routes share."""

import mimetypes
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Query, Request, Response

from metavmc.errors import InvalidInputError, TooLargeError
from metavmc.spec.records import Identity
from metavmc_service.backend import Backend
from metavmc_service.db.database import Window
from metavmc_service.jobs.waiting import WaitingRoom

BINARY = "application/octet-stream"
SEND_AS_IT_IS = "send the file's own bytes, as curl --data-binary @FILE does"
Cursor = Annotated[int | None, Query(ge=0, lt=2**63, description="The `next` of the page before.")]
Wait = Annotated[float, Query(ge=0, le=86_400, description="Seconds to hold the answer until the job ends.")]


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


async def _waiting_room(request: Request) -> WaitingRoom:
    room: WaitingRoom = request.app.state.waiting_room
    return room


async def _caller(request: Request) -> Identity:
    caller: Identity = request.scope["user"]
    return caller


async def _window(limit: Annotated[int, Query(ge=1, le=1000)] = 100, cursor: Cursor = None) -> Window:
    return Window(limit, cursor)


async def _body(request: Request) -> bytes:
    """The bytes as they came. Routes parse them in a thread, whatever the Content-Type says."""
    limit_mb = (await _backend(request)).settings.max_body_mb

    def check(size: int) -> None:
        if size > limit_mb * 2**20:
            raise TooLargeError(f"the body is larger than the limit of {limit_mb:g} MB (METAVMC_MAX_BODY_MB)")

    check(int(request.headers.get("content-length", 0)))
    chunks, size = [], 0
    async for chunk in request.stream():
        check(size := size + len(chunk))
        chunks.append(chunk)
    body = b"".join(chunks)
    if body.startswith(b"--") and request.headers.get("content-type", "").startswith("multipart/"):
        raise InvalidInputError(f"the body is a multipart form, as curl -F makes: {SEND_AS_IT_IS}")
    return body


TheBackend = Annotated[Backend, Depends(_backend)]
TheWaitingRoom = Annotated[WaitingRoom, Depends(_waiting_room)]
Caller = Annotated[Identity, Depends(_caller)]
ListWindow = Annotated[Window, Depends(_window)]
RawBody = Annotated[bytes, Depends(_body)]


class JsonText(Response):
    """JSON that is serialised already."""

    media_type = "application/json"


class Download(Response):
    """A file to save. A browser never runs it as a page of this site."""

    media_type = BINARY

    def __init__(self, content: bytes, filename: str, status_code: int = 200) -> None:
        headers = {
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(filename)}",
            "Content-Security-Policy": "sandbox",
            "X-Content-Type-Options": "nosniff",
        }
        super().__init__(content, status_code, headers, mimetypes.guess_type(filename)[0])

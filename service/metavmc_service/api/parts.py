"""The parameters and replies that routes share."""

import mimetypes
from collections.abc import AsyncIterator
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Query, Request, Response

from metavmc.errors import InvalidInputError, TooLargeError
from metavmc.spec.records import Identity
from metavmc_service.backend import Backend
from metavmc_service.db.database import Window
from metavmc_service.failures import DiskFullError
from metavmc_service.jobs.bodies import LIGHT_BYTES, SEND_AS_IT_IS
from metavmc_service.jobs.intake import Upload
from metavmc_service.jobs.waiting import WaitingRoom

BINARY = "application/octet-stream"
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


async def _upload(request: Request) -> AsyncIterator[Upload]:
    """The bytes as they came, whatever the Content-Type says. A large body waits on the disk."""
    limit_mb = (await _backend(request)).settings.max_body_mb
    content_type = request.headers.get("content-type", "")[:100]

    def check(size: int) -> None:
        if size > limit_mb * 2**20:
            raise TooLargeError(f"the body is larger than the limit of {limit_mb:g} MB (METAVMC_MAX_BODY_MB)")

    check(int(request.headers.get("content-length", 0)))
    with SpooledTemporaryFile(LIGHT_BYTES) as file:
        size = 0
        async for chunk in request.stream():
            if not size and chunk.startswith(b"--") and content_type.startswith("multipart/"):
                raise InvalidInputError(f"the body is a multipart form, as curl -F makes: {SEND_AS_IT_IS}")
            check(size := size + len(chunk))
            try:
                file.write(chunk)
                file.flush()
            except OSError as error:
                with suppress(OSError):  # Closing tries once more to write what did not fit.
                    file.close()
                raise DiskFullError(
                    f"the temporary folder's disk is full or failing: {error.strerror}"
                ) from None
        yield Upload(file, size, content_type)


TheBackend = Annotated[Backend, Depends(_backend)]
TheWaitingRoom = Annotated[WaitingRoom, Depends(_waiting_room)]
Caller = Annotated[Identity, Depends(_caller)]
ListWindow = Annotated[Window, Depends(_window)]
TheUpload = Annotated[Upload, Depends(_upload)]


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

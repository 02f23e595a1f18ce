"""Uvicorn, set up to start and stop quickly."""

import gc
import socket
from collections.abc import Callable

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from metavmc_service.api.app import create_app
from metavmc_service.backend import Backend
from metavmc_service.jobs import readers
from metavmc_service.jobs.pruning import keep_pruning

MAX_HEAD_BYTES = 64 * 2**10


class _BoundedHeads(HttpToolsProtocol):
    """Uvicorn's fast parser would gather a URL or headers of any length, before any token is checked."""

    _head_bytes: int | None = 0

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            if self._head_bytes > MAX_HEAD_BYTES:
                self.send_400_response(f"The URL and the headers may take {MAX_HEAD_BYTES >> 10} KiB.")
                return
            self._head_bytes += len(data)
        super().data_received(data)

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()


class Server(uvicorn.Server):
    def __init__(self, backend: Backend, on_start: Callable[[], None], on_stop: Callable[[], None]) -> None:
        self._app, self._on_start, self._on_stop = create_app(backend), on_start, on_stop
        if days := backend.settings.keep_days:
            keep_pruning(backend.database, days)
        config = uvicorn.Config(
            self._app,
            http=_BoundedHeads,
            ws="none",
            log_config=None,
            access_log=False,
            # Longer than clients keep a connection, so that none sends on one that is being closed.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=2,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        gc.freeze()  # Otherwise each full collection walks all that the imports made, in mid-request.
        readers.warm_up(self._app.state.backend)
        self._on_start()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_stop()
        self._app.state.waiting_room.close()
        await super().shutdown(sockets)

"""Uvicorn, set up to start and stop quickly."""

import gc
import socket
from collections.abc import Callable

import uvicorn

from metavmc_service.api.app import create_app
from metavmc_service.backend import Backend


class Server(uvicorn.Server):
    def __init__(self, backend: Backend, on_start: Callable[[], None], on_stop: Callable[[], None]) -> None:
        self._app, self._on_start, self._on_stop = create_app(backend), on_start, on_stop
        config = uvicorn.Config(
            self._app,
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
        self._on_start()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_stop()
        self._app.state.waiting_room.close()
        await super().shutdown(sockets)

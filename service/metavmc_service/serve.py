"""`metavmc serve`: the API and its local workers."""

import ipaddress
import logging
import signal
import socket
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from metavmc.addresses import announced
from metavmc.errors import InvalidInputError, MetaVMCError
from metavmc.paths import address_file
from metavmc_service.gpus import visible_gpus
from metavmc_service.local_workers import LocalWorkers
from metavmc_service.settings import configure_logging, is_loopback, load_settings

log = logging.getLogger(__name__)


def serve(data: Path, host: str, port: int, workers: int | None, address: Path | None = None) -> None:
    """Run until SIGINT or SIGTERM. Port 0 picks a free port. The URL is written to `address`.

    By default there is one worker for each GPU, or one on the CPU.
    """
    if workers is None:
        workers = len(visible_gpus()) or 1
    if workers < 0 or not 0 <= port < 2**16:
        raise InvalidInputError("workers must be 0 or more, and the port between 0 and 65535")
    settings = load_settings()
    configure_logging(settings)
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: sys.exit(0))
    if not is_loopback(host):
        from metavmc_service.access import require_token

        require_token(settings, data, host)
    with _listen(host, port) as listener, closing(LocalWorkers(settings, data, workers)) as local:
        # Imported while the workers load their numerics, which takes longer.
        from metavmc_service.api.server import Server
        from metavmc_service.backend import open_backend
        from metavmc_service.jobs.reconciler import Reconciler

        backend = open_backend(settings, data)
        Reconciler(backend).start()
        url = _url(listener)
        with ExitStack() as announcement:

            def announce() -> None:
                announcement.enter_context(announced(address or address_file(data), url))
                log.info("Listening: the dashboard is at %s, and the API docs at %s/docs", url, url)

            def withdraw() -> None:
                local.ask_to_stop()
                announcement.close()

            Server(backend, announce, withdraw).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise MetaVMCError(f"cannot listen on {host}:{port}: {error.strerror}") from None


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = "::1" if ":" in host else "127.0.0.1"
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

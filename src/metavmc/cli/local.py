"""Find the service that a command should use, or start a temporary one.

Commands that run at the same time share one temporary service. Each joins a registry, and the service
stops when that is empty. So it outlives the command that started it if another still needs it, and it
never outlives the last one, even if that one is killed.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from metavmc.cli.service import load_command, require_server
from metavmc.errors import MetaVMCError, UnavailableError
from metavmc.paths import address_file, data_folder

if TYPE_CHECKING:
    from metavmc.client import Client

_START_SECONDS = 120
_LOOK_SECONDS = 0.02
_COMMANDS = "commands.live"
_GATE = "starting.lock"
"""Held by the command that starts the temporary service or waits for its end."""
_LIFE = "temporary.lock"
"""Held by the temporary service for as long as its process lives."""


@contextmanager
def connect() -> Iterator["Client"]:
    """A client of the service at METAVMC_URL, or else of the local one."""
    with service_url() as url:
        from metavmc.client import Client

        with Client(url) as client:
            yield client


@contextmanager
def service_url() -> Iterator[str]:
    if url := standing_url():
        yield url
        return
    require_server()
    with _temporary_service(data_folder().absolute()) as url:
        yield url


def standing_url() -> str | None:
    """The service that is there without this command, if any."""
    return os.environ.get("METAVMC_URL") or _live_url(address_file(data_folder()))


def _live_url(address: Path) -> str | None:
    from metavmc.addresses import live_url  # Loading filelock would slow down --help.

    return live_url(address)


@contextmanager
def _temporary_service(data: Path) -> Iterator[str]:
    from filelock import FileLock

    from metavmc.registry import Registry

    commands, gate = Registry(data / _COMMANDS), FileLock(data / _GATE)

    def await_end_if_last() -> None:
        """So that nothing is left running."""
        with gate:
            if not commands.notes():
                with FileLock(data / _LIFE).acquire(poll_interval=_LOOK_SECONDS):
                    pass

    with ExitStack() as stack:
        with gate:
            stack.callback(await_end_if_last)
            stack.enter_context(commands.registered())  # Waits while a service without commands is stopping.
            url = _live_url(_temporary_address(data)) or _start(data)
        yield url


def _start(data: Path) -> str:
    address, log_file = _temporary_address(data), data / "temporary.log"
    with log_file.open("wb") as log:
        # Its own session keeps Ctrl-C from it. -P keeps the user's files from shadowing our imports.
        command = [sys.executable, "-P", "-m", __name__, str(data)]
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    threading.Thread(target=process.wait, daemon=True).start()
    deadline = time.monotonic() + _START_SECONDS
    while not (url := _live_url(address)):
        if process.returncode is not None or time.monotonic() > deadline:
            last_line = log_file.read_text(errors="replace").strip().rpartition("\n")[2]
            raise UnavailableError(f"the local service did not start: {last_line} (see {log_file})")
        time.sleep(_LOOK_SECONDS)
    return url


def _serve_while_used(data: Path) -> None:
    from filelock import FileLock

    from metavmc.registry import Registry

    commands, life = Registry(data / _COMMANDS), FileLock(data / _LIFE)

    def stop_when_unused() -> None:
        life.acquire()
        while True:
            with commands.lock:
                if not commands.notes():
                    os.kill(os.getpid(), signal.SIGTERM)
                    threading.Event().wait()  # Both locks last until the process ends.
            time.sleep(2 * _LOOK_SECONDS)

    threading.Thread(target=stop_when_unused, daemon=True).start()
    try:
        load_command("serve")(data, "127.0.0.1", 0, 1, address=_temporary_address(data))
    except MetaVMCError as error:
        sys.exit(str(error))


def _temporary_address(data: Path) -> Path:
    return data / "temporary.url"


if __name__ == "__main__":
    _serve_while_used(Path(sys.argv[1]))

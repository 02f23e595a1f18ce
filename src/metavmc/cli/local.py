"""Find the service that a command should use, or start a temporary one.

Commands that run at the same time share one temporary service. Each holds a shared lock on one file,
and the service stops when it can take that lock for itself. So it outlives the command that started
it if another still needs it, and it never outlives the last one, even if that one is killed.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from metavmc.cli.locks import Lock
from metavmc.cli.service import load_command, require_server
from metavmc.errors import MetaVMCError, UnavailableError
from metavmc.paths import address_file, data_folder

if TYPE_CHECKING:
    from metavmc.client import Client

_START_SECONDS = 120
_USERS = "commands.lock"
_GATE = "starting.lock"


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
    data = data_folder().absolute()
    with Lock(data / _USERS) as users, Lock(data / _GATE) as gate:
        try:
            gate.take()
            users.share()  # Waits while a service that had no users left is stopping.
            url = _live_url(_temporary_address(data)) or _start(data)
            gate.release()
            yield url
        finally:
            if gate.try_to_take() and users.try_to_take():
                # The last one out waits for the service to stop, so that nothing is left running.
                users.release()
                with _life_lock(_temporary_address(data)) as alive:
                    alive.take()


def standing_url() -> str | None:
    """The service that is there without this command, if any."""
    return os.environ.get("METAVMC_URL") or _live_url(address_file(data_folder()))


def vouch_for(address: Path) -> None:
    """Mark the address file as live until this process ends, however it ends.

    A killed service leaves the file behind, and by then its port may belong to another program.
    """
    alive = _life_lock(address)
    if alive.try_to_take():
        address.unlink(missing_ok=True)
    alive.share()


def _live_url(address: Path) -> str | None:
    try:
        url = address.read_text().strip()
    except FileNotFoundError:
        return None
    with _life_lock(address) as alive, Lock(address.with_suffix(".probe")) as probe:
        probe.take()  # Or two commands would take each other's test for a service.
        stale = alive.try_to_take()
        alive.release()
    return None if stale else url


def _start(data: Path) -> str:
    address, log_file = _temporary_address(data), data / "temporary.log"
    address.unlink(missing_ok=True)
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
        time.sleep(0.02)
    return url


def _serve_while_used(data: Path) -> None:
    def stop_when_unused() -> None:
        Lock(data / _USERS).take()
        os.kill(os.getpid(), signal.SIGTERM)

    address = _temporary_address(data)
    vouch_for(address)
    threading.Thread(target=stop_when_unused, daemon=True).start()
    try:
        load_command("serve")(data, "127.0.0.1", 0, 1, address=address)
    except MetaVMCError as error:
        sys.exit(str(error))


def _temporary_address(data: Path) -> Path:
    return data / "temporary.url"


def _life_lock(address: Path) -> Lock:
    """Shared by the services that may have written the address file."""
    return Lock(address.with_suffix(".lock"))


if __name__ == "__main__":
    _serve_while_used(Path(sys.argv[1]))

"""How a command finds a service on its data folder.

Several services may share a folder, and a killed one leaves its address file behind, when its port may soon
belong to another program. So a registry says which URLs are live. The address file shows one of them.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from metavmc.registry import Registry

LOOK_SECONDS = 0.5


def live_url(address: Path) -> str | None:
    """The URL of the newest live service that has announced itself in this address file."""
    if not _registry_folder(address).is_dir():
        return None
    urls = Registry(_registry_folder(address)).notes()
    return urls[-1] if urls else None


@contextmanager
def announced(address: Path, url: str) -> Iterator[None]:
    """When this service stops or is killed, another on the folder takes over the address file."""
    registry, stopping = Registry(_registry_folder(address)), threading.Event()

    def replace_dead_url() -> None:
        with suppress(OSError), registry.lock:
            if address.read_text() in (urls := registry.notes()):
                return
            if urls:
                _write(address, urls[-1])
            else:
                address.unlink()

    def watch() -> None:
        while not stopping.wait(LOOK_SECONDS):
            replace_dead_url()

    try:
        with registry.registered(url):
            with registry.lock:
                _write(address, url)
            threading.Thread(target=watch, name="address", daemon=True).start()
            yield
    finally:
        stopping.set()
        replace_dead_url()


def _registry_folder(address: Path) -> Path:
    return address.with_suffix(".live")


def _write(address: Path, url: str) -> None:
    draft = address.with_suffix(".draft")
    draft.write_text(url)
    draft.replace(address)

"""Where the embedded service keeps its data, and how a command finds that service."""

import os
from pathlib import Path

import platformdirs

DEFAULT_PORT = 8765


def data_folder() -> Path:
    return Path(os.environ.get("METAVMC_DATA") or platformdirs.user_data_dir("metavmc"))


def address_file(data: Path) -> Path:
    """Holds the URL of a service on this data folder, from when the first listens until the last stops."""
    return data / "service.url"

import os
import subprocess
import sys
from pathlib import Path

import pytest
from tests.client.conftest import service

from metavmc.engine.local import default_store

__all__ = ["service"]


@pytest.fixture
def run(service, tmp_path, monkeypatch):
    """Runs a command as a new user would: in an empty folder, with a service and the install on the path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("METAVMC_URL", service.url)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def call(*command):
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    yield call
    default_store.cache_clear()  # Or `auto` would find the page's starts in later tests.

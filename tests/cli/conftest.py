import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from tests.client.conftest import service

from metavmc.cli.main import run

__all__ = ["service"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working folder with a graph, a data folder of its own, and none of the user's settings."""
    for name in [name for name in os.environ if name.startswith("METAVMC_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("METAVMC_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    Path("ring.txt").write_text("5 5\n1 2 1\n2 3 1\n3 4 1\n4 5 1\n5 1 1\n")
    return tmp_path


@pytest.fixture(autouse=True)
def _commands_hear_ctrl_c():
    """A shell makes a test run in the background ignore SIGINT, and its commands would inherit that."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def cli(service, folder, monkeypatch, capsys):
    """Runs a command in this process, against the shared service."""
    monkeypatch.setenv("METAVMC_URL", service.url)

    def call(*arguments, code=0):
        try:
            status = run(list(arguments))
        except SystemExit as exit:  # Completion ends so.
            status = exit.code
        out, err = capsys.readouterr()
        assert status == code, err
        return SimpleNamespace(out=out, err=err)

    return call


@pytest.fixture
def spawn(folder):
    """Starts a command as a process."""
    processes = []

    def start(*arguments):
        command = [sys.executable, "-P", "-m", "metavmc", *arguments]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    for process in processes:
        process.terminate()
        process.communicate()

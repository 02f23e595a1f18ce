"""The same work through HTTP and the command line, beside the library; and the first job of a process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

from benchmarks.table import readers
from benchmarks.table.figures import measured, median_time, timed
from pydantic_core import to_json

import metavmc
from metavmc.formats.files import read_file
from metavmc.paths import address_file

_COMMAND = [sys.executable, "-m", "metavmc"]


@cache
def _service():
    """The URL of an embedded service with one worker. It ends with the process group of the rows."""
    data = Path(tempfile.mkdtemp())
    with (data / "log").open("wb") as log:
        process = subprocess.Popen([*_COMMAND, "serve", "--data", data, "--port", "0"], stderr=log)
    while not address_file(data).exists():
        assert process.poll() is None, (data / "log").read_text()
        time.sleep(0.05)
    return address_file(data).read_text()


def _execute(command, **environment):
    subprocess.run(command, env=os.environ | environment, check=True, stdout=subprocess.DEVNULL)


def _saved(body):
    path = Path(tempfile.gettempdir(), "job.json")
    path.write_bytes(to_json(body | {"seed": 0}))
    return path


def _beside_library(figures, work, call, *arguments):
    figures.work, figures.peers["the library"] = work, median_time(call, *arguments)[0]
    added = figures.seconds - figures.peers["the library"]
    figures.note = f"Adds {1000 * added:,.0f} ms, {added / figures.peers['the library']:,.0%}"
    return figures


def served(interface, make, size):
    """The client's whole wait. Both sides start from the request as plain data."""
    with metavmc.Client(_service()) as client:
        body = json.loads((path := _saved(make(size))).read_text())
        # The library is timed with its kernels loaded, and large problems need more of them than small ones.
        client.run(body | {"seed": 1})
        if interface == "HTTP":
            figures, _ = measured(client.run, body, children=True)
        else:
            command = [*_COMMAND, "submit", path, "--json", "--quiet"]
            figures, _ = measured(_execute, command, children=True, METAVMC_URL=_service())
    return _beside_library(figures, size, metavmc.run, body)


def upload(edges):
    path = readers.write("rudy", edges)
    with metavmc.Client(_service()) as client:
        figures, _ = measured(lambda: client.problems.delete(client.problems.upload(path).id), children=True)
    return _beside_library(figures, edges, read_file, path)


def start(interface, make, size, _):
    """A new process up to its first result: with no compiled kernel at hand, and then again."""
    path = _saved(make(size))
    script = f"import json, metavmc; metavmc.run(json.load(open({str(path)!r})))"
    command = [sys.executable, "-c", script] if interface == "library" else [*_COMMAND, "submit", path, "-q"]
    with tempfile.TemporaryDirectory() as kernels:
        environment = {"NUMBA_CACHE_DIR": kernels, "METAVMC_DATA": tempfile.mkdtemp()}
        figures, _ = measured(_execute, command, children=True, **environment)
        figures.note = f"The next start takes {timed(_execute, command, **environment)[0]:.1f} s"
    return figures


def help_text(_):
    return measured(_execute, [*_COMMAND, "--help"], children=True)[0]

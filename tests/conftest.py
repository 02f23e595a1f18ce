import os
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import settings

import metavmc.engine  # noqa: F401  It must set up OpenMP before torch is imported.

import torch  # isort: skip

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# A machine without the server's packages can still test the engine.
with suppress(ImportError):
    import_module("tests.harness")
    pytest_plugins = ["tests.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

LONGEST = (
    "tests/worker/test_faults.py",
    "tests/packaging",
    "tests/examples",
    "tests/engine/quantum",
    "tests/worker",
    "tests/service",
    "tests/dashboard",
    "tests/engine/processes",
    "tests/cli",
)
"""These go first, in this order, so that a parallel run does not end on one long file."""


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    def rank(item):
        return next((k for k, path in enumerate(LONGEST) if item.nodeid.startswith(path)), len(LONGEST))

    items.sort(key=rank)


@pytest.fixture(scope="session")
def instances():
    """The folder of public benchmark files."""
    if not (folder := os.environ.get("METAVMC_INSTANCES")):
        pytest.skip("METAVMC_INSTANCES does not name the folder of benchmark instances")
    return Path(folder)

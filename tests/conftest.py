import os
from pathlib import Path

import pytest
from hypothesis import settings

import metavmc.engine  # noqa: F401  It must set up OpenMP before torch is imported.

import torch  # isort: skip

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

pytest_plugins = ["tests.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def instances():
    """The folder of public benchmark files."""
    if not (folder := os.environ.get("METAVMC_INSTANCES")):
        pytest.skip("METAVMC_INSTANCES does not name the folder of benchmark instances")
    return Path(folder)

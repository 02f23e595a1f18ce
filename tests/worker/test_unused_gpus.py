"""A worker says why it does not use its machine's GPU."""

import pytest
from tests.harness import Worker

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040). Please update it."
LISTING = """
import ctypes, pathlib, sys
from unittest import mock

if "metavmc_worker.cuda" in sys.orig_argv:
    ctypes.CDLL = mock.Mock()
    torch = sys.modules["torch"] = mock.Mock(__version__="2.13.0")
    torch.cuda.is_available.return_value = False
    {fault}
elif "metavmc_worker.compute" in sys.orig_argv:
    sys.stdin.read()  # No job will come.
    sys.exit()
"""
FAULTS = {
    OLD_DRIVER: f"torch.cuda.init.side_effect = RuntimeError({OLD_DRIVER.replace('. ', '.' + chr(10))!r})",
    "torch 2.13.0 is not a CUDA build": "torch.backends.cuda.is_built.return_value = False",
    "library does not load": "ctypes.CDLL.side_effect = OSError; pathlib.Path.exists = lambda _: True",
}


def machine_with(fault, folder):
    (folder / "sitecustomize.py").write_text(LISTING.format(fault=fault))
    return {"PYTHONPATH": str(folder)}


def log_of_start(folder, fault):
    with Worker(folder / "data", machine_with(fault, folder), device="auto") as worker:
        worker.wait_for(lambda: "A worker is starting on cpu" in worker.log)
        return worker.log


@pytest.mark.parametrize("cause", FAULTS, ids=["old driver", "CPU build", "no library"])
def test_a_worker_that_falls_back_to_the_cpu_logs_the_cause(tmp_path, cause):
    (line,) = (line for line in log_of_start(tmp_path, FAULTS[cause]).splitlines() if cause in line)
    assert "This worker uses no GPU" in line


def test_a_machine_without_a_gpu_gets_no_warning(tmp_path):
    no_gpu = "ctypes.CDLL.side_effect = OSError; pathlib.Path.exists = lambda _: False"
    assert "GPU" not in log_of_start(tmp_path, no_gpu)


def test_a_worker_that_needs_the_gpu_ends_with_the_cause(tmp_path):
    with Worker(tmp_path / "data", machine_with(FAULTS[OLD_DRIVER], tmp_path), device="cuda") as worker:
        assert worker.process.wait() != 0
        assert OLD_DRIVER in " ".join(worker.log.split())

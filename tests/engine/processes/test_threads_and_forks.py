"""Each test has a process of its own, since a fault here hangs or aborts it."""

import ctypes.util
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from tests.harness import Process

import metavmc
from metavmc.engine.local_store import KEPT_JOBS, LocalStore
from metavmc.spec.starts import builtin_starts

LAYERS = ["workqueue", "omp", "tbb"]


def run_program(function, layer="default"):
    if layer == "tbb" and not ctypes.util.find_library("tbb"):
        pytest.skip("TBB is not installed")
    if layer == "omp":
        pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    env = {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    with Process([sys.executable, Path(__file__).with_name("program.py"), function], env) as program:
        assert program.process.wait() == 0, program.log


@pytest.mark.parametrize("layer", LAYERS)
def test_threads_get_the_answers_of_calls_in_turn(layer):
    run_program("threads", layer)


@pytest.mark.parametrize("layer", LAYERS)
def test_forked_processes_get_their_parents_answers(layer):
    run_program("forks", layer)


def test_a_fork_during_a_job_is_refused_with_the_remedy():
    run_program("fork_during_a_job")


def test_threads_share_a_store():
    store, start, interval = LocalStore(), builtin_starts()[0].renamed("mine"), sys.getswitchinterval()
    job = {"kind": "fine_tune", "problems": [{"type": "maxcut", "n": 2, "edges": [[0, 1]]}], "steps": 0}
    result = metavmc.run(job, store=store)

    def add(index):
        store.add_job(result.model_copy(update={"job_id": str(index)}), {})
        return store.add_initialization(start).version

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            versions = sorted(threads.map(add, range(2 * KEPT_JOBS)))
    finally:
        sys.setswitchinterval(interval)
    assert versions == list(range(1, 2 * KEPT_JOBS + 1))

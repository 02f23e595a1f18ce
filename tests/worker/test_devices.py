"""Workers with their GPUs and cores."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tests.harness import SCRIPTED_ENGINE, Service, Worker, script, wait_until

TWO_GPUS = SCRIPTED_ENGINE | {"SCRIPTED_GPUS": "2"}
CORES = len(os.sched_getaffinity(0))


@pytest.fixture(scope="module")
def two_gpus(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("gpus"), TWO_GPUS, workers=None) as service:
        service.wait_for(lambda: len(service.workers()) == 2)
        yield service


def test_each_gpu_gets_one_worker_and_auto_runs_on_whichever_is_free(two_gpus):
    service = two_gpus
    assert sorted((each["device"], each["device_name"]) for each in service.workers()) == [
        ("cuda:0", "Scripted GPU"),
        ("cuda:1", "Scripted GPU"),
    ]
    long = [service.submit(script(steps=10**6, device="cuda", priority=1)) for _ in range(2)]
    wait_until(lambda: {each["job_id"] for each in service.workers()} == set(long))
    waiting = service.submit(script("workers", device="cuda"))
    with Worker(service.data, TWO_GPUS, device="auto"):
        anywhere = service.run(script("workers"))
        assert anywhere["device"] == "cpu"
        assert service.job(anywhere["job_id"])["choices"]["workers"] == 3
        assert [each["status"] for each in service.workers()] == ["busy", "busy", "idle"]
        assert service.job(waiting)["progress"]["stage"] == "waiting for a CUDA worker"
        for id in long:
            service.http.delete(f"/v1/jobs/{id}")
        assert service.result(waiting)["device"].startswith("cuda")
        assert service.job(waiting)["choices"]["workers"] == 2


@pytest.mark.parametrize(
    ("name", "error"), [("exhaust", "out of memory"), ("bug", "oops"), ("spoil device", None)]
)
def test_a_gpu_worker_takes_the_next_job_in_a_fresh_process(two_gpus, name, error):
    job = two_gpus.job(two_gpus.submit(script(name, device="cuda")), wait=60)
    assert error in job["error"] if error else job["status"] == "succeeded"
    assert job["choices"]["first_process"] not in two_gpus.members()
    both = [two_gpus.submit(script(steps=10**6, device="cuda")) for _ in range(2)]
    wait_until(lambda: {each["job_id"] for each in two_gpus.workers()} == set(both))
    for id in both:
        two_gpus.http.delete(f"/v1/jobs/{id}")


def test_a_worker_without_a_working_gpu_says_so_and_ends(tmp_path):
    with Worker(tmp_path, TWO_GPUS, device="cuda:2") as worker:
        assert worker.process.wait(60) != 0
        assert "cuda:2 is not available" in worker.log
    broken = tmp_path / "broken"
    with Worker(tmp_path, TWO_GPUS | {"SCRIPTED_BROKEN_IF": str(broken)}, device="cuda") as worker:
        compute = worker.ready().compute_process()
        broken.touch()
        os.kill(compute, signal.SIGKILL)
        assert worker.process.wait(60) == 1
        assert "fallen off the bus" in worker.log


@pytest.mark.skipif(CORES < 2, reason="there is one core")
def test_workers_that_start_apart_share_the_cores(tmp_path):
    env = SCRIPTED_ENGINE | {"METAVMC_TURN_SECONDS": "0.1", "METAVMC_LEASE_SECONDS": "2"}
    with Service(tmp_path, env) as service:
        id = service.submit(script(steps=10**6))
        service.reach_step(id, 1)
        (alone,) = service.workers()
        assert service.job(id)["choices"]["threads"] == alone["threads"]
        if alone["threads"] < CORES:
            pytest.skip("a CPU quota sets the number of threads")
        with Worker(tmp_path, env) as second:
            second.ready()
            shares = [each["threads"] for each in service.workers()]
            assert shares == [CORES - CORES // 2, CORES // 2]
            # The job that has all the cores starts again with its share.
            wait_until(lambda: (service.log + second.log).count(f"{id}: running") == 2)
            assert service.job(service.run(script())["job_id"])["choices"]["threads"] in shares
        assert service.job(id)["attempts"] == 1


def test_a_worker_makes_no_cuda_call_outside_its_compute_process(tmp_path):
    with Worker(tmp_path, SCRIPTED_ENGINE | {"SCRIPTED_GPUS": "1"}, device="auto") as worker:
        libraries = Path(f"/proc/{worker.ready().process.pid}/maps").read_text()
    assert "python" in libraries
    assert not any(name in libraries for name in ("libcuda", "libtorch", "llvmlite", "libtriton"))


def test_the_gpus_that_a_worker_finds_are_torchs():
    listed = subprocess.run([sys.executable, "-m", "metavmc_worker.cuda"], capture_output=True, check=True)
    assert listed.stdout.count(b"[") - 1 == torch.cuda.device_count()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_worker_runs_two_cuda_jobs_in_a_row(tmp_path):
    ring = {"type": "maxcut", "n": 10, "edges": [[i, (i + 1) % 10] for i in range(10)]}
    with Worker(tmp_path, device="auto"), Service(tmp_path, workers=0) as service:
        for seed in range(2):
            result = service.run({"kind": "fine_tune", "problems": [ring], "device": "cuda", "seed": seed})
            assert (result["device"], result["problems"][0]["value"]) == ("cuda:0", 10)
        assert service.workers()[0]["device_name"] == torch.cuda.get_device_name(0)

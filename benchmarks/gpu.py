"""What a GPU gives: steps, the paper's figure, annealing, and a real worker behind HTTP.

`python -m benchmarks.gpu --tiny` runs a miniature of every part, on the CPU if there is no GPU, to check the
script. A step's time is the difference between two whole jobs over the difference in their steps. The peer is
NetKet if JAX sees the GPU, and otherwise this package's plain torch kernels without graphs.
"""

import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from unittest import mock

import metavmc.engine  # It must set up OpenMP before torch is imported.

import torch  # isort: skip
from benchmarks import _gpu_annealing
from benchmarks.table import wavefunctions

import metavmc
from metavmc.cli.local import service_url
from metavmc.engine.door import device_name, warm_up
from metavmc.engine.kernels.backends import Backend
from metavmc.engine.quantum.rbm_chains import RbmChains
from metavmc.engine.vmc.chains import Chains

STEP_GOALS = {(32, 50): 0.15, (1024, 50): 1.2, (32, 200): 0.6}
"""Milliseconds on an H100, for each number of graphs and of vertices."""


def seconds(job, device):
    began = time.perf_counter()
    job = job | {"device": device.partition(":")[0], "seed": 0}
    result = metavmc.run(job, store=metavmc.LocalStore(), device=device)
    assert result.device == device, f"the job ran on {result.device}"
    return time.perf_counter() - began


def step_ms(job, device, steps):
    seconds(job | {"steps": 10}, device)
    short, long = (min(seconds(job | {"steps": 10 + more}, device) for _ in range(2)) for more in (0, steps))
    return 1e3 * (long - short) / steps


def plain_torch_ms(job, device, steps):
    plain = Backend("torch", torch.device(device))
    with (
        mock.patch("metavmc.engine.resources.select_backend", return_value=plain),
        mock.patch.object(Chains, "replayable", False),
        mock.patch.object(RbmChains, "replayable", False),
    ):
        return step_ms(job, device, steps)


def _netket_ms(quantum, size):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if wavefunctions.import_netket()[0].default_backend() != "gpu":
        return None
    if quantum:
        return 1e3 * wavefunctions.netket_step("real", size)
    return 1e3 * wavefunctions.netket_cuts("sgd", 100, size)[0]


def netket_ms(device, quantum, size):
    """For one problem, which is all that NetKet takes at once. It has a process of its own."""
    if device == "cpu" or not find_spec("netket"):
        return None
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_netket_ms, quantum, size).result()


def steps(device, tiny):
    for (count, n), goal in ({(2, 8): 0} if tiny else STEP_GOALS).items():
        job, name = wavefunctions.tuning_job("sgd", 0, count, n), f"SGD step, {count:,} graphs, n = {n}"
        yield f"{name} (goal {goal})", step_ms(job, device, 200 if tiny else 2000), "ms"
        if peer := netket_ms(device, False, n):
            yield f"{name}: NetKet, one graph after another", count * peer, "ms"
        else:
            yield f"{name}: plain torch", plain_torch_ms(job, device, 40), "ms"


def reconfiguration(device, tiny):
    side = 2 if tiny else 10
    ensemble = {"type": "transverse_ising", "shape": [side, side], "field": 3.0}
    job = {"kind": "fine_tune", "problems": [{"ensemble": ensemble}], "initialization": "random"}
    job |= {"samples": 32 if tiny else 1024, "hidden": side**2}
    job["quantum"] = {"symmetry": False, "final_sweeps": 8, "exact": False}
    name = f"SR step, {side} x {side} Ising model"
    yield f"{name} (goal 2)", step_ms(job, device, 100 if tiny else 500), "ms"
    if peer := netket_ms(device, True, side):
        yield f"{name}: NetKet", peer, "ms"
    else:
        yield f"{name}: plain torch", plain_torch_ms(job, device, 20), "ms"


def small_study():
    training = {"outer_steps": 5, "inner_steps": 2, "tasks": 2, "validation_tasks": 2}
    starts = [{"label": "Random"}, {"label": "Learned", "train": training}]
    return {"kind": "study", "ensemble": {"type": "sk", "n": 10}, "starts": starts, "count": 2, "steps": 8}


def figure(device, tiny):
    job = small_study() if tiny else {"kind": "study", "preset": "figure1"}
    yield "Figure 1, with compilation", seconds(job, device), "s"
    yield "Figure 1 (goal 15)", seconds(job, device), "s"


def worker(device, tiny):
    """The service starts a worker on each GPU."""
    glass = {"ensemble": {"type": "sk", "n": 10 if tiny else 60}}
    ring = {"ensemble": {"type": "transverse_ising", "shape": [4 if tiny else 20]}}
    training = {"ensemble": glass["ensemble"], "search": False, "outer_steps": 5, "validation_tasks": 2}
    jobs = {
        "fine_tune": [{"problems": [glass], "steps": 10}, {"problems": [ring], "steps": 10}],
        "match": [{"problem": glass}, {"problem": ring}],
        "meta_train": [training, training | {"algorithm": "maml"}],
        "sample": [{"problem": glass, "betas": [0.5], "method": name} for name in ("local", "neural")],
        "study": [small_study()] * 2,
    }
    wanted, settings = device.partition(":")[0], ("URL", "DATABASE_URL", "BROKER_URL", "TOKEN")
    with tempfile.TemporaryDirectory() as data, mock.patch.dict(os.environ, METAVMC_DATA=data):
        for name in settings:
            os.environ.pop(f"METAVMC_{name}", None)
        with service_url() as url, metavmc.Client(url) as client:
            for kind, bodies in jobs.items():
                for seed, body in enumerate(bodies):
                    began = time.perf_counter()
                    result = client.run(body | {"kind": kind, "device": wanted, "seed": seed}, progress=False)
                    assert result.device.startswith(wanted), f"the job ran on {result.device}"
                    what = f"Through HTTP: {kind} {seed + 1}, on {result.device} with {result.backend}"
                    yield what, time.perf_counter() - began, "s"


def main():
    tiny, has_gpu, failures = "--tiny" in sys.argv, torch.cuda.is_available(), 0
    if not (has_gpu or tiny):
        print("Skipped: torch sees no CUDA device. `python -m benchmarks.gpu --tiny` checks the script.")
        return 0
    device = warm_up("cuda:0" if has_gpu else "cpu")
    print(f"| On {device}, {device_name(device)}, torch {torch.__version__} | Value | Unit |\n|---|---|---|")
    for part in (steps, reconfiguration, figure, _gpu_annealing.rows, worker):
        try:
            for what, value, unit in part(device, tiny):
                print(f"| {what} | {value:.5g} | {unit} |", flush=True)
        except Exception:  # The other parts still have something to say.
            traceback.print_exc()
            failures += 1
    return failures


if __name__ == "__main__":
    sys.exit(main())

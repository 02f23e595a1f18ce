"""A user's program that enters the engine from threads and forks. Its argument names the function to run."""

import multiprocessing
import os
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import metavmc

FORK = multiprocessing.get_context("fork")


def drawn(kind, **fields):
    return [{"ensemble": {"type": kind, **fields}, "seed": 0}]


def glass():
    import numpy as np

    from metavmc.engine.problems.model import SpinModel

    return SpinModel.of(metavmc.to_problem(np.triu(np.random.default_rng(0).normal(size=(12, 12)), 1)))


def solve(**options):
    job = {"kind": "fine_tune", "problems": drawn("sk", n=120), "steps": 10, "seed": 0, "device": "cpu"}
    return metavmc.run(job, **options).problems[0].solution.tolist()


def sample():
    job = {"kind": "sample", "problems": drawn("sk", n=12), "betas": [0.5], "seed": 0, "device": "cpu"}
    return metavmc.run(job).problems[0].model_dump_json()


def tune_module():
    import torch

    module = torch.nn.Linear(4, 1)
    for parameter in module.parameters():
        torch.nn.init.constant_(parameter, 0.1)
    return metavmc.tune_module(drawn("transverse_ising", shape=[4])[0], module, steps=2, seed=0).value


def certify():
    from metavmc.engine.classical import bound

    return bound.certify(glass()).bound


def best_states():
    from metavmc.engine.problems import exact

    return exact.best_states(glass())[0].tolist()


def use_torch():
    """Large enough for torch to use its threads."""
    import torch

    return torch.ones(10**6).add(1).sum().item()


CALLS = [solve, sample, tune_module, certify, best_states, use_torch]


def call_in_turn():
    return [call() for call in CALLS]


def call_at_once(copies=1):
    with ThreadPoolExecutor(copies * len(CALLS)) as threads:
        return [future.result() for future in [threads.submit(call) for call in copies * CALLS]]


def in_fork(function):
    """Whether it gives a true value in a child of `os.fork`."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        os._exit(not function())
    finally:
        sys.excepthook(*sys.exc_info())
        os._exit(1)


def tune_together(barrier):
    """Jobs of one large problem spend nearly all their time in numba's pool."""
    job = {"kind": "fine_tune", "problems": drawn("sk", n=300), "steps": 100, "seed": 0, "device": "cpu"}
    barrier.wait()
    return metavmc.run(job | {"refine": False, "bound": False}).problems[0].solution.tolist()


def threads():
    """The threads also race to import the engine and to load its kernels."""
    assert call_at_once(2) == 2 * call_in_turn()
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(tune_together, 3 * [threading.Barrier(3)]))
    assert answers == 3 * [tune_together(threading.Barrier(1))]


def forks():
    expected = call_in_turn()
    with FORK.Pool(1) as pool:
        assert pool.apply(call_in_turn) == expected
    with ProcessPoolExecutor(1, FORK) as pool:
        assert pool.submit(call_at_once).result() == expected
    assert in_fork(lambda: solve() == expected[0] and in_fork(lambda: solve() == expected[0]))
    assert solve() == expected[0]

    from metavmc.engine.door import set_threads

    assert in_fork(lambda: set_threads(2) or (solve(), use_torch()) == (expected[0], expected[-1]))


def fork_during_a_job():
    began, may_end = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(solve, watch=lambda *_: (began.set(), may_end.wait()))
        began.wait()
        try:
            with ProcessPoolExecutor(1, FORK) as pool:
                errors = [pool.submit(call).exception() for call in CALLS if call is not use_torch]
        finally:
            may_end.set()
    assert all(isinstance(error, metavmc.MetaVMCError) and "spawn" in str(error) for error in errors), errors
    assert in_fork(lambda: solve() == job.result())
    multiprocessing.set_start_method("spawn")  # The remedy must still be open.


if __name__ == "__main__":
    globals()[sys.argv[1]]()

"""The hot kernels beside the machine's limit: their operations and bytes at the rates measured here.

An operation is one instruction's work on one float32 lane, so a fused multiply-add is one. Each time is that
of a whole job or stage that the kernel dominates. docs/benchmarks.md derives the counts.
"""

from functools import cache

import numba
import numpy as np
import torch
from benchmarks.table import inputs, samplers, wavefunctions
from benchmarks.table.figures import CORES, measured, median_time, timed

import metavmc
from metavmc.engine.kernels import simd
from metavmc.engine.kernels.host import sdp
from metavmc.engine.problems.exact import best_states
from metavmc.engine.problems.model import SpinModel


@numba.njit
def _busy_pipes(rounds, step):
    """Eight chains of multiply-adds and eight of sums, in vectors that each fill two registers."""
    a = simd.load_wide(step, 0)
    x, y, b, c, d, e, f, g, h = a, a * 0.5, a * 2, a * 3, a * 4, a * 5, a * 6, a * 7, a * 8
    for _ in range(rounds):
        a, b, c, d = simd.fma(x, y, a), simd.fma(x, y, b), simd.fma(x, y, c), simd.fma(x, y, d)
        e, f, g, h = e + x, f + x, g + x, h + x
    simd.store(step, 0, a + b + c + d + e + f + g + h)


@cache
def _rates():
    """Operations a second on one core, and bytes a second that all cores read from memory."""
    rounds, step, vector = 10**7, np.zeros(simd.WIDE, np.float32), torch.ones(2**28)
    seconds = min(timed(_busy_pipes, rounds, step)[0] for _ in range(8))
    return 8 * simd.WIDE * rounds / seconds, 2**30 / median_time(vector.sum)[0]


def _against_limit(figures, operations, streamed=0, cores=CORES):
    """`streamed` counts the bytes that cannot stay in a cache."""
    operation_rate, byte_rate = cores * _rates()[0], _rates()[1]
    limit = max(operations / operation_rate, streamed / byte_rate)
    if limit > operations / operation_rate:
        reached = f"{streamed / figures.seconds / 1e9:.1f} of {byte_rate / 1e9:.0f} GB/s"
    else:
        reached = f"{operations / figures.seconds / 1e9:.0f} of {operation_rate / 1e9:.0f} G operations/s"
    figures.work, figures.note = None, f"{reached}: {limit / figures.seconds:.0%} of the limit"
    return figures


def rbm(n):
    """The rate is so low that the network stays flat, and the sweep can skip no work."""
    job = wavefunctions.tuning_job({"type": "sgd", "learning_rate": 1e-6}, 40, 32, n)
    figures, _ = measured(metavmc.run, job)
    return _against_limit(figures, 8 * n * n * wavefunctions.SAMPLES * 40 * 32)


def reconfiguration(n):
    job, samples = wavefunctions.tuning_job("sr", 10, 2, n), 1024
    figures, _ = measured(metavmc.run, job | {"samples": samples})
    return _against_limit(figures, (samples**2 * n + samples**3 / 6 + 10 * n * n * samples) * 10 * 2)


def pauli(n):
    problem = {"ensemble": {"type": "transverse_ising", "shape": [n]}}
    job = {"kind": "fine_tune", "problems": [problem], "initialization": "random", "optimizer": "sgd"}
    job |= {"hidden": n, "samples": 1024, "steps": 100, "seed": 0}
    figures, _ = measured(
        metavmc.run, job | {"quantum": {"symmetry": False, "final_sweeps": 8, "restarts": 1}}
    )
    return _against_limit(figures, 12 * n * n * 1024 * 108)


def annealing(n):
    problem = inputs.hubs(n)
    figures, result = measured(
        metavmc.run, {"kind": "fine_tune", "problems": [problem], "steps": 0, "bound": False, "seed": 0}
    )
    figures.seconds = result.timing.stages["refine"]
    return _against_limit(figures, result.problems[0].sweeps * (3 * 2 * len(problem.edges) + 6 * n) / 2)


def sampling(side):
    job = samplers.sampling_job(samplers.Glass.draw((side, side), "gaussian").problem, "local")
    figures, _ = measured(metavmc.run, job | {"keep": "nothing"})
    updates = side**2 * samplers.SWEEPS * samplers.CHAINS * len(samplers.BETAS)
    return _against_limit(figures, (3 * 4 + 30 + 6 * 2) * updates)


def made(n):
    return _against_limit(samplers.network_step("made", n), 256 * n * n)


def enumeration(n):
    model = SpinModel.of(inputs.half_full(n))
    return _against_limit(measured(best_states, model)[0], 2 * 4 * 2 ** (n - 1), cores=1)


def relaxation(n):
    matrix, rng = SpinModel.of(inputs.hubs(n)).symmetric.astype(np.float32), np.random.default_rng(0)
    vectors, rates = rng.standard_normal((n + 1, sdp.RANK), np.float32), np.ones(4, np.float32)
    arrays = matrix.indptr, matrix.indices, matrix.data, vectors, np.empty(n + 1), rates
    figures, _ = measured(sdp.relax_rows, *arrays, 0, n + 1)
    visits = matrix.nnz * len(rates)
    return _against_limit(
        figures, sdp.RANK * visits, (4 * sdp.RANK + 8) * visits * (vectors.nbytes > 2**25), cores=1
    )

import numba
import numpy as np
import pytest
import scipy.stats

from metavmc.engine.kernels.simd import LANES, load, store
from metavmc.engine.kernels.simd_math import exp, log, substream, uniform


@numba.njit
def apply(function, values):
    results = np.empty_like(values)
    for at in range(0, len(values), LANES):
        store(results, at, function(load(values, at)))
    return results


@numba.njit
def uniforms(key, part, counters):
    results = np.empty(len(counters), np.float32)
    for at in range(0, len(counters), LANES):
        store(results, at, uniform(substream(key, part), load(counters, at)))
    return results


def test_exp_and_log_are_accurate_to_float32():
    arguments = np.linspace(-59, 59, 2**14, dtype=np.float32)
    powers = np.exp(arguments.astype(np.float64))
    assert apply(exp, arguments) == pytest.approx(powers, rel=4e-7, abs=0)
    assert apply(log, powers.astype(np.float32)) == pytest.approx(arguments, rel=2e-7, abs=2e-7)


def test_streams_are_uniform_and_unrelated():
    counters = np.arange(2**18, dtype=np.uint32)
    first, next_part, next_key = (uniforms(*stream, counters) for stream in ((5, 0), (5, 1), (6, 0)))
    assert 0 < first.min() < first.max() < 1
    for other in (next_part, next_key, np.roll(first, 1), np.roll(first, 128)):
        counts, *_ = np.histogram2d(first, other, bins=32, range=[[0, 1], [0, 1]])
        assert scipy.stats.chisquare(counts.ravel()).pvalue > 1e-3

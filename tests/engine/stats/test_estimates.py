import arviz_stats.base
import numpy as np
import pytest
import torch

from metavmc.engine.stats.estimates import estimate, pooled
from metavmc.engine.stats.running import RunningSums
from metavmc.spec.starts import Estimate


def test_problems_that_agree_by_chance_keep_their_own_errors_only_with_a_floor():
    estimates = [Estimate(mean=2, error=3), Estimate(mean=2, error=4)]
    assert pooled(estimates) == Estimate(mean=2, error=0)
    assert pooled(estimates, floor=True) == Estimate(mean=2, error=2.5)
    assert pooled(estimates[:1]) == estimates[0]


def test_running_sums_give_the_statistics_of_the_draws():
    rng = np.random.default_rng(0)
    series = 5 + rng.normal(size=(256, 40)) + 0.5 * rng.normal(size=(256, 1))
    draws, weights = torch.from_numpy(series.T)[:, None, None], torch.ones(1, 1, 256)
    sums = RunningSums(draws[0], weights, 1)
    for number, values in enumerate(draws):
        sums.add(number // 20, values, weights)
    mean, error, variance, r_hat = (each.item() for each in sums.statistics(0.0))
    expected = estimate(series.mean(1))
    assert (mean, error, variance) == pytest.approx((expected.mean, expected.error, series.var()))
    assert r_hat == pytest.approx(arviz_stats.base.array_stats.rhat(series, method="split"), abs=1e-3)

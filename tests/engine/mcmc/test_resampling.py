import numpy as np
import pytest
import torch
from scipy.special import softmax

from metavmc.engine.kernels.placing import fetch
from metavmc.engine.mcmc.resampling import parents_of


@pytest.mark.parametrize("placed", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
@pytest.mark.parametrize("spread", [0.0, 0.7, 1e3])
def test_replicas_are_copied_in_proportion_to_their_weights(placed, spread):
    logs, offsets = np.random.default_rng(0).normal(1e4, spread, 32), np.arange(0.5, 100) / 100
    parents = [fetch(parents_of(placed(logs), offset)) for offset in offsets.tolist()]
    copies, expected = np.array([np.bincount(each, minlength=32) for each in parents]), 32 * softmax(logs)
    assert np.abs(copies - expected).max() < 1 + 1e-9
    assert copies.mean(0) == pytest.approx(expected, abs=0.01)

import numpy as np
import pytest
import scipy.stats
import torch
from tests.engine.exact_rbm import chains_for, every_backend, glass, probabilities, tuned_backends

from metavmc.engine.kernels.backends import NUMBA, TORCH, select_backend
from metavmc.errors import InvalidInputError


@every_backend
@pytest.mark.parametrize(("hidden", "spread"), [(1, 0.5), (5, 0.0), (5, 0.3), (37, 0.1)])
def test_samples_follow_the_exact_distribution(backend, hidden, spread):
    matrix = np.random.default_rng(hidden).normal(0, spread, (6, hidden + 1))
    chains = chains_for([glass(5, 0)], hidden, 8192, backend)
    samples = chains.draw(chains.stack([torch.tensor(matrix, dtype=torch.float32)]), sweeps=20)
    states = (samples.spins[0, 1:6].cpu().numpy().T > 0) @ 2 ** np.arange(4, -1, -1)
    counts, expected = np.bincount(states, minlength=32), 8192 * probabilities(matrix)
    rare = expected < 8
    pooled = [np.append(part[~rare], part[rare].sum() + 1e-9) for part in (counts, expected)]
    assert scipy.stats.chisquare(*pooled).pvalue > 1e-3


@pytest.mark.filterwarnings("ignore:overflow encountered in exp")
@tuned_backends
@pytest.mark.parametrize("spread", [0.02, 0.3, 1.5, 4, 30])
@pytest.mark.parametrize(("n", "hidden"), [(1, 1), (21, 18), (300, 3), (9, 200)])
def test_fast_kernels_make_the_moves_of_the_float64_reference(backend, n, hidden, spread):
    """Large weights would overflow a plain product of ratios, and saturate tanh."""
    if backend.name == "triton" and backend.device.type == "cpu":
        n = min(n, 9 + hidden % 4)  # The interpreter is slow.
    matrix = spread * torch.randn(n + 1, hidden + 1, generator=torch.Generator().manual_seed(0))
    both = [chains_for([glass(n, 0)], hidden, 64, each) for each in (backend, TORCH)]
    fast, reference = (chains.draw(chains.stack([matrix])) for chains in both)
    same = (fast.spins.cpu() == reference.spins).all(1)[0]
    assert same.sum() >= 62  # A move whose chance equals its random number within rounding may differ.
    assert torch.allclose(fast.features.cpu()[..., same], reference.features[..., same], atol=1e-3)


@pytest.mark.parametrize(("bias", "spread"), [(1.0, 0.02), (2.0, 0.05), (2.0, 0.15), (4.0, 0.2)])
def test_the_bound_on_a_sharp_network_refuses_no_flip_that_is_due(bias, spread):
    """Few chains flip, so the bound decides most sites. One site is too strong for the tables."""
    matrix = spread * torch.randn(61, 41, generator=torch.Generator().manual_seed(0))
    matrix[1:, 0], matrix[30, 7] = bias, 6.0
    both = [chains_for([glass(60, 0)], 40, 256, each) for each in (NUMBA, TORCH)]
    for _ in range(3):
        fast, reference = (chains.draw(chains.stack([matrix]), sweeps=2) for chains in both)
        assert (fast.spins == reference.spins).all(1).sum() >= 255


@every_backend
def test_energies_of_mixed_sizes_match_the_problems(backend):
    models = [glass(9, 0), glass(14, 1, fields=False)]
    chains = chains_for(models, 3, 40, backend)
    samples = chains.draw(chains.stack([torch.zeros(model.n + 1, 4) for model in models]))
    for model, spins, energies in zip(models, samples.spins.cpu(), samples.energies.cpu(), strict=True):
        expected = [model.problem.value(state) for state in spins[1 : model.n + 1].T]
        assert model.offset + model.unit * energies.numpy() == pytest.approx(expected, abs=1e-4)
        assert not spins[model.n + 1 :].any()


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_request_for_cuda_never_runs_on_the_cpu():
    assert select_backend("auto") is NUMBA
    with pytest.raises(InvalidInputError, match="cuda:0 is not available"):
        select_backend("cuda")

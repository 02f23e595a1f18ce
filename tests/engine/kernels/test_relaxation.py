import numpy as np
import pytest
import torch
from tests.engine.exact_rbm import glass

from metavmc.engine.kernels.relaxation import CHANNELS, relax, relax_backward


def test_the_layers_and_their_gradient_match_autograd():
    rng, couplings = np.random.default_rng(0), glass(7, 0).symmetric.astype(np.float32)
    scales, order = rng.uniform(0.5, 2, 8).astype(np.float32), rng.permutation(7) + 1
    layers, first, by_spin = (
        rng.normal(0, 0.5, size).astype(np.float32) for size in [(5, 4), *[(8, CHANNELS)] * 2]
    )

    coefficients, dense = (
        torch.tensor(layers).double().requires_grad_(),
        torch.tensor(couplings.toarray()).double(),
    )
    drives = list(torch.tensor(first).double())
    for memory, echo, relative, plain in coefficients:
        for site in order:
            spins = torch.stack(drives).tanh()
            push = (relative * scales[site] + plain) * (dense[site] @ spins)
            drives[site] = memory * drives[site] + echo * spins[site] - push
    expected = torch.stack(drives).tanh()
    expected.backward(torch.tensor(by_spin).double())

    graph = (couplings.indptr, couplings.indices, couplings.data, scales, order)
    tape = np.empty((5, 7, 2, CHANNELS), np.float32)
    spins = relax(graph, layers, first, tape)
    assert spins == pytest.approx(expected.detach().numpy(), abs=1e-5)
    assert relax_backward(graph, layers, spins, tape, by_spin) == pytest.approx(
        coefficients.grad.numpy(), abs=1e-4
    )

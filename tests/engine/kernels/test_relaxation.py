import numpy as np
import pytest
from tests.engine.exact_rbm import glass, tuned_backends

from metavmc.engine.kernels.backends import TORCH
from metavmc.engine.kernels.relaxation.cpu import CHANNELS


def example(n, depth):
    """A graph, layers, drives and a gradient of the spins; the spins and the layers' gradient by autograd."""
    rng, couplings = np.random.default_rng(n), glass(n, 0).symmetric.astype(np.float32)
    scales, order = rng.uniform(0.5, 2, n + 1).astype(np.float32), rng.permutation(n) + 1
    layers, first, by_spin = (
        rng.normal(0, 0.5, size).astype(np.float32) for size in [(depth, 4), *[(n + 1, CHANNELS)] * 2]
    )
    graph = (couplings.indptr, couplings.indices, couplings.data, scales, order)
    [spins], backward = TORCH.relaxation.relax([graph], [layers], [first.copy()], True, TORCH.device)
    return graph, layers, first, by_spin, spins, *backward([by_spin])


@tuned_backends
def test_the_layers_and_their_gradient_match_autograd(backend):
    graphs, layers, drives, by_spins, *expected = zip(example(7, 4), example(18, 2), strict=True)
    spins, backward = backend.relaxation.relax(graphs, layers, drives, True, backend.device)
    for found, exact in zip([*spins, *backward(by_spins)], [*expected[0], *expected[1]], strict=True):
        assert found == pytest.approx(exact, abs=1e-5, rel=1e-4)
    assert np.tanh(drives[1]) == pytest.approx(spins[1], abs=1e-6)

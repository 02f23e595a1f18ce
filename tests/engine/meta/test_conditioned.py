import numpy as np
import pytest
import torch
from tests.engine.exact_rbm import BACKENDS, glass

from metavmc.engine.kernels.backends import NUMBA
from metavmc.engine.meta import conditioned
from metavmc.engine.meta.conditioned import ConditionedStart
from metavmc.engine.vmc.classical import ClassicalTask


def test_chaotic_layers_give_a_bounded_gradient():
    layers, readout = np.tile(np.float32([0, -3, 3, 0]), (8, 1)), np.zeros(3, np.float32)
    start = ConditionedStart({"layers": layers, "readout": readout})
    start.trainable.requires_grad_()
    start.parameters(ClassicalTask.of(glass(300, 0), 15, np.random.default_rng(0))).sum().backward()
    assert torch.linalg.vector_norm(start.trainable.grad[:-3]) < 4


@pytest.mark.filterwarnings("ignore:overflow")
def test_the_map_and_its_gradient_are_the_same_on_a_gpu(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(conditioned, "_faster", lambda backend, graphs: backend)
    monkeypatch.setattr(conditioned, "depth", lambda n: n)
    found = []
    for backend in (BACKENDS[-1], NUMBA):
        tasks = [ClassicalTask.of(glass(n, 0), 15, np.random.default_rng(n)) for n in (3, 4)]
        untrained, start = ConditionedStart().matrices(tasks, backend), ConditionedStart()
        start.trainable.requires_grad_()
        sum(matrix.square().sum() for matrix in start.matrices(tasks, backend)).backward()
        found.append([*untrained, start.trainable.grad])
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)

import numpy as np
import torch
from tests.engine.exact_rbm import glass

from metavmc.engine.meta.conditioned import ConditionedStart
from metavmc.engine.vmc.chains import Task


def test_chaotic_layers_give_a_bounded_gradient():
    layers, readout = np.tile(np.float32([0, -3, 3, 0]), (8, 1)), np.zeros(3, np.float32)
    start = ConditionedStart({"layers": layers, "readout": readout})
    start.trainable.requires_grad_()
    start.parameters(Task.of(glass(300, 0), 15, np.random.default_rng(0))).sum().backward()
    assert torch.linalg.vector_norm(start.trainable.grad[:-3]) < 4

"""One way to call the spin, colour and replica kernels of every backend, on a GPU if there is one."""

import numpy as np
import pytest
import torch

from metavmc.engine.kernels.backends import NUMBA, Backend
from metavmc.engine.kernels.placing import fetch, put
from metavmc.engine.problems.graph import Graph
from metavmc.engine.problems.model import SpinModel

DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
TORCH, TRITON = Backend("torch", DEVICE), Backend("triton", DEVICE)


def on(*backends):
    return pytest.mark.parametrize("backend", backends, ids=lambda backend: backend.name)


EVERYWHERE = on(NUMBA, TORCH, TRITON)


def call(backend, kernel, *arguments):
    """Run `family.function` on NumPy arrays, which get what it wrote."""
    family, function = kernel.split(".")
    placed = [put(each, backend) if isinstance(each, np.ndarray) else each for each in arguments]
    getattr(getattr(backend, family), function)(*placed)
    for given, used in zip(arguments, placed, strict=True):
        if given is not used:
            given[...] = fetch(used)


def never():
    return False


def annealer_on(backend, kind, problem):
    model = SpinModel.of(problem)
    graph = Graph.of_model(model)
    return model, kind(graph, graph.descend(np.ones(graph.order, np.int8))[1], backend)

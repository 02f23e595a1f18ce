"""Loading the refinement's kernels ahead of a job."""

from dataclasses import replace

import numpy as np

from metavmc.engine.classical.annealer import Annealer, DenseAnnealer, SingleReplicaAnnealer
from metavmc.engine.classical.device_annealer import DenseDeviceAnnealer, DeviceAnnealer
from metavmc.engine.classical.kicks import cost_ratio
from metavmc.engine.classical.recombination import State, fused
from metavmc.engine.classical.reduction import Reduction, contract
from metavmc.engine.kernels.backends import NUMBA, Backend
from metavmc.engine.kernels.spin.cpu import copy_lanes
from metavmc.engine.problems.graph import Graph


def load_kernels(backend: Backend = NUMBA) -> None:
    """Compile or load every version, so that no time limit pays for one that its problem happens to need."""
    rng, spins = np.random.default_rng(0), np.ones(3, np.int8)
    graph = Graph.of(3, np.array([0, 1], np.int32), np.array([1, 2], np.int32), np.ones(2))
    Reduction.of(graph).expand(spins)
    contract(graph, spins[None])
    fused(graph, State(0.0, spins), [spins])
    copy_lanes(np.ones((1, 32), np.int8), np.zeros(32, np.int8))
    costs = graph.descend(spins)[1]
    cost_ratio(graph, spins, costs, rng)
    for annealer in (Annealer, DenseAnnealer, SingleReplicaAnnealer):
        for scale in (1.0, 1e-9):  # Temperatures this far below the couplings rule out int16.
            annealer(graph, scale * costs).run(1, rng, lambda: False)
    if not backend.is_accelerator:
        return
    uneven = replace(graph, weights=np.array([1.0, 1.0, 0.37, 0.37]))
    for annealer in (DeviceAnnealer, DenseDeviceAnnealer):
        for each, scale in ((graph, 1.0), (uneven, 1.0), (uneven, 1e-9)):
            annealer(each, scale * costs, backend).run(1, rng, lambda: False)

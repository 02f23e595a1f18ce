"""Smaller problems that stand for a larger one."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from metavmc.engine.kernels.arrays import Indices, Spins
from metavmc.engine.kernels.host import spin_graph
from metavmc.engine.problems.graph import Graph

_WORTHWHILE = 0.02
"""A pass costs as much as the graph is large, so it must remove this share of the spins."""


@dataclass(frozen=True)
class Reduction:
    """An exact reduction: every optimum of `core` expands to an optimum of the whole."""

    passes: list[tuple[Graph, Indices]]
    core: Graph

    @classmethod
    def of(cls, graph: Graph) -> Self:
        passes = []
        while graph.edges:
            labels, (rows, cols, values) = np.zeros(graph.order, np.int32), graph.edge_buffers()
            order, count = spin_graph.eliminate(*graph.matrix, labels, rows, cols, values)
            if graph.order - order < _WORTHWHILE * graph.order:
                break
            passes.append((graph, labels))
            graph = Graph.of(order, rows[:count], cols[:count], values[:count])
        return cls(passes, graph)

    def project(self, states: Spins) -> Spins:
        for _, labels in self.passes:
            states = states[:, labels >= 0]
        return np.ascontiguousarray(states)

    def expand(self, spins: Spins) -> Spins:
        for graph, labels in reversed(self.passes):
            kept, spins = spins, np.empty(graph.order, np.int8)
            spin_graph.restore(*graph.matrix, labels, kept, spins)
        return spins


def contract(graph: Graph, parents: Spins) -> tuple[Graph, Indices]:
    """Join the coupled spins on whose relative sign all parents (at most 64) agree into blocks.

    Gives the graph of the blocks, and each spin's block. A state `blocks` of that graph stands for
    `parents[0] * blocks[labels]`. See Houdayer and Martin, Phys. Rev. Lett. 83, 1030 (1999).
    """
    marks = np.zeros(graph.order, np.int64)
    for parent in parents[1:]:
        marks += marks + (parent != parents[0])
    labels, (rows, cols, values) = np.full(graph.order, -1, np.int32), graph.edge_buffers()
    order, count = spin_graph.contract(
        *graph.matrix, marks, parents[0], labels, np.empty_like(labels), rows, cols, values
    )
    return Graph.of(order, rows[:count], cols[:count], values[:count]), labels

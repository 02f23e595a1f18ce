"""A colouring problem as the kernels want it."""

import numpy as np

from metavmc.engine.problems.graph import Graph
from metavmc.spec.problems import Coloring


def conflict_graph(problem: Coloring) -> Graph:
    """Vertex i is site i + 1, and site 0 has no edge. An edge is listed as often as it counts."""
    edges = problem.edges
    graph = Graph.of(problem.n + 1, edges.rows + 1, edges.cols + 1, edges.values)
    counts = graph.weights.astype(np.int64)
    starts = np.concatenate([[0], counts.cumsum()])[graph.starts].astype(np.int32)
    return Graph(starts, np.repeat(graph.neighbours, counts), np.ones(starts[-1]))

"""Heisenberg magnets on graphs, with their sites in a random order."""

import networkx as nx
import numpy as np

from metavmc.spec.problems import Pauli


def torus(height, width, diagonals=(0, 0)):
    graph = nx.grid_2d_graph(height, width, periodic=True)
    for row, column in list(graph):
        for step, weight in zip((1, -1), diagonals, strict=True):
            if weight:
                graph.add_edge((row, column), ((row + 1) % height, (column + step) % width), weight=weight)
    return graph


def j1_j2_ring(n, j2):
    graph = nx.cycle_graph(n)
    graph.add_edges_from([(site, (site + 2) % n) for site in range(n)], weight=j2)
    return graph


def heisenberg(graph, field=0.0):
    numbers = dict(zip(graph, np.random.default_rng(0).permutation(len(graph)).tolist(), strict=True))
    bonds = [([numbers[i], numbers[k]], weight) for i, k, weight in graph.edges(data="weight", default=1)]
    terms = [[pair, *bond] for bond in bonds for pair in ("XX", "YY", "ZZ")]
    return Pauli(n=len(graph), terms=terms + [["Z", [site], field] for site in range(len(graph)) if field])

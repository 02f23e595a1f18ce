"""Couplings as a graph, and as the sweep kernels want them. Spin 0 is +1 and carries the fields."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.kernels.arrays import Indices, Reals, Spins
from metavmc.engine.kernels.host import spin_graph
from metavmc.engine.problems.model import SpinModel


class Layout(NamedTuple):
    """The first arguments of a sweep kernel."""

    classes: Indices
    sites: Indices
    starts: Indices
    neighbours: Indices
    weights: NDArray[Any]


class Norms(NamedTuple):
    smallest: float
    """The size of the weakest coupling."""
    widest: float
    """The largest sum of the sizes of one spin's couplings, which no local field exceeds."""
    degree: int
    """The most couplings of one spin."""


def paired(rows: Indices, cols: Indices, weights: Reals) -> tuple[Indices, Reals]:
    """The pairs and weights of `replica.reference.energies`."""
    count = len(weights)
    pairs, padded = np.zeros((count + count % 2, 2), np.int32), np.zeros(count + count % 2)
    pairs[:count, 0], pairs[:count, 1], padded[:count] = rows, cols, weights
    return pairs, padded


@dataclass(frozen=True, eq=False)
class Graph:
    """The energy `sum J_ij s_i s_j` over pairs, with J as a symmetric CSR matrix."""

    starts: Indices
    neighbours: Indices
    weights: Reals

    @classmethod
    def of(cls, order: int, rows: Indices, cols: Indices, values: Reals) -> Self:
        """The graph on `order` spins, spin 0 included. An edge that is listed twice adds up."""
        starts, neighbours, weights = spin_graph.assemble(order, rows, cols, values)
        spin_graph.merge(starts, neighbours, weights, np.full(order, -1, np.int32))
        return cls(starts, neighbours[: starts[-1]], weights[: starts[-1]])

    @classmethod
    def of_model(cls, model: SpinModel) -> Self:
        return cls(*model.adjacency)

    @property
    def order(self) -> int:
        return len(self.starts) - 1

    @property
    def edges(self) -> int:
        return len(self.weights) // 2

    @property
    def matrix(self) -> tuple[Indices, Indices, Reals]:
        return self.starts, self.neighbours, self.weights

    def edge_buffers(self) -> tuple[Indices, Indices, Reals]:
        return np.empty(self.edges, np.int32), np.empty(self.edges, np.int32), np.empty(self.edges)

    @cached_property
    def _colouring(self) -> tuple[Indices, Norms]:
        colours = np.zeros(self.order, np.int32)
        norms = spin_graph.colour(*self.matrix, colours, np.zeros(self.order + 1, np.int32))
        return colours, Norms(*norms)

    @property
    def norms(self) -> Norms:
        return self._colouring[1]

    @cached_property
    def classes(self) -> int:
        """The number of steps in a sweep, if all uncoupled spins move at once."""
        return int(self._colouring[0].max())

    def terms(self) -> tuple[Indices, Reals, float]:
        rows = np.repeat(np.arange(self.order, dtype=np.int32), np.diff(self.starts))
        upper = rows < self.neighbours
        weights = self.weights[upper]
        return *paired(rows[upper], self.neighbours[upper], 2 * weights), -float(weights.sum())

    def layout(self) -> Layout:
        """Rows by colour, so that none waits for the last, then by length, so that branches are foreseen."""
        colours = self._colouring[0]
        sites = np.lexsort((self.starts[1:] - self.starts[:-1], colours))[1:].astype(np.int32)
        size = len(self.weights) + self.order
        starts, neighbours, weights = np.zeros(self.order, np.int32), np.zeros(size, np.int32), np.zeros(size)
        size = spin_graph.gather_rows(*self.matrix, sites, starts, neighbours, weights)
        classes = np.bincount(colours).cumsum(dtype=np.int32) - 1
        return Layout(classes, sites, starts, neighbours[:size], weights[:size])

    def descend(self, spins: Spins) -> tuple[float, Reals]:
        """Move one state to a local optimum, in place. Gives its energy and the cost of each flip."""
        costs = np.empty(self.order)
        return spin_graph.descend(*self.matrix, spins, costs), costs

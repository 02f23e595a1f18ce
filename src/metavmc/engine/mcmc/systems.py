"""Spins and colours behind one interface. Everything above this file treats them alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from metavmc.engine.kernels.arrays import Indices, Reals, States
from metavmc.engine.kernels.backends import NUMBA, Backend, Counter
from metavmc.engine.kernels.color import cpu as color_cpu
from metavmc.engine.kernels.placing import Placed, contiguous, empty, fetch, filling, put
from metavmc.engine.kernels.replica import cpu as replica_cpu
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.problems.conflicts import conflict_graph
from metavmc.engine.problems.graph import Graph, paired
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.runtime.budget import pieces
from metavmc.spec.problems import Coloring, Problem

Snapshots = NDArray[Any]
"""States in the compact form in which they are compared and kept, shaped (..., row, lane)."""

_CLASS_COST = 1500.0
_FEWEST_BLOCKS = 32
"""A GPU sweeps fewer blocks no faster than so many."""


class SystemKernels(NamedTuple):
    """With the problem's own arguments filled in."""

    sweep: Callable[..., None]
    energies: Callable[[Placed, Placed], None]
    pack: Callable[[Placed, Placed], None]


class System(ABC):
    """States are int8 (..., site, lane). Variable i is site i + 1, and the other sites hold `filler`.

    Energies are in the user's units, less `offset`. Costs are in nanoseconds of a fast core, by a fixed
    formula, so that what is decided from them does not depend on the machine.

    NumPy states go to the CPU's kernels, and states that `put` has placed on a device to the `backend`'s.
    """

    values: States
    """What a variable may be."""
    filler: int
    symmetric: bool
    """Whether permuting the values leaves the energy as it is."""
    offset = 0.0
    unit = 1.0
    """The user's energy for one unit of the sweep kernel's."""
    spread: float
    """The standard deviation of the energy at beta = 0."""
    metropolis_from = np.inf
    """The beta from which Metropolis mixes faster than heat bath."""
    rounding = 0.0
    """The error of a local field in the sweep kernel, in the user's units."""
    layout: tuple[Any, ...]
    """The sweep kernel's arguments before the states."""
    sweep_cost: float
    measure_cost: float
    """Both for one block of chains."""

    def __init__(
        self, problem: Problem, rows: Indices, cols: Indices, weights: Reals, base: float, backend: Backend
    ) -> None:
        self.problem, self.n, self.backend = problem, problem.n, backend
        self.order = -(-self.n // 32) * 32 + 4
        """The number of sites, which leaves room for whole words of bits and whole vectors."""
        self.is_flat = not len(weights)
        self.span = float(np.abs(weights).sum())
        """No two energies differ by more."""
        self.resolution = 1e-13 * self.span
        """Energies this close may differ by rounding alone."""
        self.energy_cost = 0.7 * len(weights)
        (self.pairs, self.weights), self.base = paired(rows, cols, weights), base
        """The first arguments of `replica.reference.energies`."""

    @property
    def local_field(self) -> float:
        """The typical size of a local field, which sets the scale of temperatures."""
        return float(self.spread * np.sqrt(2 / self.n)) or 1.0

    def put(self, array: Placed) -> Placed:
        return put(array, self.backend)

    def _bound(self, backend: Backend) -> SystemKernels:
        def placed(*arguments: Any) -> list[Any]:
            return [put(each, backend) if isinstance(each, np.ndarray) else each for each in arguments]

        replica = backend.replica
        return SystemKernels(
            partial(self._sweep_kernel(backend), *placed(*self.layout)),
            partial(replica.energies, *placed(self.pairs, self.weights, self.base)),
            replica.pack,
        )

    @cached_property
    def _on_host(self) -> SystemKernels:
        return self._bound(NUMBA)

    @cached_property
    def _on_device(self) -> SystemKernels:
        return self._bound(self.backend)

    def kernels(self, states: Placed) -> SystemKernels:
        return self._on_host if isinstance(states, np.ndarray) else self._on_device

    def sweep(
        self, states: Placed, temperatures: Placed, keys: Placed, first: Counter, heat_bath: bool
    ) -> None:
        """See `spin.reference.sweep`."""
        self.kernels(states).sweep(states, temperatures, keys, first, heat_bath)

    def fill_energies(self, blocks: Placed, out: Placed) -> None:
        for own in pieces(len(blocks), len(blocks) * self.energy_cost * isinstance(blocks, np.ndarray)):
            self.kernels(blocks).energies(blocks[own], out[own])

    def energies(self, states: Placed) -> Placed:
        out = empty(states, (*states.shape[:-2], LANES), "float64")
        self.fill_energies(_blocks(states), out.reshape(-1, LANES))
        return out

    def device_cost(self, blocks: int) -> float:
        """The cost of one sweep on a GPU, which takes a class of sites at a time however few the blocks."""
        if not self.backend.is_accelerator:
            return np.inf
        steps = len(self.layout[0]) - 1
        return _CLASS_COST * steps + self.sweep_cost * max(blocks, _FEWEST_BLOCKS) / filling(self.backend)

    def states(self, variables: ArrayLike) -> States:
        """Blocks of chains from `variables` (chain, n), which are coded like `values`."""
        chains = np.asarray(variables, np.int8).reshape(-1, LANES, self.n)
        states = np.full((len(chains), self.order, LANES), self.filler, np.int8)
        states[:, 1 : self.n + 1] = chains.swapaxes(1, 2)
        return states

    def random_states(self, chains: int, rng: Generator) -> States:
        return self.states(self.values[rng.integers(len(self.values), size=(chains, self.n), dtype=np.uint8)])

    def agreements(self, snapshots: Snapshots, others: Snapshots, crossed: bool = False) -> Indices:
        """The variables that two states share, after the best permutation of values if that is a symmetry.

        `others` is broadcast over leading axes. `crossed` compares each chain with its partner's state.
        """
        out = np.empty((*snapshots.shape[:-2], LANES), np.int32)
        self._agree(_blocks(snapshots), _blocks(others), crossed, out.reshape(-1, LANES))
        return out

    def overlap(self, agreements: ArrayLike) -> Reals:
        """1 for equal states, and 0 for as many agreements as chance gives."""
        count = len(self.values)
        overlaps: Reals = np.multiply(agreements, count / (self.n * (count - 1))) - 1 / (count - 1)
        return overlaps

    @abstractmethod
    def _sweep_kernel(self, backend: Backend) -> Callable[..., None]: ...

    @abstractmethod
    def snapshots(self, states: Placed) -> Snapshots:
        """They are on the host, where overlaps are measured."""

    @abstractmethod
    def _agree(self, snapshots: Snapshots, others: Snapshots, crossed: bool, out: Indices) -> None: ...

    @abstractmethod
    def variables(self, solutions: ArrayLike) -> States:
        """The user's solutions, coded like `values`."""

    @abstractmethod
    def rows(self, snapshots: Snapshots, rng: Generator) -> Snapshots:
        """One chain's snapshots (draw, row) as they are kept: each under a random symmetry, if there is any.

        Spins stay packed, with a bit set for the value 1.
        """


def unpacked(rows: Snapshots, n: int) -> States:
    """One entry for each variable, from snapshots whose last axis is the row. Spins come as their bits."""
    if rows.dtype == np.int8:
        return rows
    return np.unpackbits(np.ascontiguousarray(rows).view(np.uint8), -1, n, "little").view(np.int8)


def _blocks(array: Placed) -> Placed:
    return contiguous(array).reshape(-1, *array.shape[-2:])


class SpinSystem(System):
    values = np.array([1, -1], np.int8)
    filler = 1

    def __init__(self, problem: Problem, backend: Backend = NUMBA) -> None:
        self.model = model = SpinModel.of(problem)
        self.unit, self.offset = abs(model.unit), model.offset if model.unit > 0 else -model.offset
        couplings = model.couplings * self.unit
        if np.allclose(quarters := np.rint(4 * couplings) / 4, couplings, rtol=1e-15, atol=0):
            couplings = quarters  # Undo the rounding of the model's scale, so that whole energies are whole.
        super().__init__(problem, model.rows, model.cols, 2 * couplings, -float(couplings.sum()), backend)
        graph = Graph.of_model(model)
        layout = graph.layout()
        self.layout = layout._replace(weights=layout.weights.astype(np.float32))
        self.symmetric = not model.has_fields
        self.spread = self.unit * float(np.sqrt(np.square(model.couplings).sum()))
        self.metropolis_from = 0.5 / self.unit
        self.rounding = 2.0**-24 * graph.norms.widest * self.unit
        self.sweep_cost = 6.0 * self.n + 0.8 * graph.edges
        self.measure_cost = self.energy_cost + self.n + 2000

    def _sweep_kernel(self, backend: Backend) -> Callable[..., None]:
        return backend.spin.sweep

    def snapshots(self, states: Placed) -> Snapshots:
        words = "uint32" if isinstance(states, np.ndarray) else "int32"
        out = empty(states, (*states.shape[:-2], self.order // 32, LANES), words)
        self.kernels(states).pack(_blocks(states), _blocks(out))
        return fetch(out).view(np.uint32)

    def _agree(self, snapshots: Snapshots, others: Snapshots, crossed: bool, out: Indices) -> None:
        replica_cpu.agreements(snapshots, others, crossed, self.n, out)
        if self.symmetric:
            np.maximum(out, self.n - out, out=out)

    def variables(self, solutions: ArrayLike) -> States:
        return self.model.spins(solutions)[..., 1:]

    def rows(self, snapshots: Snapshots, rng: Generator) -> Snapshots:
        flips = rng.integers(1 + self.symmetric, size=(len(snapshots), 1), dtype=np.uint32)
        return np.asarray(snapshots ^ (flips - np.uint32(1)))


class ColorSystem(System):
    filler = -1
    symmetric = True

    def __init__(self, problem: Coloring, backend: Backend = NUMBA) -> None:
        edges, colors = problem.edges, problem.colors
        super().__init__(problem, edges.rows + 1, edges.cols + 1, edges.values, 0.0, backend)
        graph = conflict_graph(problem)
        self.values = np.arange(colors, dtype=np.int8)
        self.layout = *graph.layout()[:4], colors
        self.spread = float(np.sqrt(np.square(edges.values).sum() * (colors - 1))) / colors
        self.sweep_cost = self.n * (20.0 + 2 * colors) + 2 * graph.edges * -(-colors // 16)
        self.measure_cost = self.energy_cost + 6 * LANES * (self.n + 10 * colors**2)

    def _sweep_kernel(self, backend: Backend) -> Callable[..., None]:
        return backend.color.sweep

    def snapshots(self, states: Placed) -> Snapshots:
        return fetch(states)[..., 1 : self.n + 1, :].copy()

    def _agree(self, snapshots: Snapshots, others: Snapshots, crossed: bool, out: Indices) -> None:
        color_cpu.agreements(snapshots, others, crossed, len(self.values), out)

    def variables(self, solutions: ArrayLike) -> States:
        return np.asarray(solutions, np.int8)

    def rows(self, snapshots: Snapshots, rng: Generator) -> Snapshots:
        return np.take_along_axis(
            rng.permuted(np.tile(self.values, (len(snapshots), 1)), axis=1), snapshots, 1
        )


def system_of(problem: Problem, backend: Backend = NUMBA) -> System:
    return ColorSystem(problem, backend) if isinstance(problem, Coloring) else SpinSystem(problem, backend)

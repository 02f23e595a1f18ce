"""Simulated annealing of a population of replicas."""

import copy
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from metavmc.engine.classical.schedule import Schedule
from metavmc.engine.kernels.arrays import Reals, Spins
from metavmc.engine.kernels.backends import NUMBA, Backend
from metavmc.engine.kernels.placing import Pace, Placed, contiguous, library, put
from metavmc.engine.kernels.simd import aligned
from metavmc.engine.kernels.spin import cpu as spin_cpu
from metavmc.engine.mcmc.resampling import parents_of
from metavmc.engine.problems.graph import Graph

GROUPS = 4
"""A population has this many equal groups."""

_QUENCH = 3
"""Sweeps at temperature zero that end a run."""
_WORK_PER_CALL = 8_000_000
"""A few milliseconds, after which a run checks whether to stop."""
_FEWEST_STAGES, _MOST_STAGES = 16, 160
_STAGE_WORK = 200_000
_DENSE_DEGREE = 160


class Population(NamedTuple):
    states: Spins
    """Shaped (replica, spin)."""
    energies: Reals
    sweeps: int
    """Added over the replicas."""
    confirmations: int | None = None
    """If these are the best of many more replicas: how many runs' worth of them found the lowest energy."""


def annealer_for(graph: Graph) -> type["Annealer"]:
    dense = 2 * graph.edges > graph.order * max(_DENSE_DEGREE, graph.order / 8)
    return DenseAnnealer if dense else Annealer


class Annealer:
    """One replica in each SIMD lane. Couplings are rounded to int16 where the temperatures hide the error."""

    replicas = 32
    _stage_sweeps = 10

    def __init__(self, graph: Graph, costs: Reals, backend: Backend = NUMBA) -> None:
        """`costs` are those of each flip at some local optimum."""
        self.graph, self.schedule, self.backend = graph, Schedule.of(costs), backend
        self._kernels, self._pace = backend.spin, Pace(backend.device)
        self._prepare()

    @staticmethod
    def sweep_work(graph: Graph) -> int:
        """The cost of one sweep of all replicas, roughly in clock cycles."""
        return 2 * graph.edges + 8 * graph.order

    def _prepare(self) -> None:
        layout = self.graph.layout()
        weights, self._scale = self._rounded(layout.weights, spin_cpu.HOTTEST_INT16)
        self._layout: tuple[Placed, Placed, Placed, Placed, Placed] = layout._replace(weights=weights)
        self._degrees: Any = weights.dtype
        """The type of the kernel's temperatures."""
        self._unit = 8 * self._scale if weights.dtype == np.int16 else 1.0
        self._lanes = 64 // weights.itemsize

    def _rounded(self, weights: Reals, ceiling: float) -> tuple[NDArray[Any], float]:
        """The weights in a kernel's type, and their scale. Scaled temperatures stay under `ceiling`."""
        graph, norms = self.graph, self.graph.norms
        hottest, coldest = self.schedule.at(np.array([0.02, 0.9]))
        # Rounding may add half a unit to each coupling of a row.
        scale = min((32767 - norms.degree / 2) / norms.widest, ceiling / hottest)
        if scale * norms.smallest >= 1:  # Whole multiples of the weakest coupling stay exact.
            scale = np.floor(scale * norms.smallest) / norms.smallest
        scaled = weights * scale
        rounded = np.rint(scaled)
        scaled -= rounded
        field_error = np.sqrt(np.einsum("i,i", scaled, scaled) / graph.order)
        if scale * coldest > max(1.0, 5 * field_error):
            return rounded.astype(np.int16), scale
        return weights, 1.0

    def with_schedule(self, schedule: Schedule) -> Self:
        """An annealer that shares this one's arrays."""
        other = copy.copy(self)
        other.schedule = schedule
        return other

    def run(
        self,
        sweeps: int,
        rng: np.random.Generator,
        should_stop: Callable[[], bool],
        warm: Spins | None = None,
        resample: bool = False,
        graded: bool = True,
    ) -> Population:
        """Anneal from random states. A run that is stopped is quenched where it stands.

        The first replicas start from the `warm` states. If `graded`, these are reheated to different degrees.
        With `resample`, fitter replicas replace others as they cool (population annealing), at a cost in
        variety.
        """
        size = self.graph.order * self.replicas
        bits = np.unpackbits(rng.bit_generator.random_raw(size // 64 + 1).view(np.uint8), count=size)
        states = bits.view(np.int8).reshape(-1, self.replicas)
        states += states - 1
        states[0] = 1
        ceilings = np.full(self.replicas, np.inf)
        if warm is not None:
            states[:, : len(warm)] = warm.T
        if warm is not None and graded:
            ceilings[: len(warm)] = self.schedule.at(0.85 - 0.6 * (np.arange(len(warm)) + 0.5) / len(warm))
        return self._anneal(states, ceilings, sweeps, rng, should_stop, resample)

    def _cooling(self, sweeps: int, unit: float = 1.0) -> Placed:
        """The temperature of each sweep."""
        return put(self.schedule.at(np.arange(0.5, sweeps) / sweeps) * unit, self.backend)

    def _pieces(self, temperatures: Placed, should_stop: Callable[[], bool]) -> Iterator[Placed]:
        """Cut the temperatures into pieces of a few milliseconds, until asked to stop."""
        stride = min(4096, _WORK_PER_CALL // self.sweep_work(self.graph) + 1)
        for start in range(0, len(temperatures), stride):
            if should_stop():
                return
            yield temperatures[start : start + stride]
            self._pace.keep()

    def _stages(self, sweeps: int) -> int:
        """The number of stages between resamplings: many, but each long enough to hide that cost."""
        stages = sweeps // max(self._stage_sweeps, _STAGE_WORK // self.sweep_work(self.graph))
        return min(stages, _MOST_STAGES) if stages >= _FEWEST_STAGES else 1

    def _energies(self, states: Spins) -> Reals:
        """From the couplings as they were before rounding. `states` is shaped (spin, 32)."""
        energies = np.empty(Annealer.replicas)
        spin_cpu.energies(*self.graph.matrix, states, energies)
        return energies

    def _anneal(
        self,
        states: Spins,
        ceilings: Reals,
        sweeps: int,
        rng: np.random.Generator,
        should_stop: Callable[[], bool],
        resample: bool,
    ) -> Population:
        spins, highest = self._blocks(states, ceilings, rng)
        keys = put(rng.bit_generator.random_raw(len(spins)).view(np.int64), self.backend)
        cooling, arrays, done = self._cooling(sweeps, self._unit), library(spins), 0
        stages = self._stages(sweeps) if resample and self._can_resample() else 1
        steps = np.diff(1 / self.schedule.at(np.arange(0.5, stages) / stages)).tolist() if stages > 1 else []

        def sweep(piece: Placed) -> None:
            temperatures = arrays.asarray(arrays.minimum(piece[:, None], highest), dtype=self._degrees)
            self._kernels.sweep(*self._layout, spins, contiguous(temperatures), keys, done, False)

        for stage in range(stages):
            for piece in self._pieces(cooling[done : sweeps * (stage + 1) // stages], should_stop):
                sweep(piece)
                done += len(piece)
            if stage == len(steps) or should_stop():
                break
            self._resample(spins, steps[stage], rng.random())
        sweep(arrays.zeros(_QUENCH, device=cooling.device))
        return self._population(spins, done)

    def _blocks(self, states: Spins, ceilings: Reals, rng: np.random.Generator) -> tuple[Placed, Placed]:
        """The kernel's spins, and each lane's highest temperature, shaped (block, 1, lane)."""
        order, lanes = len(states), self._lanes
        spins = aligned((self.replicas // lanes, order, lanes), states.dtype)
        spins[...] = states.reshape(order, -1, lanes).swapaxes(0, 1)
        highest = np.minimum(ceilings * self._unit, 32767 if self._can_resample() else np.inf)
        return spins, highest.reshape(-1, 1, lanes)

    def _can_resample(self) -> bool:
        """Whether `_resample` can move states between all replicas."""
        return self._lanes == self.replicas

    def _resample(self, spins: Placed, cooling: float, mark: float) -> None:
        """Copy each replica in proportion to the weight that it gains as beta grows by `cooling`."""
        parents = parents_of(-cooling * self._energies(spins[0]), mark)
        spin_cpu.copy_lanes(spins[0], parents.astype(np.int8))

    def _population(self, spins: Placed, sweeps: int) -> Population:
        states = np.ascontiguousarray(spins.swapaxes(0, 1)).reshape(-1, self.replicas)
        return Population(states.T, self._energies(states), sweeps * self.replicas)


class DenseAnnealer(Annealer):
    """A few replicas in turn, each with its local fields kept, so that only a flip reads a row."""

    replicas = GROUPS

    def _prepare(self) -> None:
        graph = self.graph
        weights, self._scale = self._rounded(graph.weights, np.inf)
        shape = graph.order, -(-graph.order // 32) * 32
        matrix = aligned(shape, weights.dtype)
        scipy.sparse.csr_array((weights, graph.neighbours, graph.starts), shape).toarray(out=matrix)
        self._matrix = put(matrix, self.backend)

    @staticmethod
    def sweep_work(graph: Graph) -> int:
        return graph.order * (graph.order // 40 + 40)

    def _anneal(
        self,
        states: Spins,
        ceilings: Reals,
        sweeps: int,
        rng: np.random.Generator,
        should_stop: Callable[[], bool],
        resample: bool,
    ) -> Population:
        spins, fields, highest = self._rows(states, ceilings * self._scale, rng)
        cooling, arrays, done = self._cooling(sweeps, self._scale), library(spins), 0
        for piece in chain(
            self._pieces(cooling, should_stop), [arrays.zeros(3 * _QUENCH, device=cooling.device)]
        ):
            temperatures = contiguous(arrays.minimum(piece, highest))
            self._kernels.dense_sweep(self._matrix, fields, spins, temperatures, int(rng.integers(2**63)))
            done += len(piece)
        return self._ranked(spins, fields, done - 3 * _QUENCH)

    def _rows(self, states: Spins, ceilings: Reals, rng: np.random.Generator) -> tuple[Placed, ...]:
        """The kernel's spins and fields, and the highest temperatures, each with a row for a replica."""
        spins, dtype = np.ascontiguousarray(states.T), self._matrix.dtype
        fields = aligned((len(spins), self._matrix.shape[1]), dtype)
        for row, own in zip(spins.astype(dtype), fields, strict=True):
            np.einsum("i,ij->j", row, self._matrix, out=own)
        return spins, fields, ceilings[:, None]

    def _ranked(self, spins: Placed, fields: Placed, sweeps: int) -> Population:
        energies = self._energies(np.tile(spins, (Annealer.replicas // self.replicas, 1)).T.copy())
        return Population(spins, energies[: self.replicas], sweeps * self.replicas)


class SingleReplicaAnnealer(Annealer):
    """One replica, whose sweeps are several times quicker, since only a flip reads a row.

    On a large graph all replicas end at nearly one energy, so one slow anneal beats many quick ones.
    """

    replicas = 1
    speed = 4
    """Its sweeps for the work of one by `Annealer`."""

    def _prepare(self) -> None:
        graph = self.graph
        self._matrix = scipy.sparse.csr_array(
            (graph.weights, graph.neighbours, graph.starts), (graph.order,) * 2
        )

    @staticmethod
    def sweep_work(graph: Graph) -> int:
        return Annealer.sweep_work(graph) // SingleReplicaAnnealer.speed

    def _anneal(
        self,
        states: Spins,
        ceilings: Reals,
        sweeps: int,
        rng: np.random.Generator,
        should_stop: Callable[[], bool],
        resample: bool,
    ) -> Population:
        order, done = len(states), 0
        spins = np.pad(states[:, 0], (0, -order % 32), constant_values=1)
        fields = aligned(spins.shape, np.float64)
        fields[:order] = self._matrix @ spins[:order]
        fields[0] = fields[order:] = -np.inf  # This holds spin 0 and the padding still.
        for piece in chain(self._pieces(self._cooling(sweeps), should_stop), [np.zeros(_QUENCH)]):
            temperatures, key = np.minimum(piece, ceilings[0]), int(rng.integers(2**63))
            spin_cpu.sparse_sweep(*self.graph.matrix, fields, spins, temperatures, key, np.empty(32))
            done += len(piece)
        spins = spins[:order]
        pulls = self._matrix @ spins
        energy = np.sum(spins * pulls) / 2
        if pulls[0] > 0:  # The fields favour the mirror image, which single flips cannot reach.
            spins[1:], energy = -spins[1:], energy - 2 * pulls[0]
        return Population(spins[None], np.array([energy]), done - _QUENCH)

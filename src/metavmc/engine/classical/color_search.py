"""The search for the fewest conflicts: a greedy start, then rounds of annealing and tabu search.

Annealing wins on large sparse graphs and tabu search on small dense ones, so each gets half of a round,
and each round is twice as long as the last. Work is counted in nanoseconds of a fast core.
A GPU anneals thousands of replicas; the tabu search is serial, and stays on the host.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from metavmc.engine.kernels.arrays import Indices
from metavmc.engine.kernels.backends import NUMBA, Backend
from metavmc.engine.kernels.host import color_tabu
from metavmc.engine.kernels.placing import Placed, fetch, filling, library
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.kernels.streams import substream
from metavmc.engine.mcmc.systems import ColorSystem
from metavmc.engine.problems.conflicts import conflict_graph
from metavmc.engine.runtime.memory import require_memory
from metavmc.spec.problems import Coloring
from metavmc.spec.sampling import MAX_SAMPLED_COLORS
from metavmc.spec.solutions import LinedUp

_FIRST_SWEEPS = 32
_STEP_WORK = 1e7
_MOST_COLORS = 2**23
"""The most sites, added over all replicas."""
_HOT, _COLD = 0.45, 0.1
"""Colourings freeze between these temperatures, in conflicts."""


def _canonical(colors: Indices) -> Indices:
    """Colours numbered as they first appear, so that relabellings of one colouring are equal."""
    _, firsts, inverse = np.unique(colors, return_index=True, return_inverse=True)
    return firsts.argsort().argsort().astype(np.int32)[inverse]


@dataclass
class ColorState:
    found: list[Indices]
    """The best distinct colourings, best first."""
    walker: Indices
    """Where the tabu search stands."""
    lanes: Placed
    """The replicas that are being annealed."""
    sweeps: int = 0
    rounds: int = 0
    done: int = 0
    """The sweeps of this round. Its tabu search counts on in the same unit."""
    work: int = 0


class ColorSearch:
    def __init__(
        self,
        problem: Coloring,
        key: int,
        keep: int = 1,
        given: Iterable[LinedUp] = (),
        backend: Backend = NUMBA,
    ) -> None:
        self.problem, self._key, self._keep, self._backend = problem, key, keep, backend
        self._graph = graph = conflict_graph(problem)
        degrees = graph.starts[1:] - graph.starts[:-1]
        self._palette = min(problem.colors, int(degrees.max()) + 2)
        require_memory(8 * problem.n * self._palette, "use fewer colours")
        self._blocks = max(
            1, min(filling(backend), min(_MOST_COLORS, backend.batch_bytes // 4) // (LANES * problem.n))
        )
        self._by_degree = (-degrees).argsort(stable=True).astype(np.int32)
        # The first round begins with its tabu search.
        self.state = ColorState([], self._greedy(), np.zeros(0, np.int8), done=_FIRST_SWEEPS)
        self.values: list[float] = []
        """The conflicts of each colouring that was found."""
        self.offer(self._greedy(partial)[1:] for partial in given)
        self.given = self.values[0] if self.values else None
        """The fewest conflicts of the user's own colourings."""
        self.offer([self.state.walker[1:]])
        if not self.is_complete:
            self._walk_from(self.state.found[0])

    def _greedy(self, given: LinedUp | None = None) -> Indices:
        """A colour for each site. Those without a given one take their least conflicted, hubs first."""
        colors, palette = np.full(self._graph.order, -1, np.int32), self._palette
        if given:
            colors[given.variables + 1], palette = given.values, max(palette, int(given.values.max()) + 1)
        sites = self._by_degree[colors[self._by_degree] < 0]
        color_tabu.fill_greedily(*self._graph.matrix[:2], sites, colors, np.zeros(palette + 1, np.int32))
        return colors

    @cached_property
    def _system(self) -> ColorSystem | None:
        """Not built where the greedy start is enough."""
        return ColorSystem(self.problem, self._backend) if self.problem.colors <= MAX_SAMPLED_COLORS else None

    @cached_property
    def _sweep_work(self) -> float:
        if (system := self._system) is None:
            return 30.0 * self._graph.edges + 1e4
        return system.device_cost(self._blocks) if self._backend.is_accelerator else system.sweep_cost

    @property
    def step_seconds(self) -> float:
        """The longest that `advance` takes, roughly."""
        return 1e-9 * (_STEP_WORK + self._sweep_work)

    @property
    def spent(self) -> float:
        """The share of the default effort."""
        return self.state.work / (min(max(2e5 * self._graph.edges, 2e7), 3e9) + 100 * self._sweep_work)

    @property
    def is_complete(self) -> bool:
        return len(self.values) == self._keep and self.values[-1] == 0

    def offer(self, colorings: Iterable[ArrayLike]) -> None:
        offered = (np.array(coloring, np.int32) for coloring in colorings)
        found = [*zip(self.values, self.state.found, strict=True)] + [
            (self.problem.value(colors), colors) for colors in offered
        ]
        if self._keep > 1:
            distinct: dict[bytes, tuple[float, Indices]] = {}
            for pair in found:
                distinct.setdefault(_canonical(pair[1]).tobytes(), pair)
            found = list(distinct.values())
        found = sorted(found, key=lambda pair: pair[0])[: self._keep]
        self.values, self.state.found = [value for value, _ in found], [colors for _, colors in found]

    def advance(self) -> None:
        """Some ten milliseconds of work."""
        state = self.state
        length, key = _FIRST_SWEEPS << state.rounds, int(substream(np.array([self._key]), state.work)[0])
        count = min(int(_STEP_WORK / self._sweep_work) + 1, length - state.done % length)
        if state.done < length and self._system:
            self._anneal(self._system, count, length, key)
        elif not self.is_complete:
            self._walk(int(count * self._sweep_work), key)
        state.done, state.work = state.done + count, state.work + int(count * self._sweep_work) + 100_000
        if state.done == 2 * length:
            state.rounds, state.done = state.rounds + 1, 0

    def _anneal(self, system: ColorSystem, count: int, length: int, key: int) -> None:
        state = self.state
        blocks = self._blocks
        if state.done == 0:
            colors = np.random.default_rng(abs(key)).integers(
                len(system.values), size=(blocks * LANES, system.n), dtype=np.int8
            )
            state.lanes = system.put(system.states(colors))
        shares = np.arange(state.done, state.done + count, dtype=np.float32) / length
        cooling = system.put(_HOT * (_COLD / _HOT) ** shares[:, None])
        keys = system.put(substream(key, np.arange(blocks)))
        system.sweep(state.lanes, library(cooling).tile(cooling, (blocks, 1, LANES)), keys, 0, True)
        state.sweeps += count * blocks * LANES
        if state.done + count == length:
            best = fetch(system.energies(state.lanes)).ravel().argsort(stable=True)[: self._keep]
            ranked = fetch(state.lanes)[best // LANES, 1 : system.n + 1, best % LANES]
            self.offer(ranked)
            self._walk_from(ranked[0])

    def _walk_from(self, colors: Indices) -> None:
        self.state.walker[1:] = _canonical(colors) % self._palette

    def _walk(self, work: int, key: int) -> None:
        best, listed, places = np.full((3, len(self.state.walker)), -1, np.int32)
        seen, banned = np.zeros((2, len(best), self._palette), np.int32)
        color_tabu.tabu_search(
            *self._graph.matrix[:2], self.state.walker, best, seen, banned, listed, places, key, work
        )
        self.offer([best[1:]])

    def restore(self, state: ColorState) -> None:
        self.state, self.values = state, [self.problem.value(colors) for colors in state.found]
        if len(lanes := fetch(state.lanes)) and self._system:  # Another device may have run more or fewer.
            state.lanes = self._system.put(np.resize(lanes, (self._blocks, *lanes.shape[1:])))

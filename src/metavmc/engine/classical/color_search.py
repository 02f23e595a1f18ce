"""The search for the fewest conflicts: a greedy start, then rounds of annealing and tabu search.

Annealing wins on large sparse graphs and tabu search on small dense ones, so each gets half of a round,
and each round is twice as long as the last. Work is counted in nanoseconds of a fast core.
A GPU anneals thousands of replicas; the tabu search is serial, and stays on the host.
"""

from collections.abc import Iterable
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
from metavmc.engine.runtime.checkpoints import Arrays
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
        self.found: list[tuple[float, Indices]] = []
        """The best distinct colourings with their conflicts, best first."""
        self.sweeps = 0
        self._round = self._done = self._work = 0
        """`_done` counts the sweeps of this round, and goes on in the same unit through its tabu search."""
        self._lanes: Placed = np.zeros(0, np.int8)
        self._by_degree = (-degrees).argsort(stable=True).astype(np.int32)
        self._walker = self._greedy()
        self.offer(self._greedy(partial)[1:] for partial in given)
        self.given = self.found[0][0] if self.found else None
        """The fewest conflicts of the user's own colourings."""
        self.offer([self._walker[1:]])
        if not self.is_complete:
            self._walk_from(self.found[0][1])
        self._done = _FIRST_SWEEPS  # The first round begins with its tabu search.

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
        return self._work / (min(max(2e5 * self._graph.edges, 2e7), 3e9) + 100 * self._sweep_work)

    @property
    def is_complete(self) -> bool:
        return len(self.found) == self._keep and self.found[-1][0] == 0

    def offer(self, colorings: Iterable[ArrayLike]) -> None:
        offered = (np.array(coloring, np.int32) for coloring in colorings)
        found = self.found + [(self.problem.value(colors), colors) for colors in offered]
        if self._keep > 1:
            distinct: dict[bytes, tuple[float, Indices]] = {}
            for pair in found:
                distinct.setdefault(_canonical(pair[1]).tobytes(), pair)
            found = list(distinct.values())
        self.found = sorted(found, key=lambda pair: pair[0])[: self._keep]

    def advance(self) -> None:
        """Some ten milliseconds of work."""
        length, key = _FIRST_SWEEPS << self._round, int(substream(np.array([self._key]), self._work)[0])
        count = min(int(_STEP_WORK / self._sweep_work) + 1, length - self._done % length)
        if self._done < length and self._system:
            self._anneal(self._system, count, length, key)
        elif not self.is_complete:
            self._walk(int(count * self._sweep_work), key)
        self._done, self._work = self._done + count, self._work + int(count * self._sweep_work) + 100_000
        if self._done == 2 * length:
            self._round, self._done = self._round + 1, 0

    def _anneal(self, system: ColorSystem, count: int, length: int, key: int) -> None:
        blocks = self._blocks
        if self._done == 0:
            colors = np.random.default_rng(abs(key)).integers(
                len(system.values), size=(blocks * LANES, system.n), dtype=np.int8
            )
            self._lanes = system.put(system.states(colors))
        shares = np.arange(self._done, self._done + count, dtype=np.float32) / length
        cooling = system.put(_HOT * (_COLD / _HOT) ** shares[:, None])
        keys = system.put(substream(key, np.arange(blocks)))
        system.sweep(self._lanes, library(cooling).tile(cooling, (blocks, 1, LANES)), keys, 0, True)
        self.sweeps += count * blocks * LANES
        if self._done + count == length:
            best = fetch(system.energies(self._lanes)).ravel().argsort(stable=True)[: self._keep]
            ranked = fetch(self._lanes)[best // LANES, 1 : system.n + 1, best % LANES]
            self.offer(ranked)
            self._walk_from(ranked[0])

    def _walk_from(self, colors: Indices) -> None:
        self._walker[1:] = _canonical(colors) % self._palette

    def _walk(self, work: int, key: int) -> None:
        best, listed, places = np.full((3, len(self._walker)), -1, np.int32)
        seen, banned = np.zeros((2, len(best), self._palette), np.int32)
        color_tabu.tabu_search(
            *self._graph.matrix[:2], self._walker, best, seen, banned, listed, places, key, work
        )
        self.offer([best[1:]])

    def state(self) -> Arrays:
        found = np.array([colors for _, colors in self.found], np.int32)
        counters = np.array([self.sweeps, self._round, self._done, self._work])
        return {"found": found, "counters": counters, "lanes": fetch(self._lanes), "walker": self._walker}

    def restore(self, state: Arrays) -> None:
        self.found = []
        self.offer(state["found"])
        self.sweeps, self._round, self._done, self._work = state["counters"].tolist()
        self._lanes, self._walker = state["lanes"].copy(), state["walker"].copy()
        if len(self._lanes) and self._system:  # Another device may have run more replicas, or fewer.
            self._lanes = self._system.put(np.resize(self._lanes, (self._blocks, *self._lanes.shape[1:])))

"""The state of a set of Markov chains, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.placing import Placed, fetch
from metavmc.engine.kernels.simd import LANES, aligned
from metavmc.engine.mcmc.systems import System
from metavmc.engine.runtime.memory import require_memory

Systems = Sequence[System]
"""One for each problem of the replicas. They have one backend, and equally many variables."""


@dataclass
class ExchangeCounts:
    """What replica exchange remembers. See `replica.reference.exchange`."""

    depths: Placed
    """Shaped (problem, block, lane): the coldest rung that each replica has reached since the hottest."""
    swaps: Placed
    arrivals: Placed
    """Both are shaped (problem, rung), and count from the step `since`."""
    since: int = 0


@dataclass
class Replicas:
    """Chains are independent of each other, and so are problems. The rungs of one chain need not be."""

    states: Placed
    """Int8, shaped (problem, rung, group, site, lane). Chain c is lane `c % 16` of group `c // 16`."""
    betas: Reals
    """The rungs, hottest first."""
    keys: list[int]
    """One for each problem. All its random numbers follow from its key and the step."""
    step: int = 0
    counts: dict[str, Placed] = field(default_factory=dict)
    """By the name of a move. See `counter`."""
    exchange: ExchangeCounts | None = None

    @classmethod
    def start(cls, systems: Systems, betas: Reals, states: Placed, keys: Sequence[int]) -> "Replicas":
        """`states` are copied, and broadcast over the problems and rungs."""
        system, shape = systems[0], (len(systems), len(betas), *states.shape[-3:])
        advice = "use fewer betas or chains, or method local"
        require_memory(4 * int(np.prod(shape)), advice, system.backend.device)
        replicas = cls(system.put(aligned(shape, np.int8)), betas, list(keys))
        replicas.states[:] = system.put(states)
        return replicas

    def placed(self, systems: Systems) -> "Replicas":
        """Saved replicas, with their states where the systems' kernels want them."""
        replicas = self.start(systems, self.betas, self.states, self.keys)
        replicas.step, replicas.counts, replicas.exchange = self.step, self.counts, self.exchange
        return replicas

    @property
    def chains(self) -> int:
        """At each rung of each problem."""
        return int(self.states.shape[2]) * LANES

    def counter(self, name: str, systems: Systems, rows: int = 2, axes: tuple[int, ...] = ()) -> Placed:
        """A move's counts, shaped (row, problem, rung, *axes), which it updates in place.

        Row 0 counts what it accepted, and row 1 what it offered. Further rows are its own.
        """
        zeros = np.zeros((rows, *self.states.shape[:2], *axes), np.int64)
        self.counts[name] = systems[0].put(self.counts.get(name, zeros))
        return self.counts[name]

    def reset_counts(self) -> None:
        for counts in self.counts.values():
            counts[:] = 0
        if self.exchange:
            self.exchange.swaps[:], self.exchange.arrivals[:], self.exchange.since = 0, 0, self.step

    @np.errstate(invalid="ignore")
    def acceptance(self) -> dict[str, Reals]:
        """For each move, the accepted share by problem and rung; NaN where nothing was offered.

        A rung's `swap` is with the next hotter one.
        """
        rates = {}
        for name, counts in self.counts.items():
            accepted, offered = fetch(counts[:2]).reshape(2, *self.states.shape[:2], -1).sum(3)
            rates[name] = accepted / offered
        if self.exchange:
            parity = np.arange(len(self.betas) - 1) % 2
            offers = (self.step + 1 - parity) // 2 - (self.exchange.since + 1 - parity) // 2
            shares = fetch(self.exchange.swaps)[:, :-1] / (offers * self.chains)
            rates["swap"] = np.insert(shares, 0, np.nan, 1)
        return rates

    def round_trips(self) -> Reals | None:
        """By problem and rung, the mean number of replicas that a chain's ladder brought from the hottest."""
        return fetch(self.exchange.arrivals) / self.chains if self.exchange else None

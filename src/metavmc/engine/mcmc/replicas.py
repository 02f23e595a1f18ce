"""Markov chains at several temperatures: local sweeps, with or without replica exchange."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.backends import Counter
from metavmc.engine.kernels.placing import Placed, copied, fetch, library
from metavmc.engine.kernels.simd import LANES, aligned
from metavmc.engine.kernels.streams import substream
from metavmc.engine.kernels.threads import in_parallel
from metavmc.engine.mcmc.systems import SpinSystem, System
from metavmc.engine.runtime.budget import stop_point
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.runtime.memory import require_memory
from metavmc.engine.runtime.replay import Replayed
from metavmc.spec.neural import NetworkReport
from metavmc.spec.sampling import Update

LONG_SWEEP = 2e8
"""Sweeps that cost more are made a few blocks at a time, so that they can be stopped."""
_WATCHED = 64
"""The acceptance rate is measured in one sweep out of so many."""
_CALL_COST = 1200.0
_LAUNCH_COST = 15_000.0
_SHORT_CALL = 100_000.0
"""Kernels that return sooner than this are called from a compiled loop."""
_THREAD_COST = 300_000.0
"""Less work than this is not worth handing to another thread."""


class Sampler(ABC):
    """What a recording needs of any method. Chains are independent of each other; rungs need not be."""

    system: System
    betas: Reals
    """The rungs, hottest first."""
    states: Placed
    """On the device, shaped (rung, group, site, lane). Chain c is lane `c % 16` of group `c // 16`."""
    energies: Placed | None = None
    """Shaped (rung, chain), for a sampler that keeps them up to date."""
    cost: float
    """The work of one sweep over all rungs and chains."""
    sweeps = 0
    tempering = False
    threads = 1

    @abstractmethod
    def advance(self, sweeps: int) -> None:
        """The states must not depend on how a run is cut into calls."""

    def draw(self, wait: int, thin: int, rungs: Placed, states: Placed, energies: Placed) -> None:
        """Fill a row of `states`, and of `energies` if they are kept, after `wait` sweeps and each `thin`."""
        for draw in range(len(states)):
            self.advance(thin if draw else wait)
            states[draw] = self.states[rungs]
            if self.energies is not None:
                energies[draw] = self.energies

    def reset_counts(self) -> None:  # noqa: B027  # A sampler need not count anything.
        """Begin the counts behind `acceptance` and `round_trips` anew."""

    def acceptance(self) -> dict[str, Reals]:
        """For each kind of move, the share that each rung accepted; NaN where none was offered."""
        return {}

    def round_trips(self) -> Reals | None:
        """For each rung, the mean number of replicas that one chain's ladder brought from the hottest."""
        return None

    def network(self, rung: int) -> NetworkReport | None:
        """What is known of the network that proposes moves at a rung."""
        return None

    @abstractmethod
    def state(self) -> Arrays: ...

    @abstractmethod
    def restore(self, state: Arrays) -> None:
        """Go on from the `state` of a sampler with the same rungs."""


def sweep_cost(system: System, blocks: int, tempering: bool) -> float:
    """A GPU gets more sweeps for the same effort where it is faster, and never fewer."""
    on_device = system.device_cost(blocks)
    if tempering:
        on_host = blocks * (system.sweep_cost + system.energy_cost + 40) + 4 * _CALL_COST
        return min(on_host, 2 * on_device + _LAUNCH_COST)
    return min(blocks * system.sweep_cost + _CALL_COST / 8, on_device + _LAUNCH_COST / 8)


def kernel_temperatures(system: System, betas: Reals) -> NDArray[np.float32]:
    return (1 / np.clip(betas * system.unit, 1e-30, 1e30)).astype(np.float32)


def _count_by_rung(marks: Placed) -> Placed:
    if isinstance(marks, np.ndarray):
        return [np.count_nonzero(rung) for rung in marks]  # Many times faster than along an axis.
    return marks.flatten(1).sum(1)


class _Share(NamedTuple):
    """The blocks of one call to the kernel."""

    states: Placed
    temperatures: Placed
    keys: Placed
    energies: Placed
    heat_bath: bool


class Replicas(Sampler):
    """With `tempering`, each chain is a ladder whose neighbouring rungs offer to swap after every sweep."""

    def __init__(
        self, system: System, betas: Reals, states: Placed, key: int, tempering: bool, update: Update
    ) -> None:
        """`states` is broadcast over the rungs."""
        rungs, groups = len(betas), states.shape[-3]
        advice, device = "use fewer betas or chains, or method local", system.backend.device
        require_memory(4 * rungs * groups * system.order * LANES, advice, device)
        self.system, self.betas, self.tempering = system, betas, tempering
        self.states = system.put(aligned((rungs, *states.shape[-3:]), np.int8))
        self.states[:] = system.put(states)
        self.cost = sweep_cost(system, rungs * groups, tempering)
        self._key, self._kernels = key, system.kernels(self.states)
        lowest = {"auto": system.metropolis_from, "heat_bath": np.inf, "metropolis": 0}[update]
        self._heat_bath_blocks = groups * int(betas.searchsorted(lowest))
        self._blocks = self.states.reshape(-1, system.order, LANES)
        self._keys = system.put(substream(key, np.arange(1, rungs * groups + 1)))
        self._energies = system.energies(self._blocks)
        self.energies = self._energies.reshape(rungs, -1) if tempering else None
        # No replica counts as fresh until it has been on the hottest rung.
        self._depths = system.put(np.full(self._energies.shape, rungs, np.int32))
        self._counts = system.put(np.zeros((4, rungs), np.int64))
        self._changes, self._watched, self._swaps, self._arrivals = self._counts
        self._counted_from = 0
        self._temperatures = system.put(np.repeat(kernel_temperatures(system, betas), groups)[:, None, None])
        self._shares: dict[tuple[int, int], list[_Share]] = {}
        exchange = system.backend.replica.exchange
        self._exchange = partial(exchange, system.put(betas), self._blocks, self._energies, self._depths, key)
        self._clock = system.put(np.zeros((), np.int64))
        """The number of the next sweep, for steps that are replayed."""
        self._replayed = None
        only_sweeps = type(self)._move is Replicas._move
        loop = system.backend.spin_chain_loop if only_sweeps and isinstance(system, SpinSystem) else None
        self._run = self._compiled_run(loop, betas) if loop else None
        if tempering and only_sweeps and system.backend.is_accelerator:
            itself = weakref.proxy(self)  # With a cycle, each discarded ladder would stay on the device.
            self._replayed = Replayed(partial(Replicas._tempered_sweep, itself, self._divide(1, 1)), device)

    def advance(self, sweeps: int) -> None:
        end = self.sweeps + sweeps
        if self._replayed:
            self._clock.fill_(self.sweeps)
        while (first := self.sweeps) < end:
            if first % _WATCHED == 0:
                before = copied(self.states)
                self._move(1)
                self._changes += _count_by_rung(before != self.states)
                self._watched += self.states.shape[1] * LANES * self.system.n
            elif self._replayed:
                self._replayed()
                self.sweeps += 1
                continue
            else:
                self._move(1 if self.tempering else min(end - first, -first % _WATCHED))
            if self.tempering:
                self._exchange(first, self._swaps, self._arrivals)
            if self._replayed:
                self._clock += 1

    def draw(self, wait: int, thin: int, rungs: Placed, states: Placed, energies: Placed) -> None:
        if not self._run or self.cost * (1 if self.tempering else thin) > _SHORT_CALL:
            super().draw(wait, thin, rungs, states, energies)
            return
        due, rungs = self.sweeps + wait, np.arange(len(self.betas))[rungs]
        end = due + (len(states) - 1) * thin
        while (first := self.sweeps) < end:
            last = min(end, first + -first % _WATCHED)
            if last == first:
                self.advance(1)
                first = last = self.sweeps
            self._run(first, last, due, thin, rungs, states, energies)
            self.sweeps = last

    def _compiled_run(self, loop: Callable[..., None], betas: Reals) -> Callable[..., None]:
        hot, temperatures = self._heat_bath_blocks, np.tile(self._temperatures, LANES)
        shares = tuple(
            (self._blocks[own], temperatures[own], self._keys[own], heat_bath)
            for own, heat_bath in ((slice(hot), True), (slice(hot, None), False))
        )
        ladder = betas, self._blocks, self._energies, self._depths, self._key, self._swaps, self._arrivals
        system = self.system
        terms = system.pairs, system.weights, system.base
        return partial(loop, tuple(system.layout), terms, shares, ladder, self.tempering)

    def _tempered_sweep(self, shares: list[_Share]) -> None:
        for share in shares:
            self._sweep(share, self._clock)
        self._exchange(self._clock, self._swaps, self._arrivals)
        self._clock += 1

    def _move(self, count: int) -> None:
        """Update every replica at its own temperature."""
        parts = max(1, min(self.threads, int(count * self.cost / _THREAD_COST)))
        if count * self.cost > LONG_SWEEP:
            self._move_in_pieces(count, parts)
            return
        shares = self._shares.get((count, parts)) or self._divide(count, parts)
        if parts > 1:
            list(in_parallel(partial(self._sweep, first=self.sweeps), shares))
        else:
            for share in shares:
                self._sweep(share, self.sweeps)
        self.sweeps += count

    def _move_in_pieces(self, count: int, threads: int) -> None:
        shares = self._divide(count, threads * int(2 * count * self.cost / LONG_SWEEP))
        for first in range(0, len(shares), threads):
            stop_point()
            spread = in_parallel if threads > 1 else map
            list(spread(partial(self._sweep, first=self.sweeps), shares[first : first + threads]))
        self.sweeps += count

    def _divide(self, count: int, parts: int) -> list[_Share]:
        if len(self._shares) > 3:
            self._shares.clear()
        temperatures = library(self._keys).tile(self._temperatures, (1, count, LANES))
        hot = self._heat_bath_blocks
        cuts = sorted({hot, *(len(self._blocks) * part // parts for part in range(parts + 1))})
        self._shares[count, parts] = [
            _Share(
                self._blocks[own], temperatures[own], self._keys[own], self._energies[own], own.stop <= hot
            )
            for own in starmap(slice, pairwise(cuts))
        ]
        return self._shares[count, parts]

    def _sweep(self, share: _Share, first: Counter) -> None:
        self._kernels.sweep(share.states, share.temperatures, share.keys, first, share.heat_bath)
        if self.tempering:
            self._kernels.energies(share.states, share.energies)

    def reset_counts(self) -> None:
        self._counts[:], self._counted_from = 0, self.sweeps

    def acceptance(self) -> dict[str, Reals]:
        changes, watched, swaps, _ = fetch(self._counts)
        with np.errstate(invalid="ignore"):
            rates = {"local": changes / watched}
            if self.tempering:
                parity = np.arange(len(self.betas) - 1) % 2
                offers = (self.sweeps + 1 - parity) // 2 - (self._counted_from + 1 - parity) // 2
                rates["swap"] = np.append(np.nan, swaps[:-1] / (offers * self.states.shape[1] * LANES))
        return rates

    def round_trips(self) -> Reals | None:
        return fetch(self._arrivals) / (self.states.shape[1] * LANES) if self.tempering else None

    def state(self) -> Arrays:
        clocks = np.array([self.sweeps, self._counted_from])
        return {name: fetch(array) for name, array in self._saved().items()} | {"clocks": clocks}

    def _saved(self) -> dict[str, Placed]:
        return {"states": self.states, "depths": self._depths, "counts": self._counts}

    def restore(self, state: Arrays) -> None:
        for name, array in self._saved().items():
            array[:] = self.system.put(state[name])
        self.sweeps, self._counted_from = state["clocks"].tolist()
        self.system.fill_energies(self._blocks, self._energies)

"""The local move: each variable in turn, by heat bath or by Metropolis' rule."""

from functools import partial
from itertools import pairwise, starmap
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.backends import Counter
from metavmc.engine.kernels.placing import Placed, copied, library
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.kernels.streams import substream
from metavmc.engine.kernels.threads import in_parallel
from metavmc.engine.mcmc.replicas import Replicas, Systems
from metavmc.engine.mcmc.systems import System, SystemKernels
from metavmc.engine.runtime.budget import stop_point

LONG_SWEEP = 2e8
"""Sweeps that cost more are made a few blocks at a time, so that they can be stopped."""
COUNTING_PERIOD = 64
"""The acceptance rate is measured in one sweep out of so many."""
_CALL_COST, _LAUNCH_COST = 1200.0, 15_000.0
_THREAD_COST = 300_000.0
"""Less work than this is not worth handing to another thread."""


def sweep_cost(system: System, blocks: int, tempering: bool = False) -> float:
    """A GPU gets more sweeps for the same effort where it is faster, and never fewer."""
    on_device = system.device_cost(blocks)
    if tempering:
        on_host = blocks * (system.sweep_cost + system.energy_cost + 40) + 4 * _CALL_COST
        return min(on_host, 2 * on_device + _LAUNCH_COST)
    return min(blocks * system.sweep_cost + _CALL_COST / 8, on_device + _LAUNCH_COST / 8)


def kernel_temperatures(betas: Reals) -> NDArray[np.float32]:
    """From betas that have been multiplied by their system's `unit`."""
    return (1 / np.clip(betas, 1e-30, 1e30)).astype(np.float32)


class SweepCall(NamedTuple):
    """Blocks of chains that share a problem and a rule, and so a call to the kernel."""

    kernels: SystemKernels
    heat_bath: bool
    states: Placed
    temperatures: Placed
    keys: Placed
    energies: Placed | None

    def run(self, first: Counter) -> None:
        self.kernels.sweep(self.states, self.temperatures, self.keys, first, self.heat_bath)
        if self.energies is not None:
            self.kernels.energies(self.states, self.energies)


class LocalSweep:
    """One step offers each variable a change. `auto` is heat bath at the hot rungs, and Metropolis below."""

    def __init__(
        self, replicas: Replicas, systems: Systems, rule: Literal["auto", "heat_bath", "metropolis"] = "auto"
    ) -> None:
        system, (_, rungs, self._groups, order, _) = systems[0], replicas.states.shape
        self._states, self._blocks = replicas.states, replicas.states.reshape(-1, order, LANES)
        self.cost = sweep_cost(system, len(self._blocks))
        self._counts, self._updates = replicas.counter("local", systems), replicas.chains * system.n
        keys = substream(np.array(replicas.keys)[:, None], np.arange(1, rungs * self._groups + 1))
        temperatures = kernel_temperatures(np.outer([each.unit for each in systems], replicas.betas))
        self._keys = system.put(keys.ravel())
        self._temperatures = system.put(temperatures.repeat(self._groups)[:, None, None])
        self._rules = [
            (each, rule == "heat_bath" or (rule == "auto" and beta < each.metropolis_from))
            for each in systems
            for beta in replicas.betas.tolist()
        ]
        self.counts_acceptance = True
        self._energies: Placed | None = None
        self._calls: dict[tuple[int, int], list[SweepCall]] = {}

    def measure_into(self, energies: Placed) -> None:
        """Leave the energies here after each sweep, while its thread still has the states in its cache."""
        self._energies = energies.reshape(-1, LANES)

    def apply(self, steps: range, threads: int) -> None:
        if not self.counts_acceptance:
            self._sweep(steps.start, len(steps), threads)
            return
        first = steps.start
        while first < steps.stop:
            if count := min(steps.stop - first, -first % COUNTING_PERIOD):
                self._sweep(first, count, threads)
            else:
                before = copied(self._states)
                self._sweep(first, count := 1, threads)
                self._counts[0] += _count_by_rung(before != self._states)
                self._counts[1] += self._updates
            first += count

    def _sweep(self, first: int, count: int, threads: int) -> None:
        work = count * self.cost
        threads = min(threads, int(work / _THREAD_COST)) or 1
        parts = threads * (int(2 * work / LONG_SWEEP) if work > LONG_SWEEP else 1)
        calls = self._calls.get((count, parts)) or self.calls(count, parts)
        if parts == 1:
            for call in calls:
                call.run(first)
            return
        spread = in_parallel if threads > 1 else map
        together = threads if parts > threads else len(calls)
        for start in range(0, len(calls), together):
            if parts > threads:
                stop_point()
            list(spread(partial(SweepCall.run, first=first), calls[start : start + together]))

    def calls(self, count: int, parts: int) -> list[SweepCall]:
        """The calls for `count` sweeps, with the blocks cut into at least so many parts."""
        if len(self._calls) > 3:
            self._calls.clear()
        temperatures = library(self._keys).tile(self._temperatures, (1, count, LANES))
        cuts = {len(self._blocks) * part // parts for part in range(parts + 1)}
        cuts |= {self._groups * row for row, (a, b) in enumerate(pairwise(self._rules), 1) if a != b}
        calls = self._calls[count, parts] = []
        for own in starmap(slice, pairwise(sorted(cuts))):
            system, heat_bath = self._rules[own.start // self._groups]
            arrays = self._blocks[own], temperatures[own], self._keys[own]
            energies = None if self._energies is None else self._energies[own]
            calls.append(SweepCall(system.kernels(self._blocks), heat_bath, *arrays, energies))
        return calls


def _count_by_rung(marks: Placed) -> Placed:
    if isinstance(marks, np.ndarray):  # Many times faster than along an axis.
        return [[np.count_nonzero(rung) for rung in problem] for problem in marks]
    return marks.flatten(2).sum(2)

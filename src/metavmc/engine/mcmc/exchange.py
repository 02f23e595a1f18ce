"""Replica exchange, the move that makes independent rungs into parallel tempering."""

from functools import partial

import numpy as np

from metavmc.engine.kernels.backends import Counter
from metavmc.engine.kernels.placing import Placed, put
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.mcmc.local_sweep import COUNTING_PERIOD, LocalSweep, SweepCall, sweep_cost
from metavmc.engine.mcmc.replicas import ExchangeCounts, Replicas, Systems
from metavmc.engine.runtime.replay import Replayed


class ReplicaExchange:
    """Neighbouring rungs swap states with the probability `min(1, exp((beta' - beta) (E' - E)))`.

    Even steps offer the even pairs, and odd steps the odd ones.
    """

    def __init__(self, replicas: Replicas, systems: Systems) -> None:
        system, (problems, rungs, groups, order, _) = systems[0], replicas.states.shape
        self._systems, self.backend = systems, system.backend
        self._blocks = replicas.states.reshape(problems, -1, order, LANES)
        blocks, shape = problems * rungs * groups, (problems, rungs * groups, LANES)
        self.cost = sweep_cost(system, blocks, tempering=True) - sweep_cost(system, blocks)
        self.energies = system.put(np.zeros(shape))
        """Those of the states after each step."""
        # A replica makes no round trip until it has been on the hottest rung.
        saved = replicas.exchange or ExchangeCounts(
            np.full(shape, rungs, np.int32), *np.zeros((2, problems, rungs), np.int64)
        )
        depths, swaps, arrivals = map(system.put, (saved.depths, saved.swaps, saved.arrivals))
        replicas.exchange = ExchangeCounts(depths, swaps, arrivals, saved.since)
        by_problem = zip(self._blocks, self.energies, depths, replicas.keys, swaps, arrivals, strict=True)
        self.arguments = [(system.put(replicas.betas), *own) for own in by_problem]
        """For each problem, those of the kernel without the step."""
        self._kernel = system.backend.replica.exchange

    def apply(self, steps: range, threads: int) -> None:
        for system, blocks, energies in zip(self._systems, self._blocks, self.energies, strict=True):
            system.fill_energies(blocks, energies)
        for step in steps:
            self.swap(step)

    def swap(self, step: Counter) -> None:
        """One step, given that `energies` are up to date."""
        for betas, blocks, energies, depths, key, swaps, arrivals in self.arguments:
            self._kernel(betas, blocks, energies, depths, key, step, swaps, arrivals)


class TemperedSweep:
    """The cycle of a local sweep and an exchange, made faster. A GPU replays its step as one graph."""

    def __init__(self, sweep: LocalSweep, exchange: ReplicaExchange) -> None:
        self._sweep, self._exchange, self.cost = sweep, exchange, sweep.cost + exchange.cost
        sweep.measure_into(exchange.energies)
        self._replayed = None
        if (backend := exchange.backend).is_accelerator:
            self._clock = put(np.zeros((), np.int64), backend)
            step = partial(_tempered_step, sweep.calls(1, 1), exchange, self._clock)
            self._replayed = Replayed(step, backend.device)

    def apply(self, steps: range, threads: int) -> None:
        if self._replayed:
            self._clock.fill_(steps.start)
        for step in steps:
            if self._replayed and step % COUNTING_PERIOD:
                self._replayed()
                continue
            self._sweep.apply(range(step, step + 1), threads)
            self._exchange.swap(step)
            if self._replayed:
                self._clock += 1


def _tempered_step(calls: list[SweepCall], exchange: ReplicaExchange, clock: Placed) -> None:
    for call in calls:
        call.run(clock)
    exchange.swap(clock)
    clock += 1

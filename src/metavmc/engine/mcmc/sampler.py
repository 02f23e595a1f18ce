"""Replicas with the moves that advance them."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from metavmc.engine.kernels.placing import Placed
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.mcmc.exchange import ReplicaExchange, TemperedSweep
from metavmc.engine.mcmc.local_sweep import COUNTING_PERIOD, LocalSweep
from metavmc.engine.mcmc.moves import Cycle, Move
from metavmc.engine.mcmc.replicas import Replicas, Systems
from metavmc.engine.mcmc.systems import SpinSystem
from metavmc.spec.sampling import Update

UPDATES: dict[Update, list[Callable[[Replicas, Systems], Move]]] = {
    "auto": [LocalSweep],
    "heat_bath": [partial(LocalSweep, rule="heat_bath")],
    "metropolis": [partial(LocalSweep, rule="metropolis")],
}
"""For each value of a request's `update`, the moves of one sweep."""

_SHORT_CALL = 100_000.0
"""Kernels that return sooner than this are called from a compiled loop."""


def moves_for(update: Update, replicas: Replicas, systems: Systems) -> list[Move]:
    return [build(replicas, systems) for build in UPDATES[update]]


class Sampler:
    """One step applies the moves in turn. It holds no state but the replicas."""

    def __init__(self, replicas: Replicas, systems: Systems, moves: Sequence[Move]) -> None:
        self.replicas, self.systems, self._moves = replicas, systems, moves
        self.threads = 1
        self._exchange = moves[-1] if isinstance(moves[-1], ReplicaExchange) else None
        match moves:
            case [LocalSweep() as sweep, ReplicaExchange() as exchange]:
                self._step: Move = TemperedSweep(sweep, exchange)
            case _:
                self._step = moves[0] if len(moves) == 1 else Cycle(moves)
        self.cost = self._step.cost
        self.energies = self._exchange and self._exchange.energies.reshape(*replicas.states.shape[:2], -1)
        """Shaped (problem, rung, chain), if the last move is an exchange, which needs them anyway."""

    def advance(self, steps: int) -> None:
        first = self.replicas.step
        self._step.apply(range(first, first + steps), self.threads)
        self.replicas.step = first + steps

    def draw(self, wait: int, thin: int, rungs: Placed, states: Placed, energies: Placed) -> None:
        """Fill a row of `states` (draw, problem, rung, ...) after `wait` steps, and then after each `thin`.

        The rows of `energies` have all rungs, and are filled only if the sampler has energies.
        """
        if self.cost * (1 if self._exchange else thin) <= _SHORT_CALL and self._compiled_loop:
            self._draw_compiled(self._compiled_loop, wait, thin, rungs, states, energies)
            return
        for draw in range(len(states)):
            self.advance(thin if draw else wait)
            states[draw] = self.replicas.states[:, rungs]
            if self.energies is not None:
                energies[draw] = self.energies

    @cached_property
    def _compiled_loop(self) -> Callable[..., None] | None:
        """`spin.cpu_chains.run` with its first arguments, if it has these moves."""
        system, replicas, (sweep, *others) = self.systems[0], self.replicas, self._moves
        loop = system.backend.spin_chain_loop
        fits = len(self.systems) == 1 and others in ([], [self._exchange])
        if not (loop and fits and isinstance(system, SpinSystem) and isinstance(sweep, LocalSweep)):
            return None
        # Its types are fixed, so that it compiles once: two sets of blocks, and a ladder.
        block_sets = [
            (call.states, call.temperatures, call.keys, call.heat_bath) for call in sweep.calls(1, 1)
        ]
        states, temperatures, keys, _ = block_sets[0]
        block_sets.append((states[:0], temperatures[:0], keys[:0], False))
        none, counts = np.empty((0, LANES)), np.empty(0, np.int64)
        blocks = replicas.states.reshape(-1, system.order, LANES)
        unused = replicas.betas, blocks, none, none.astype(np.int32), 0, counts, counts
        ladder = self._exchange.arguments[0] if self._exchange else unused
        terms = system.pairs, system.weights, system.base
        return partial(loop, tuple(system.layout), terms, tuple(block_sets[:2]), ladder, bool(self._exchange))

    def _draw_compiled(
        self, loop: Callable[..., None], wait: int, thin: int, rungs: Placed, states: Placed, energies: Placed
    ) -> None:
        replicas = self.replicas
        due, rungs = replicas.step + wait, np.arange(len(replicas.betas))[rungs]
        end = due + (len(states) - 1) * thin
        while (first := replicas.step) < end:
            last = min(end, first + -first % COUNTING_PERIOD)
            if last == first:  # The loop does not count acceptances.
                self.advance(1)
                first = last = replicas.step
            loop(first, last, due, thin, rungs, states, energies)
            replicas.step = last

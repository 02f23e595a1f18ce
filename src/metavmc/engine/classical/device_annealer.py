"""Annealing on a GPU: thousands of replicas that never leave it, of which the best come back.

Work is counted as on the CPU, in the clock cycles that a core has in the same time. The formulas come from
the kernels' instruction counts.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.classical.annealer import Annealer, DenseAnnealer, Population, annealer_for
from metavmc.engine.kernels.arrays import Reals, Spins
from metavmc.engine.kernels.backends import Backend
from metavmc.engine.kernels.placing import fetch, filling, put
from metavmc.engine.kernels.streams import random_bits
from metavmc.engine.mcmc.resampling import parents_of
from metavmc.engine.problems.graph import Graph, Layout
from metavmc.engine.runtime.memory import require_memory

_MOST_SPINS = 2**27
"""Over all replicas. On a large graph, slower cooling is worth more than more replicas."""
_CONFIRMING = 256
"""One in so many independent replicas must agree, to count as one run that found an energy."""


class DeviceAnnealer(Annealer):
    """Only the second half of the replicas are resampled.

    Resampling finds the bottom of the widest valley. The deepest is often a narrow one, which it takes many
    independent replicas to find.
    """

    replicas = 32
    _stage_sweeps = 24
    _replicas_per_program = 128

    @staticmethod
    def sweep_work(graph: Graph) -> int:
        tiles = graph.order / 64 + graph.classes / 2
        alone = tiles * (4000 + 600 * graph.edges / graph.order)
        shared = 100_000 * graph.classes + alone * max(_MOST_SPINS / graph.order, 128) / 2**14
        return int(min(alone, shared)) + 300 * graph.norms.degree

    @cached_property
    def _size(self) -> int:
        """The number of replicas that run."""
        backend, order = self.backend, self.graph.order
        most = min(filling(backend) * self._replicas_per_program, _MOST_SPINS // order)
        size = min(max(most, 128), max(backend.batch_bytes // (4 * order), 64))
        require_memory(4 * size * order + 40 * self.graph.edges, "set device to cpu", backend.device)
        return size // 64 * 64

    def _prepare(self) -> None:
        layout, norms = self.graph.layout(), self.graph.norms
        whole = layout.weights / norms.smallest
        if norms.widest <= 127 * norms.smallest and np.abs(whole - np.rint(whole)).max() < 1e-12:
            weights, self._scale = np.rint(whole).astype(np.int8), 1 / norms.smallest
        else:
            weights, self._scale = self._rounded(layout.weights, np.inf)
        self._layout = Layout(*(put(array, self.backend) for array in layout._replace(weights=weights)))
        floating = weights.dtype == np.float64
        self._unit, self._degrees = (1.0, torch.float64) if floating else (8 * self._scale, torch.float32)
        self._lanes = 16 if floating else 32

    def _spread(self, states: Spins, ceilings: Reals, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Shaped (block, spin, 32) and (block, 32). Warm lanes are copied, and the others drawn afresh."""
        device, shape = self.backend.device, (self._size // 32, len(states))
        counters = torch.arange(shape[0] * shape[1], device=device)
        octets = random_bits(int(rng.integers(2**63)), counters).int().view(torch.int8)
        bits = (octets[:, None] >> torch.arange(8, dtype=torch.int8, device=device)) & 1
        spins = bits.view(*shape, 32).mul_(2).sub_(1)
        spins[:, 0].fill_(1)
        if warm := np.count_nonzero(np.isfinite(ceilings)):
            spins[..., :warm] = put(states[:, :warm], self.backend)
        return spins, put(ceilings, self.backend).expand(shape[0], 32)

    def _blocks(self, states: Spins, ceilings: Reals, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        spins, highest = self._spread(states, ceilings * self._unit, rng)
        blocks = torch.unflatten(spins, 2, (-1, self._lanes)).transpose(1, 2).flatten(0, 1)
        return blocks.contiguous(), highest.reshape(-1, 1, self._lanes)

    @cached_property
    def _terms(self) -> tuple[Tensor, Tensor, float]:
        pairs, weights, base = self.graph.terms()
        return put(pairs, self.backend), put(weights, self.backend), base

    def _measured(self, spins: Tensor) -> Tensor:
        energies = spins.new_empty(spins.shape[::2], dtype=torch.float64)
        self.backend.replica.energies(*self._terms, spins, energies)
        return energies.view(-1)

    def _can_resample(self) -> bool:
        return True

    def _resample(self, spins: Tensor, cooling: float, mark: float) -> None:
        resampled = spins[len(spins) // 2 :]
        picks = parents_of(-cooling * self._measured(resampled), mark)
        by_site = resampled.transpose(0, 1)
        by_site.copy_(by_site.flatten(1).index_select(1, picks).view(by_site.shape))

    def _population(self, spins: Tensor, sweeps: int) -> Population:
        lanes = self._lanes
        return self._best(
            self._measured(spins), lambda picks: spins[picks // lanes, :, picks % lanes], sweeps
        )

    def _best(self, energies: Tensor, states_of: Callable[[Tensor], Tensor], sweeps: int) -> Population:
        """The best of each half, dealt out in turn to the groups of a population."""
        halves = fetch(energies).reshape(2, -1)
        ranked = halves.argsort(kind="stable")[:, : self.replicas // 2] + [[0], [halves.shape[1]]]
        states = fetch(states_of(put(ranked.reshape(-1, 4).T.ravel(), self.backend)))
        agreeing = np.count_nonzero(halves[0] <= halves.min() + 1e-12 * abs(halves.min()))
        confirmations = int(agreeing / max(1, halves.shape[1] / _CONFIRMING))
        return Population(states, self._energies(states.T.copy()), sweeps * self._size, confirmations)


class DenseDeviceAnnealer(DeviceAnnealer, DenseAnnealer):
    """A program for each replica, in which only a flip reads a row."""

    _replicas_per_program = 16

    @staticmethod
    def sweep_work(graph: Graph) -> int:
        return 4000 + graph.order * (120 + graph.order // 4)

    def _prepare(self) -> None:
        DenseAnnealer._prepare(self)

    def _rows(self, states: Spins, ceilings: Reals, rng: np.random.Generator) -> tuple[Tensor, ...]:
        blocks, highest = self._spread(states, ceilings, rng)
        spins = blocks.transpose(1, 2).flatten(0, 1).contiguous()
        precision = torch.promote_types(self._matrix.dtype, torch.float32)  # Exact for sums of int16.
        return spins, spins.to(precision) @ self._matrix.to(precision), highest.reshape(-1, 1)

    def _ranked(self, spins: Tensor, fields: Tensor, sweeps: int) -> Population:
        energies = (spins * fields[:, : spins.shape[1]]).sum(1, dtype=torch.float64)
        return self._best(energies, spins.__getitem__, sweeps)


def annealer_on(backend: Backend, graph: Graph) -> type[Annealer]:
    """A GPU needs many uncoupled spins to move at once, so it turns to the dense kernel sooner than a CPU."""
    if not backend.is_accelerator:
        return annealer_for(graph)
    return DenseDeviceAnnealer if 16 * graph.edges > graph.order**2 else DeviceAnnealer

"""Markov chains that sample `|psi|^2` within a sector, for any wavefunction."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.kernels.pauli.reference import LogPsi
from metavmc.engine.kernels.streams import random_bits, substream
from metavmc.engine.problems.pauli.operators import Operators
from metavmc.engine.quantum.dense import DenseSamples, LastLayerSamples
from metavmc.engine.quantum.moves import imaginary_time_offers, local_values, sweep_offers
from metavmc.engine.quantum.reconfiguration import Reconfigurable
from metavmc.engine.runtime.budget import stop_point
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.vmc.chains import Chains

if TYPE_CHECKING:
    from metavmc.engine.quantum.task import QuantumTask

_BLURRED = 4
"""One sample in this many is blurred."""
_IMPLICIT = 0.5
"""How strongly a sample's stiffness damps its step. It is about the imaginary time of two steps."""

LocalValues = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From parameters and spins to the values (task, slot, parts * chain), and `connected` (task, chain).
See `kernels.pauli.reference`."""


class QuantumChains(Chains):
    """Each chain stays in its task's sector. A task's parameters are one row."""

    tasks: Sequence[QuantumTask]
    burn_in = 8
    replayable = False

    def __init__(self, tasks: Sequence[QuantumTask], samples: int, backend: Backend) -> None:
        super().__init__(tasks, samples, backend)
        self.parts = tasks[0].network.parts
        for spins, task in zip(self.spins, tasks, strict=True):
            n = task.model.n
            if task.network.conserved == "parity":
                spins[1] *= spins[1 : n + 1].prod(0) * (task.sector or 1)
            elif task.sector is not None:
                ranks = np.random.default_rng(task.key).random((n, spins.shape[1])).argsort(0)
                spins[1 : n + 1] = torch.from_numpy(np.where(2 * ranks < n + task.sector, 1, -1))

    def stack(self, parameters: Sequence[Tensor]) -> Tensor:
        return torch.stack(list(parameters)).to(self.backend.device)[:, None]

    def own(self, parameters: Tensor, position: int) -> Tensor:
        """One task's parameters, as its network takes them."""
        return parameters[position, 0]

    def is_sound(self, parameters: Tensor) -> Tensor:
        return parameters.isfinite().all(2)[:, 0]

    def stored(self, parameters: Tensor, position: int) -> Arrays:
        return self.tasks[position].stored(self.own(parameters, position))

    def log_psi(self, parameters: Tensor, position: int) -> LogPsi:
        network, own = self.tasks[position].network, self.own(parameters, position)
        return lambda spins: network.log_psi(own, spins[1 : network.model.n + 1].T)

    def _each(self, parameters: Tensor, spins: Tensor) -> Iterator[tuple[QuantumTask, Tensor, Tensor]]:
        """Each task with its parameters and a copy of its states (chain, site)."""
        for position, task in enumerate(self.tasks):
            states = spins[position, 1 : task.model.n + 1].T.clone(memory_format=torch.contiguous_format)
            yield task, self.own(parameters, position), states

    def sweep(self, parameters: Tensor, sweeps: int = 1) -> None:
        sweeps = self.counted(sweeps)
        self._sweep(parameters, sweeps)
        self.sweeps += sweeps

    def _sweep(self, parameters: Tensor, sweeps: int) -> None:
        self._walk(parameters, sweeps, [2] * len(self.tasks))

    def _walk(self, parameters: Tensor, sweeps: float, powers: Sequence[float]) -> None:
        """Towards `|psi|^power`."""
        each = zip(self.spins, powers, self._each(parameters, self.spins), strict=True)
        for spins, power, (task, own, states) in each:
            network, rng = task.network, np.random.default_rng([task.key, int(self.sweeps)])
            if network.keeps_mirror:
                chance: Tensor | float = 0.5
                if not network.spin_flip:
                    chance = torch.sigmoid(
                        power * (network.log_psi(own, -states) - network.log_psi(own, states)).real
                    )
                states[torch.from_numpy(rng.random(len(states))).to(states) < chance] *= -1
            offers = sweep_offers(task, sweeps, rng, states)
            network.walk(own, states, offers._replace(uniforms=offers.uniforms ** (2 / power)), self.backend)
            spins[1 : task.model.n + 1] = states.T

    def evolve(self, parameters: Tensor, duration: float) -> None:
        """One step in imaginary time. See `kernels.pauli.reference.evolve_with`."""
        stop_point()
        self._evolve(parameters, duration)
        self.sweeps += 1

    def _evolve(self, parameters: Tensor, duration: float) -> None:
        for spins, (task, own, states) in zip(self.spins, self._each(parameters, self.spins), strict=True):
            rng = np.random.default_rng([task.key, int(self.sweeps)])
            task.network.walk(own, states, imaginary_time_offers(task, duration, rng, states), self.backend)
            spins[1 : task.model.n + 1] = states.T

    def evaluator(self, operators: Sequence[Operators], slots: int) -> LocalValues:
        """For each task's own operators."""

        def evaluate(parameters: Tensor, spins: Tensor) -> tuple[Tensor, Tensor]:
            found = [
                local_values(task.network, own, each, slots, states, self.backend)
                for each, (task, own, states) in zip(operators, self._each(parameters, spins), strict=True)
            ]
            return torch.stack([values for values, _ in found]), torch.stack([sums for _, sums in found])

        return evaluate

    def local_energies(self, parameters: Tensor, spins: Tensor) -> tuple[Tensor, Tensor]:
        """As `LocalValues`, with one slot."""
        return self.evaluator([task.model.operators for task in self.tasks], 1)(parameters, spins)

    @cached_property
    def _moves(self) -> tuple[Tensor, Tensor]:
        """Each task's moves (task, 3, move), followed by one that flips nothing; and their number with it."""
        lists = [task.model.operators.moves for task in self.tasks]
        table = np.zeros((len(lists), 3, 1 + max(map(len, lists))), np.int64)
        for padded, moves in zip(table, lists, strict=True):
            padded[:, : len(moves)] = moves.T
        counts = torch.tensor([[len(moves) + 1] for moves in lists], device=self.backend.device)
        return torch.from_numpy(table).to(self.backend.device), counts

    def blurred(self) -> Tensor:
        """A copy of the spins, in which some chains have made a random one of the Hamiltonian's moves.

        States that are too rare to be drawn, such as two excited atoms within a blockade, still decide the
        variance and a part of the gradient. These samples reach them, and `weights` makes up for that.
        """
        (table, counts), lanes = self._moves, torch.arange(self.spins.shape[2], device=self.spins.device)
        picks = random_bits(substream(~self.keys, self.sweeps)[:, None], lanes) % (_BLURRED * counts)
        moves = table.gather(2, torch.minimum(picks, counts - 1)[:, None].expand(-1, 3, -1))
        sites, relations, old = moves[:, :2], moves[:, 2:], self.spins.gather(1, moves[:, :2])
        applies = (relations == 0) | (old[:, :1] * old[:, 1:] == relations)
        return self.spins.scatter(1, sites, torch.where(applies & (sites > 0), -old, old))

    def weights(self, connected: Tensor) -> Tensor:
        """`|psi|^2` over the probability of each blurred sample. Their mean is 1."""
        return _BLURRED / (_BLURRED - 1 + (connected + 1) / self._moves[1])

    @cached_property
    def _units(self) -> Tensor:
        return torch.tensor([[task.flip_energy] for task in self.tasks], device=self.backend.device)

    def _flattened_draw(self, parameters: Tensor, sweeps: int) -> Reconfigurable:
        """Samples of a flatter distribution than `|psi|^2`, with shares that make up for that.

        Near a node, the energy and the derivatives grow as `1 / psi`. Drawn from `|psi|^2`, such a state is
        rare and then decides the step. Here it comes often and counts for little. These chains also take
        more of their offers, so half a sweep parts two draws.
        """
        powers = [task.power for task in self.tasks]
        sweeps = self.counted(sweeps)
        self._walk(parameters, sweeps - 0.5, powers)
        self.sweeps += sweeps
        logs = [
            (2 - power) * task.network.log_psi(own, states).real
            for power, (task, own, states) in zip(powers, self._each(parameters, self.spins), strict=True)
        ]
        return self.samples_at(
            parameters, (torch.stack(logs) + self.probabilities.log()).softmax(1), self.spins
        )

    def draw(self, parameters: Tensor, sweeps: int = 1) -> Reconfigurable:
        if self.tasks[0].flattens:
            return self._flattened_draw(parameters, sweeps)
        self.sweep(parameters, sweeps)
        equal = self.probabilities.expand(len(self.tasks), -1)
        if not self.tasks[0].blurs:
            return self.samples_at(parameters, equal, self.spins)
        samples = self.samples_at(parameters, equal, spins := self.blurred())
        shares = equal * self.weights(samples.connected)
        shares /= shares.sum(1, keepdim=True)

        def centred(values: Tensor) -> Tensor:
            return values - (shares * values).sum(1, keepdim=True)

        # A state is stiff if its diagonal energy, or the rate at which it decays, is far above the usual.
        diagonal = self.backend.rbm.energies(*self.couplings, spins)
        excess = torch.maximum(centred(diagonal), centred(diagonal - samples.energies[:, : spins.shape[2]]))
        stiffness = (excess - 3 * (shares * excess.abs()).sum(1, keepdim=True)).clamp(min=0)
        curvatures = (self._units + _IMPLICIT * stiffness).repeat(1, self.parts)
        return replace(samples, probabilities=shares.repeat(1, self.parts), curvatures=curvatures)

    def samples_at(self, parameters: Tensor, probabilities: Tensor, states: Tensor) -> Reconfigurable:
        """These states of the chains, with these shares of a mean."""
        values, connected = self.local_energies(parameters, states)
        first, shares = self.tasks[0], probabilities.repeat(1, self.parts)
        found = [
            (task.network.last_layer_derivatives if first.last_layer_only else task.network.derivatives)(
                own, spins, self.backend
            )
            for task, own, spins in self._each(parameters, states)
        ]
        rows = torch.stack(found) if len(found) > 1 else found[0][None]  # They can take a gigabyte.
        fields = self.backend, values[:, 0], shares, rows
        if first.last_layer_only:
            layer = first.network.last_layer, first.network.size
            return LastLayerSamples(*fields, *layer, parts=self.parts, connected=connected)
        return DenseSamples(*fields, parts=self.parts, connected=connected)

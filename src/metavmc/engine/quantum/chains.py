"""Markov chains that sample `|psi|^2` within a sector."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.kernels.pauli.reference import LogPsi, joined, rbm_log_psi
from metavmc.engine.kernels.streams import random_bits, substream
from metavmc.engine.problems.pauli.operators import stacked
from metavmc.engine.quantum.estimators import QuantumSamples, Sharing
from metavmc.engine.quantum.reconfiguration import Reconfigurable
from metavmc.engine.quantum.task import QuantumTask
from metavmc.engine.runtime.budget import stop_point
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.vmc.chains import Chains

_BLURRED = 4
"""One sample in this many is blurred."""
_IMPLICIT = 0.5
"""How strongly a sample's stiffness damps its step. It is about the imaginary time of two steps."""
_LARGEST_WEIGHT = 10.0
"""Past this, the kernels' exponentials would be clipped."""


class QuantumChains(Chains):
    """Parameters are shaped (task, N, parts * M). Each chain stays in its task's sector."""

    tasks: Sequence[QuantumTask]
    burn_in = 8

    def __init__(self, tasks: Sequence[QuantumTask], samples: int, backend: Backend) -> None:
        super().__init__(tasks, samples, backend)
        device, self.parts = backend.device, tasks[0].parts
        self.rules = torch.tensor(np.array([task.rules for task in tasks], bool), device=device)
        self.partners = torch.from_numpy(np.stack([task.partners() for task in tasks])).to(device)
        self.biased = torch.tensor([[not task.unbiased] for task in tasks], device=device)
        self.hamiltonians = stacked([task.model.operators for task in tasks], device)
        for spins, task in zip(self.spins, tasks, strict=True):
            n = task.model.n
            if task.conserved == "parity":
                spins[1] *= spins[1 : n + 1].prod(0) * (task.sector or 1)
            elif task.sector is not None:
                ranks = np.random.default_rng(task.key).random((n, spins.shape[1])).argsort(0)
                spins[1 : n + 1] = torch.from_numpy(np.where(2 * ranks < n + task.sector, 1, -1))

    @cached_property
    def sharing(self) -> Sharing | None:
        first, (sites, units) = self.tasks[0], self.tasks[0].shape
        if not first.solves_densely(self.samples):
            return None
        numbers = np.full((len(self.tasks), sites, self.parts, units), -1)
        for padded, task in zip(numbers, self.tasks, strict=True):
            for part in range(self.parts):
                shifted = np.where(task.orbits < 0, -1, task.orbits + part * first.free // self.parts)
                padded[: task.model.n + 1, part, : task.hidden + 1] = shifted
        return Sharing.of(numbers.reshape(len(numbers), sites, -1), first.free, self.backend.device)

    def tensors(self) -> list[Tensor]:
        own = [self.sizes, self.keys, self.spins, self.rules, self.partners, self.biased]
        return [*own, *self.hamiltonians, *(self.sharing or ())]

    def stack(self, matrices: Sequence[Tensor]) -> Tensor:
        parts = [
            part for task, matrix in zip(self.tasks, matrices, strict=True) for part in task.shaped(matrix)
        ]
        stacked_parts = torch.unflatten(super().stack(parts), 0, (-1, self.parts))
        return stacked_parts.transpose(1, 2).flatten(2).contiguous()

    def sweep(self, parameters: Tensor, sweeps: int = 1) -> None:
        sweeps = self.counted(sweeps)
        self._sweep(parameters, sweeps)
        self.sweeps += sweeps

    def _sweep(self, parameters: Tensor, sweeps: int) -> None:
        if self.tasks[0].only_flips:
            self.backend.rbm.sweep(parameters, self.sizes, self.spins, self.keys, self.sweeps, sweeps)
            return
        own = self.parts, self.sizes, self.rules, self.partners, self.spins, self.keys
        self.backend.pauli.sweep(parameters, *own, self.sweeps, sweeps)

    def evolve(self, parameters: Tensor, duration: float) -> None:
        """One step in imaginary time. See `kernels.pauli.reference.evolve_with`."""
        stop_point()
        own = self.parts, self.sizes, *self.hamiltonians, self.spins, self.keys
        self.backend.pauli.evolve(parameters, *own, int(self.sweeps), duration)
        self.sweeps += 1

    def local_values(
        self, parameters: Tensor, operators: tuple[Tensor, Tensor, Tensor], slots: int, spins: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The values (task, slot, parts * chain), and `connected` as in `kernels.pauli.reference`."""
        return self.backend.pauli.measure(parameters, self.parts, self.sizes, *operators, slots, spins)[1:]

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

    def log_psi(self, parameters: Tensor, position: int) -> LogPsi:
        # Reported values come from this, and a caller's script may have told a GPU to multiply in TF32.
        matrix = parameters[position] if self.backend.device.type == "cpu" else parameters[position].double()
        return partial(rbm_log_psi, joined(matrix, self.parts, 1))

    def is_sound(self, parameters: Tensor) -> Tensor:
        return parameters[:, 1:, 1 : self.tasks[0].shape[1]].abs().amax((1, 2)) < _LARGEST_WEIGHT

    def stored(self, parameters: Tensor, position: int) -> Arrays:
        task = self.tasks[position]
        return task.stored(joined(parameters[position], self.parts, 1)[: task.model.n + 1, : task.hidden + 1])

    @cached_property
    def _units(self) -> Tensor:
        return torch.tensor([[task.unit] for task in self.tasks], device=self.backend.device)

    def draw(self, parameters: Tensor, sweeps: int = 1) -> Reconfigurable:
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
        point, parts, biased = parameters.clone(), self.parts, self.biased

        def measure(change: Tensor | float, spins: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            return self.backend.pauli.measure(point + change, parts, self.sizes, *self.hamiltonians, 1, spins)

        features, values, connected = measure(0.0, states)
        spins, shares = (torch.cat([each] * parts, -1) for each in (states, probabilities))
        # Without the constant spin and the constant feature, no bias has a derivative.
        spins[:, 0] *= biased
        features[:, :: features.shape[1] // parts] *= biased[:, None]
        fields = self.backend, self.sizes, spins, features, values[:, 0], shares
        return QuantumSamples(*fields, self.sharing, measure, parts=parts, connected=connected)

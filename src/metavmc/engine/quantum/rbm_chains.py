"""The chains of RBMs, whose kernels take a whole batch and never form the derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.kernels.pauli.reference import LogPsi, joined
from metavmc.engine.networks import rbm
from metavmc.engine.networks.pauli_rbm import Rbm
from metavmc.engine.problems.pauli.operators import Operators, stacked
from metavmc.engine.quantum.chains import LocalValues, QuantumChains
from metavmc.engine.quantum.estimators import QuantumSamples, Sharing

if TYPE_CHECKING:
    from metavmc.engine.quantum.task import QuantumTask

_LARGEST_WEIGHT = 10.0
"""Past this, the kernels' exponentials would be clipped."""


class RbmChains(QuantumChains):
    """Parameters are shaped (task, N, parts * M)."""

    replayable = True

    def __init__(self, tasks: Sequence[QuantumTask], samples: int, backend: Backend) -> None:
        super().__init__(tasks, samples, backend)
        device, self.networks = backend.device, [cast(Rbm, task.network) for task in tasks]
        self.rules = torch.tensor(np.array([task.rules for task in tasks], bool), device=device)
        self.partners = torch.from_numpy(np.stack([task.partners for task in tasks])).to(device)
        self.biased = torch.tensor([[not network.spin_flip] for network in self.networks], device=device)
        self.hamiltonians = stacked([task.model.operators for task in tasks], device)

    @cached_property
    def sharing(self) -> Sharing | None:
        first, (sites, units) = self.networks[0], self.networks[0].shapes["matrix"]
        if not first.solves_densely(self.samples):
            return None
        numbers = np.full((len(self.tasks), sites, self.parts, units), -1)
        for padded, network in zip(numbers, self.networks, strict=True):
            for part in range(self.parts):
                shifted = np.where(network.orbits < 0, -1, network.orbits + part * first.size // self.parts)
                padded[: network.model.n + 1, part, : network.hidden + 1] = shifted
        return Sharing.of(numbers.reshape(len(numbers), sites, -1), first.size, self.backend.device)

    def tensors(self) -> list[Tensor]:
        own = [self.sizes, self.keys, self.spins, self.rules, self.partners, self.biased]
        return [*own, *self.hamiltonians, *(self.sharing or ())]

    def stack(self, parameters: Sequence[Tensor]) -> Tensor:
        parts = [
            part
            for task, network, matrix in zip(self.tasks, self.networks, parameters, strict=True)
            for part in network.shaped(matrix, task.key, 0.999 if task.flip_energy < 1 else 0.9)
        ]
        stacked_parts = torch.unflatten(rbm.padded(parts).to(self.backend.device), 0, (-1, self.parts))
        return stacked_parts.transpose(1, 2).flatten(2).contiguous()

    def own(self, parameters: Tensor, position: int) -> Tensor:
        task = self.tasks[position]
        return joined(parameters[position], self.parts, 1)[: task.model.n + 1, : task.hidden + 1]

    def is_sound(self, parameters: Tensor) -> Tensor:
        return parameters[:, 1:, 1 : parameters.shape[2] // self.parts].abs().amax((1, 2)) < _LARGEST_WEIGHT

    def log_psi(self, parameters: Tensor, position: int) -> LogPsi:
        # Reported values come from this, and a caller's script may have told a GPU to multiply in TF32.
        return super().log_psi(parameters.double(), position)

    def _sweep(self, parameters: Tensor, sweeps: int) -> None:
        if self.tasks[0].only_flips:
            self.backend.rbm.sweep(parameters, self.sizes, self.spins, self.keys, self.sweeps, sweeps)
            return
        own = self.parts, self.sizes, self.rules, self.partners, self.spins, self.keys
        self.backend.pauli.sweep(parameters, *own, self.sweeps, sweeps)

    def _evolve(self, parameters: Tensor, duration: float) -> None:
        own = self.parts, self.sizes, *self.hamiltonians, self.spins, self.keys
        self.backend.pauli.evolve(parameters, *own, int(self.sweeps), duration)

    def evaluator(self, operators: Sequence[Operators], slots: int) -> LocalValues:
        own = self.parts, self.sizes, *stacked(operators, self.backend.device), slots
        return lambda parameters, spins: self.backend.pauli.measure(parameters, *own, spins)[1:]

    def local_energies(self, parameters: Tensor, spins: Tensor) -> tuple[Tensor, Tensor]:
        return self.backend.pauli.measure(parameters, self.parts, self.sizes, *self.hamiltonians, 1, spins)[
            1:
        ]

    def samples_at(self, parameters: Tensor, probabilities: Tensor, states: Tensor) -> QuantumSamples:
        point, parts, biased = parameters.clone(), self.parts, self.biased

        def measure(change: Tensor | float, spins: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            return self.backend.pauli.measure(point + change, parts, self.sizes, *self.hamiltonians, 1, spins)

        features, values, connected = measure(0.0, states)
        spins, shares = (torch.cat([each] * parts, -1) for each in (states, probabilities))
        # Without the constant spin and the constant feature, no bias has a derivative.
        spins[:, 0] *= biased
        features[:, :: features.shape[1] // parts] *= biased[:, None]
        fields = self.backend, values[:, 0], shares, self.sizes, spins, features
        return QuantumSamples(*fields, self.sharing, measure, parts=parts, connected=connected)

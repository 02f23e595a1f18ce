"""The chains of many Hamiltonians under the deep network, which advance in one call of its kernels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.kernels.deep.layout import Graphs, padded
from metavmc.engine.kernels.pauli.reference import side_by_side
from metavmc.engine.networks.deep import Deep
from metavmc.engine.quantum.dense import DenseSamples
from metavmc.engine.quantum.moves import sweep_offers
from metavmc.engine.quantum.task import QuantumTask
from metavmc.engine.runtime.budget import stop_point


@dataclass(frozen=True)
class SharedSamples(DenseSamples):
    """Several problems' samples as those of one task. Each part of each problem is centred by itself."""

    problems: int = field(kw_only=True)

    @classmethod
    def of(cls, own: DenseSamples) -> "SharedSamples":
        values = (each.flatten(0, 1)[None] for each in (own.energies, own.probabilities, own.derivatives))
        count = len(own.energies)
        return cls(own.backend, *values, parts=count * own.parts, connected=own.connected, problems=count)

    def mean(self, values: Tensor) -> Tensor:
        return super().mean(values) / self.problems

    def gradient(self) -> Tensor:
        return super().gradient() / self.problems

    def fitted(self, changes: Tensor, shift: float) -> Tensor:
        return super().fitted(changes, shift * self.problems)


class _Elements(NamedTuple):
    """The Hamiltonians' `Operators`, with the problem as the first axis."""

    moves: Tensor
    entries: Tensor
    """Each element's move, counted from 1, and its sites `first`, `one` and `other`."""
    amplitudes: Tensor

    @classmethod
    def of(cls, task: QuantumTask) -> "_Elements":
        operators = task.model.operators
        entries = np.column_stack([operators.move_numbers, operators.entries[:, [0, 3, 4]]]).astype(np.int64)
        arrays = operators.moves, entries, operators.amplitudes.astype(np.complex64)
        return cls(*(torch.tensor(array)[None] for array in arrays))


class EnsembleChains:
    """`parameters` has a row for each problem, or one for all. `spins` is shaped (problem, chain, site).

    The chains draw from `|psi|^power`. Below 2, the shares of `samples` make up for that.
    """

    def __init__(
        self, tasks: Sequence[QuantumTask], states: Sequence[Tensor], backend: Backend, power: float = 2
    ) -> None:
        networks = [task.network for task in tasks if isinstance(task.network, Deep)]
        self.tasks, self.backend, self.form, device = tasks, backend, networks[0].form, backend.device
        self.power = power
        self.graphs = Graphs.stacked([network.graph for network in networks]).to(device)
        self.spins = padded([own[None].to(device) for own in states])
        self._elements = _Elements(
            *(padded(each).to(device) for each in zip(*map(_Elements.of, tasks), strict=True))
        )

    @property
    def states(self) -> list[Tensor]:
        return [spins[:, : task.model.n] for spins, task in zip(self.spins, self.tasks, strict=True)]

    def sweep(self, parameters: Tensor, rng: Generator, sweeps: Sequence[float]) -> None:
        """So many sweeps for each problem."""
        stop_point()
        self._mirror(parameters, rng)
        moves, uniforms = [], []
        for task, spins, count in zip(self.tasks, self.spins, sweeps, strict=True):
            offers = sweep_offers(task, whole := int(np.ceil(count)), rng, spins)
            kept = int(np.ceil(len(offers.moves) * count / whole))
            moves.append(offers.moves[None, :kept])
            uniforms.append(offers.uniforms[None, :kept] ** (2 / self.power))
        self.backend.deep.walk(
            parameters, self.form, self.graphs, self.spins, padded(moves), padded(uniforms)
        )

    def _mirror(self, parameters: Tensor, rng: Generator) -> None:
        """Offer to flip all spins. Where psi has that symmetry, it would change no sample's worth."""
        offered = [task.network.keeps_mirror and not task.network.spin_flip for task in self.tasks]
        if any(offered):
            old, new = (
                self.backend.deep.log_sizes(parameters, self.form, self.graphs, spins)
                for spins in (self.spins, -self.spins)
            )
            chances = torch.sigmoid(self.power * (new - old)) * old.new_tensor(offered)[:, None]
            self.spins[old.new_tensor(rng.random(old.shape)) < chances] *= -1

    def local_energies(self, parameters: Tensor) -> Tensor:
        """Shaped (problem, part * chain)."""
        stop_point()
        moves, entries, amplitudes = self._elements
        ratios = self.backend.deep.ratios(parameters, self.form, self.graphs, self.spins, moves)
        ratios, sites = (
            torch.nn.functional.pad(each, (0, 0, 1, 0), value=1) for each in (ratios, self.spins.mT)
        )
        problems, (move, first, one, other) = (
            torch.arange(len(sites), device=sites.device)[:, None],
            entries.unbind(2),
        )
        elements = amplitudes.real[..., None]
        if ratios.is_complex():
            elements = elements + 1j * amplitudes.imag[..., None] * sites[problems, first]
        terms = elements * sites[problems, one] * sites[problems, other] * ratios[problems, move]
        return side_by_side(terms.sum(1), 1)

    def samples(self, parameters: Tensor) -> DenseSamples:
        """The present states, with a task for each problem."""
        energies = self.local_energies(parameters)
        rows = self.backend.deep.derivatives(parameters, self.form, self.graphs, self.spins).flatten(1, 2)
        shares = torch.full_like(energies, 1 / self.spins.shape[1])
        if self.power != 2:
            sizes = self.backend.deep.log_sizes(parameters, self.form, self.graphs, self.spins)
            shares = ((2 - self.power) * sizes).softmax(1).repeat(1, self.form.parts)
        return DenseSamples(self.backend, energies, shares, rows, parts=self.form.parts, connected=shares)

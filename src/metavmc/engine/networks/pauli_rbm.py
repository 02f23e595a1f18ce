"""The RBM for Pauli Hamiltonians: real or complex, with weights that translations share.

Its parameters are the matrix of `rbm`, and its kernels take a whole batch (see `quantum.rbm_chains`).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.pauli.reference import rbm_log_psi
from metavmc.engine.kernels.rbm.layout import padded_shape
from metavmc.engine.networks import rbm
from metavmc.engine.networks.wavefunction import Wavefunction
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.problems.pauli.symmetry import Permutations, orbits
from metavmc.engine.runtime.checkpoints import Arrays

_PHASE_NOISE = 5
"""Imaginary weights begin this many times as large as random real ones, well off the saddle at 0."""


@dataclass(frozen=True, eq=False)
class Rbm(Wavefunction):
    name = "rbm"

    equivariant: bool = True
    """Whether the start's hidden units belong to sites, so that translations can shift them."""

    @classmethod
    def default_hidden(cls, model: Hamiltonian, symmetric: bool) -> int:
        """Exchange and signs need a wider network than Ising couplings. Shared weights make width cheap."""
        hard = model.operators.relations.any() or not model.operators.is_sign_free
        layers, most_weights = (4 if hard else 1), 2**12
        if symmetric and len(model.translations) > 1:
            layers, most_weights = (8 if hard else 4), 2**15
        return model.n * max(1, min(layers, most_weights // model.n**2))

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"matrix": padded_shape(self.model.n, self.hidden)}

    def initial(self, rng: Generator) -> Tensor:
        return rbm.random_parameters(self.model.n, self.hidden, rng)

    def log_psi(self, parameters: Tensor, spins: Tensor) -> Tensor:
        return rbm_log_psi(parameters, torch.nn.functional.pad(spins, (1, 0), value=1).T)

    @property
    def spin_flip(self) -> bool:
        """The network then has no biases."""
        return self.symmetric and self.keeps_mirror and self.model.is_flip_symmetric

    @cached_property
    def group(self) -> Permutations:
        shares = self.symmetric and self.equivariant and self.hidden % self.model.n == 0
        return self.model.translations if shares else super().group

    @cached_property
    def orbits(self) -> NDArray[np.int64]:
        return orbits(self.group, self.hidden, self.spin_flip)

    @cached_property
    def size(self) -> int:
        if len(self.group) > 1:
            return self.parts * (int(self.orbits.max()) + 1)
        return self.parts * (self.model.n * self.hidden + (not self.spin_flip) * (self.model.n + self.hidden))

    def solves_densely(self, samples: int) -> bool:
        """Whether SR forms the derivatives. With the RBM's structure, sample space wins from half as many."""
        return len(self.group) > 1 or 2 * self.size <= self.parts * samples

    @property
    def default_samples(self) -> int:
        """With fewer, SR's noise undoes its progress. A complex sample gives two equations."""
        return max(512, min(1024, -(-self.model.n // 8) * 128) // self.parts)

    def work(self, samples: int) -> int:
        (sites, units), columns = self.shapes["matrix"], self.parts * samples
        moves = 4 * sites + 3 * np.count_nonzero(self.model.operators.relations)
        solved = min(columns, self.size)
        return int(columns * units * self.parts * 2 * moves + solved**2 * (columns // 6 + sites + units))

    def memory(self, samples: int) -> int:
        (sites, units), columns = self.shapes["matrix"], self.parts * samples
        dense = self.size if self.solves_densely(samples) else 0
        rows = 4 * (sites + self.parts * units + dense) + min(columns, dense or columns)
        return 4 * (16 * self.parts * sites * units + rows * columns + 25 * len(self.model.operators.entries))

    def shaped(self, matrix: Tensor, key: int, sharpness: float = 0.9) -> Tensor:
        """A start's matrix as this network's parts, with its symmetries imposed and its guesses added.

        The spins' means begin at `sharpness` times the `pattern`.
        """
        parts = [matrix.real]
        if self.parts == 2:
            noise = _PHASE_NOISE * self.initial(np.random.default_rng(key))
            parts.append(matrix.imag if matrix.is_complex() else noise)
        stack = torch.stack(parts)
        if len(self.group) > 1:
            firsts = np.unique(self.orbits, return_index=True)[1]
            stack = stack.flatten(1)[:, firsts[self.orbits + 1]]
        if self.spin_flip:
            stack = torch.nn.functional.pad(stack[:, 1:, 1:], (1, 0, 1, 0))
        if self.phases is not None:
            stack[1, 1:, 0] += torch.from_numpy(self.phases)
        if self.pattern is not None:
            stack[0] += torch.from_numpy(self._pattern_weights(sharpness * self.pattern))
        return stack

    def _pattern_weights(self, pattern: NDArray[np.float64]) -> NDArray[np.float64]:
        """The visible bias takes the pattern's symmetric part, and hidden units each image of the rest."""
        n, group, matrix = self.model.n, self.group, np.zeros((self.model.n + 1, self.hidden + 1))
        fields = np.arctanh(pattern) / 2
        images = fields[group[:, 1:] - 1]
        matrix[1:, 0] = 0 if self.spin_flip else images.mean(0)
        repeats = np.count_nonzero(np.abs(images - fields).max(1) < 0.1)
        matrix[group[:, 1:], self.hidden - n + group[:, -1:]] = (fields - matrix[1:, 0]) / repeats
        return matrix

    def tensors(self, parameters: Tensor) -> Arrays:
        """The plain RBM's tensors. The basis's rotations about z go into the visible bias."""
        if (angles := self.model.basis.angles).any():
            parameters = parameters.to("cpu", torch.complex64, copy=True)
            parameters[1:, 0] -= 0.5j * torch.from_numpy(angles)
        return {**rbm.to_weights(parameters)}

    @classmethod
    def restored(cls, tensors: Arrays, model: Hamiltonian, sector: int | None) -> tuple[Self, Tensor]:
        """With as much of the Hamiltonian's symmetry as the stored state has."""
        matrix = rbm.from_weights(tensors) + 0j
        matrix.imag[1:, 0] = 0
        phases = tensors.get("visible_bias_imag", 0) + model.basis.angles / 2
        parts = 2 if matrix.imag.any() or not model.operators.is_sign_free else 1
        full, wanted = cls(model, matrix.shape[1] - 1, sector, parts, True), torch.view_as_real(matrix)
        for network in (full, replace(full, equivariant=False), replace(full, symmetric=False)):
            if torch.allclose(network.shaped(matrix, 0), wanted.movedim(2, 0)[:parts], atol=1e-5):
                break
        return (network, matrix.real) if parts == 1 else (replace(network, phases=phases), matrix)

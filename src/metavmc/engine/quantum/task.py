"""A Hamiltonian, one of its sectors, and the form of the network that is tuned there."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.pauli.reference import PARTNERS
from metavmc.engine.networks import rbm
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.problems.pauli.symmetry import Permutations, orbits
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.vmc.chains import Task
from metavmc.spec.optimizers import Optimizer
from metavmc.spec.quantum import Conserved, Network

_PHASE_NOISE = 5
"""Imaginary weights begin this many times as large as random real ones, well off the saddle at 0."""
_RATES = {"sr": 0.1, "sgd": 0.03, "adam": 0.01}


@dataclass(frozen=True)
class QuantumTask(Task):
    model: Hamiltonian
    sector: int | None
    """The value of the conserved quantity."""
    parts: int
    """1 for real weights, and 2 for complex ones."""
    symmetric: bool
    """Whether the network has the Hamiltonian's symmetries."""
    equivariant: bool = True
    """Whether the start's hidden units belong to sites, so that translations can shift them."""
    phases: NDArray[np.float64] | None = None
    """A guess at the signs: imaginary visible biases that are added to the start."""
    pattern: NDArray[np.float64] | None = None
    """A guess at each spin's mean, which the start is drawn towards."""
    blurs: bool = False
    """Whether tuning needs blurred samples, since some moves lead to very rare states."""
    unit: float = 1.0
    """The energy of a usual flip. Where huge terms freeze some spins, it is that of the others."""

    @property
    def conserved(self) -> Conserved | None:
        return None if self.sector is None else self.model.conserved or "magnetization"

    @property
    def keeps_mirror(self) -> bool:
        """Whether the sector holds the mirror image of each of its states."""
        return self.model.n % 2 == 0 if self.conserved == "parity" else not self.sector

    @property
    def unbiased(self) -> bool:
        return self.symmetric and self.keeps_mirror and self.model.is_flip_symmetric

    @property
    def translations(self) -> int:
        shares = self.symmetric and self.equivariant and self.hidden % self.model.n == 0
        return len(self.model.translations) if shares else 1

    @property
    def group(self) -> Permutations:
        """The translations under which the network shares its weights."""
        return self.model.translations if self.translations > 1 else np.arange(self.model.n + 1)[None]

    @cached_property
    def orbits(self) -> NDArray[np.int64]:
        return orbits(self.group, self.hidden, self.unbiased)

    @cached_property
    def free(self) -> int:
        """The number of real parameters."""
        if self.translations > 1:
            return self.parts * (int(self.orbits.max()) + 1)
        return self.parts * (self.model.n * self.hidden + (not self.unbiased) * (self.model.n + self.hidden))

    @property
    def kind(self) -> tuple[int, ...]:
        form = self.parts, self.translations, self.free, self.default_samples, self.only_flips, self.blurs
        return (*self.shape, *form)

    @property
    def rules(self) -> tuple[bool, bool, bool, bool]:
        """The moves that keep the sector and reach all of it. See `kernels.pauli.reference`."""
        relations, free = self.model.operators.relations, self.sector is None
        exchanges = self.model.n > 1 and (not free or bool(relations.any()))
        return self.keeps_mirror, free, exchanges, bool((relations > 0).any())

    @cached_property
    def only_flips(self) -> bool:
        """Whether the sweep of classical problems serves, which is faster."""
        return self.parts == 1 and self.rules == (True, True, False, False)

    def network(self) -> Network:
        return Network(
            type="real" if self.parts == 1 else "complex",
            hidden=self.hidden,
            parameters=self.free,
            spin_flip=self.unbiased,
            translations=self.translations,
            moves=list(compress(("mirror", "flip", "exchange", "pair"), self.rules)),
        )

    def solves_densely(self, samples: int) -> bool:
        """Whether SR forms the derivatives. With the RBM's structure, sample space wins from half as many."""
        return self.translations > 1 or 2 * self.free <= self.parts * samples

    @property
    def default_samples(self) -> int:
        """With fewer, SR's noise undoes its progress. A complex sample gives two equations."""
        return max(512, min(1024, -(-self.model.n // 8) * 128) // self.parts)

    def rate(self, optimizer: Optimizer) -> float:
        if optimizer.learning_rate != "auto":
            return optimizer.learning_rate
        # The energy's largest curvature grows with n, and plain descent diverges past its inverse.
        return min(_RATES["sgd"], 1 / self.model.n) if optimizer.type == "sgd" else _RATES[optimizer.type]

    def work(self, samples: int) -> int:
        (sites, units), columns = self.shape, self.parts * samples
        moves = 4 * sites + 3 * np.count_nonzero(self.model.operators.relations)
        solved = min(columns, self.free)
        return int(columns * units * self.parts * 2 * moves + solved**2 * (columns // 6 + sites + units))

    def memory(self, samples: int) -> int:
        (sites, units), columns = self.shape, self.parts * samples
        dense = self.free if self.solves_densely(samples) else 0
        rows = 4 * (sites + self.parts * units + dense) + min(columns, dense or columns)
        return 4 * (16 * self.parts * sites * units + rows * columns + 25 * len(self.model.operators.entries))

    def shaped(self, matrix: Tensor) -> Tensor:
        """A start's real or complex matrix as this network's parts, with its symmetries imposed."""
        parts = [matrix.real]
        if self.parts == 2:
            noise = rbm.random_parameters(self.model.n, self.hidden, np.random.default_rng(self.key))
            parts.append(matrix.imag if matrix.is_complex() else _PHASE_NOISE * noise)
        stack = torch.stack(parts)
        if self.translations > 1:
            firsts = np.unique(self.orbits, return_index=True)[1]
            stack = stack.flatten(1)[:, firsts[self.orbits + 1]]
        if self.unbiased:
            stack = torch.nn.functional.pad(stack[:, 1:, 1:], (1, 0, 1, 0))
        if self.phases is not None:
            stack[1, 1:, 0] += torch.from_numpy(self.phases)
        if self.pattern is not None:
            stack[0] += torch.from_numpy(self._pattern_weights(self.pattern))
        return stack

    def _pattern_weights(self, pattern: NDArray[np.float64]) -> NDArray[np.float64]:
        """The visible bias takes the pattern's symmetric part, and hidden units each image of the rest."""
        n, group, matrix = self.model.n, self.group, np.zeros((self.model.n + 1, self.hidden + 1))
        fields = np.arctanh((0.999 if self.unit < 1 else 0.9) * pattern) / 2
        images = fields[group[:, 1:] - 1]
        matrix[1:, 0] = 0 if self.unbiased else images.mean(0)
        repeats = np.count_nonzero(np.abs(images - fields).max(1) < 0.1)
        matrix[group[:, 1:], self.hidden - n + group[:, -1:]] = (fields - matrix[1:, 0]) / repeats
        return matrix

    def stored(self, matrix: Tensor) -> Arrays:
        """The tensors of this network, as `states` describes them."""
        basis = self.model.basis
        if basis.angles.any():
            matrix = matrix.to("cpu", torch.complex64, copy=True)
            matrix[1:, 0] -= 0.5j * torch.from_numpy(basis.angles)
        tensors: Arrays = {**rbm.to_weights(matrix)}
        if np.any(basis.axes != np.eye(3)):
            tensors["axes"] = np.ascontiguousarray(basis.axes)
        return tensors | ({self.conserved: np.array([self.sector])} if self.conserved else {})

    def partners(self) -> NDArray[np.int32]:
        """For each site, those with which the Hamiltonian swaps it most strongly."""
        table = np.tile(np.arange(self.shape[0], dtype=np.int32)[:, None], PARTNERS)
        pairs = self.model.operators.where(self.model.operators.relations != 0)
        if len(pairs.entries):
            sites, others = pairs.entries[:, :2].T.ravel(), pairs.entries[:, 1::-1].T.ravel()
            order = np.lexsort((-np.tile(np.abs(pairs.amplitudes), 2), sites))
            present, firsts, counts = np.unique(sites[order], return_index=True, return_counts=True)
            table[present] = others[order][firsts[:, None] + np.arange(PARTNERS) % counts[:, None]]
        return table

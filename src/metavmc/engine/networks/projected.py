"""An RBM that is projected on a sector of the Hamiltonian's whole symmetry group (Nomura, 2021).

    psi(s) = sum_g chi(g) rbm(g s)

Unlike shared weights, the sum lets the RBM itself break the symmetry, which makes it far stronger. Spin flip
needs no sum: without biases the RBM is even, and with one `sinh` in place of a `cosh` it is odd.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.backends import NUMBA, TORCH, Backend
from metavmc.engine.kernels.projected.reference import Projection
from metavmc.engine.networks.projected_sectors import Symmetry, likely_symmetries
from metavmc.engine.networks.wavefunction import Offers, Wavefunction
from metavmc.engine.problems.pauli.characters import Character
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.runtime.budget import stop_point
from metavmc.engine.runtime.checkpoints import Arrays

_SPREAD, _LOCAL_SPREAD = 1.25, 0.4
"""Of the noise in a unit's first inputs, times the fourth root of the width. At twice 1.25, SR gets lost."""
_LOCAL_WEIGHT = 0.5
"""It gives neighbours about the correlation that they have in a Heisenberg magnet."""
_BLIND_TERMS = 20_000
"""Variants without a guess may add up to this many elements times moves: half of one for 6 x 6 J1-J2."""
_WORK_AT_ONCE = 4 * 10**10
"""Between two chances to stop."""


@dataclass(frozen=True, eq=False)
class ProjectedRbm(Wavefunction):
    name = "projected"
    depends_on_guess = True

    chosen: Symmetry | None = None
    """Without it, the network is in the likeliest sector."""

    @classmethod
    def default_hidden(cls, model: Hamiltonian, symmetric: bool) -> int:
        """A unit for each site and some more, in whole vectors."""
        return max(48, (model.n + 15) // 8 * 8)

    @property
    def wants_phases(self) -> bool:
        """Real terms cannot interfere, and with exchange the sum then gains little over one RBM."""
        return bool(self.model.operators.relations.any())

    def variants(self) -> list[Self]:
        """With signs but no guess, a large lattice has none: they would cost much, and seldom win."""
        if self.chosen:
            return [self]
        sectors = self._likely
        if self.phases is None and self.symmetric and not self.model.operators.is_sign_free:
            terms = np.cumsum([len(each.character.group) for each in sectors]) * len(
                self.model.operators.moves
            )
            sectors = list(compress(sectors, terms <= _BLIND_TERMS))
        return [replace(self, chosen=each) for each in sectors]

    @cached_property
    def _likely(self) -> list[Symmetry]:
        return likely_symmetries(self)

    @property
    def symmetry(self) -> Symmetry:
        return self.chosen or self._likely[0]

    @property
    def quantum_numbers(self) -> Hashable:
        return self.sector, self.symmetry

    @property
    def group(self) -> NDArray[np.intp]:
        return self.symmetry.character.group

    @property
    def spin_flip(self) -> bool:
        """The network then has no biases."""
        return self.symmetry.flip != 0

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        biased = not self.spin_flip
        return dict.fromkeys(
            ("matrix", "matrix_imag")[: self.parts], (self.model.n + biased, self.hidden + biased)
        )

    @property
    def evaluation_work(self) -> int:
        """Counted as the multiplications of a matrix product that take as long."""
        return 8 * len(self.group) * (self.hidden + 48) * self.parts

    def memory(self, samples: int) -> int:
        tables = 128 * self.group.size
        return tables + 4 * samples * (2 * self.size + 6 * samples + 8 * len(self.model.operators.entries))

    def _local_units(self) -> NDArray[np.float64]:
        """One for each site, which together favour the states that the diagonal terms favour."""
        model, couplings = self.model, np.zeros((self.model.n + 1, self.model.n + 1))
        couplings[model.rows, model.cols] = couplings[model.cols, model.rows] = model.couplings
        totals = np.abs(couplings[1:, 1:]).sum(0)
        return np.asarray((np.diag(totals) - couplings[1:, 1:]) * (_LOCAL_WEIGHT / max(totals.max(), 1)))

    def initial(self, rng: Generator) -> Tensor:
        """The guess is a product state. With spin flip, the first unit holds it and its mirror image."""
        n, biased = self.model.n, not self.spin_flip
        is_local = self.hidden > n and self.wants_phases and self.model.operators.is_sign_free
        spread = (_LOCAL_SPREAD if is_local else _SPREAD) / self.hidden**0.25
        weights = spread / math.sqrt(n) * rng.standard_normal((self.parts, *self.shapes["matrix"]))
        if is_local:
            weights[0, biased:, -n:] += self._local_units()
        if self.pattern is not None:
            weights[0, biased:, 0] += np.arctanh(0.9 * self.pattern) / 2
        if self.phases is not None and self.parts == 2:
            weights[1, biased:, 0] += self.phases
        return torch.from_numpy(weights).float().flatten()

    def projection(self, parameters: Tensor) -> Projection:
        weights, values = list(self.named(parameters).values()), self.symmetry.character.values
        matrix = torch.complex(*weights) if self.parts == 2 else weights[0]
        if self.spin_flip:
            matrix = torch.nn.functional.pad(matrix, (1, 0, 1, 0))
        if self.symmetry.flip < 0:
            matrix.imag[0, 1] = math.pi / 2
        characters = torch.from_numpy(values if self.parts == 2 else values.real).to(matrix)
        return Projection(matrix, torch.from_numpy(self.group).to(matrix.device), characters)

    def log_psi(self, parameters: Tensor, spins: Tensor) -> Tensor:
        is_plain = parameters.device.type == "cpu" and not parameters.requires_grad
        return (NUMBA if is_plain else TORCH).projected.log_psi(self.projection(parameters), spins)

    def derivatives(self, parameters: Tensor, spins: Tensor, backend: Backend) -> Tensor:
        return backend.projected.derivatives(self.projection(parameters), spins, not self.spin_flip)

    def _pieces(self, count: int, evaluations: int) -> list[slice]:
        size = max(64, _WORK_AT_ONCE // (self.evaluation_work * max(1, evaluations)))
        return [slice(first, first + size) for first in range(0, count, size)]

    def ratios(self, parameters: Tensor, spins: Tensor, moves: Tensor, backend: Backend) -> Tensor:
        if (kernels := backend.projected_moves) is None:
            return super().ratios(parameters, spins, moves, backend)
        network, pieces = self.projection(parameters), []
        for own in self._pieces(len(spins), len(moves)):
            stop_point()
            pieces.append(kernels.ratios(network, spins[own], moves))
        ratios = torch.cat(pieces, 1)
        if (failed := ~ratios.sum(0).isfinite()).any() and parameters.isfinite().all():
            ratios[:, failed] = super().ratios(parameters, spins[failed], moves, backend)
        return ratios

    def walk(self, parameters: Tensor, spins: Tensor, offers: Offers, backend: Backend) -> None:
        if (kernels := backend.projected_moves) is None:
            super().walk(parameters, spins, offers, backend)
        elif (failed := kernels.walk(self.projection(parameters), spins, *offers)).any():
            states = spins[failed]
            super().walk(parameters, states, offers._replace(uniforms=offers.uniforms[:, failed]), backend)
            spins[failed] = states

    def tensors(self, parameters: Tensor) -> Arrays:
        """The matrix is stored whole, with its biases, so that one formula evaluates every sector."""
        matrix, group, characters = (tensor.cpu().numpy() for tensor in self.projection(parameters))
        own = {"group": group[:, 1:] - 1, "flip": np.array([self.symmetry.flip])}
        own |= {"matrix": matrix.real, "characters": characters.real}
        if self.parts == 2:
            own |= {"matrix_imag": matrix.imag, "characters_imag": characters.imag}
        return super().tensors(parameters) | {f"{self.name}.{name}": own[name].copy() for name in own}

    @classmethod
    def restored(cls, tensors: Arrays, model: Hamiltonian, sector: int | None) -> tuple[Self, Tensor]:
        own = {name.removeprefix(f"{cls.name}."): tensor for name, tensor in tensors.items()}
        network, flip = super().restored(tensors, model, sector)[0], int(own["flip"][0])
        values = own["characters"].astype(complex) + 1j * own.get("characters_imag", 0)
        character = Character(np.pad(own["group"] + 1, ((0, 0), (1, 0))), values)
        weights = [torch.tensor(own[name][abs(flip) :, abs(flip) :]).flatten() for name in network.shapes]
        return replace(network, chosen=Symmetry(character, flip)), torch.cat(weights)

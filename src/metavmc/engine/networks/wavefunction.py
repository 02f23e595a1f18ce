"""The interface of every wavefunction.

A new one needs only `shapes`, `initial` and `log_psi`. The other methods follow from these by batched
evaluation and autograd, and a network overrides them where it has kernels.

- `parameters` is one float32 vector, in which `named` finds each weight.
- `spins` are float32 -1 and +1, shaped (state, site), in the Hamiltonian's working basis.
- `moves` are int32 rows `(first, second, relation)`, as in `Operators`. A move flips up to two sites, which
  count from 1, so that 0 is none. A relation other than 0 must equal the product of the two spins.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.kernels.pauli.reference import side_by_side
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.runtime.budget import stop_point
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.errors import InvalidInputError
from metavmc.spec.quantum import Conserved

_STATES_AT_ONCE = 8192


class Offers(NamedTuple):
    """Moves that every chain is offered in turn. With `r = |psi(s') / psi(s)|`, a chain takes one if

    uniform < r^2                                                  without rates (Metropolis)
    uniform < (1 - exp(-rate (r + 1 / r))) r^2 / (1 + r^2)         with them (imaginary time)
    """

    moves: Tensor
    uniforms: Tensor
    """Shaped (move, chain)."""
    rates: Tensor | None = None
    """Shaped (move, 1 + site). A chain's rate is `rates[move] @ [1, *spins]`."""


@dataclass(frozen=True, eq=False)
class Wavefunction(ABC):
    """The form of a network for one Hamiltonian, in one sector. It holds no weights."""

    name: ClassVar[str]
    """In `quantum.network`, and before the name of each stored tensor."""
    rate: ClassVar[float] = 0.1
    """The largest step of SR that suits it."""

    depends_on_guess: ClassVar[bool] = False
    """Whether `phases` decides the sectors of `variants`, so that tuning cannot mend a poor guess."""

    model: Hamiltonian
    hidden: int
    """The network's width."""
    sector: int | None = None
    """The value of the conserved quantity."""
    parts: int = 1
    """1 if log psi is real, and 2 if it is complex."""
    symmetric: bool = False
    """Whether the network may have the Hamiltonian's symmetries."""
    phases: NDArray[np.float64] | None = None
    """A guess at the signs, `exp(i phases @ spins)`, which a complex network should begin with."""
    pattern: NDArray[np.float64] | None = None
    """A guess at each spin's mean, which a network may begin with."""

    @property
    @abstractmethod
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each real weight."""

    @abstractmethod
    def initial(self, rng: Generator) -> Tensor:
        """Untrained parameters."""

    @abstractmethod
    def log_psi(self, parameters: Tensor, spins: Tensor) -> Tensor:
        """Shaped (state,). It must work under `torch.func.vmap`."""

    @classmethod
    def default_hidden(cls, model: Hamiltonian, symmetric: bool) -> int:
        return model.n

    @property
    def wants_phases(self) -> bool:
        """Whether complex weights pay even if the state has no signs."""
        return False

    @property
    def quantum_numbers(self) -> Hashable:
        """They differ between the variants, and between sectors."""
        return self.sector

    def variants(self) -> list[Self]:
        """The forms that must compete for the ground state, such as one for each momentum."""
        return [self]

    @cached_property
    def size(self) -> int:
        """The number of free real parameters."""
        return sum(map(math.prod, self.shapes.values()))

    def named(self, parameters: Tensor) -> dict[str, Tensor]:
        """Views of the weights."""
        sizes = [math.prod(shape) for shape in self.shapes.values()]
        pieces = dict(zip(self.shapes, torch.split(parameters, sizes), strict=True))
        return {name: pieces[name].view(shape) for name, shape in self.shapes.items()}

    @property
    def conserved(self) -> Conserved | None:
        return None if self.sector is None else self.model.conserved or "magnetization"

    def random_states(self, count: int, rng: Generator) -> Tensor:
        """Uniform within the sector, shaped (state, site)."""
        n, spins = self.model.n, rng.choice([-1.0, 1.0], (count, self.model.n))
        if self.conserved == "parity":
            spins[:, 0] *= spins.prod(1) * (self.sector or 1)
        elif self.sector is not None:
            spins = np.where(2 * rng.random((count, n)).argsort(1) < n + self.sector, 1.0, -1.0)
        return torch.from_numpy(spins).float()

    @property
    def keeps_mirror(self) -> bool:
        """Whether the sector holds the mirror image of each of its states."""
        return self.model.n % 2 == 0 if self.conserved == "parity" else not self.sector

    @property
    def spin_flip(self) -> bool:
        """Whether `|psi|` stays the same when all spins flip."""
        return False

    @property
    def group(self) -> NDArray[np.intp]:
        """The permutations (element, 1 + site) of the sites that leave `|psi|` the same."""
        return np.arange(self.model.n + 1)[None]

    @property
    def default_samples(self) -> int:
        return 1024 // self.parts

    @property
    def evaluation_work(self) -> int:
        """Multiplications for the amplitude of one state after a move, roughly."""
        return self.size

    def work(self, samples: int) -> int:
        """Multiplications in one step of SR, roughly."""
        rows, evaluations = self.parts * samples, self.model.n + len(self.model.operators.moves) // 2
        solved = min(rows, self.size)
        return samples * evaluations * self.evaluation_work + solved * (
            rows * self.size // 2 + solved**2 // 6
        )

    def memory(self, samples: int) -> int:
        """Bytes in use during such a step, roughly."""
        rows = self.parts * samples
        return 4 * rows * (3 * self.size + min(rows, self.size) + 4 * len(self.model.operators.entries))

    def derivatives(self, parameters: Tensor, spins: Tensor, backend: Backend) -> Tensor:
        """`d log psi / d parameter`, shaped (parts * state, parameter): real parts, then imaginary ones.

        A network that is holomorphic in its parameters, whose second half are the imaginary parts of the
        first, may give the real parts alone. SR is then much faster.
        """

        def one(vector: Tensor, state: Tensor) -> Tensor:
            return side_by_side(self.log_psi(vector, state[None]), 0)

        rows: Tensor = torch.func.vmap(torch.func.jacrev(one), (None, 0))(parameters, spins)
        return rows.transpose(0, 1).flatten(0, 1)

    @property
    def last_layer(self) -> slice:
        """The parameters that are cheapest to adapt. In a network of one layer, these are all."""
        return slice(0, self.size)

    def last_layer_derivatives(self, parameters: Tensor, spins: Tensor, backend: Backend) -> Tensor:
        return self.derivatives(parameters, spins, backend)[:, self.last_layer]

    def ratios(self, parameters: Tensor, spins: Tensor, moves: Tensor, backend: Backend) -> Tensor:
        """`psi(s') / psi(s)`, shaped (move, state). It is 0 where a move does not apply."""
        current = self.log_psi(parameters, spins)
        ratios = current.new_zeros(len(moves), len(spins))
        for pairs in torch.split(applicable(spins, moves).nonzero(), _STATES_AT_ONCE):
            stop_point()
            move, state = pairs.unbind(1)
            proposed = self.log_psi(parameters, _moved(spins[state], moves[move]))
            ratios[move, state] = torch.exp(proposed - current[state])
        return ratios

    def walk(self, parameters: Tensor, spins: Tensor, offers: Offers, backend: Backend) -> None:
        """Advance each state as a Markov chain, in place."""
        current = self.log_psi(parameters, spins).real
        for number, move in enumerate(offers.moves[:, None]):
            (chains,) = applicable(spins, move)[0].nonzero(as_tuple=True)
            if not len(chains):
                continue
            proposals = _moved(spins[chains], move.expand(len(chains), -1))
            proposed = self.log_psi(parameters, proposals).real
            change = proposed - current[chains]
            if offers.rates is None:
                chance = torch.exp(2 * change)
            else:
                rates = offers.rates[number, 0] + spins[chains] @ offers.rates[number, 1:]
                chance = -torch.expm1(-2 * rates * torch.cosh(change)) * torch.sigmoid(2 * change)
            taken = offers.uniforms[number, chains] < chance
            spins[chains[taken]], current[chains[taken]] = proposals[taken], proposed[taken]

    def tensors(self, parameters: Tensor) -> Arrays:
        """The network as it is stored. In the user's basis, log psi gains `-i angles @ spins / 2`."""
        tensors = {name: weight.cpu().numpy() for name, weight in self.named(parameters).items()}
        tensors["form"] = np.array([self.hidden, self.parts, self.symmetric])
        tensors["angles"] = self.model.basis.angles
        guesses = {"phases": self.phases, "pattern": self.pattern}
        tensors |= {name: guess for name, guess in guesses.items() if guess is not None}
        return {f"{self.name}.{name}": tensor for name, tensor in tensors.items()}

    @classmethod
    def restored(cls, tensors: Arrays, model: Hamiltonian, sector: int | None) -> tuple[Self, Tensor]:
        """A stored network and its parameters, for a Hamiltonian of its size and basis."""
        own = {name.removeprefix(f"{cls.name}."): tensor for name, tensor in tensors.items()}
        if not np.allclose(own["angles"], model.basis.angles):
            raise InvalidInputError("quantum.state: that network is for another basis")
        hidden, parts, symmetric = own["form"].tolist()
        network = cls(model, hidden, sector, parts, bool(symmetric), own.get("phases"), own.get("pattern"))
        return network, torch.cat([torch.tensor(own[name]).flatten() for name in network.shapes])


def applicable(spins: Tensor, moves: Tensor) -> Tensor:
    """Whether each move applies to each state, shaped (move, state)."""
    first, second, relation = moves.unbind(1)
    return (relation[:, None] == 0) | (relation[:, None] == (spins[:, first - 1] * spins[:, second - 1]).T)


def _moved(spins: Tensor, moves: Tensor) -> Tensor:
    """Each state after its own move."""
    sites = torch.arange(1, spins.shape[1] + 1, device=spins.device)
    return torch.where((sites == moves[:, :1]) | (sites == moves[:, 1:2]), -spins, spins)

"""What a Hamiltonian's low product states tell of it: its scales of energy, and its valleys."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.problems.pauli.symmetry import Permutations
from metavmc.engine.quantum.guesses import is_glassy
from metavmc.engine.quantum.product_states import ProductStates
from metavmc.engine.quantum.scale import active_costs, energy_scale

_RARE = 0.08
"""A state whose amplitude is this much smaller than its neighbour's is seldom among a step's samples."""
_LOW = 0.01
"""A product state is worth a network if it lies within this share of the sum of the flip costs."""


@dataclass(frozen=True, eq=False)
class Landscape:
    model: Hamiltonian
    product_states: ProductStates
    symmetric: bool
    """Whether the networks have the Hamiltonian's symmetries."""

    def scale(self, energy: float) -> float:
        return energy_scale(energy, self.product_states.flip_costs)

    @cached_property
    def flip_energy(self) -> float:
        """Half the flip cost of the spins that are not frozen, if that is far below 1, and otherwise 1.

        Only the diagonal's stiffness is damped in a step, so the other terms keep their say.
        """
        costs, operators = active_costs(self.product_states.flip_costs), self.model.operators
        off_diagonal = np.square(np.abs(operators.amplitudes[~operators.diagonal])).sum() / self.model.n
        unit = max(np.square(costs / 2).sum() / max(len(costs), 1), off_diagonal) ** 0.5
        return float(unit) if 0 < unit < 0.5 else 1.0

    @cached_property
    def has_rare_states(self) -> bool:
        """By first-order perturbation theory, a move leads to an amplitude of its element over its cost.

        Where fields polarise the spins, each move of two spins leads on to still rarer states.
        """
        if self.flip_energy < 1 or (self.model.conserved and not self.model.is_flip_symmetric):
            return True
        moves, costs = self.model.operators.pulls, np.append(0, self.product_states.flip_costs)
        rare = np.abs(moves.amplitudes) < _RARE * costs[moves.entries[:, :2]].sum(1)
        return bool(rare.any())

    @property
    def _symmetries(self) -> tuple[Permutations, bool]:
        """The networks' translations, and whether they have spin flip too."""
        symmetric = self.symmetric
        return self.model.translations[: None if symmetric else 1], symmetric and self.model.is_flip_symmetric

    @cached_property
    def valleys(self) -> list[int]:
        """The product states in which a network could get stuck, unless its symmetry relates them."""
        if not self.model.operators.is_sign_free or not is_glassy(self.model):
            return []
        return self.product_states.far_apart(*self._symmetries)

    @cached_property
    def tunnelling(self) -> float:
        """The largest amplitude that another valley may have in the ground state, unseen by the chains."""
        amplitudes = (self.product_states.tunnelling(k, *self._symmetries) for k in self.valleys[1:])
        return max(amplitudes, default=0.0)

    @cached_property
    def low_valleys(self) -> int:
        """How many are worth a network."""
        energies, costs = self.product_states.energies, self.product_states.flip_costs
        return int(np.count_nonzero(energies[self.valleys] <= energies[0] + _LOW * active_costs(costs).sum()))

    def valleys_after(self, count: int) -> tuple[tuple[float, float], ...]:
        """Each one's energy, and the share by which its flip costs differ from the lowest state's."""
        states, later = self.product_states, self.valleys[count:]
        costs = np.sort(states.all_flip_costs[[0, *later]])
        changes = np.abs(costs[1:] - costs[0]).sum(1) / max(active_costs(costs[0]).sum(), 1e-300)
        return tuple(zip(states.energies[later].tolist(), changes.tolist(), strict=True))

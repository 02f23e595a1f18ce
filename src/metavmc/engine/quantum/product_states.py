"""Unentangled states of low energy. Each is an upper bound on the ground energy, and a place to start."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse
from numpy.random import Generator

from metavmc.engine.classical.search import Search
from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.host.mean_field import relax
from metavmc.engine.problems.graph import Graph
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.problems.pauli.symmetry import Permutations

_CLASSICAL_STATES = 32
_TILT = 0.4
_FAR = 0.5
"""Two states are far apart if some spin's mean differs by this much."""
_HIGH_BARRIER = 5
"""Times the gap."""


def bloch_form(model: Hamiltonian) -> tuple["scipy.sparse.csr_array[np.float64]", Reals]:
    """`A` and `b` of a product state's energy `v' A v / 2 + b' v`, with the Bloch vectors in one row."""
    n, terms = model.n, model.terms
    paired = terms.rows != terms.cols
    upper = scipy.sparse.csr_array((terms.values * paired, (terms.rows, terms.cols)), (3 * n, 3 * n))
    turn = scipy.sparse.bsr_array((model.basis.frames, np.arange(n), np.arange(n + 1))).tocsr()
    fields = turn.T @ np.bincount(terms.rows, terms.values * ~paired, 3 * n)
    return (turn.T @ (upper + upper.T) @ turn).tocsr(), fields


@dataclass(frozen=True)
class ProductStates:
    """Local minima, lowest first."""

    patterns: Reals
    """The mean of each working spin, shaped (state, site)."""
    energies: Reals
    all_flip_costs: Reals
    """The energy that it takes to turn each spin around, shaped (state, site)."""

    @property
    def flip_costs(self) -> Reals:
        """Those of the lowest state."""
        return np.asarray(self.all_flip_costs[0])

    @classmethod
    def of(cls, model: Hamiltonian, streams: Callable[..., Generator]) -> "ProductStates":
        """Anneal the diagonal terms as a classical problem, and let its best states tilt."""
        search = Search(Graph.of_model(model), streams, _CLASSICAL_STATES)
        classical = np.array(search.solve(), float)[:, 1:]
        # Without signs, every spin leans towards +x. The best state also goes in as it is.
        vectors = np.zeros((len(classical) + 1, model.n, 3))
        vectors[:, :, 2], vectors[1:, :, 0] = np.vstack([classical[:1], classical]), _TILT
        if not model.operators.is_sign_free:
            vectors[1:, :, :2] = _TILT * streams().standard_normal((len(classical), model.n, 2))
        flat = (vectors / np.linalg.norm(vectors, axis=2, keepdims=True)).reshape(len(vectors), -1)
        couplings, bare = bloch_form(model)
        fields = np.ascontiguousarray((couplings @ flat.T).T + bare)
        matrix = couplings.indptr.astype(np.int32), couplings.indices.astype(np.int32), couplings.data
        relax(*matrix, flat, fields)
        energies = ((fields + bare) * flat).sum(1) / 2
        order = np.argsort(energies, kind="stable")
        costs = 2 * np.linalg.norm(fields[order].reshape(len(order), -1, 3), axis=2)
        return cls(flat[order, 2::3], energies[order], costs)

    def _images(self, state: int, group: Permutations, mirrored: bool) -> Reals:
        images = self.patterns[state][group[:, 1:] - 1]
        return np.vstack([images, -images]) if mirrored else np.asarray(images)

    def far_apart(self, group: Permutations, mirrored: bool) -> list[int]:
        """The states that are far from each lower one's images under `group`, and perhaps spin flip."""
        kept, left = list[int](), np.arange(len(self.patterns))
        while len(left):
            kept.append(int(left[0]))
            images = self._images(kept[-1], group, mirrored)
            left = left[[np.abs(images - self.patterns[k]).max(1).min() > _FAR for k in left]]
        return kept

    def tunnelling(self, state: int, group: Permutations, mirrored: bool) -> float:
        """Roughly, a far state's amplitude in the ground state, if a high barrier hides it from the chains.

        That amplitude is the element between it and the lowest state, over their gap. The element is about
        their overlap times the barrier. Mixing such a state in hardly changes the energy or its variance.
        """
        images, lowest = self._images(state, group, mirrored), self.patterns[0]
        overlaps = np.cos((np.arccos(images.clip(-1, 1)) - np.arccos(lowest.clip(-1, 1))) / 2).prod(1)
        barrier = self.flip_costs[np.abs(images[overlaps.argmax()] - lowest) > _FAR].min()
        gap = self.energies[state] - self.energies[0]
        if _HIGH_BARRIER * gap > barrier:
            return 0.0
        return float(min(1.0, overlaps.max() * barrier / max(gap, 1e-300)))

"""Classical guesses at a ground state, for Hamiltonians on which one network may settle in the wrong one."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from metavmc.engine.problems.pauli.basis import tree_angles
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.problems.pauli.operators import Operators
from metavmc.engine.quantum.product_states import bloch_form

_REPLICAS, _STEPS = 64, 300
_WEAK_FLIPS = 0.2
"""Below this share of the squared terms off the diagonal, domain walls freeze."""
_STRONG_BONDS = 0.3
"""A guess is judged by the elements to the power of 1 plus this."""
_HANDICAPS = 0.0, 1e-6, 0.05
"""Of the tree's guess, the collinear one and the planar one, as shares of the sum of the elements."""


def _tree_spins(model: Hamiltonian) -> NDArray[np.float64]:
    """Spins that satisfy the strongest diagonal terms, and all of them if any spins do."""
    entries = np.zeros((len(model.couplings), 6), np.int32)
    entries[:, 0], entries[:, 1], entries[:, 2] = model.cols, model.rows, -1
    return np.sign(np.cos(tree_angles(model.n, Operators(entries, model.couplings.astype(np.complex128)))))


def is_glassy(model: Hamiltonian) -> bool:
    """Whether the diagonal is frustrated, or so strong that the chains hardly move."""
    if np.sum(model.couplings**2) > (1 - _WEAK_FLIPS) * np.sum(model.terms.values**2):
        return True
    if np.all(model.couplings < 0):
        return False
    spins = np.append(1, _tree_spins(model))
    return bool(np.any(model.couplings * spins[model.rows] * spins[model.cols] > 0))


def annealed_vectors(model: Hamiltonian, rng: Generator, planar: bool = False) -> NDArray[np.float64]:
    """Bloch vectors (state, site, working axis) of low energy, best first. `planar` ones have no z part."""
    n, axes, (couplings, fields) = model.n, np.array([1, 1, not planar])[:, None], bloch_form(model)
    dense = couplings.toarray() if couplings.nnz > n * n and n <= 256 else couplings
    vectors = rng.standard_normal((n, 3, _REPLICAS)) * axes
    ordered = np.column_stack([np.full((n, 2), 1e-3), _tree_spins(model) * (not planar)])
    # Slowly lowering the price of a vector's length lets the softest collective mode order first.
    for step, price in enumerate(np.linspace(2.0, -1.0, _STEPS)):
        if step == 2 * _STEPS // 3:
            vectors[:, :, 0] = ordered
        slopes = (dense @ vectors.reshape(3 * n, -1) + fields[:, None]).reshape(vectors.shape) * axes
        vectors -= 0.3 * (slopes + price * vectors)
        lengths = np.sqrt(np.square(vectors).sum(1, keepdims=True))
        vectors /= np.maximum(lengths, 1.0 if step < _STEPS - 20 else 1e-300)
    flat = vectors.reshape(3 * n, -1)
    energies = ((couplings @ flat / 2 + fields[:, None]) * flat).sum(0)
    return np.asarray(vectors.transpose(2, 0, 1)[np.argsort(energies, kind="stable")])


def phases_of(vectors: NDArray[np.float64]) -> NDArray[np.float64]:
    """The imaginary visible biases of a product state."""
    return np.asarray(-np.arctan2(vectors[:, 1], vectors[:, 0]) / 2)


def tree_phases(model: Hamiltonian, rng: Generator | None = None) -> NDArray[np.float64]:
    """Imaginary visible biases that suit the strongest elements, or a random choice that leans to them."""
    pulls = model.operators.pulls
    if rng:
        pulls = Operators(pulls.entries, pulls.amplitudes * rng.lognormal(0, 1, len(pulls.amplitudes)))
    return -tree_angles(model.n, pulls) / 2


def best_phases(model: Hamiltonian) -> NDArray[np.float64]:
    """The one guess that best suits the elements: by the strongest ones, or a classical order in the plane.

    Quantum fluctuations favour strong bonds and collinear order, and so does this choice. On the square
    lattice, Marshall's signs thus last until J2 = 0.59, and stripes follow.
    """
    pulls, vectors = model.operators.pulls, annealed_vectors(model, np.random.default_rng(0), planar=True)[0]
    axis = np.linalg.eigh(vectors.T @ vectors).eigenvectors[:, -1]
    collinear = np.where(vectors @ axis < 0, -1, 1)[:, None] * axis
    guesses = tree_phases(model), phases_of(collinear), phases_of(vectors)
    first, second, relations = pulls.entries[:, :3].T
    elements = pulls.amplitudes * np.abs(pulls.amplitudes) ** _STRONG_BONDS
    energies = [
        (elements * np.exp(-2j * (phases[first] + relations * phases[second]))).real.sum()
        for phases in np.pad(guesses, ((0, 0), (1, 0)))
    ]
    return guesses[np.argmin(energies + np.abs(elements).sum() * np.array(_HANDICAPS))]

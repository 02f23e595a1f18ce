"""A small system's network as a whole vector: sums without sampling, and tuning by them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.pauli.reference import joined
from metavmc.engine.networks.pauli_rbm import Rbm
from metavmc.engine.networks.wavefunction import Wavefunction
from metavmc.engine.problems.pauli.exact import Vector
from metavmc.engine.problems.pauli.operators import Frames
from metavmc.engine.quantum.chains import QuantumChains
from metavmc.engine.quantum.observables import Observables, size_of
from metavmc.engine.quantum.task import QuantumTask
from metavmc.engine.runtime.budget import stop_point
from metavmc.spec.pauli import AXES, PauliString

_PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_CHUNK = 4096
_REFINING_WORK = 4e10
"""Multiplications: a few seconds of one core."""
_FEWEST_STEPS, _MOST_STEPS = 20, 200
_LARGEST_WEIGHT = 8.0


def spins_of(numbers: NDArray[Any], n: int) -> NDArray[np.int8]:
    """Shaped (state, site), for states that are numbered as in `matrix_of`."""
    return np.asarray(1 - 2 * (numbers[:, None] >> np.arange(n) & 1), np.int8)


def _sector_states(network: Wavefunction) -> NDArray[np.intp]:
    downs = np.bitwise_count(np.arange(2**network.model.n)).astype(int)
    values = 1 - 2 * (downs % 2) if network.conserved == "parity" else network.model.n - 2 * downs
    return np.flatnonzero((values == network.sector) | (network.sector is None))


def _in_users_basis(frames: Frames, numbers: NDArray[np.intp], amplitudes: Vector) -> Vector:
    """From the amplitudes (state, ...) of some states of the working basis."""
    vector = np.zeros((2 ** len(frames), *amplitudes.shape[1:]), amplitudes.dtype)
    vector[numbers], shape = amplitudes, vector.shape
    for site, frame in enumerate(frames):
        if np.any(frame != np.eye(3)):
            x, _, z = np.tensordot(frame.T, _PAULIS, 1)
            up = np.linalg.eigh(z).eigenvectors[:, 1]
            rotation = np.real_if_close(np.column_stack([up, x @ up]))
            vector = rotation @ vector.reshape(2 ** (len(frames) - site - 1), 2, -1)
    return vector.reshape(shape)


def _normalised(logarithms: Vector) -> Vector:
    amplitudes = np.exp(logarithms - logarithms.real.max())
    return np.asarray(amplitudes / np.linalg.norm(amplitudes))


@torch.no_grad()
def state_vector(chains: QuantumChains, parameters: Tensor, position: int) -> Vector:
    """Normalised, and in the user's basis."""
    task, log_psi = chains.tasks[position], chains.log_psi(parameters, position)
    numbers, n, pieces = _sector_states(task.network), task.model.n, []
    for first in range(0, len(numbers), _CHUNK):
        chunk = spins_of(numbers[first : first + _CHUNK], n).T
        spins = np.pad(chunk, ((1, chains.spins.shape[1] - n - 1), (0, 0)), constant_values=1)
        pieces.append(log_psi(torch.from_numpy(spins).to(chains.spins)).cpu().numpy())
    logarithms = np.concatenate(pieces, dtype=complex if task.network.parts == 2 else float)
    return _in_users_basis(task.model.basis.frames, numbers, _normalised(logarithms))


def expectations(task: QuantumTask, vector: Vector, observables: Observables) -> Reals:
    """A unit vector's means, in the order and the units of `observables`."""
    n, terms = task.model.n, task.model.terms.to_list()
    tensor = vector.reshape((2,) * n).T  # Site k is axis k.

    def mean(strings: list[PauliString]) -> float:
        total = 0.0
        for letters, sites, value in strings:
            flipped = [site for letter, site in zip(letters, sites, strict=True) if letter != "Z"]
            products = tensor.conj() * np.flip(tensor, tuple(flipped))
            for letter, site in sorted(zip(letters, sites, strict=True), key=lambda pair: -pair[1]):
                up, down = np.moveaxis(products, site, 0)
                products = up + down if letter == "X" else up - down
            total += value * float((products.sum() * (-1j) ** letters.count("Y")).real) * bool(letters)
        return total

    pairs = sorted({(i // 3, k // 3) for i, k, _ in terms if i != k})
    sites = np.array([mean([(axis, [site], 1.0)]) for site in range(n) for axis in AXES])
    correlations = [mean([(2 * axis, [*pair], 1 / len(pairs)) for pair in pairs]) for axis in AXES]
    named = [mean(strings) / size_of(strings) for strings in observables.values()]
    return np.array([*correlations, *sites.reshape(n, 3).mean(0), *named, *sites])


def refine(network: Rbm, parameters: Tensor, shifted: Any, suffices: Callable[[Vector], bool]) -> bool:
    """Lower an RBM's energy in place, by damped Gauss-Newton steps on exact sums, if that is cheap.

    `shifted` is the Hamiltonian less its lowest eigenvalue. Unlike SR, these steps are not slowed by a small
    gap or a huge term.
    """
    n, orbits, frames = network.model.n, network.orbits.ravel(), network.model.basis.frames
    work = 2**n * (2 * network.size * (network.size + 100 * n) + 100 * len(orbits)) + network.size**3
    if (steps := min(_MOST_STEPS, int(_REFINING_WORK / work))) < _FEWEST_STEPS:
        return False
    numbers, free = _sector_states(network), np.flatnonzero(orbits >= 0)
    spins = np.pad(spins_of(numbers, n), ((0, 0), (1, 0)), constant_values=1).astype(float)
    shape = len(orbits), network.size // network.parts
    sharing = scipy.sparse.csr_array((np.ones(len(free)), (free, orbits[free])), shape)
    own = torch.unflatten(parameters, 1, (network.parts, -1))[: n + 1, :, : network.hidden + 1]
    matrix = joined(own.flatten(1).double(), network.parts, 1).cpu().numpy()

    def evaluate(matrix: Vector) -> tuple[float, Vector, Vector]:
        inputs = spins @ matrix
        amplitudes = _normalised(inputs[:, 0] + np.log(np.cosh(inputs[:, 1:])).sum(1))
        vector = _in_users_basis(frames, numbers, amplitudes)
        return float(np.vdot(vector, shifted @ vector).real), amplitudes, vector

    (energy, amplitudes, vector), damping = evaluate(matrix), 1e-3
    for step in range(steps):
        stop_point()
        if step % 5 == 4 and suffices(vector):
            break
        features = np.tanh(spins @ matrix)
        features[:, 0] = 1
        slopes = (spins[:, :, None] * features[:, None]).reshape(len(spins), -1) @ sharing
        slopes = (slopes - np.abs(amplitudes) ** 2 @ slopes) * amplitudes[:, None]
        slopes = _in_users_basis(frames, numbers, slopes)
        images = (shifted @ slopes).conj().T
        curvature, gradient = images @ slopes, images @ vector
        if network.parts == 1:
            curvature, gradient = curvature.real, gradient.real
        for _ in range(12):
            change = np.linalg.solve(curvature + damping * np.eye(len(gradient)), gradient)
            moved = matrix - (sharing @ change).reshape(matrix.shape)
            if np.abs(moved[1:, 1:].real).max() < _LARGEST_WEIGHT and (tried := evaluate(moved))[0] < energy:
                matrix, (energy, amplitudes, vector), damping = moved, tried, max(damping / 5, 1e-12)
                break
            damping *= 4
        else:
            break
    own.copy_(torch.from_numpy(np.stack([matrix.real, matrix.imag][: network.parts], 1)))
    return True

"""Exact ground energies by sparse diagonalisation, in the user's own basis and over all sectors."""

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.linalg import eigh_tridiagonal
from scipy.sparse.linalg import eigsh

from metavmc.engine.classical.sdp_budget import one_blas_thread
from metavmc.engine.memory import require_memory
from metavmc.spec.pauli import PauliString
from metavmc.spec.problems import Pauli

Vector = NDArray[Any]
"""Real or complex."""

_DENSE_SIZE = 128
_LANCZOS_STEPS = 400


def matrix_of(n: int, strings: list[PauliString]) -> "scipy.sparse.csr_array[Any]":
    """Bit k of a state's number is set where Z of site k is -1."""
    states, groups = np.arange(2**n, dtype=np.int32), {0: list[tuple[int, complex]]()}
    for letters, sites, value in strings:
        flips, signs = (
            sum(1 << site for letter, site in zip(letters, sites, strict=True) if letter in kinds)
            for kinds in ("XY", "YZ")
        )
        groups.setdefault(flips, []).append((signs, value * (-1j) ** letters.count("Y")))
    is_real = not any(value.imag for group in groups.values() for _, value in group)
    require_memory(48 * 2**n * (len(groups) + 8), "set exact to false")
    elements = np.zeros((len(groups), 2**n), float if is_real else complex)
    for row, group in zip(elements, groups.values(), strict=True):
        for signs, factor in group:
            row += np.where(np.bitwise_count(states & signs) % 2, -1, 1) * (
                factor.real if is_real else factor
            )
    columns = states[:, None] ^ np.array(list(groups), np.int32)
    starts = np.arange(0, columns.size + 1, len(groups))
    matrix = scipy.sparse.csr_array((elements.T.ravel(), columns.ravel(), starts), shape=(2**n, 2**n))
    matrix.eliminate_zeros()
    return matrix


def ground_energy(problem: Pauli, magnetization: int | None = None) -> float:
    """Of all states, or of those with this sum of Z."""
    scale = float(np.abs(problem.terms.values).max(initial=0.0)) or 1.0
    matrix: Any = matrix_of(problem.n, problem.terms.to_strings()) / scale
    if magnetization is not None:
        inside = np.flatnonzero(np.bitwise_count(np.arange(2**problem.n)) == (problem.n - magnetization) // 2)
        matrix = matrix[inside][:, inside]
    size, diagonal = matrix.shape[0], matrix.diagonal().real
    with one_blas_thread:  # Rounding must not depend on the number of threads.
        if matrix.nnz == np.count_nonzero(diagonal):
            lowest = diagonal.min()
        elif size <= _DENSE_SIZE:
            lowest = np.linalg.eigvalsh(matrix.toarray())[0]
        else:
            # Lanczos cannot find an eigenvalue of 0, which a sector's lowest may be.
            shift = abs(diagonal.min()) + 1
            start = np.random.default_rng(0).standard_normal((size,))
            shifted = matrix - shift * scipy.sparse.eye_array(size, format="csr")
            lowest = eigsh(shifted, 1, which="SA", v0=start, tol=1e-10, return_eigenvectors=False)[0] + shift
    return problem.offset + scale * float(lowest)


def ground_weight(excess: Any, vector: Vector, width: float) -> float:
    """A unit vector's weight on the eigenvalues of `excess`, which is semidefinite, that are below `width`.

    Lanczos from the vector itself gives its weight on each level, however degenerate.
    """
    diagonal, beside, last = list[float](), [0.0], np.zeros_like(vector)
    for step in range(1, _LANCZOS_STEPS + 1):
        image = excess @ vector - beside[-1] * last
        diagonal.append(np.vdot(vector, image).real)
        image = image - diagonal[-1] * vector
        beside.append(float(np.linalg.norm(image)))
        if (exhausted := beside[-1] < width / 100) or step % 10 == 0:
            levels, shapes = eigh_tridiagonal(np.array(diagonal), np.array(beside[1:-1]))
            if exhausted or levels[0] < width:
                return float(np.square(shapes[0, levels < width]).sum())
        last, vector = vector, image / beside[-1]
    return 0.0

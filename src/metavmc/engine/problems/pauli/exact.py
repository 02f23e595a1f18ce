"""Exact ground energies by sparse diagonalisation, in the user's own basis and over all sectors."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.linalg import eigh_tridiagonal
from scipy.sparse.linalg import LinearOperator, eigsh

from metavmc.engine.kernels.blas import one_blas_thread
from metavmc.engine.runtime.budget import stop_point
from metavmc.engine.runtime.memory import require_memory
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
            stop_point()
            row += np.where(np.bitwise_count(states & signs) % 2, -1, 1) * (
                factor.real if is_real else factor
            )
    columns = states[:, None] ^ np.array(list(groups), np.int32)
    starts = np.arange(0, columns.size + 1, len(groups))
    matrix = scipy.sparse.csr_array((elements.T.ravel(), columns.ravel(), starts), shape=(2**n, 2**n))
    matrix.eliminate_zeros()
    return matrix


def _product(matrix: Any, vector: Vector) -> Vector:
    stop_point()
    return np.asarray(matrix @ vector)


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
            operator = LinearOperator(shifted.shape, matvec=partial(_product, shifted), dtype=shifted.dtype)
            lowest = eigsh(operator, 1, which="SA", v0=start, tol=1e-10, return_eigenvectors=False)[0] + shift
    return problem.offset + scale * float(lowest)


def _lanczos(matrix: Any, vector: Vector) -> Iterator[tuple[Vector, float, float]]:
    """Each Lanczos vector, with its entries of the tridiagonal matrix: on the diagonal and after it."""
    beside, last = 0.0, np.zeros_like(vector)
    for _ in range(_LANCZOS_STEPS):
        image = _product(matrix, vector) - beside * last
        diagonal = float(np.vdot(vector, image).real)
        image = image - diagonal * vector
        yield vector, diagonal, (beside := float(np.linalg.norm(image)))
        last, vector = vector, image / beside


def ground_part(excess: Any, vector: Vector, width: float) -> Vector:
    """A unit vector's part on the eigenvalues of `excess`, which is semidefinite, that are below `width`.

    Lanczos from the vector itself gives its part on each level, however degenerate. A second pass sums
    that part, so that no Lanczos vector has to be kept.
    """
    diagonals, besides = list[float](), list[float]()
    for step, (_, diagonal, beside) in enumerate(_lanczos(excess, vector), 1):
        diagonals.append(diagonal)
        if (exhausted := beside < width / 100) or step % 10 == 0:
            levels, shapes = eigh_tridiagonal(np.array(diagonals), np.array(besides))
            if exhausted or levels[0] < width:
                shares = shapes[:, levels < width] @ shapes[0, levels < width]
                parts = zip(shares, _lanczos(excess, vector), strict=False)
                return np.asarray(sum(share * lanczos[0] for share, lanczos in parts))
        besides.append(beside)
    return np.zeros_like(vector)

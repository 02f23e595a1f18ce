"""`fit` for CPUs, from BLAS. See `reference`.

The Gram matrix is cut into blocks of a fixed size, and one thread multiplies each. So no sum depends on the
number of threads.
"""

from typing import Any

import numpy as np
import scipy.linalg
import torch
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.blas import one_blas_thread
from metavmc.engine.kernels.sr.reference import PRECISION
from metavmc.engine.kernels.threads import in_parallel

Matrix = NDArray[Any]
"""float32 or complex64."""

_BLOCK = 256
"""Smaller products fall short of the peak rate."""


def _lower_gram(rows: Matrix) -> Matrix:
    """`rows @ rows.T`, below and on the diagonal."""
    gram = np.zeros((len(rows), len(rows)), np.float32)
    size = _BLOCK * (1 + (len(rows) >= 6 * _BLOCK))
    blocks = [slice(first, first + size) for first in range(0, len(rows), size)]

    def multiply(pair: tuple[slice, slice]) -> None:
        np.matmul(rows[pair[0]], rows[pair[1]].T, out=gram[pair])  # NumPy sees when that is symmetric.

    below = [(own, other) for number, own in enumerate(blocks) for other in blocks[:number]]
    list(in_parallel(multiply, below + [(own, own) for own in blocks]))
    return gram


def _lower_hermitian_gram(real: Matrix, imaginary: Matrix) -> Matrix:
    """The same for complex rows, in three quarters of the usual multiplications."""
    mixed = np.empty((len(real), len(real)), np.float32)

    def multiply(first: int) -> None:
        np.matmul(imaginary[first : first + _BLOCK], real.T, out=mixed[first : first + _BLOCK])

    list(in_parallel(multiply, range(0, len(real), _BLOCK)))
    gram, transposed = np.empty(mixed.shape, np.complex64), np.ascontiguousarray(mixed.T)
    gram.real, gram.imag = _lower_gram(real + imaginary) - mixed - transposed, mixed - transposed
    return gram


def _solved(gram: Matrix, targets: Matrix, shift: float) -> Matrix:
    gram[np.diag_indices_from(gram)] += max(shift, PRECISION * gram.trace().real)
    try:
        # LAPACK works in place on the transpose, which is the conjugate.
        factor = scipy.linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        return np.full_like(targets, np.nan)
    return np.asarray(scipy.linalg.cho_solve(factor, targets.conj(), check_finite=False).conj())


def _centre(rows: Matrix, shares: Matrix) -> None:
    mean, roots = shares @ rows, np.sqrt(shares)[:, None]

    def centre(first: int) -> None:
        for row in range(first, min(first + _BLOCK, len(rows)), 8):  # These few stay in the cache.
            rows[row : row + 8] -= mean
            rows[row : row + 8] *= roots[row : row + 8]

    list(in_parallel(centre, range(0, len(rows), _BLOCK)))


def _real_fit(rows: Matrix, wanted: Matrix, shift: float) -> Matrix:
    if len(rows) <= rows.shape[1]:
        return np.asarray(_solved(_lower_gram(rows), wanted, shift) @ rows)
    return _solved(_lower_gram(rows.T), wanted @ rows, shift)


def _holomorphic_fit(rows: Matrix, wanted: Matrix, shift: float) -> Matrix:
    """The halves of `rows` are those of `conj(O)`, so this finds the conjugate of the direction."""
    (real, imaginary), (size, phase) = np.split(rows, 2, 1), np.split(wanted, 2)

    def adjoint(values: Matrix) -> Matrix:
        (a, b), (c, d) = np.split(values.real.copy() @ rows, 2), np.split(values.imag.copy() @ rows, 2)
        return np.asarray(a + d + 1j * (c - b))

    if len(real) <= real.shape[1]:
        found = adjoint(_solved(_lower_hermitian_gram(real, imaginary), size - 1j * phase, shift))
    else:
        found = _solved(_lower_hermitian_gram(real.T, -imaginary.T), adjoint(size - 1j * phase), shift)
    return np.concatenate([found.real, -found.imag])


def fit(rows: Tensor, shares: Tensor, changes: Tensor, shift: float) -> Tensor:
    matrix, weights = rows.numpy(), shares.numpy()
    is_holomorphic = len(rows) < shares.numel()
    with one_blas_thread, np.errstate(all="ignore"):
        for own, group in zip(matrix.reshape(-1, weights.shape[1], rows.shape[1]), weights, strict=False):
            _centre(own, group)
        wanted = np.sqrt(weights).ravel() * changes.numpy()
        return torch.from_numpy((_holomorphic_fit if is_holomorphic else _real_fit)(matrix, wanted, shift))


def along(rows: Tensor, direction: Tensor) -> Tensor:
    with one_blas_thread, np.errstate(all="ignore"):
        return torch.from_numpy(rows.numpy() @ direction.numpy())

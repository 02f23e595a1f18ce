"""The low-rank method: unit vectors of 32 dimensions, improved one at a time with over-relaxation."""

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.classical.sdp_pieces import Deadline, Matrix, passes_per_piece, row_pieces
from metavmc.engine.kernels.host.sdp import RANK, relax_rows
from metavmc.engine.kernels.simd import aligned


class UnitVectors:
    def __init__(self, matrix: Matrix, deadline: Deadline) -> None:
        self.matrix, self.deadline, self.pieces = matrix, deadline, row_pieces(matrix)
        self.sweeps = 0
        self.pulls = np.empty(matrix.shape[0])
        self.vectors = aligned((matrix.shape[0], RANK), np.float32)
        self.couplings = np.empty(matrix.nnz, np.float32)
        random = np.random.default_rng(1)
        for first, last in self.pieces:
            deadline.check()
            rows = random.random(out=self.vectors[first:last], dtype=np.float32)
            rows -= 0.5
            rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
            span = slice(matrix.indptr[first], matrix.indptr[last])
            # Subnormal numbers are slow, and couplings this weak do not move the bound.
            self.couplings[span] = np.where(np.abs(matrix.data[span]) > 1e-12, matrix.data[span], 0.0)

    def relax(self, sweeps: int, reserve: float) -> None:
        """Sweep until done, or until only `reserve` seconds are left."""
        end, batch = self.sweeps + sweeps, passes_per_piece(self.matrix)
        while self.sweeps < end and self.deadline.seconds_left >= reserve:
            counts = np.arange(self.sweeps, min(end, self.sweeps + batch))
            # The rate creeps up to 2 as the slow modes take over, like the momentum of Nesterov's method.
            self._sweep((2 - 1 / (1 + np.minimum(counts, 1000) / 6)).astype(np.float32))
            self.sweeps += len(counts)

    def settle(self) -> None:
        """Damp the oscillation that over-relaxation leaves. That slows later sweeps, so do it last."""
        for rate in np.linspace(1, 1.9, min(12, self.sweeps // 6), dtype=np.float32)[::-1]:
            self._sweep(np.array([rate]))

    def measure(self) -> tuple[NDArray[np.float64], float]:
        """The proposed d, and the strain, which is zero at the optimum."""
        return self.pulls, self._sweep(np.zeros(1, np.float32))

    def _sweep(self, rates: NDArray[np.float32]) -> float:
        strain, matrix = 0.0, self.matrix
        for first, last in self.pieces:
            self.deadline.check()
            strain += relax_rows(
                matrix.indptr, matrix.indices, self.couplings, self.vectors, self.pulls, rates, first, last
            )
        return strain

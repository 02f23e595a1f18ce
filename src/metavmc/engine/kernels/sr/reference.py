"""The reference kernels of stochastic reconfiguration, in plain torch. `rbm.reference` gives the shapes."""

import torch
from torch import Tensor

PRECISION = 1e-6
"""The least shift, as a share of a matrix's trace. Below it, single precision gives noise."""


def solve(left: Tensor, right: Tensor, scales: Tensor, targets: Tensor, shift: float) -> Tensor:
    """x (task, C) with `(G + shift) x = targets[:, 0] - sum_k b_k targets[:, k]`, orthogonal to those k > 0.

    `G = (left' left) * (right' right) * scales scales'`, elementwise. For an RBM's spins and features, that
    is `O O'`. The further targets are intercepts, which centre O without a pass over G.
    """
    rows, columns, sides = left.double(), right.double() * scales[:, None], targets.double().mT
    gram = (rows.mT @ rows).mul_(columns.mT @ columns)
    diagonal = gram.diagonal(dim1=1, dim2=2)
    diagonal += (PRECISION * diagonal.sum(1, keepdim=True)).clamp(min=shift)
    # On a GPU, torch gives batches of `cholesky_solve` and `solve` to MAGMA, which no graph can capture.
    factor, failed = torch.linalg.cholesky_ex(gram)
    halves = torch.linalg.solve_triangular(factor, sides, upper=False)
    while halves.shape[2] > 1:
        halves, last = halves[:, :, :-1], halves[:, :, -1:]
        halves = halves - last * ((last * halves).sum(1, keepdim=True) / last.square().sum(1, keepdim=True))
    solution = torch.linalg.solve_triangular(factor.mT, halves, upper=True)[:, :, 0]
    return torch.where(failed[:, None] > 0, torch.nan, solution).to(targets.dtype)


def derivatives(members: Tensor, spins: Tensor, features: Tensor) -> Tensor:
    """O (task, parameter, C) for parameters that are shared.

    `members` (task, parameter, most) lists each one's entries `site * M + unit`, padded with -1.
    """
    tasks, width = torch.arange(len(spins), device=spins.device)[:, None], features.shape[1]
    sums = spins.new_zeros(*members.shape[:2], spins.shape[2])
    for entries in members.unbind(2):
        sums += spins[tasks, entries // width] * features[tasks, entries % width] * (entries >= 0)[:, :, None]
    return sums

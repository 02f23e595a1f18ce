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


def fit(rows: Tensor, shares: Tensor, changes: Tensor, shift: float) -> Tensor:
    """The x (parameter,) with the least `sum shares (dO x - changes)^2 + shift |x|^2`. It may change `rows`.

    `rows` (group * sample, parameter) is O, and `shares` is shaped (group, sample). Each group, such as the
    real or the imaginary parts of one problem's samples, is centred by itself, and its shares sum to 1.

    If log psi is holomorphic, and the parameters are the real parts and then the imaginary ones, `rows` may
    stop after the first of two groups. The second follows from it, and a CPU saves most of the work.
    """
    if len(rows) < shares.numel():
        real, imaginary = rows.chunk(2, 1)
        rows = torch.cat([rows, torch.cat([-imaginary, real], 1)])
    groups, weights = rows.double().reshape(*shares.shape, -1), shares.double()[:, :, None]
    scaled = ((groups - weights.mT @ groups) * weights.sqrt()).flatten(0, 1)
    wanted, is_wide = weights.sqrt().flatten() * changes, len(rows) <= rows.shape[1]
    gram = scaled @ scaled.T if is_wide else scaled.T @ scaled
    gram.diagonal().add_((PRECISION * gram.trace()).clamp(min=shift))
    factor, failed = torch.linalg.cholesky_ex(gram)
    solution = torch.cholesky_solve((wanted if is_wide else wanted @ scaled)[:, None], factor)[:, 0]
    return torch.where(failed > 0, torch.nan, solution @ scaled if is_wide else solution).to(rows.dtype)


def along(rows: Tensor, direction: Tensor) -> Tensor:
    """`rows @ direction`. On a CPU, torch's own product would depend on the number of threads."""
    return rows @ direction


def derivatives(members: Tensor, spins: Tensor, features: Tensor) -> Tensor:
    """O (task, parameter, C) for parameters that are shared.

    `members` (task, parameter, most) lists each one's entries `site * M + unit`, padded with -1.
    """
    tasks, width = torch.arange(len(spins), device=spins.device)[:, None], features.shape[1]
    sums = spins.new_zeros(*members.shape[:2], spins.shape[2])
    for entries in members.unbind(2):
        sums += spins[tasks, entries // width] * features[tasks, entries % width] * (entries >= 0)[:, :, None]
    return sums

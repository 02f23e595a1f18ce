"""The reference kernels of stochastic reconfiguration, in plain torch. Shapes are those of `rbm_torch`."""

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
    solved = torch.cholesky_solve(sides, torch.linalg.cholesky_ex(gram).L)
    overlaps = sides[:, :, 1:].mT @ solved
    intercepts = torch.linalg.solve_ex(overlaps[:, :, 1:], overlaps[:, :, :1]).result
    solution: Tensor = solved[:, :, :1] - solved[:, :, 1:] @ intercepts
    return solution[:, :, 0].to(targets.dtype)


def project(direction: Tensor, sizes: Tensor, spins: Tensor, features: Tensor) -> Tensor:
    """`O direction` (task, C): how each sample's log psi changes along a direction of the parameters."""
    return ((direction.mT @ spins) * features).sum(1)


def derivatives(orbits: Tensor, count: int, spins: Tensor, features: Tensor) -> Tensor:
    """O (task, count, C) for parameters that are shared. `orbits` (task, N, M) numbers them, or is -1."""
    sums = spins.new_zeros(len(spins), count + 1, spins.shape[2])
    for site in range(spins.shape[1]):
        places = (orbits[:, site, :, None] + 1).expand_as(features)
        sums.scatter_add_(1, places, spins[:, site, None] * features)
    return sums[:, 1:].contiguous()

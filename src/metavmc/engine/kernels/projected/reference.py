"""The reference kernels of the projected RBM, in plain torch, for any device.

    psi(s) = sum_g characters[g] rbm(s[group[g]])

Sites count from 1, and site 0 is a constant +1. `spins` (state, site) leave it out.
"""

from typing import NamedTuple

import torch
from torch import Tensor

NODE = 1e-9
"""Symmetry can make psi exactly 0. This share of its terms is added, so that ratios stay finite."""
_UNITS_AT_ONCE = 2**22


class Projection(NamedTuple):
    matrix: Tensor
    """(1 + site, 1 + unit), real or complex. Row 0 holds the hidden biases, and column 0 the visible ones."""
    group: Tensor
    """(element, 1 + site)."""
    characters: Tensor
    """(element,), of the matrix's type."""


def _pieces(network: Projection, spins: Tensor) -> tuple[Tensor, ...]:
    return torch.split(spins, max(1, _UNITS_AT_ONCE // (len(network.group) * max(network.matrix.shape))))


def _terms(network: Projection, spins: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each image's spins and inputs; its term of psi, over `exp(scale)`; and that scale."""
    images = torch.nn.functional.pad(spins, (1, 0), value=1).to(network.matrix.dtype)[:, network.group]
    inputs = images @ network.matrix
    hidden = torch.where(inputs[..., 1:].real < 0, -inputs[..., 1:], inputs[..., 1:])
    logs = inputs[..., 0] + (hidden + torch.log(1 + torch.exp(-2 * hidden))).sum(2)
    scale = logs.real.amax(1).detach()
    return images, inputs, network.characters * torch.exp(logs - scale[:, None]), scale


def log_psi(network: Projection, spins: Tensor) -> Tensor:
    found = (_terms(network, piece)[2:] for piece in _pieces(network, spins))
    return torch.cat([scale + torch.log(terms.sum(1) + NODE) for terms, scale in found])


def derivatives(network: Projection, spins: Tensor, biased: bool) -> Tensor:
    """`d Re log psi` by the matrix's real and then its imaginary parts, shaped (state, parameter).

    Unless `biased`, row 0 and column 0 are left out.
    """
    rows, first = [], int(not biased)
    for piece in _pieces(network, spins):
        images, inputs, terms, _ = _terms(network, piece)
        slopes = torch.nn.functional.pad(inputs[..., 1:].tanh(), (1, 0), value=1)
        slopes *= (terms / (terms.sum(1, keepdim=True) + NODE))[..., None]
        own = (images.mT @ slopes)[:, first:, first:].flatten(1)
        rows.append(torch.cat([own.real, -own.imag], 1) if own.is_complex() else own)
    return torch.cat(rows).to(spins.dtype)

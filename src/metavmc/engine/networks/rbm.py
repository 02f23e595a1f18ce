"""The real RBM, `psi(s) = exp(a . s) * prod_j cosh((s @ W + b)_j)`, as one matrix.

The matrix is `[[0, b], [a, W]]`. With a constant +1 put before both the spins and the hidden units'
tanh, `grad log psi` is their outer product, biases included.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from metavmc.engine.kernels.rbm.layout import padded_shape
from metavmc.spec.starts import Weights

START_SPREAD = 0.01


def default_hidden(n: int) -> int:
    """As many units as spins, as in the paper, until the weights would outgrow the CPU's cache."""
    return min(n, max(15, 2**16 // n))


def random_parameters(n: int, hidden: int, rng: Generator) -> Tensor:
    matrix = START_SPREAD * rng.standard_normal((n + 1, hidden + 1), np.float32)
    matrix[0, 0] = 0
    return torch.from_numpy(matrix)


def padded(matrices: Sequence[Tensor]) -> Tensor:
    """Matrices of about one size, stacked for the kernels."""
    sites, units = padded_shape(len(matrices[0]) - 1, matrices[0].shape[1] - 1)
    pad = torch.nn.functional.pad
    return torch.stack([pad(each, (0, units - each.shape[1], 0, sites - len(each))) for each in matrices])


def to_weights(parameters: Tensor) -> Weights:
    matrix = parameters.detach().cpu().numpy()
    parts = {"weight": matrix[1:, 1:], "visible_bias": matrix[1:, 0], "hidden_bias": matrix[0, 1:]}
    imaginary = {f"{name}_imag": part.imag for name, part in parts.items() if parameters.is_complex()}
    return {name: part.real.copy() for name, part in (parts | imaginary).items()}


def from_weights(weights: Weights) -> Tensor:
    def part(suffix: str) -> Tensor:
        matrix = np.pad(weights[f"weight{suffix}"], ((1, 0), (1, 0)))
        matrix[1:, 0], matrix[0, 1:] = weights[f"visible_bias{suffix}"], weights[f"hidden_bias{suffix}"]
        return torch.from_numpy(matrix)

    return torch.complex(part(""), part("_imag")) if "weight_imag" in weights else part("")

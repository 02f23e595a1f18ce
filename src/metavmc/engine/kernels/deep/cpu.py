"""The deep wavefunction's kernels for CPUs. See `reference`.

Each job takes a few chains of one problem, and no sum runs over chains, so threads change no bit.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.kernels.deep.cpu_derivatives import run_derivatives
from metavmc.engine.kernels.deep.cpu_moves import CHAINS, IMAGINARY_TIME, METROPOLIS, RATIOS, SIZES, run_moves
from metavmc.engine.kernels.deep.layout import Form, Graphs
from metavmc.engine.kernels.parallel import in_threads
from metavmc.engine.kernels.rbm.cpu_inputs import Array
from metavmc.engine.kernels.simd import kernel

_NO_MOVES, _NO_RATES = np.zeros((0, 0, 0), np.int32), np.zeros((0, 0, 0), np.float32)


@kernel
def _moves(jobs: int, *arguments: Any) -> None:
    in_threads(run_moves, jobs, arguments, True)


@kernel
def _derivatives(jobs: int, *arguments: Any) -> None:
    in_threads(run_derivatives, jobs, arguments, True)


def _array(tensor: Tensor) -> Array:
    return tensor.detach().contiguous().numpy()


def _head(form: Form) -> slice:
    """Counted from the end."""
    return slice(form.last_layer.start - form.size, -form.parts * form.width)


def _common(parameters: Tensor, form: Form, graphs: Graphs, spins: Tensor) -> tuple[Any, ...]:
    jobs = len(spins) * -(-spins.shape[1] // CHAINS)
    weights = _array(parameters).copy()
    weights[:, _head(form)] *= form.head_gain
    return jobs, weights, tuple(form), tuple(map(_array, graphs)), _array(spins)


def log_sizes(parameters: Tensor, form: Form, graphs: Graphs, spins: Tensor) -> Tensor:
    found = torch.zeros(len(spins), 1, spins.shape[1], 1)
    _moves(*_common(parameters, form, graphs, spins), _NO_MOVES, SIZES, found.numpy(), _NO_RATES)
    return found[:, 0, :, 0]


def ratios(parameters: Tensor, form: Form, graphs: Graphs, spins: Tensor, moves: Tensor) -> Tensor:
    found = torch.zeros(*moves.shape[:2], spins.shape[1], form.parts)
    _moves(*_common(parameters, form, graphs, spins), _array(moves), RATIOS, found.numpy(), _NO_RATES)
    return found[..., 0] if form.parts == 1 else torch.view_as_complex(found)


def walk(
    parameters: Tensor,
    form: Form,
    graphs: Graphs,
    spins: Tensor,
    moves: Tensor,
    uniforms: Tensor,
    rates: Tensor | None = None,
) -> None:
    mode, table = (METROPOLIS, _NO_RATES) if rates is None else (IMAGINARY_TIME, _array(rates.float()))
    states, numbers = spins.contiguous(), _array(uniforms.float()[..., None])
    _moves(*_common(parameters, form, graphs, states), _array(moves), mode, numbers, table)
    spins.copy_(states)


def derivatives(
    parameters: Tensor, form: Form, graphs: Graphs, spins: Tensor, last_layer: bool = False
) -> Tensor:
    rows = torch.empty(len(spins), form.parts, spins.shape[1], form.size - last_layer * form.last_layer.start)
    _derivatives(*_common(parameters, form, graphs, spins), rows.numpy())
    rows.numpy()[..., _head(form)] *= form.head_gain
    return rows

"""The moves that chains are offered, and the local values that moves give, for any wavefunction."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.kernels.pauli.reference import PARTNERS, side_by_side
from metavmc.engine.networks.wavefunction import Offers, Wavefunction, applicable
from metavmc.engine.problems.pauli.operators import Operators

if TYPE_CHECKING:
    from metavmc.engine.quantum.task import QuantumTask

_FAR = 0.25
"""The share of exchanges with a site anywhere, which move a magnon faster than those along a bond."""


def _offers(moves: np.ndarray, rng: Generator, spins: Tensor, rates: np.ndarray | None = None) -> Offers:
    uniforms = rng.random((len(moves), len(spins)), np.float32)
    arrays = moves.astype(np.int32), uniforms, *([] if rates is None else [rates.astype(np.float32)])
    return Offers(*(torch.from_numpy(array).to(spins.device) for array in arrays))


def sweep_offers(task: QuantumTask, sweeps: float, rng: Generator, spins: Tensor) -> Offers:
    """In a sweep, about n offers of each kind apply to a chain. Sites are random, so no chain is periodic."""
    (_, flips, exchanges, pairs), n = task.rules, task.model.n
    sites = rng.integers(1, n + 1, (math.ceil(sweeps * n), 3))
    near = task.partners[sites, rng.integers(PARTNERS, size=sites.shape)]
    others = np.where(rng.random(sites.shape) < _FAR, rng.integers(1, n + 1, sites.shape), near)
    relations = np.broadcast_to([0, -1, 1 if pairs else -1], sites.shape)
    moves = np.stack([sites, others * (relations != 0), relations], 2)[:, [flips, exchanges, exchanges]]
    return _offers(moves[moves[..., 0] != moves[..., 1]], rng, spins)


def imaginary_time_offers(task: QuantumTask, duration: float, rng: Generator, spins: Tensor) -> Offers:
    """For a Hamiltonian without signs. See `kernels.pauli.reference.evolve_with`."""
    operators = task.model.operators
    moving, rates = ~operators.diagonal, np.zeros((len(operators.moves), task.model.n + 1))
    places = operators.move_numbers[moving] - 1, operators.entries[moving, 3]
    rates[places] = -duration * operators.amplitudes[moving].real
    return _offers(operators.moves, rng, spins, rates)


def local_values(
    network: Wavefunction,
    parameters: Tensor,
    operators: Operators,
    slots: int,
    spins: Tensor,
    backend: Backend,
) -> tuple[Tensor, Tensor]:
    """`<s|A|psi> / <s|psi>` (slot, parts * state), and `connected` as in `kernels.pauli.reference`."""
    arrays = operators.moves, operators.move_numbers, operators.entries.astype(int), operators.amplitudes
    moves, numbers, entries, amplitudes = (torch.tensor(array, device=spins.device) for array in arrays)
    ratios = network.ratios(parameters, spins, moves, backend)
    connected = torch.where(applicable(spins, moves), ratios.abs().square(), 1).sum(0)
    sites = torch.cat([torch.ones_like(spins[:, :1]), spins], 1).T
    (first, _, _, one, other, slot), elements = entries.T, amplitudes.real.float()[:, None]
    if ratios.is_complex():
        elements = elements + 1j * amplitudes.imag.float()[:, None] * sites[first]
    terms = (
        elements * sites[one] * sites[other] * torch.cat([ratios.new_ones(1, len(spins)), ratios])[numbers]
    )
    return side_by_side(terms.new_zeros(slots, len(spins)).index_add_(0, slot, terms), 1), connected

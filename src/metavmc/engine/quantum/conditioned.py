"""Conditioned starts for Pauli problems: a learned map from a Hamiltonian to RBM weights.

Each hidden unit belongs to a site, and its weights are a sum over the walks that leave that site. A small
graph network gives each site the gates that weigh the steps of those walks. It sees only ratios of nearby
terms, so it fits any size, any order of the sites and any units.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.backends import NUMBA, Backend
from metavmc.engine.networks import rbm
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.quantum.starts import QuantumStart
from metavmc.engine.vmc.learned_start import LearnedStart
from metavmc.engine.vmc.task import Task
from metavmc.spec.starts import QUANTUM_SHAPES, Weights

_LAYERS = 4
"""Of n hidden units each. Further ones begin at random."""
_WIDEST_SPECTRUM = 1.3
_GAIN = 0.15
"""On all learned weights, so that the outer rate of the classical starts suits these too."""


def _untrained() -> Weights:
    """Random features under gates that give the first order of perturbation theory, roughly."""
    rng = np.random.default_rng(0)
    weights = {name: rng.standard_normal(shape) for name, shape in QUANTUM_SHAPES.items()}
    weights["neighbours"] /= math.sqrt(QUANTUM_SHAPES["neighbours"][1])
    weights["biases"] *= 0
    gates = weights["gates"]
    gates[:-1] = 0
    gates[-1] *= 0.1
    gates[-1, :, :4], gates[-1, :, 3 + _LAYERS :] = (0.5, 0.0, 0.0, 0.4), 1.0
    return {name: (array / _GAIN).astype(np.float32) for name, array in weights.items()}


def _inputs(model: Hamiltonian, size: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Features (site, 8), and the matrices of Ising steps, exchange steps and neighbours, all padded."""
    ising, exchange, pulls = (
        np.zeros((size + 1, size + 1)),
        np.zeros((size + 1, size + 1)),
        model.operators.pulls,
    )
    ising[model.rows, model.cols] = -model.couplings
    np.add.at(exchange, (pulls.entries[:, 1], pulls.entries[:, 0]), np.abs(pulls.amplitudes))
    along, across = ising[0, 1:], exchange[0, 1:]
    bonds = np.array([(matrix + matrix.T)[1:, 1:] for matrix in (ising, exchange / 2)])
    squares = np.square(bonds)
    norms = np.sqrt(np.maximum(along**2 + across**2 + squares.sum((0, 2)), 1e-12))
    steps = bonds / np.sqrt(np.outer(norms, norms))
    # Dense ordered couplings would make long walks explode. Eight steps show how fast they grow.
    growth = np.linalg.norm(np.linalg.matrix_power(steps, 8), axis=2).max(1) ** (1 / 8)
    steps /= np.maximum(growth / _WIDEST_SPECTRUM, 1)[:, None, None]
    shares = np.array([across, np.abs(along), *np.sqrt(squares.sum(2)), np.abs(bonds).max((0, 2))]) / norms
    neighbours = squares.sum(0) / norms[:, None] ** 2
    contrast = (neighbours * np.tanh(np.log(norms / norms[:, None]))).sum(1)
    features = np.array([*(2 * shares - 1), 2 * contrast, np.ones(size), along / norms], np.float32).T
    return features, np.array([*steps, neighbours], np.float32)


class ConditionedQuantumStart(QuantumStart, LearnedStart):
    def __init__(self, weights: Weights | None = None, layers: int = 0) -> None:
        """`layers` of n hidden units come from the map, or as many as a task has."""
        self.is_untrained, self.layers, weights = weights is None, layers, weights or _untrained()
        self.trainable = torch.from_numpy(np.concatenate([weights[name].ravel() for name in QUANTUM_SHAPES]))

    def _parts(self, flat: Tensor) -> list[Tensor]:
        shapes = QUANTUM_SHAPES.values()
        parts = torch.split(flat, [math.prod(shape) for shape in shapes])
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]

    def weights(self) -> Weights:
        parts = (part.numpy().copy() for part in self._parts(self.trainable.detach()))
        return dict(zip(QUANTUM_SHAPES, parts, strict=True))

    def parameters(self, task: Task) -> Tensor:
        return self.matrices([task], NUMBA)[0]

    def matrices(self, tasks: Sequence[Task], backend: Backend) -> Sequence[Tensor]:
        if len(tasks) > 1 and not torch.is_grad_enabled():
            return [self.parameters(task) for task in tasks]  # Company must not change the rounding.
        size = max(task.model.n for task in tasks)
        layers = min(self.layers or _LAYERS, _LAYERS, max(-(-task.hidden // task.model.n) for task in tasks))
        inputs = [_inputs(task.model, size) for task in tasks if isinstance(task.model, Hamiltonian)]
        features, steps = (torch.from_numpy(np.stack(part)) for part in zip(*inputs, strict=True))
        weights, biases = self._forward(features, steps, layers)
        matrices = []
        for task, own_weights, own_biases in zip(tasks, weights, biases, strict=True):
            n, matrix = task.model.n, rbm.random_parameters(task.model.n, task.hidden, task.rng)
            units, first_layer = min(task.hidden, layers * n), min(task.hidden, n)
            matrix[1:, 1 : units + 1] = own_weights[:n, :, :n].flatten(1)[:, :units]
            matrix[1:, 0], matrix[0, 1 : first_layer + 1] = own_biases[:n, 0], own_biases[:first_layer, 1]
            matrices.append(matrix)
        return matrices

    def _forward(self, features: Tensor, steps: Tensor, layers: int) -> tuple[Tensor, Tensor]:
        """Weights (task, site, layer, unit's site), and each site's visible and hidden bias."""
        sites, rounds, gate_weights, bias_weights = self._parts(_GAIN * self.trainable)
        ising, exchange, neighbours = steps.unbind(1)
        state = torch.tanh(features[:, :, :-1] @ sites[:-1] + sites[-1])
        for mixing in rounds:
            state = state + torch.tanh(torch.cat([state, neighbours @ state], 2) @ mixing)
        gates = torch.tensordot(state / 4, gate_weights[:-1], 1) + gate_weights[-1]
        walks = [torch.eye(ising.shape[1]).expand_as(ising)]
        for by_ising, by_exchange, back in gates[:, :, 1:, :3, None].permute(2, 3, 0, 1, 4):
            further = (by_ising * ising + by_exchange * exchange) @ walks[-1]
            walks.append(further + back * walks[-2] if len(walks) > 1 else further)
        ends = gates[..., 3 : 3 + layers].permute(0, 2, 1, 3)[..., None]
        origins = gates[..., 3 + _LAYERS : 3 + _LAYERS + layers].permute(0, 2, 3, 1)[:, :, None]
        weights = (ends * torch.stack(walks, 1)[:, :, :, None] * origins).sum(1)
        return torch.tanh(weights), features[:, :, -1:] * (state / 4 @ bias_weights)

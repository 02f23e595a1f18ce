"""Conditioned starts: a learned map from any problem to RBM weights.

A small graph network (`kernels.relaxation`) turns random vectors into soft spin patterns. It reads only
the list of couplings, so it fits any size and vertex order and forms no n x n array. The patterns with the
lowest energy become the hidden units' weights. Meta-training learns the layers' coefficients, as piecewise
linear functions of the depth, and how much weight each pattern gets.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.relaxation import CHANNELS, Graph, relax, relax_backward
from metavmc.engine.meta.learned import LearnedStart
from metavmc.engine.vmc import rbm
from metavmc.engine.vmc.chains import Task
from metavmc.spec.starts import CONDITIONED_SHAPES, Weights

DEFAULT_HIDDEN = 15
"""With the column of visible biases, these fill one SIMD vector."""
_KNOTS = CONDITIONED_SHAPES["layers"][0]
_LEAST_DECAY = 1.0
"""The best pattern outweighs all the others together, or their mixtures would trap the chains."""
_FIRST_DRIVES = 0.3
_PINNED_DRIVE = 20.0
_GREEDY_LAYERS = np.tile(np.array([0, 10, 1e7, 0], np.float32), (4, 1))


def depth(n: int) -> int:
    """Larger problems gain from a slower pass through the same schedule."""
    return min(96, max(24, 8 * round(math.sqrt(n) / 2)))


@cache
def _interpolation(layers: int) -> Tensor:
    positions = torch.linspace(0, _KNOTS - 1, layers)[:, None]
    return (1 - (positions - torch.arange(_KNOTS)).abs()).clamp(min=0)


class _Relaxation(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layers: Tensor, graph: Graph, drives: NDArray[Any]) -> Tensor:
        taped = len(layers) if context.needs_input_grad[0] else 0
        tape = np.empty((taped, len(drives) - 1, 2, CHANNELS), np.float32)
        spins = relax(graph, layers.detach().numpy(), drives, tape)
        context.saved = graph, layers.detach().numpy(), spins, tape
        return torch.from_numpy(spins)

    @staticmethod
    def backward(context: Any, *by_spins: Tensor) -> tuple[Tensor, None, None]:
        graph, layers, spins, tape = context.saved
        by_layers = relax_backward(graph, layers, spins, tape, by_spins[0].contiguous().numpy())
        # The layers can be chaotic, and then one problem's gradient dwarfs the rest or overflows.
        size = np.linalg.norm(by_layers)
        direction = by_layers / size if 0 < size < np.inf else np.zeros_like(by_layers)
        return torch.from_numpy(direction).float(), None, None


class ConditionedStart(LearnedStart):
    learns_step_sizes = True

    def __init__(self, weights: Weights | None = None, default_hidden: int = DEFAULT_HIDDEN) -> None:
        """Without weights, every layer is the same damped mean-field update."""
        if weights is None:
            self.trainable = torch.tensor([0.5, 0.0, 0.5, 0.0] * _KNOTS + [0.0, 0.0, -1.0])
        else:
            self.trainable = torch.from_numpy(np.concatenate([weights["layers"].ravel(), weights["readout"]]))
        self._default_hidden = default_hidden

    def _parts(self) -> tuple[Tensor, Tensor]:
        return self.trainable[:-3].view(_KNOTS, -1), self.trainable[-3:]

    def hidden(self, n: int, requested: int | None) -> int:
        return requested or self._default_hidden

    def parameters(self, task: Task) -> Tensor:
        model, (knots, readout) = task.model, self._parts()
        patterns = self._patterns(task, (_interpolation(depth(model.n))[:, :, None] * knots).sum(1))
        energies = model.energies(np.where(patterns.detach().numpy().T > 0, np.int8(1), np.int8(-1)))
        ranked = np.argsort(energies, kind="stable")[: task.hidden]
        excess = torch.from_numpy(energies[ranked] - energies[ranked[0]]).float()
        decay = _LEAST_DECAY + readout[2].exp()
        log_strengths = readout[0] - readout[1].exp() * excess - decay * torch.arange(len(ranked))
        # Hidden units are blind to the mirror image, which fields rule out; a visible bias then does too.
        weights = patterns[1:, ranked] * log_strengths.clamp(-20, 3).exp()
        matrix = torch.zeros(model.n + 1, task.hidden + 1)
        if task.hidden > CHANNELS:
            matrix = rbm.random_parameters(model.n, task.hidden, task.rng)
        matrix[1:, 1 : len(ranked) + 1] = weights
        if model.has_fields:
            matrix[1:, 0] = weights.sum(1)
        return matrix

    def _patterns(self, task: Task, layers: Tensor) -> Tensor:
        model, couplings = task.model, task.model.symmetric
        squares = np.square(model.couplings)
        sizes = np.sqrt(
            np.bincount(model.rows, squares, model.n + 1) + np.bincount(model.cols, squares, model.n + 1)
        )
        scales = (1 / np.maximum(sizes, 1e-20)).astype(np.float32)
        # A random order of visits makes the map blind to the order of the vertices.
        order = task.rng.permutation(model.n) + 1
        graph = (couplings.indptr, couplings.indices, couplings.data.astype(np.float32), scales, order)
        drives = _FIRST_DRIVES * task.rng.standard_normal((model.n + 1, CHANNELS), np.float32)
        drives[0] = _PINNED_DRIVE
        patterns: Tensor = _Relaxation.apply(layers, graph, drives)  # type: ignore[no-untyped-call]
        if patterns.requires_grad:
            return patterns  # Behind the greedy layers, training would learn to lean on them.
        # Penalty terms act far below the scale that the layers know, and can leave a pattern that is no
        # solution at all. Greedy layers take it to a local optimum.
        greedy = torch.from_numpy(relax(graph, _GREEDY_LAYERS, drives, np.empty((0, 0, 0, 0), np.float32)))
        return torch.where(patterns * greedy > 0, patterns, greedy)

    def weights(self) -> Weights:
        knots, readout = self._parts()
        return {"layers": knots.detach().numpy().copy(), "readout": readout.detach().numpy().copy()}

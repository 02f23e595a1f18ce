"""Conditioned starts: a learned map from any problem to RBM weights.

A small graph network (`kernels.relaxation`) turns random vectors into soft spin patterns. It reads only
the list of couplings, so it fits any size and vertex order and forms no n x n array. The patterns with the
lowest energy become the hidden units' weights. Meta-training learns the layers' coefficients, as piecewise
linear functions of the depth, and how much weight each pattern gets.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.backends import NUMBA, Backend
from metavmc.engine.kernels.relaxation.cpu import CHANNELS
from metavmc.engine.kernels.relaxation.reference import Graph
from metavmc.engine.kernels.threads import thread_count
from metavmc.engine.networks import rbm
from metavmc.engine.runtime.budget import stop_point
from metavmc.engine.runtime.memory import in_batches
from metavmc.engine.vmc.learned_start import LearnedStart
from metavmc.engine.vmc.task import Task
from metavmc.spec.starts import CONDITIONED_SHAPES, Weights

DEFAULT_HIDDEN = 15
"""With the column of visible biases, these fill one SIMD vector."""
_KNOTS = CONDITIONED_SHAPES["layers"][0]
_LEAST_DECAY = 1.0
"""The best pattern outweighs all the others together, or their mixtures would trap the chains."""
_FIRST_DRIVES = 0.3
_PINNED_DRIVE = 20.0
_GREEDY_LAYERS = np.tile(np.array([0, 10, 1e7, 0], np.float32), (4, 1))
_ENTRIES_PER_CALL = 500_000

_Floats = list[NDArray[np.float32]]


def depth(n: int) -> int:
    """Larger problems gain from a slower pass through the same schedule."""
    return min(96, max(24, 8 * round(math.sqrt(n) / 2)))


@cache
def _interpolation(layers: int) -> NDArray[np.float32]:
    positions = torch.linspace(0, _KNOTS - 1, layers)[:, None]
    return (1 - (positions - torch.arange(_KNOTS)).abs()).clamp(min=0).numpy()


def _graph(task: Task) -> Graph:
    model = task.model
    starts, neighbours, couplings = model.adjacency
    squares = np.square(model.couplings)
    sizes = np.sqrt(
        np.bincount(model.rows, squares, model.n + 1) + np.bincount(model.cols, squares, model.n + 1)
    )
    scales = (1 / np.maximum(sizes, 1e-20)).astype(np.float32)
    # A random order of visits makes the map blind to the order of the vertices.
    order = task.rng.permutation(model.n) + 1
    return starts, neighbours, couplings.astype(np.float32), scales, order


def _first_drives(task: Task) -> NDArray[np.float32]:
    drives = _FIRST_DRIVES * task.rng.standard_normal((task.model.n + 1, CHANNELS), np.float32)
    drives[0] = _PINNED_DRIVE
    return drives


def _faster(backend: Backend, graphs: Sequence[Graph]) -> Backend:
    """A layer is serial. A GPU takes about a microsecond a site, so it needs many problems to gain."""
    on_host = sum(len(cols) / 2 + 15 * len(starts) for starts, cols, *_ in graphs)
    return backend if backend.is_compiled and on_host > 1000 * len(graphs[0][0]) else NUMBA


def _relax(
    backend: Backend, graphs: list[Graph], layers: _Floats, drives: _Floats, training: bool
) -> tuple[_Floats, Callable[[_Floats], _Floats]]:
    """The kernel and its backward pass. A CPU takes large graphs a few at a time, so it can stop."""
    most = math.inf if backend.is_accelerator else _ENTRIES_PER_CALL * thread_count()
    patterns, backward_passes = list[NDArray[np.float32]](), []
    for group in in_batches(range(len(graphs)), lambda k: min(len(graphs[k][1]), _ENTRIES_PER_CALL), most):
        stop_point()
        own = slice(group[0], group[-1] + 1)
        found, backward = backend.relaxation.relax(
            graphs[own], layers[own], drives[own], training, backend.device
        )
        patterns += found
        backward_passes.append((own, backward))

    def to_layers(gradients: _Floats) -> _Floats:
        by_layers = []
        for own, backward in backward_passes:
            stop_point()
            by_layers += backward(gradients[own])
        return by_layers

    return patterns, to_layers


class _Relaxation(torch.autograd.Function):
    """From the knots to each task's soft patterns."""

    @staticmethod
    def forward(context: Any, knots: Tensor, tasks: Sequence[Task], backend: Backend, training: bool) -> Any:
        graphs, drives = [_graph(task) for task in tasks], [_first_drives(task) for task in tasks]
        context.mixes = [_interpolation(depth(task.model.n)) for task in tasks]
        layers = [(mix[:, :, None] * knots.detach().numpy()).sum(1) for mix in context.mixes]
        backend = _faster(backend, graphs)
        patterns, context.to_layers = _relax(backend, graphs, layers, drives, training)
        # Penalty terms act far below the scale that the layers know, and can leave a pattern that is no
        # solution at all. Greedy layers take it to a local optimum. Training would learn to lean on them.
        if not training:
            greedy, _ = _relax(backend, graphs, [_GREEDY_LAYERS] * len(tasks), drives, False)
            patterns = [
                np.where(soft * hard > 0, soft, hard) for soft, hard in zip(patterns, greedy, strict=True)
            ]
        return tuple(map(torch.from_numpy, patterns))

    @staticmethod
    def backward(context: Any, *by_patterns: Tensor) -> tuple[Tensor, None, None, None]:
        by_knots, gradients = np.zeros(CONDITIONED_SHAPES["layers"]), [each.numpy() for each in by_patterns]
        for mix, by_layers in zip(context.mixes, context.to_layers(gradients), strict=True):
            # The layers can be chaotic, and then one problem's gradient dwarfs the rest or overflows.
            if 0 < (size := np.linalg.norm(by_layers.astype(float))) < np.inf:
                by_knots += mix.T @ by_layers / size
        return torch.from_numpy(by_knots).float(), None, None, None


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
        return self.matrices([task], NUMBA)[0]

    def matrices(self, tasks: Sequence[Task], backend: Backend) -> Sequence[Tensor]:
        knots, readout = self._parts()
        training = torch.is_grad_enabled() and self.trainable.requires_grad
        patterns = _Relaxation.apply(knots, tasks, backend, training)  # type: ignore[no-untyped-call]
        shape = readout[0], readout[1].exp(), _LEAST_DECAY + readout[2].exp()
        return [self._matrix(*pair, *shape) for pair in zip(tasks, patterns, strict=True)]

    @staticmethod
    def _matrix(task: Task, patterns: Tensor, level: Tensor, coldness: Tensor, decay: Tensor) -> Tensor:
        model = task.model
        energies = model.energies(np.where(patterns.detach().numpy().T > 0, np.int8(1), np.int8(-1)))
        ranked = np.argsort(energies, kind="stable")[: task.hidden]
        excess = torch.from_numpy(energies[ranked] - energies[ranked[0]]).float()
        log_strengths = level - coldness * excess - decay * torch.arange(len(ranked))
        # Hidden units are blind to the mirror image, which fields rule out; a visible bias then does too.
        weights = patterns[1:, ranked] * log_strengths.clamp(-20, 3).exp()
        matrix = torch.zeros(model.n + 1, task.hidden + 1)
        if task.hidden > CHANNELS:
            matrix = rbm.random_parameters(model.n, task.hidden, task.rng)
        matrix[1:, 1 : len(ranked) + 1] = weights
        if model.has_fields:
            matrix[1:, 0] = weights.sum(1)
        return matrix

    def weights(self) -> Weights:
        knots, readout = self._parts()
        return {"layers": knots.detach().numpy().copy(), "readout": readout.detach().numpy().copy()}

"""The interface of every network: `g(s) = prod_i g(s_i | s_<i)`, for spins or colours.

A network holds no weights. They are one flat tensor, so that the optimisers and meta-learners need not
know its form. Where permuting the values is a symmetry, the network sees each state relative to its first
site. That makes any architecture exactly symmetric under the flip, or a rotation of the colours, for free.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from metavmc.engine.autoregressive.sites import Sites, Values
from metavmc.engine.kernels.autoregressive_torch import encode, log_conditionals, stepwise
from metavmc.engine.kernels.backends import NUMBA
from metavmc.engine.kernels.replica_numba import Reals
from metavmc.engine.memory import require_memory
from metavmc.engine.solving.threads import in_parallel

Weights = dict[str, Tensor]
Kernel = Callable[[int, Tensor, int, int, int], Tensor]
"""Takes the last five arguments of the kernels in `autoregressive_torch`."""

_CACHED_FLOATS = 2**20
_DRAWN_TOGETHER = 512


class Part(NamedTuple):
    """One tensor of weights, and the normal distribution of their first values."""

    shape: tuple[int, ...]
    spread: float = 0.0
    mean: float = 0.0


def drawn_parts(parts: dict[str, Part], rng: Generator) -> Tensor:
    drawn = [
        part.mean + part.spread * rng.standard_normal(math.prod(part.shape), np.float32)
        for part in parts.values()
    ]
    return torch.from_numpy(np.concatenate([np.zeros(0), *drawn], dtype=np.float32))


def named_parts(parts: dict[str, Part], parameters: Tensor) -> Weights:
    flat = parameters.split_with_sizes([math.prod(part.shape) for part in parts.values()]) if parts else ()
    return {name: own.view(part.shape) for (name, part), own in zip(parts.items(), flat, strict=True)}


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Torch's sums round differently with its threads, so work is split here instead, into fixed pieces."""
    if (threads := torch.get_num_threads()) > 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if threads > 1:
            torch.set_num_threads(threads)


def _map(function: Callable[[Any], Any], items: list[Any], threads: int) -> list[Any]:
    alone = one_torch_thread()(function)
    return list(in_parallel(alone, items) if threads > 1 else map(alone, items))


class Network(ABC):
    default_depth, default_width = 1, 1
    rate = 1e-2
    """A learning rate for Adam that suits it."""
    fit_factor = 0.3
    """On that rate, for fits by likelihood, whose gradient stays noisy at the optimum."""
    kernels = NUMBA.autoregressive

    def __init__(self, sites: Sites, depth: int | None = None, width: int | None = None) -> None:
        self.sites, self.n, self.channels = sites, sites.n, sites.channels
        self.depth, self.width = depth or self.default_depth, width or self.default_width
        self.parts = self._parts()
        self.size = sum(math.prod(part.shape) for part in self.parts.values())
        self.piece = 32 * int(np.clip(max(_CACHED_FLOATS, self.size) // (32 * self.floats), 1, 16))
        """States whose gradient is taken together."""
        require_memory(48 * self.size + 16 * self.piece * self.floats, "use a smaller network, or block_size")
        self._first = max(sites.given, sites.symmetric)
        self._values = sites.colors or 2

    @abstractmethod
    def _parts(self) -> dict[str, Part]: ...

    @property
    @abstractmethod
    def floats(self) -> int:
        """The numbers in one state's forward pass."""

    @property
    def products(self) -> float:
        """The multiplications in one state's forward pass."""
        return self.size

    @abstractmethod
    def logits(self, weights: Weights, inputs: Tensor) -> Tensor:
        """Shaped (site, channel, state) like `inputs`. `weights["beta"]` is in the units of the couplings."""

    @abstractmethod
    def kernel(self, weights: Weights) -> Kernel: ...

    def draw_cost(self, states: int) -> float:
        """In the nanoseconds of `System`."""
        return 40_000 + max(32, states) * (self.products / 60 + 2 * self.n * (1 + self.channels))

    def step_cost(self, batch: int) -> float:
        """Of drawing a batch, its gradient and an update."""
        return self.draw_cost(batch) + 400_000 + 5 * self.size + batch * (self.products / 20 + self.floats)

    def initial(self, rng: Generator) -> Tensor:
        return drawn_parts(self.parts, rng)

    def weights(self, parameters: Tensor, beta: float) -> Weights:
        scaled = torch.tensor(min(beta * self.sites.unit, 1e12), dtype=torch.float64)
        return named_parts(self.parts, parameters) | {"beta": scaled}

    def _turned(self, values: Values, turns: Values) -> Values:
        """Each state with `turns` subtracted from its values, cyclically."""
        turned: Values = values ^ turns if self._values == 2 else (values - turns) % np.int8(self._values)
        return turned

    def _relative(self, values: Values) -> Values:
        return self._turned(values, values[:, :1]) if self.sites.symmetric else values

    def inputs(self, values: Values) -> Tensor:
        return encode(torch.from_numpy(np.ascontiguousarray(self._relative(values).T)), self.channels)

    def log_probabilities(self, parameters: Tensor, beta: float, values: Values) -> Tensor:
        """By one differentiable pass over all sites."""
        logs = log_conditionals(self.logits(self.weights(parameters, beta), self.inputs(values)))
        own = logs.gather(1, torch.from_numpy(self._relative(values).T).long()[:, None])
        return own[self._first :, 0].sum(0, dtype=torch.float64) + self._log_first

    @property
    def _log_first(self) -> float:
        return (self.sites.given - self._first) * math.log(self._values)

    def gradient(
        self,
        parameters: Tensor,
        beta: float,
        values: Values,
        factors: Reals,
        threads: int = 1,
        kept: Tensor | None = None,
    ) -> Tensor:
        """Of `sum(factors * ln g)`. `kept` (site, 1, state) scales the inputs, for dropout."""

        def of_piece(piece: slice) -> Tensor:
            scales, own = torch.from_numpy(factors[piece]).float(), None if kept is None else kept[..., piece]
            return self._gradient(parameters.detach(), beta, self.inputs(values[piece]), scales, own)

        total = torch.zeros_like(parameters)
        pieces = [slice(start, start + self.piece) for start in range(0, len(values), self.piece)]
        for start in range(0, len(pieces), threads):
            for part in _map(of_piece, pieces[start : start + threads], threads):
                total += part
        return total

    def _gradient(
        self, parameters: Tensor, beta: float, inputs: Tensor, factors: Tensor, kept: Tensor | None
    ) -> Tensor:
        with torch.enable_grad():
            weights = self.weights(parameters.requires_grad_(), beta)
            logits = self.logits(weights, inputs if kept is None else inputs * kept)
        if self.channels == 1:
            errors = (inputs * 0.5).add_(0.5).sub_(logits.detach().sigmoid()).mul_(factors)
        else:
            errors = (inputs - logits.detach().softmax(1)).mul_(factors)
        errors[: self._first] = 0
        return torch.autograd.grad(logits, parameters, errors)[0]

    def frozen(self, parameters: Tensor, beta: float) -> "Frozen":
        return Frozen(self, self.kernel(self.weights(parameters.detach(), beta)))

    def run(self, kernel: Kernel, values: Values, scored: int, rng: Generator | None) -> Reals:
        """Score the first states, and redraw the others in place, all but their boundary."""
        key, sites = int(rng.integers(2**63)) if rng else 0, self.sites
        if rng and self._first > sites.given:
            values[scored:, 0] = rng.integers(self._values, size=len(values) - scored, dtype=np.int8)
        relative = self._relative(values)
        logs = kernel(self.channels, torch.from_numpy(relative), self._first, scored, key)
        if sites.symmetric and scored < len(values):
            values[scored:] = self._turned(relative[scored:], -values[scored:, :1] % np.int8(self._values))
        result: Reals = logs.numpy() + self._log_first
        return result


class Stepwise(Network):
    """A network that draws through torch, a site at a time, from what it kept of the earlier sites."""

    @abstractmethod
    def conditionals(self, weights: Weights, inputs: Tensor) -> Iterator[Tensor]:
        """See `autoregressive_torch.Conditionals`."""

    def kernel(self, weights: Weights) -> Kernel:
        return one_torch_thread()(partial(stepwise, partial(self.conditionals, weights)))

    def draw_cost(self, states: int) -> float:
        return 80_000 * self.n * self.depth + states * (self.products / 20 + self.floats)


class Frozen(NamedTuple):
    """A network with fixed weights."""

    network: Network
    kernel: Kernel

    def draw(self, count: int, rng: Generator, threads: int = 1) -> tuple[Values, Reals]:
        """States of a network without a boundary, and their log-probabilities."""
        values = np.zeros((count, self.network.n), np.int8)
        pieces = _pieces(values)
        streams = map(np.random.default_rng, rng.integers(2**63, size=len(pieces)))
        jobs = list(zip(pieces, streams, strict=True))
        logs = _map(lambda job: self.network.run(self.kernel, job[0], 0, job[1]), jobs, threads)
        return values, np.concatenate(logs)

    def score(self, values: Values, threads: int = 1) -> Reals:
        pieces = _pieces(np.ascontiguousarray(values))
        return np.concatenate(
            _map(lambda own: self.network.run(self.kernel, own, len(own), None), pieces, threads)
        )

    def propose(self, values: Values, rng: Generator) -> tuple[Values, Reals]:
        """A proposal for each state, and `ln g(state) - ln g(proposal)`."""
        both, count = np.ascontiguousarray(np.concatenate([values, values])), len(values)
        logs = self.network.run(self.kernel, both, count, rng)
        return both[count:], logs[:count] - logs[count:]


def _pieces(values: Values) -> list[Values]:
    return [values[start : start + _DRAWN_TOGETHER] for start in range(0, len(values), _DRAWN_TOGETHER)]

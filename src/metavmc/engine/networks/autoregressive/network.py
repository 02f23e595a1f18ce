"""The interface of every network: `g(s) = prod_i g(s_i | s_<i)`, for spins or colours.

A network holds no weights. They are one flat tensor, so that the optimisers and meta-learners need not
know its form. Where permuting the values is a symmetry, the network sees each state relative to its first
site. That makes any architecture exactly symmetric under the flip, or a rotation of the colours, for free.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from metavmc.engine.kernels.autoregressive.interface import KernelName
from metavmc.engine.kernels.autoregressive.reference import encode, log_conditionals
from metavmc.engine.kernels.threads import in_parallel
from metavmc.engine.networks.autoregressive.sites import Sites, Values
from metavmc.engine.runtime.memory import require_memory
from metavmc.spec.starts import Architecture, SamplerInfo

Weights = dict[str, Tensor]

_CACHED_FLOATS = 2**20
_DRAWN_TOGETHER = 512
_MOST_ON_DEVICE = 2**15
"""CUDA's fused attention has no gradient for more than 65,535 states."""
_SCANNED = 16


class WeightSpec(NamedTuple):
    """One tensor of weights, and the normal distribution of their first values."""

    shape: tuple[int, ...]
    spread: float = 0.0
    mean: float = 0.0


def random_weights(specs: dict[str, WeightSpec], rng: Generator) -> Tensor:
    drawn = [
        spec.mean + spec.spread * rng.standard_normal(math.prod(spec.shape), np.float32)
        for spec in specs.values()
    ]
    return torch.from_numpy(np.concatenate([np.zeros(0), *drawn], dtype=np.float32))


def named_weights(specs: dict[str, WeightSpec], parameters: Tensor) -> Weights:
    flat = parameters.split_with_sizes([math.prod(spec.shape) for spec in specs.values()]) if specs else ()
    return {name: own.view(spec.shape) for (name, spec), own in zip(specs.items(), flat, strict=True)}


def exclusive_cumsum(terms: Tensor) -> Tensor:
    """For each site, the sum of the terms of the sites before it."""
    # Products with a small triangle are several times as fast as cumsum along this axis.
    size = min(len(terms), _SCANNED)
    runs = torch.nn.functional.pad(terms.flatten(1), (0, 0, 0, -len(terms) % size)).view(
        -1, size, terms[0].numel()
    )
    triangle = terms.new_ones(size, size).tril(-1).expand(len(runs), -1, -1)
    sums = (
        triangle @ runs
        if len(runs) == 1
        else torch.baddbmm(exclusive_cumsum(runs.sum(1))[:, None], triangle, runs)
    )
    return sums.flatten(0, 1)[: len(terms)].view(terms.shape)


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


class Network(ABC):
    """Costs are in the nanoseconds of `System`. Those for a GPU are estimates from its specifications."""

    kernel: ClassVar[KernelName]
    """The name of the function that draws it, in each backend's autoregressive kernels."""
    default_depth, default_width = 1, 1
    rate = 1e-2
    """A learning rate for Adam that suits it."""
    fit_factor = 0.3
    """A factor on that rate, for fits by likelihood, whose gradient stays noisy at the optimum."""
    site_cost = 0.0
    """The cost of each site and layer on a CPU, if torch draws the network."""

    def __init__(self, sites: Sites, depth: int | None = None, width: int | None = None) -> None:
        self.sites, self.n, self.channels = sites, sites.n, sites.channels
        self.depth, self.width = depth or self.default_depth, width or self.default_width
        self.device, self.kernels = sites.backend.device, sites.backend.autoregressive
        self.on_host = sites.backend.on_host
        self.states = sites.colors or 2
        """The number of values that one site can take."""
        self.first = max(sites.given, int(sites.symmetric))
        """The first site that the layers draw. Before it are the boundary, or a site that is uniform."""
        self.log_first = (sites.given - self.first) * math.log(self.states)
        self.weight_specs = self._weight_specs()
        self.size = sum(math.prod(spec.shape) for spec in self.weight_specs.values())
        if self.on_host:
            tiles = np.clip(max(_CACHED_FLOATS, self.size) // (32 * self.floats), 1, 16)
            self.gradient_batch, self.draw_batch = 32 * int(tiles), _DRAWN_TOGETHER
        else:
            fitting = np.clip(sites.backend.batch_bytes // (16 * self.floats), 1, _MOST_ON_DEVICE)
            self.gradient_batch = self.draw_batch = int(fitting)
        self.require_memory(48 * self.size + 16 * self.gradient_batch * self.floats)

    def require_memory(self, needed: int) -> None:
        require_memory(needed, "use a smaller network, or block_size", self.device)

    @abstractmethod
    def _weight_specs(self) -> dict[str, WeightSpec]: ...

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
    def layers(self, weights: Weights) -> tuple[Any, ...]:
        """The first argument of its kernel."""

    def draw_cost(self, states: int) -> float:
        if not self.on_host:
            return 50_000 + max(500 * self.n * self.depth * (2 + states / 1000), states * self.products / 500)
        if self.site_cost:
            return self.site_cost * self.n * self.depth + states * (self.products / 20 + self.floats)
        return 40_000 + max(32, states) * (self.products / 60 + 2 * self.n * (1 + self.channels))

    def step_cost(self, batch: int) -> float:
        """The cost of drawing a batch, its gradient and an update."""
        work = 5 * self.size + batch * (self.products / 20 + self.floats)
        return self.draw_cost(batch) + (400_000 + work if self.on_host else 200_000 + work / 100)

    def info(self, name: Architecture, betas: list[float], size: int) -> SamplerInfo:
        """What a stored start must record to build it again."""
        shape = {"depth": self.depth, "width": self.width, "colors": self.sites.colors}
        return SamplerInfo(network=name, betas=betas, size=size, **shape)

    def initial(self, rng: Generator) -> Tensor:
        return random_weights(self.weight_specs, rng).to(self.device)

    def weights(self, parameters: Tensor, beta: float | Tensor) -> Weights:
        if not isinstance(beta, Tensor):
            beta = parameters.new_full((), beta, dtype=torch.float64)
        scaled_beta = (beta * self.sites.unit).clamp_(max=1e12)
        return named_weights(self.weight_specs, parameters) | {"beta": scaled_beta}

    def shifted(self, values: Values, shifts: Values) -> Values:
        """Each state with `shifts` subtracted from its values, cyclically."""
        return values ^ shifts if self.states == 2 else (values - shifts).remainder_(self.states)

    def relative(self, values: Values) -> Values:
        return self.shifted(values, values[:, :1]) if self.sites.symmetric else values

    def inputs(self, values: Values) -> Tensor:
        return encode(self.relative(values).T.contiguous(), self.channels)

    def log_probabilities(self, parameters: Tensor, beta: float | Tensor, values: Values) -> Tensor:
        """By one differentiable pass over all sites."""
        logs = log_conditionals(self.logits(self.weights(parameters, beta), self.inputs(values)))
        own = logs.gather(1, self.relative(values).T.long()[:, None])
        return own[self.first :, 0].sum(0, dtype=torch.float64) + self.log_first

    def map(self, function: Callable[[Any], Tensor], pieces: Sequence[Any], threads: int) -> Iterable[Tensor]:
        alone = one_torch_thread()(function)
        return in_parallel(alone, pieces) if threads > 1 and self.on_host else map(alone, pieces)

    def gradient(
        self,
        parameters: Tensor,
        beta: float | Tensor,
        values: Values,
        factors: Tensor,
        threads: int = 1,
        kept: Tensor | None = None,
    ) -> Tensor:
        """The gradient of `sum(factors * ln g)`. `kept` (site, 1, state) scales the inputs, for dropout."""

        def of_piece(start: int) -> Tensor:
            piece = slice(start, start + self.gradient_batch)
            scales, own = factors[piece].float(), None if kept is None else kept[..., piece]
            return self._gradient(parameters.detach(), beta, self.inputs(values[piece]), scales, own)

        total, starts = torch.zeros_like(parameters), range(0, len(values), self.gradient_batch)
        for index in range(0, len(starts), threads):
            for part in self.map(of_piece, starts[index : index + threads], threads):
                total += part
        return total

    def _gradient(
        self, parameters: Tensor, beta: float | Tensor, inputs: Tensor, factors: Tensor, kept: Tensor | None
    ) -> Tensor:
        with torch.enable_grad():
            weights = self.weights(parameters.requires_grad_(), beta)
            logits = self.logits(weights, inputs if kept is None else inputs * kept)
        if self.channels == 1:
            errors = (inputs * 0.5).add_(0.5).sub_(logits.detach().sigmoid()).mul_(factors)
        else:
            errors = (inputs - logits.detach().softmax(1)).mul_(factors)
        errors[: self.first].zero_()
        return torch.autograd.grad(logits, parameters, errors)[0]

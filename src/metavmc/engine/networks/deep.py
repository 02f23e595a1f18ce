"""A deep wavefunction that reads its Hamiltonian, so that one set of weights serves a whole family.

It passes messages along the bonds, with the same weights on every site, and ends in a sum of log cosh.
`kernels.deep.reference` has the formulas, and `deep_features` what it reads.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.kernels.deep import reference
from metavmc.engine.kernels.deep.layout import Form, Graphs
from metavmc.engine.networks.deep_features import FIELD_FEATURES, graph_of, kept_translations
from metavmc.engine.networks.wavefunction import Offers, Wavefunction
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.spec.deep import DEPTH, WIDTH_STEP, deep_width

_SPREADS = {"sites": 0.2, "pairs": 1.0, "gates": 0.3, "biases": 0.1, "head": 0.15, "head_bias": 0.25}
"""Of the first weights. The others keep the size of their inputs."""


@dataclass(frozen=True, eq=False)
class Deep(Wavefunction):
    name: ClassVar[str] = "deep"
    rate: ClassVar[float] = 0.05

    @classmethod
    def default_hidden(cls, model: Hamiltonian, symmetric: bool) -> int:
        return WIDTH_STEP

    @cached_property
    def form(self) -> Form:
        return Form(deep_width(self.hidden), DEPTH, self.parts)

    @cached_property
    def graph(self) -> Graphs:
        return graph_of(self, self.form.depth)

    @cached_property
    def _placed(self) -> dict[torch.device, Graphs]:
        return {}

    def _graph_on(self, device: torch.device) -> Graphs:
        if device not in self._placed:
            self._placed[device] = self.graph.to(device)
        return self._placed[device]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return self.form.shapes

    @property
    def last_layer(self) -> slice:
        return self.form.last_layer

    @property
    def spin_flip(self) -> bool:
        return self.keeps_mirror and not self.graph.fields.any()

    @cached_property
    def group(self) -> NDArray[np.intp]:
        return kept_translations(self)

    @property
    def default_samples(self) -> int:
        """A sample costs far more than its share of the solve, so many small steps do best."""
        return 256

    @property
    def evaluation_work(self) -> int:
        """A move reaches about 64 sites. The activations cost as much as the products."""
        return 2 * self.size * min(self.model.n, 64)

    def initial(self, rng: Generator) -> Tensor:
        pieces = [
            _SPREADS.get(name, self.form.width**-0.5) * rng.standard_normal(math.prod(shape))
            for name, shape in self.shapes.items()
        ]
        parameters = torch.from_numpy(np.concatenate(pieces, dtype=np.float32))
        # A start that was trained with spin flip then suffers no harm from a field or a guess that breaks it.
        self.named(parameters)["pairs"][-FIELD_FEATURES:] = 0
        if self.parts == 2:
            # A sign changes where a cosh passes through 0, so some units begin near i pi / 2. Others are
            # kept from it by a large real part.
            real, imaginary = self.named(parameters)["head_bias"]
            real *= 4
            imaginary.copy_(torch.linspace(-1, 1, len(imaginary)) * 1.5)
        return parameters

    def log_psi(self, parameters: Tensor, spins: Tensor) -> Tensor:
        own = (tensor[0] for tensor in self._graph_on(spins.device))
        graph = Graphs(*(each.to(parameters.dtype) if each.is_floating_point() else each for each in own))
        return reference.log_psi(parameters, self.form, graph, spins.to(parameters.dtype))

    def _arguments(self, parameters: Tensor, spins: Tensor) -> tuple[Tensor, Form, Graphs, Tensor]:
        return parameters[None], self.form, self._graph_on(spins.device), spins[None]

    def derivatives(self, parameters: Tensor, spins: Tensor, backend: Backend) -> Tensor:
        return backend.deep.derivatives(*self._arguments(parameters, spins)).flatten(0, 2)

    def last_layer_derivatives(self, parameters: Tensor, spins: Tensor, backend: Backend) -> Tensor:
        return backend.deep.derivatives(*self._arguments(parameters, spins), last_layer=True).flatten(0, 2)

    def ratios(self, parameters: Tensor, spins: Tensor, moves: Tensor, backend: Backend) -> Tensor:
        return backend.deep.ratios(*self._arguments(parameters, spins), moves[None])[0]

    def walk(self, parameters: Tensor, spins: Tensor, offers: Offers, backend: Backend) -> None:
        moves, uniforms, rates = offers
        own = moves[None], uniforms[None], None if rates is None else rates[None]
        backend.deep.walk(*self._arguments(parameters, spins), *own)

    def tensors(self, parameters: Tensor) -> Arrays:
        """With what it reads of the Hamiltonian, so that other programs can evaluate it."""
        read = {name: tensor[0].numpy() for name, tensor in self.graph._asdict().items() if name != "reach"}
        return super().tensors(parameters) | {f"deep.graph.{name}": array for name, array in read.items()}

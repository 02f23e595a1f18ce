"""Where a network's first weights come from: a random draw, a stored network, or a meta-learned start."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.networks.autoregressive.architectures import NETWORKS, architecture
from metavmc.engine.networks.autoregressive.conditioned import conditioned_parameters
from metavmc.engine.networks.autoregressive.network import Network
from metavmc.engine.networks.autoregressive.sites import Sites
from metavmc.engine.problems.repeats import digest
from metavmc.engine.runtime.context import Context
from metavmc.errors import InvalidInputError
from metavmc.spec.neural import NetworkChoice
from metavmc.spec.problems import Problem
from metavmc.spec.settings import unless_auto
from metavmc.spec.starts import Architecture, Initialization


@dataclass(frozen=True)
class InitialWeights:
    stored: Initialization | None = None
    rows: dict[float, NDArray[np.float32]] = field(default_factory=dict)
    """The stored parameters, for each of their betas."""

    @classmethod
    def of(cls, context: Context, ref: str) -> "InitialWeights":
        if ref == "random":
            return cls()
        stored, weights = context.load_initialization(ref)
        assert stored.sampler
        return cls(stored, dict(zip(stored.sampler.betas, weights["parameters"], strict=True)))

    def networks(
        self, choice: NetworkChoice, sites: Sites, block_size: int | None
    ) -> tuple[Architecture, list[Network]]:
        if self.stored is None or (info := self.stored.sampler) is None:
            blocks, shape = sites.blocks(block_size), (unless_auto(choice.depth), unless_auto(choice.width))
            name = architecture(choice, max(blocks, key=lambda block: block.n))
            return name, [NETWORKS[name](block, *shape) for block in blocks]
        networks = [
            NETWORKS[info.network](block, info.depth, info.width) for block in sites.blocks(info.block_size)
        ]
        if not self.stored.conditioned and sum(network.size for network in networks) != info.size:
            raise InvalidInputError(f"initialization: {self.stored.label} is for a graph of another shape")
        return info.network, networks

    def trained_betas(self, problem: Problem) -> list[float]:
        """The betas at which the stored networks were trained on this very problem."""
        info = self.stored.sampler if self.stored else None
        return info.betas if info and info.target == digest(problem) else []

    def row(self, beta: float, device: torch.device) -> Tensor:
        """What is stored for the nearest beta."""
        return torch.tensor(self.rows[min(self.rows, key=lambda own: abs(own - beta))]).to(device)

    def parameters(self, networks: list[Network], beta: float, rng: Generator) -> Tensor:
        """The first parameters of all the networks, end to end."""
        if self.stored is None:
            return torch.cat([network.initial(rng) for network in networks])
        row = self.row(beta, networks[0].device)
        return conditioned_parameters(row, networks[0], beta) if self.stored.conditioned else row

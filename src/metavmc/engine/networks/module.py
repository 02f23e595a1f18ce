"""A user's torch module as a wavefunction."""

from dataclasses import dataclass
from functools import cached_property

import torch
from numpy.random import Generator
from torch import Tensor, nn

from metavmc.engine.networks.wavefunction import Wavefunction
from metavmc.errors import InvalidInputError


def tunable(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in module.named_parameters() if tensor.requires_grad}


def _as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class TorchModule(Wavefunction):
    name = "module"

    module: nn.Module

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: _as_real(tensor).shape for name, tensor in tunable(self.module).items()}

    def initial(self, rng: Generator) -> Tensor:
        return torch.cat(
            [_as_real(each.detach()).flatten() for each in tunable(self.module).values()]
        ).float()

    def weights(self, parameters: Tensor) -> dict[str, Tensor]:
        """In the module's own types."""
        pairs = zip(self.named(parameters).items(), tunable(self.module).values(), strict=True)
        return {
            name: (torch.complex(*part.unbind(-1)) if like.is_complex() else part).to(like.dtype)
            for (name, part), like in pairs
        }

    def log_psi(self, parameters: Tensor, spins: Tensor) -> Tensor:
        weights = self.weights(parameters)
        states = spins.to(next(iter(weights.values())).real.dtype)
        values: Tensor = torch.func.functional_call(self.module, weights, states)
        if values.numel() != len(spins):
            raise InvalidInputError("module: for spins shaped (batch, n), it must give one log psi for each")
        return values.flatten().to(torch.complex64 if values.is_complex() else torch.float32)

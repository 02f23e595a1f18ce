"""Markov chains that sample `|psi|^2` for a batch of tasks at once."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.kernels.backends import Backend, Counter
from metavmc.engine.kernels.placing import with_room
from metavmc.engine.kernels.rbm.layout import padded_sites
from metavmc.engine.kernels.simd import WIDE
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.runtime.memory import require_memory
from metavmc.engine.vmc.estimators import Samples
from metavmc.engine.vmc.task import Task


class Chains(ABC):
    """Persistent chains for tasks of one kind. Their state is `sweeps`, and `spins` (task, site, chain)."""

    burn_in = 3
    """Sweeps that take the chains from random states to the start's distribution."""
    replayable = True
    """Whether a draw never waits for the device."""

    def __init__(self, tasks: Sequence[Task], samples: int, backend: Backend) -> None:
        self.tasks, self.samples, self.backend = tasks, samples, backend
        require_memory(
            max(task.memory(samples) for task in tasks), "lower `hidden` or `samples`", backend.device
        )
        device, sites, chains = backend.device, padded_sites(tasks[0].model.n), -(-samples // WIDE) * WIDE
        self.sizes = torch.tensor([(task.model.n + 1, task.hidden + 1) for task in tasks], device=device)
        self.keys = torch.tensor([task.key for task in tasks], device=device)
        self.probabilities = (torch.arange(chains, device=device) < samples) / samples
        spins = np.zeros((len(tasks), sites, chains), np.int8)
        for states, task in zip(spins, tasks, strict=True):
            octets = np.frombuffer(
                np.random.default_rng(task.key).bytes(task.model.n * chains // 8), np.uint8
            )
            bits = np.unpackbits(octets).reshape(-1, chains)
            states[0], states[1 : task.model.n + 1] = 1, 2 * bits.view(np.int8) - 1
        self.spins = torch.from_numpy(spins).to(device).float()
        self.sweeps: Counter = 0

    @cached_property
    def couplings(self) -> tuple[Tensor, Tensor, Tensor]:
        return block_diagonal([task.model for task in self.tasks], self.spins.shape[1], self.backend.device)

    def tensors(self) -> list[Tensor]:
        """The device's tensors in which these chains differ from others of their kind."""
        return [self.sizes, self.keys, self.spins, *self.couplings]

    def counted(self, sweeps: int) -> int:
        """These sweeps, plus the burn-in before the first. A counter on the device is past that."""
        return sweeps + self.burn_in * (isinstance(self.sweeps, int) and self.sweeps == 0)

    @abstractmethod
    def stack(self, parameters: Sequence[Tensor]) -> Tensor:
        """Each task's parameters, padded with zeros and stacked into three axes."""

    @abstractmethod
    def draw(self, parameters: Tensor, sweeps: int = 1) -> Samples:
        """The states after more sweeps. The samples share `spins`, which the next draw overwrites."""


def block_diagonal(
    models: Sequence[SpinModel], sites: int, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """The upper triangles of the models, each padded to `sites`, as the arrays of one CSR matrix."""
    lengths = np.concatenate([[0], *(np.bincount(model.rows, minlength=sites) for model in models)])
    cols = np.concatenate([model.cols + np.int32(task * sites) for task, model in enumerate(models)])
    couplings = np.concatenate([model.couplings for model in models], dtype=np.float32)
    return (
        torch.from_numpy(lengths.cumsum()).to(device),
        with_room(cols, device),
        with_room(couplings, device),
    )

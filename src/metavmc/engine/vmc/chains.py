"""Markov chains that sample `|psi|^2` for a batch of tasks at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from metavmc.engine.kernels.backends import Backend, Counter
from metavmc.engine.kernels.placing import with_room
from metavmc.engine.kernels.simd import LANES, WIDE
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.runtime.memory import require_memory
from metavmc.engine.vmc.estimators import Samples
from metavmc.engine.vmc.optimizers import learning_rate
from metavmc.spec.optimizers import Optimizer
from metavmc.spec.tuning import CLASSICAL_SAMPLES


def _round_up(size: int, least_step: int) -> int:
    step = max(least_step, 1 << max(0, size.bit_length() - 4))
    return -(-size // step) * step


@dataclass(frozen=True)
class Task:
    """A problem and the size of its network."""

    model: SpinModel
    hidden: int
    rng: Generator
    """Draws the start's weights."""
    key: int
    """Names the random stream of the task's chains."""

    @classmethod
    def of(cls, model: SpinModel, hidden: int, rng: Generator) -> "Task":
        return cls(model, hidden, rng, int(rng.integers(2**63)))

    @property
    def shape(self) -> tuple[int, int]:
        """The padded parameter matrix. Tasks of one shape share a batch, so company changes no result."""
        return _round_up(self.model.n + 1, 8), _round_up(self.hidden + 1, LANES)

    @property
    def kind(self) -> tuple[int, ...]:
        """What the tasks of a batch have in common."""
        return self.shape

    @property
    def default_samples(self) -> int:
        return CLASSICAL_SAMPLES

    def rate(self, optimizer: Optimizer) -> float:
        return learning_rate(optimizer, self.model.n)

    def work(self, samples: int) -> int:
        """Multiplications in one step, roughly."""
        return samples * (self.shape[0] * (self.shape[1] + 16) + len(self.model.couplings) // 4)

    def memory(self, samples: int) -> int:
        """Bytes in use during a step, roughly."""
        sites, units = self.shape
        return 4 * (6 * sites * units + 2 * (sites + units) * samples + 10 * len(self.model.couplings))


def batches_of(tasks: Sequence[Task]) -> list[list[int]]:
    """The positions of the tasks, grouped by kind."""
    positions: dict[tuple[int, ...], list[int]] = {}
    for position, task in enumerate(tasks):
        positions.setdefault(task.kind, []).append(position)
    return list(positions.values())


class Chains:
    """Persistent chains for tasks of one shape. Their state is `spins` and `sweeps`."""

    burn_in = 3
    """Sweeps that take the chains from random states to the start's distribution."""
    replayable = True
    """Whether a draw never waits for the device."""

    def __init__(self, tasks: Sequence[Task], samples: int, backend: Backend) -> None:
        self.tasks, self.samples, self.backend = tasks, samples, backend
        require_memory(
            max(task.memory(samples) for task in tasks), "lower `hidden` or `samples`", backend.device
        )
        device, sites, chains = backend.device, tasks[0].shape[0], -(-samples // WIDE) * WIDE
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
        """All on the device that tells these chains from others of their kind."""
        return [self.sizes, self.keys, self.spins, *self.couplings]

    def counted(self, sweeps: int) -> int:
        """A count that has moved to the device is past the burn-in."""
        return sweeps + self.burn_in * (isinstance(self.sweeps, int) and self.sweeps == 0)

    def stack(self, matrices: Sequence[Tensor]) -> Tensor:
        """Each task's parameter matrix, padded with zeros."""
        sites, units = self.tasks[0].shape
        pad = torch.nn.functional.pad
        padded = [pad(matrix, (0, units - matrix.shape[1], 0, sites - len(matrix))) for matrix in matrices]
        return torch.stack(padded).to(self.backend.device)

    def draw(self, parameters: Tensor, sweeps: int = 1) -> Samples:
        """The states after more sweeps. The samples share `spins`, which the next draw overwrites."""
        kernels, sweeps = self.backend.rbm, self.counted(sweeps)
        features = kernels.sweep(parameters, self.sizes, self.spins, self.keys, self.sweeps, sweeps)
        self.sweeps += sweeps
        energies = kernels.energies(*self.couplings, self.spins)
        return Samples(self.backend, self.sizes, self.spins, features, energies, self.probabilities)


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

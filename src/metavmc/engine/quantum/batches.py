"""Networks that take their steps together."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.checkpoints import Arrays
from metavmc.engine.kernels.backends import Backend, threads_for
from metavmc.engine.quantum.chains import QuantumChains
from metavmc.engine.quantum.reconfiguration import Reconfigurable
from metavmc.engine.quantum.starts import QuantumStart
from metavmc.engine.vmc.adaptation import Adaptation
from metavmc.engine.vmc.chains import Task
from metavmc.spec.optimizers import Optimizer

_RECENCY = 9
"""The average of the weights covers about the last ninth of the steps."""


class Batch:
    """What is reported is a running average of the weights, which has less noise than the last of them."""

    def __init__(self, chains: QuantumChains, adaptation: Adaptation[Reconfigurable]) -> None:
        self.chains, self.adaptation, self.average = chains, adaptation, adaptation.parameters.clone()
        self.work = sum(task.work(chains.samples) for task in chains.tasks)

    @classmethod
    @torch.no_grad()
    def of(
        cls,
        start: QuantumStart,
        tasks: Sequence[Task],
        samples: int,
        optimizer: Optimizer | None,
        backend: Backend,
    ) -> "Batch":
        chains = start.chains(tasks, samples, backend)
        return cls(chains, start.begin(chains, chains.draw, optimizer)[1])

    def _moments(self, samples: Reconfigurable) -> NDArray[np.float64]:
        mean = samples.energies[:, : self.chains.samples].double().mean(1)
        variance = samples.mean(samples.centred(samples.energies).square())[:, 0]
        sound = self.chains.is_sound(self.adaptation.parameters)
        return torch.where(sound, torch.stack([mean, variance]), torch.nan).cpu().numpy()

    @torch.no_grad()
    def look(self) -> NDArray[np.float64]:
        """One more row like those of `advance`, with no step."""
        return self._moments(self.chains.draw(self.average, 2))[:, None]

    def in_units(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        """Such rows as the user's energy and its error."""
        offsets, units = np.array([(task.model.offset, task.model.unit) for task in self.chains.tasks]).T
        return np.array([offsets + units * rows[0], units * np.sqrt(rows[1] / self.chains.samples)])

    @torch.no_grad()
    def advance(self, steps: int) -> NDArray[np.float64]:
        """The mean and the variance of the normalised energy before each step, shaped (2, step, task)."""
        rows = np.empty((2, steps, len(self.average)))
        with threads_for(self.work):
            for step in range(steps):
                rows[:, step] = self._moments(self.adaptation.advance()[0])
                share = _RECENCY / (self.adaptation.step + _RECENCY - 1)
                self.average += share * (self.adaptation.parameters - self.average)
        return rows

    def _tensors(self) -> dict[str, Tensor]:
        """Each has the task as its first axis."""
        own = {"parameters": self.adaptation.parameters, "average": self.average, "spins": self.chains.spins}
        return own | {f"moments/{name}": moment for name, moment in self.adaptation.moments.items()}

    def _load(self, tensors: dict[str, Tensor], step: int, sweeps: int) -> None:
        self.adaptation.parameters, self.average = tensors.pop("parameters"), tensors.pop("average")
        self.adaptation.step, self.chains.sweeps, self.chains.spins = step, sweeps, tensors.pop("spins")
        self.adaptation.moments = {name.removeprefix("moments/"): moment for name, moment in tensors.items()}

    def only(self, positions: Sequence[int]) -> "Batch":
        """A copy with some of the tasks."""
        chains, old, chosen = self.chains.only(positions), self.adaptation, list(positions)
        rates = old.base_rates[chosen]
        batch = Batch(chains, Adaptation(chains.draw, old.parameters, old.optimizer, rates, old.step_sizes))
        batch._load(
            {name: tensor[chosen] for name, tensor in self._tensors().items()}, old.step, self.chains.sweeps
        )
        return batch

    def state(self) -> Arrays:
        arrays = {name: tensor.cpu().numpy().copy() for name, tensor in self._tensors().items()}
        return arrays | {"counters": np.array([self.adaptation.step, self.chains.sweeps])}

    def restore(self, state: Arrays) -> None:
        tensors = {name: torch.tensor(array, device=self.average.device) for name, array in state.items()}
        self._load(tensors, *tensors.pop("counters").tolist())

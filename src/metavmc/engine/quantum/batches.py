"""Networks that take their steps together."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.quantum.chains import QuantumChains
from metavmc.engine.quantum.reconfiguration import Reconfigurable
from metavmc.engine.quantum.starts import QuantumStart
from metavmc.engine.quantum.task import QuantumTask
from metavmc.engine.vmc.adaptation import Adaptation
from metavmc.engine.vmc.descent import Descent, Row
from metavmc.engine.vmc.task import Task
from metavmc.spec.optimizers import Optimizer

_RECENCY = 9
"""The average of the weights covers about the last ninth of the steps."""


class Batch(Descent[Reconfigurable]):
    """What is reported is a running average of the weights, which has less noise than the last of them."""

    chains: QuantumChains

    def __init__(self, chains: QuantumChains, adaptation: Adaptation[Reconfigurable]) -> None:
        super().__init__(chains, adaptation)
        self.kept = {"average": adaptation.parameters.clone()}

    @property
    def average(self) -> Tensor:
        return self.kept["average"]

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
        chains = tasks[0].chains(tasks, samples, backend)
        assert isinstance(chains, QuantumChains)
        return cls(chains, start.begin(chains, chains.draw, optimizer)[1])

    def _moments(self, samples: Reconfigurable) -> Tensor:
        shares, energies = (
            each[:, : self.chains.samples].double() for each in (samples.probabilities, samples.energies)
        )
        mean = (shares * energies).sum(1) / shares.sum(1)
        variance = samples.mean(samples.centred(samples.energies).square())[:, 0]
        sound = self.chains.is_sound(self.adaptation.parameters)
        return torch.where(sound, torch.stack([mean, variance.double()]), torch.nan)

    def _row(self, samples: Reconfigurable) -> Row:
        share = _RECENCY / (self.adaptation.step + _RECENCY - 1)
        self.average.add_(share * (self.adaptation.parameters - self.average))
        return (self._moments(samples),)

    @torch.no_grad()
    def look(self) -> NDArray[np.float64]:
        """One more row like those of `advance`, with no step."""
        return self._moments(self.chains.draw(self.average, 2))[:, None].cpu().numpy()

    def in_units(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        """Such rows as the user's energy and its error."""
        offsets, units = np.array([(task.model.offset, task.model.unit) for task in self.chains.tasks]).T
        return np.array([offsets + units * rows[0], units * np.sqrt(rows[1] / self.chains.samples)])

    def advance(self, steps: int) -> NDArray[np.float64]:
        """The mean and the variance of the normalised energy before each step, shaped (2, step, task)."""
        return self.rows(steps)[0].transpose(0, 1).cpu().numpy()

    def halve_steps(self) -> None:
        """For a network that has just gained many parameters, and with them noise. SR adjusts from there."""
        if (gain := self.adaptation.moments.get("gain")) is not None:
            gain /= 2

    def only(self, positions: Sequence[int], tasks: Sequence[QuantumTask]) -> "Batch":
        """A copy with some of the networks, which go on with these tasks."""
        old, chosen, own = self.adaptation, list(positions), self.chains
        chains = type(own)(tasks, own.samples, own.backend)
        rates = old.base_rates[chosen]
        batch = Batch(chains, Adaptation(chains.draw, old.parameters, old.optimizer, rates, old.step_sizes))
        tensors = {name: tensor[chosen] for name, tensor in self.tensors().items()}
        batch.load(tensors, self.step, int(self.chains.sweeps))
        return batch

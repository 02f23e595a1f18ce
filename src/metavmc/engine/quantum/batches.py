"""A batch of wavefunctions for Pauli Hamiltonians."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.quantum.chains import QuantumChains
from metavmc.engine.quantum.reconfiguration import Reconfigurable
from metavmc.engine.vmc.adaptation import Adaptation
from metavmc.engine.vmc.batch import Batch, Diagnostics
from metavmc.engine.vmc.task import Task

_RECENCY = 9
"""The average of the weights covers about the last ninth of the steps."""


class QuantumBatch(Batch[Reconfigurable]):
    """What is reported is a running average of the weights, which has less noise than the last of them."""

    chains: QuantumChains

    def __init__(self, chains: QuantumChains, adaptation: Adaptation[Reconfigurable]) -> None:
        super().__init__(chains, adaptation)
        self.kept = {"average": adaptation.parameters.clone()}

    @property
    def average(self) -> Tensor:
        return self.kept["average"]

    def _moments(self, samples: Reconfigurable) -> Tensor:
        shares, energies = (
            each[:, : self.chains.samples].double() for each in (samples.probabilities, samples.energies)
        )
        mean = (shares * energies).sum(1) / shares.sum(1)
        variance = samples.mean(samples.centred(samples.energies).square())[:, 0]
        sound = self.chains.is_sound(self.adaptation.parameters)
        return torch.where(sound, torch.stack([mean, variance.double()]), torch.nan)

    def _diagnostics(self, samples: Reconfigurable) -> Diagnostics:
        share = _RECENCY / (self.adaptation.step + _RECENCY - 1)
        self.average.add_(share * (self.adaptation.parameters - self.average))
        return (self._moments(samples),)

    @torch.no_grad()
    def look(self) -> NDArray[np.float64]:
        """One more row like those of `advance`, with no step."""
        return self._moments(self.chains.draw(self.average, 2))[:, None].cpu().numpy()

    def advance(self, steps: int) -> NDArray[np.float64]:
        """The mean and the variance of the normalised energy before each step, shaped (2, step, task)."""
        return self.take_steps(steps)[0].transpose(0, 1).cpu().numpy()

    def only(self, positions: Sequence[int], tasks: Sequence[Task], samples: int | None = None) -> Self:
        batch = super().only(positions, tasks, samples)
        # A network that has just gained parameters has gained noise too. SR adjusts its step from there.
        if tasks[0].kind != self.chains.tasks[0].kind and "gain" in batch.adaptation.moments:
            batch.adaptation.moments["gain"] /= 2
        return batch


def in_units(task: Task, rows: NDArray[np.float64], samples: int) -> NDArray[np.float64]:
    """A task's normalised mean and variance (2, step) as the user's energy and its error."""
    model = task.model
    return np.array([model.offset + model.unit * rows[0], model.unit * np.sqrt(rows[1] / samples)])

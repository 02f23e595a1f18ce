"""A trained deep network as a start. It reads each Hamiltonian, so the weights are the same for all."""

import torch
from numpy.random import Generator
from torch import Tensor

from metavmc.engine.networks.deep import Deep
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.quantum.guesses import best_phases
from metavmc.engine.quantum.starts import QuantumStart
from metavmc.engine.quantum.task import QuantumTask
from metavmc.engine.vmc.task import Task
from metavmc.spec.starts import Weights


class DeepStart(QuantumStart):
    network = Deep

    def __init__(self, weights: Weights) -> None:
        self._weights = {name.removeprefix("deep."): torch.tensor(array) for name, array in weights.items()}
        self.parts, self.width = self._weights["head_bias"].shape

    def hidden(self, n: int, requested: int | None) -> int:
        return self.width

    def task(
        self, model: SpinModel, hidden: int | None, rng: Generator, symmetric: bool = True
    ) -> QuantumTask:
        """A complex network stays so without signs, as its phases shape its amplitudes too."""
        assert isinstance(model, Hamiltonian)
        parts = self.parts if model.operators.is_sign_free else 2
        return deep_task(model, self.width, parts, rng).with_form(symmetric=symmetric)

    def parameters(self, task: Task) -> Tensor:
        """Imaginary weights that a real start lacks are random."""
        assert isinstance(task, QuantumTask)
        parameters = task.network.initial(task.rng)
        for name, weight in task.network.named(parameters).items():
            kept = self._weights[name][: len(weight)]
            weight[: len(kept)] = kept
        return parameters


def deep_task(model: Hamiltonian, width: int, parts: int, rng: Generator) -> QuantumTask:
    """With the guess at the signs that training gives each Hamiltonian."""
    phases = None if parts == 1 or model.operators.is_sign_free else best_phases(model)
    network = Deep(model, width, model.sectors[0], parts, True, phases)
    return QuantumTask(network, rng, int(rng.integers(2**63)))

"""Where a wavefunction begins, and how it should be adapted from there."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.networks import rbm
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.vmc.adaptation import Adaptation, Estimator
from metavmc.engine.vmc.chains import Chains
from metavmc.engine.vmc.classical import ClassicalTask
from metavmc.engine.vmc.task import Task
from metavmc.spec.optimizers import Optimizer, Sgd


class Starter(ABC):
    """Gives each task its first parameters."""

    optimizer: Optimizer = Sgd()
    """The optimiser that it was trained for."""
    step_sizes: Sequence[float] = ()

    @abstractmethod
    def hidden(self, n: int, requested: int | None) -> int: ...

    @abstractmethod
    def parameters(self, task: Task) -> Tensor:
        """The task's first parameters. An RBM's are in the layout of `rbm`."""

    def task(self, model: SpinModel, hidden: int | None, rng: Generator) -> Task:
        return ClassicalTask.of(model, self.hidden(model.n, hidden), rng)

    def matrices(self, tasks: Sequence[Task], backend: Backend) -> Sequence[Tensor]:
        """The `parameters` of several tasks, which a conditioned start computes in one batch."""
        return [self.parameters(task) for task in tasks]

    def weights_for(self, task: Task) -> Mapping[str, NDArray[Any]]:
        """The task's first network, as users get it."""
        return rbm.to_weights(self.parameters(task))

    def begin(
        self, chains: Chains, measure: Callable[[Tensor], Estimator], optimizer: Optimizer | None = None
    ) -> tuple[Tensor, Adaptation[Estimator]]:
        """The tasks' first parameters, through which autograd reaches the start, and their adaptation."""
        optimizer = optimizer or self.optimizer
        first = chains.stack(self.matrices(chains.tasks, chains.backend))
        rates = [task.rate(optimizer) for task in chains.tasks]
        base_rates = torch.tensor(rates, device=first.device)[:, None, None]
        step_sizes = torch.tensor(self.step_sizes if optimizer == self.optimizer else (), device=first.device)
        return first, Adaptation(measure, first.detach().clone(), optimizer, base_rates, step_sizes)


class RandomStart(Starter):
    def hidden(self, n: int, requested: int | None) -> int:
        return requested or rbm.default_hidden(n)

    def parameters(self, task: Task) -> Tensor:
        return rbm.random_parameters(task.model.n, task.hidden, task.rng)

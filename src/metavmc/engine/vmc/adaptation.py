"""The VMC step: sample, estimate, precondition, update. Fine-tuning and meta-learning both run on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import torch
from torch import Tensor

from metavmc.engine.kernels.backends import Counter
from metavmc.engine.vmc.optimizers import GradientEstimator, Moments, descent
from metavmc.spec.optimizers import Optimizer

Estimator = TypeVar("Estimator", bound=GradientEstimator)


@dataclass
class Adaptation(Generic[Estimator]):
    """Gradient descent for a batch of tasks, whose parameters are stacked along the first axis."""

    measure: Callable[[Tensor], Estimator]
    parameters: Tensor
    optimizer: Optimizer
    base_rates: Tensor
    """Each task's rate, shaped to multiply the parameters."""
    step_sizes: Sequence[float] | Tensor = ()
    """A factor on the rates for each step. The last holds for all later ones."""
    step: Counter = 0
    moments: Moments = field(default_factory=dict)

    def rates(self, step: Counter) -> Tensor:
        if (last := len(self.step_sizes) - 1) < 0:
            return self.base_rates
        if isinstance(step, int):
            return self.base_rates * self.step_sizes[min(step, last)]
        if not isinstance(self.step_sizes, Tensor):
            self.step_sizes = torch.tensor(self.step_sizes, device=step.device)
        return self.base_rates * self.step_sizes.take(step.clamp(max=last))

    def advance(self) -> tuple[Estimator, Tensor]:
        """Take one step. Give what was measured before it, and the update that was subtracted."""
        estimator = self.measure(self.parameters)
        update = descent(self.optimizer, estimator, self.moments, self.step) * self.rates(self.step)
        self.parameters -= update
        self.step += 1
        return estimator, update

"""The VMC step: sample, estimate, precondition, update. Fine-tuning and meta-learning both run on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from torch import Tensor

from metavmc.engine.vmc.optimizers import Moments, Slope, descent
from metavmc.spec.optimizers import Optimizer

Measured = TypeVar("Measured", bound=Slope)


@dataclass
class Adaptation(Generic[Measured]):
    """Gradient descent for a batch of tasks, whose parameters are stacked along the first axis."""

    measure: Callable[[Tensor], Measured]
    parameters: Tensor
    optimizer: Optimizer
    base_rates: Tensor
    """Each task's rate, shaped to multiply the parameters."""
    step_sizes: Sequence[float] = ()
    """A factor on the rates for each step. The last holds for all later ones."""
    step: int = 0
    moments: Moments = field(default_factory=dict)

    def rates(self, step: int) -> Tensor:
        if not self.step_sizes:
            return self.base_rates
        return self.base_rates * self.step_sizes[min(step, len(self.step_sizes) - 1)]

    def advance(self) -> tuple[Measured, Tensor]:
        """Take one step. Give what was measured before it, and the update that was subtracted."""
        slope = self.measure(self.parameters)
        update = descent(self.optimizer, slope, self.moments, self.step) * self.rates(self.step)
        self.parameters -= update
        self.step += 1
        return slope, update

"""The meta-learners: each turns the inner steps of a batch of tasks into a gradient for their start.

The objective is Eq. 3 of Zhao et al., "Meta Variational Monte Carlo" (2020): the energy after t steps.
"""

from dataclasses import dataclass
from typing import Generic

import torch
from torch import Tensor

from metavmc.engine.vmc.adaptation import Adaptation, Estimator
from metavmc.spec.starts import Algorithm

GROWTH_LIMIT = 1.5
"""How many times a task's MAML gradient may outgrow the largest gradient of its inner steps."""


@dataclass(frozen=True)
class MetaGradient(Generic[Estimator]):
    by_start: Tensor
    """By each task's first parameters."""
    by_step_size: Tensor
    """By the log of each inner step's rate, added over the tasks."""
    final: Estimator
    """The measurement after the last inner step."""


def _norms(tensor: Tensor) -> Tensor:
    # One axis at a time, so that the rounding does not depend on the number of threads.
    rows: Tensor = torch.linalg.vector_norm(tensor, dim=2, keepdim=True)
    return rows.square().sum(1, keepdim=True).sqrt()


def meta_gradient(
    adaptation: Adaptation[Estimator],
    algorithm: Algorithm,
    steps: int,
    *,
    full_hessian: bool = False,
    growth_limit: float = GROWTH_LIMIT,
) -> MetaGradient[Estimator]:
    """Run the inner steps and differentiate through them.

    - `maml` applies the Jacobian of Eq. 6, a product of `I - rate * Hessian`, from the last step back.
    - `fomaml` takes that Jacobian for the identity.
    - `reptile` gives the mean of the inner steps' directions.
    - `multitask` and `pretrain` take no inner step, which is Eq. 2.
    """
    by_step_size = adaptation.parameters.new_zeros(steps, dtype=torch.float32)
    if algorithm in ("multitask", "pretrain"):
        steps = 0
    slopes, updates = [], []
    for _ in range(steps):
        slope, update = adaptation.advance()
        updates.append(update)
        if algorithm == "maml":
            slopes.append(slope)
    final = adaptation.measure(adaptation.parameters)
    gradient = final.gradient()
    if algorithm == "maml" and steps:
        inner = [_norms(update) / adaptation.rates(step) for step, update in enumerate(updates)]
        limit = growth_limit * torch.stack([_norms(gradient), *inner]).amax(0)
    for step in reversed(range(steps)):
        by_step_size[step] = -(gradient * updates[step]).sum(2).sum(1).sum()
        if algorithm == "maml":
            gradient = gradient - adaptation.rates(step) * slopes[step].hessian_product(
                gradient, full_hessian
            )
            # The sampled Hessians are noisy, and a product of noisy factors has a heavy tail.
            size = _norms(gradient)
            gradient *= torch.where(size > limit, limit / size, 1.0)
    if algorithm == "reptile":
        gradient = sum(updates[1:], updates[0]) / sum(map(adaptation.rates, range(steps)))
    return MetaGradient(gradient, by_step_size, final)

"""From a gradient to an update. The inner and the outer loop share these."""

from typing import Protocol

import torch
from torch import Tensor

from metavmc.engine.kernels.backends import Counter
from metavmc.engine.networks.rbm import default_hidden
from metavmc.spec.optimizers import Adam, Optimizer, Sgd, StochasticReconfiguration
from metavmc.spec.settings import unless_auto

Moments = dict[str, Tensor]
"""After the first step they change only in place, so that a step can be replayed."""


class GradientEstimator(Protocol):
    """Estimates each task's gradient and Hessian at one point, as `Samples` do for the energy."""

    def gradient(self) -> Tensor: ...

    def reconfiguration(self, shift: float | None, moments: Moments) -> Tensor:
        """The direction of an SR step. It may keep what it needs of earlier steps in `moments`."""

    def hessian_product(self, direction: Tensor, full: bool) -> Tensor: ...


def learning_rate(optimizer: Optimizer, n: int) -> float:
    """The default for SGD is the paper's effective rate at n = 50. The gradient's noise grows with n."""
    if optimizer.learning_rate != "auto":
        return optimizer.learning_rate
    match optimizer:
        case Sgd():
            return 0.0125 * min(1.0, float((50 / n) ** 0.75))
        case Adam():
            return 0.002 * min(1.5, float((50 / default_hidden(n)) ** 0.5))
        case StochasticReconfiguration():
            return 0.04 * max(1.0, float((n / 50) ** 0.35))


def descent(optimizer: Optimizer, estimator: GradientEstimator, moments: Moments, step: Counter) -> Tensor:
    """The direction that, times the rate, is subtracted at a step counted from 0."""
    if isinstance(optimizer, StochasticReconfiguration):
        return estimator.reconfiguration(unless_auto(optimizer.shift), moments)
    return scaled_gradient(optimizer, estimator.gradient(), moments, step)


def scaled_gradient(optimizer: Sgd | Adam, gradient: Tensor, moments: Moments, step: Counter) -> Tensor:
    if isinstance(optimizer, Sgd):
        return gradient
    if not moments:
        moments |= {"mean": torch.zeros_like(gradient), "square": torch.zeros_like(gradient)}
    # Separate products and sums round alike in torch's vector and scalar loops; fused ones may not.
    mean = moments["mean"].mul_(0.9).add_(0.1 * gradient)
    square = moments["square"].mul_(0.999).add_(0.001 * gradient.square())
    size = torch.sqrt(square / (1 - 0.999 ** (step + 1))) + 1e-8
    direction: Tensor = mean / (1 - 0.9 ** (step + 1)) / size
    return direction

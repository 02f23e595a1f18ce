"""A start whose weights meta-training can change."""

from abc import abstractmethod

from torch import Tensor

from metavmc.engine.vmc.start import Starter
from metavmc.spec.starts import Weights


class LearnedStart(Starter):
    trainable: Tensor
    """All that meta-training changes. `parameters` is differentiable in it."""
    learns_step_sizes = False

    @abstractmethod
    def weights(self) -> Weights:
        """The tensors that are stored."""

"""The paper's start: one set of weights for every problem of an ensemble."""

from torch import Tensor

from metavmc.engine.meta.learned import LearnedStart
from metavmc.engine.vmc import rbm
from metavmc.engine.vmc.chains import Task
from metavmc.spec.problems import Label
from metavmc.spec.starts import Weights


class FixedStart(LearnedStart):
    def __init__(self, matrix: Tensor, labels: list[Label] | None) -> None:
        self.trainable, self.labels = matrix, labels
        self._rows = {label: row for row, label in enumerate(labels or (), 1)}

    def hidden(self, n: int, requested: int | None) -> int:
        return self.trainable.shape[1] - 1

    def parameters(self, task: Task) -> Tensor:
        """Variables line up by their labels where both sides have them, and by position otherwise."""
        labels = task.model.problem.labels
        if labels is None or self.labels is None or labels == self.labels:
            return self.trainable
        return self.trainable[[0, *(self._rows[label] for label in labels)]]

    def weights(self) -> Weights:
        return rbm.to_weights(self.trainable)

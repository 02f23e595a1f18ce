"""The paper's start: one set of weights for every problem of an ensemble."""

from torch import Tensor

from metavmc.engine.networks import rbm
from metavmc.engine.vmc.learned_start import LearnedStart
from metavmc.engine.vmc.task import Task
from metavmc.spec.problems import Label
from metavmc.spec.starts import Weights


class FixedStart(LearnedStart):
    def __init__(self, matrix: Tensor, labels: list[Label] | None) -> None:
        self.trainable, self.labels = matrix, labels
        self._rows = {label: row for row, label in enumerate(labels or range(len(matrix) - 1), 1)}

    def hidden(self, n: int, requested: int | None) -> int:
        return self.trainable.shape[1] - 1

    def parameters(self, task: Task) -> Tensor:
        """Variables without labels are named 0 to n - 1. Only if the names differ do positions count."""
        labels = task.model.problem.labels or range(task.model.n)
        if task.model.problem.labels == self.labels or self._rows.keys() != set(labels):
            return self.trainable
        return self.trainable[[0, *(self._rows[label] for label in labels)]]

    def weights(self) -> Weights:
        return rbm.to_weights(self.trainable)

"""What the outer loop needs of the thing that it trains."""

import math
from typing import NamedTuple, Protocol

from metavmc.engine.randomness import Purpose
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.spec.starts import Start


class Score(NamedTuple):
    """How a start did on one problem, after the inner steps."""

    value: float
    """In the user's units. NaN if the steps diverged."""
    loss: float
    """Lower is better, and losses of different problems can be added."""
    maximise: bool = False
    error: float = 0.0
    """Of `value`."""


def all_finite(scores: list[Score]) -> bool:
    return all(math.isfinite(score.value) for score in scores)


class TaskFamily(Protocol):
    """A trainable start, and the problems that it adapts to. A call that is stopped changes nothing."""

    def update(self, step: int, progress: float) -> list[float]:
        """Take one outer step, and give each task's value. `progress` is the share of training done."""

    def scores(self, purpose: Purpose, indices: range) -> list[Score]:
        """Of the present weights, on these validation or test problems."""

    def references(self, indices: range) -> tuple[list[Score], list[Score]]:
        """On these test problems: the start that the user has without this training, and a random one."""

    def start(self) -> Start:
        """The present weights as they are stored. The loop adds the scores."""

    def state(self) -> Arrays:
        """A copy of the weights and of their optimiser's state."""

    def restore(self, state: Arrays) -> None: ...

"""A task is a problem with the form of the network that is tuned on it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, Self

from numpy.random import Generator

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.problems.model import SpinModel
from metavmc.spec.optimizers import Optimizer

if TYPE_CHECKING:
    from metavmc.engine.vmc.chains import Chains


class Task(Protocol):
    @property
    def model(self) -> SpinModel: ...

    @property
    def hidden(self) -> int: ...

    @property
    def rng(self) -> Generator:
        """Draws the start's weights."""

    @property
    def key(self) -> int:
        """Names the random stream of the task's chains."""

    @property
    def kind(self) -> tuple[object, ...]:
        """Tasks of equal kind may share a batch, which then changes none of their results."""

    @property
    def default_samples(self) -> int: ...

    def rate(self, optimizer: Optimizer) -> float: ...

    def work(self, samples: int) -> int:
        """Multiplications in one step, roughly."""

    def memory(self, samples: int) -> int:
        """Bytes in use during a step, roughly."""

    def chains(self, batch: Sequence[Self], samples: int, backend: Backend) -> Chains:
        """For a batch of this task's kind."""


def batches_of(tasks: Sequence[Task]) -> list[list[int]]:
    """The positions of the tasks, grouped by kind."""
    positions: dict[object, list[int]] = {}
    for position, task in enumerate(tasks):
        positions.setdefault(task.kind, []).append(position)
    return list(positions.values())

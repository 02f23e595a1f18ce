"""The VMC driver: it gathers any networks into batches, and steps them in time with each other."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.runtime.budget import stop_point
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.vmc.batch import Batch
from metavmc.engine.vmc.start import Starter
from metavmc.engine.vmc.task import Task
from metavmc.spec.optimizers import Optimizer

Key = TypeVar("Key", bound=Hashable)
BatchType = TypeVar("BatchType", bound=Batch[Any])


@dataclass(eq=False)
class TaskGroup(Generic[Key, BatchType]):
    """Tasks of one kind and one start, under the caller's keys."""

    tasks: dict[Key, Task]
    start: Starter
    step: int
    """The driver's step that it has reached."""
    batch: BatchType | None = None
    """Made on first use, so that a network that is never tried takes no time or memory."""


@dataclass
class VmcDriver(Generic[Key, BatchType]):
    batch_type: type[BatchType]
    samples: int | None
    """None is each task's default."""
    optimizer: Optimizer | None
    backend: Backend
    most_bytes: float = math.inf
    """The memory of one batch."""
    step: int = 0
    groups: list[TaskGroup[Key, BatchType]] = field(default_factory=list)

    def samples_of(self, task: Task) -> int:
        return self.samples or task.default_samples

    @property
    def work(self) -> int:
        """The multiplications of one step."""
        return sum(task.work(self.samples_of(task)) for group in self.groups for task in group.tasks.values())

    def add(self, networks: Mapping[Key, tuple[Task, Starter]]) -> None:
        """Group these networks by kind and start. They begin at the present step."""
        alike: dict[object, list[Key]] = {}
        for key, (task, start) in networks.items():
            alike.setdefault((task.kind, id(start)), []).append(key)
        for keys in alike.values():
            first, start = networks[keys[0]]
            size = 2 * int(max(1, min(len(keys), self.most_bytes / 2 / first.memory(self.samples_of(first)))))
            for at in range(0, len(keys), size):
                self.groups.append(
                    TaskGroup({key: networks[key][0] for key in keys[at : at + size]}, start, self.step)
                )

    def batch(self, group: TaskGroup[Key, BatchType]) -> BatchType:
        if group.batch is None:
            tasks = list(group.tasks.values())
            group.batch = self.batch_type.of(
                group.start, tasks, self.samples_of(tasks[0]), self.optimizer, self.backend
            )
        return group.batch

    def advance(
        self, count: int, is_wanted: Callable[[TaskGroup[Key, BatchType]], bool] = lambda group: True
    ) -> Iterator[tuple[Key, NDArray[np.float64]]]:
        """Take the steps, and give each task's rows of `Batch.advance`. Unwanted groups are dropped.

        After a stop, some groups are ahead. The next call brings the others level, whatever its `count`.
        """
        count = max(group.step for group in self.groups) - self.step or count
        for group in list(self.groups):
            if not is_wanted(group):
                self.groups.remove(group)
            elif group.step == self.step:
                stop_point()
                rows = self.batch(group).advance(count)
                group.step += count
                yield from zip(group.tasks, np.moveaxis(rows, 2, 0), strict=True)
        self.step += count

    def copies(self, tasks: Mapping[Key, Task]) -> Iterator[TaskGroup[Key, BatchType]]:
        """Copies of the networks with these keys, regrouped for their new tasks."""
        for group in self.groups:
            yield from self._copies(group, tasks)

    def _copies(
        self, group: TaskGroup[Key, BatchType], tasks: Mapping[Key, Task]
    ) -> Iterator[TaskGroup[Key, BatchType]]:
        alike: dict[object, dict[Key, int]] = {}
        for position, key in enumerate(group.tasks):
            if key in tasks:
                alike.setdefault(tasks[key].kind, {})[key] = position
        for positions in alike.values():
            own = {key: tasks[key] for key in positions}
            batch = group.batch and group.batch.only(list(positions.values()), list(own.values()))
            yield TaskGroup(own, group.start, group.step, batch)

    def keep(self, tasks: Mapping[Key, Task]) -> None:
        """Go on with only these networks, and with these tasks."""
        kept: list[TaskGroup[Key, BatchType]] = []
        for group in self.groups:
            is_unchanged = all(tasks.get(key) is task for key, task in group.tasks.items())
            kept += [group] if is_unchanged else self._copies(group, tasks)
        self.groups = kept

    def resume(self, group: TaskGroup[Key, BatchType], state: Arrays) -> None:
        """Add a group that was saved, with the `state` of its batch if it had one."""
        self.groups.append(group)
        if state:
            self.batch(group).restore(state)

"""Networks of one kind that take their steps together. A GPU replays the steps as one graph."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Generic, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.backends import Backend, threads_for
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.runtime.replay import Replayed, can_replay
from metavmc.engine.vmc.adaptation import Adaptation, Estimator
from metavmc.engine.vmc.chains import Chains
from metavmc.engine.vmc.start import Starter
from metavmc.engine.vmc.task import Task
from metavmc.spec.optimizers import Optimizer

Diagnostics = tuple[Tensor, ...]


class Batch(ABC, Generic[Estimator]):
    kept: dict[str, Tensor]
    """What a subclass carries from step to step. `_diagnostics` changes it only in place."""

    def __init__(self, chains: Chains, adaptation: Adaptation[Estimator]) -> None:
        self.chains, self.adaptation, self.step = chains, adaptation, 0
        self.work = sum(task.work(chains.samples) for task in chains.tasks)
        self._replayed: Replayed[Diagnostics] | None = None

    @classmethod
    @torch.no_grad()
    def of(
        cls,
        start: Starter,
        tasks: Sequence[Task],
        samples: int,
        optimizer: Optimizer | None,
        backend: Backend,
    ) -> Self:
        chains = tasks[0].chains(tasks, samples, backend)
        return cls(chains, cast(Adaptation[Estimator], start.begin(chains, chains.draw, optimizer)[1]))

    def only(self, positions: Sequence[int], tasks: Sequence[Task], samples: int | None = None) -> Self:
        """A copy with some of the networks, which go on with these tasks, and perhaps with fewer chains."""
        old, chosen = self.adaptation, list(positions)
        chains = tasks[0].chains(tasks, samples or self.chains.samples, self.chains.backend)
        draw = cast(Callable[[Tensor], Estimator], chains.draw)
        batch = type(self)(chains, replace(old, measure=draw, base_rates=old.base_rates[chosen]))
        tensors = {name: tensor[chosen] for name, tensor in self.tensors().items()}
        tensors["spins"] = tensors["spins"][:, :, : chains.spins.shape[2]].contiguous()
        batch.load(tensors, self.step, int(self.chains.sweeps))
        return batch

    @abstractmethod
    def advance(self, steps: int) -> NDArray[np.float64]:
        """Take the steps. Give quantities of the samples before each, shaped (quantity, step, task)."""

    @abstractmethod
    def _diagnostics(self, samples: Estimator) -> Diagnostics:
        """What to record of the step that these samples have just made. It also updates `kept`."""

    def _take_step(self) -> Diagnostics:
        return self._diagnostics(self.adaptation.advance()[0])

    def _step_or_replay(self) -> Diagnostics:
        chains, device = self.chains, self.chains.backend.device
        # The first step differs from the others: it burns in, and makes the optimiser's moments.
        if not (self.step and chains.replayable and can_replay(device)):
            return self._take_step()
        if self._replayed is None:
            chains.sweeps, self.adaptation.step = (
                torch.full((), int(count), device=device) for count in (chains.sweeps, self.step)
            )
            itself = weakref.proxy(self)  # With a cycle, the graph's memory would outlive the batch.
            self._replayed = Replayed(lambda: itself._take_step(), device)
        return tuple(part.clone() for part in self._replayed())

    @torch.no_grad()
    def take_steps(self, steps: int) -> list[Tensor]:
        """Take one or more steps without waiting for the device. Give their diagnostics, stacked."""
        rows = []
        with threads_for(self.work):
            for _ in range(steps):
                rows.append(self._step_or_replay())
                self.step += 1
        return [torch.stack(parts) for parts in zip(*rows, strict=True)]

    def tensors(self) -> dict[str, Tensor]:
        """The state to copy or save. Each tensor has the task as its first axis."""
        own = {"parameters": self.adaptation.parameters, "spins": self.chains.spins.to(torch.int8)}
        return (
            own | self.kept | {f"moments/{name}": moment for name, moment in self.adaptation.moments.items()}
        )

    def load(self, tensors: dict[str, Tensor], step: int, sweeps: int) -> None:
        adaptation, self._replayed = self.adaptation, None
        adaptation.parameters, self.chains.spins = tensors.pop("parameters"), tensors.pop("spins").float()
        self.step, adaptation.step, self.chains.sweeps = step, step, sweeps
        self.kept = {name: tensors.pop(name) for name in self.kept}
        adaptation.moments = {name.removeprefix("moments/"): moment for name, moment in tensors.items()}

    def state(self) -> Arrays:
        tensors = self.tensors() | {"counters": torch.tensor([self.step, int(self.chains.sweeps)])}
        return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in tensors.items()}

    def restore(self, state: Arrays) -> None:
        device = self.chains.backend.device
        tensors = {name: torch.tensor(array, device=device) for name, array in state.items()}
        self.load(tensors, *tensors.pop("counters").tolist())

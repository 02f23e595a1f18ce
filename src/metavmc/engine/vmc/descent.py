"""A batch of tasks on its way down: steps that a GPU replays, and a state that any device can take over."""

import weakref
from abc import ABC, abstractmethod
from typing import Generic

import torch
from torch import Tensor

from metavmc.engine.kernels.backends import threads_for
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.runtime.replay import Replayed, can_replay
from metavmc.engine.vmc.adaptation import Adaptation, Measured
from metavmc.engine.vmc.chains import Chains

Row = tuple[Tensor, ...]


class Descent(ABC, Generic[Measured]):
    kept: dict[str, Tensor]
    """What a subclass carries from step to step. `_row` changes it only in place."""

    def __init__(self, chains: Chains, adaptation: Adaptation[Measured]) -> None:
        self.chains, self.adaptation, self.step = chains, adaptation, 0
        self.work = sum(task.work(chains.samples) for task in chains.tasks)
        self._replayed: Replayed[Row] | None = None

    @abstractmethod
    def _row(self, samples: Measured) -> Row:
        """What is to be known of the step that these samples have just made."""

    def _take_step(self) -> Row:
        return self._row(self.adaptation.advance()[0])

    def _next_row(self) -> Row:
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
    def rows(self, steps: int) -> list[Tensor]:
        """Take at least one step, without waiting for the device."""
        rows = []
        with threads_for(self.work):
            for _ in range(steps):
                rows.append(self._next_row())
                self.step += 1
        return [torch.stack(parts) for parts in zip(*rows, strict=True)]

    def tensors(self) -> dict[str, Tensor]:
        """Each has the task as its first axis."""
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

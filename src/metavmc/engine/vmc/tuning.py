"""Fine-tuning many problems at once, in steps that can be watched, saved and resumed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from metavmc.engine.checkpoints import Arrays, nested, within
from metavmc.engine.kernels.backends import Backend, threads_for
from metavmc.engine.problems.model import Spins
from metavmc.engine.statistics import estimate
from metavmc.engine.vmc.chains import Chains, Task
from metavmc.engine.vmc.start import Starter
from metavmc.spec.optimizers import Optimizer
from metavmc.spec.results import Variational

FRESH_SWEEPS = 3
"""Sweeps between the last update and the samples that are reported."""
_BURST_WORK = 4e8
"""Work between two looks at the context: some tens of milliseconds."""


@dataclass(frozen=True)
class Curves:
    """The samples' objective in the user's units, shaped (step, task). Row k follows k updates."""

    mean: NDArray[np.float64]
    error: NDArray[np.float64]
    best: NDArray[np.float64]
    """The best so far."""


@dataclass(frozen=True)
class Tuned:
    best: Spins
    """The best state seen at any step."""
    samples: Spins
    """The fresh samples, shaped (chain, n + 1)."""
    parameters: torch.Tensor
    """The tuned network, in the layout of `rbm`."""
    variational: Variational | None
    failure: str | None
    """If the run diverged, the step and the cause. `best` is still a valid state."""


class _Batch:
    """Tasks of one shape and one start."""

    @torch.no_grad()
    def __init__(
        self,
        tasks: Sequence[Task],
        start: Starter,
        samples: int,
        optimizer: Optimizer | None,
        backend: Backend,
    ) -> None:
        self.chains = Chains(tasks, samples, backend)
        _, self.adaptation = start.begin(self.chains, self.chains.draw, optimizer)
        self.best_energies = torch.full((len(tasks),), torch.inf, device=backend.device)
        self.best_spins = self.chains.spins[:, :, 0].clone()
        self.diverged_at = torch.zeros(len(tasks), dtype=torch.int64, device=backend.device)
        self.work = sum(task.work(samples) for task in tasks)
        self.offsets, self.units = np.array([(task.model.offset, task.model.unit) for task in tasks]).T

    def advance(self, steps: int) -> NDArray[np.float64]:
        """The fields of Curves, stacked."""
        first, tasks = self.adaptation.step, torch.arange(len(self.best_spins), device=self.best_spins.device)
        energies, bests, sizes = [], [], []
        with threads_for(self.work):
            for _ in range(steps):
                samples, _ = self.adaptation.advance()
                energies.append(samples.energies[:, : self.chains.samples])
                lowest, chain = energies[-1].min(1)
                improved = (lowest < self.best_energies)[:, None]
                self.best_spins = torch.where(improved, samples.spins[tasks, :, chain], self.best_spins)
                self.best_energies = torch.minimum(lowest, self.best_energies)
                bests.append(self.best_energies)
                sizes.append(torch.linalg.vector_norm(self.adaptation.parameters, dim=(1, 2)))
        broken, step = (~torch.stack(sizes).isfinite()).max(0)
        self.diverged_at = torch.where(broken & (self.diverged_at == 0), first + step + 1, self.diverged_at)
        values = torch.stack(energies).cpu().numpy()
        mean, best = values.mean(2, np.float64), torch.stack(bests).cpu().numpy()
        error = values.std(2, ddof=1) / np.sqrt(self.chains.samples) * np.abs(self.units)
        return np.stack([self.offsets + self.units * mean, error, self.offsets + self.units * best])

    def best(self) -> list[Spins]:
        states = self.best_spins.to(torch.int8).cpu().numpy()
        return [state[: task.model.n + 1] for state, task in zip(states, self.chains.tasks, strict=True)]

    def finish(self) -> list[Tuned]:
        self.chains.draw(self.adaptation.parameters, FRESH_SWEEPS)
        fresh = self.chains.spins[:, :, : self.chains.samples].to(torch.int8).cpu().numpy()
        results = []
        parts = (fresh, self.best(), self.adaptation.parameters.cpu(), self.diverged_at.tolist())
        for task, states, seen, padded, step in zip(self.chains.tasks, *parts, strict=True):
            model, samples = task.model, states[: task.model.n + 1].T
            parameters = padded[: model.n + 1, : task.hidden + 1]
            if step:
                cause = f"the weights overflowed at step {step}; lower optimizer.learning_rate"
                results.append(Tuned(seen, samples, parameters, None, cause))
                continue
            energies = model.energies(samples)
            best = samples[energies.argmin()]
            value = model.problem.value(model.solution(best))
            # Measuring from the best sample's exact value keeps the conversion's rounding out of the mean.
            values = estimate(value + model.unit * (energies - energies.min()))
            if model.energies(seen[None])[0] < energies.min():
                best = seen
            results.append(Tuned(best, samples, parameters, Variational(**dict(values), best=value), None))
        return results

    def state(self) -> Arrays:
        tensors = {
            "parameters": self.adaptation.parameters,
            "spins": self.chains.spins.to(torch.int8),
            "counters": torch.tensor([self.adaptation.step, self.chains.sweeps]),
            "best_energies": self.best_energies,
            "best_spins": self.best_spins,
            "diverged_at": self.diverged_at,
            **{f"moments/{name}": moment for name, moment in self.adaptation.moments.items()},
        }
        return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}

    def restore(self, state: Arrays) -> None:
        def tensors(arrays: Arrays) -> dict[str, torch.Tensor]:
            return {
                name: torch.tensor(array, device=self.best_spins.device) for name, array in arrays.items()
            }

        saved = tensors(state)
        self.adaptation.parameters, self.chains.spins = saved["parameters"], saved["spins"].float()
        self.adaptation.step, self.chains.sweeps = saved["counters"].tolist()
        self.best_energies, self.best_spins = saved["best_energies"], saved["best_spins"]
        self.diverged_at, self.adaptation.moments = saved["diverged_at"], tensors(within("moments", state))


class Tuning:
    """Tasks of any sizes, each with its own start, adapted in step with each other."""

    def __init__(
        self,
        tasks: Sequence[Task],
        starts: Sequence[Starter],
        samples: int,
        optimizer: Optimizer | None,
        backend: Backend,
    ) -> None:
        groups: dict[object, list[int]] = {}
        for position, (task, start) in enumerate(zip(tasks, starts, strict=True)):
            groups.setdefault((task.shape, id(start)), []).append(position)
        self._batches = [
            _Batch([tasks[position] for position in group], starts[group[0]], samples, optimizer, backend)
            for group in groups.values()
        ]
        self._order = np.argsort(np.concatenate(list(groups.values())))
        self.burst = int(np.clip(_BURST_WORK / sum(batch.work for batch in self._batches), 1, 200))
        """How many steps to take between two looks at the context."""

    @property
    def step(self) -> int:
        return self._batches[0].adaptation.step

    @torch.no_grad()
    def advance(self, steps: int) -> Curves:
        return Curves(
            *np.concatenate([batch.advance(steps) for batch in self._batches], 2)[:, :, self._order]
        )

    def best(self) -> list[Spins]:
        """Each task's best state so far."""
        states = [state for batch in self._batches for state in batch.best()]
        return [states[position] for position in self._order]

    def finish(self) -> list[Tuned]:
        """Measure the tuned networks on fresh samples. The chains are independent, and so are the samples."""
        results = [tuned for batch in self._batches for tuned in batch.finish()]
        return [results[position] for position in self._order]

    def run(self, steps: int) -> list[Tuned]:
        while self.step < steps:
            self.advance(min(self.burst, steps - self.step))
        return self.finish()

    def state(self) -> Arrays:
        parts = [nested(str(index), batch.state()) for index, batch in enumerate(self._batches)]
        return {name: array for part in parts for name, array in part.items()}

    def restore(self, state: Arrays) -> None:
        """Go on from the `state` of a Tuning that was built from the same arguments."""
        for index, batch in enumerate(self._batches):
            batch.restore(within(str(index), state))

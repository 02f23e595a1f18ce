"""Tuning RBMs on many classical problems at once, in steps that can be watched, saved and resumed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.backends import Backend, threads_for
from metavmc.engine.problems.model import Spins
from metavmc.engine.runtime.checkpoints import Arrays, nested, within
from metavmc.engine.stats.estimates import estimate
from metavmc.engine.vmc.adaptation import Adaptation
from metavmc.engine.vmc.batch import Batch, Diagnostics
from metavmc.engine.vmc.chains import Chains
from metavmc.engine.vmc.driver import VmcDriver
from metavmc.engine.vmc.estimators import Samples
from metavmc.engine.vmc.start import Starter
from metavmc.engine.vmc.task import Task
from metavmc.spec.optimizers import Optimizer
from metavmc.spec.results import Variational

FRESH_SWEEPS = 3
"""Sweeps between the last update and the samples that are reported."""
_BURST_SECONDS = 0.04
"""The time between two pauses of the job."""


@dataclass(frozen=True)
class Curves:
    """The samples' objective in the user's units, shaped (step, task). Row k follows k updates."""

    mean: NDArray[np.float64]
    error: NDArray[np.float64]
    best: NDArray[np.float64]
    """The best so far."""


@dataclass(frozen=True)
class TuningResult:
    best: Spins
    """The best state seen at any step."""
    samples: Spins
    """The fresh samples, shaped (chain, n + 1)."""
    parameters: Tensor
    """The tuned network, in the layout of `rbm`."""
    variational: Variational | None
    failure: str | None
    """If the run diverged, the step and the cause. `best` is still a valid state."""


class ClassicalBatch(Batch[Samples]):
    """It keeps the best state that each task has drawn."""

    def __init__(self, chains: Chains, adaptation: Adaptation[Samples]) -> None:
        super().__init__(chains, adaptation)
        tasks, backend, device = chains.tasks, chains.backend, chains.backend.device
        self.kept = {
            "best_energies": torch.full((len(tasks), 1, 1), torch.inf, device=device),
            "best_spins": chains.spins[:, :, :1].clone(),
            "diverged_at": torch.zeros(len(tasks), dtype=torch.int64, device=device),
        }
        self.offsets, self.units = np.array([(task.model.offset, task.model.unit) for task in tasks]).T
        # On a GPU, the launches and a chain's serial pass over the sites set a floor.
        on_gpu = 1e-4 + 5e-7 * tasks[0].model.n + 2e-12 * self.work
        self._fused = backend.sgd_steps if self.adaptation.optimizer.type == "sgd" else None
        self.seconds = on_gpu if backend.is_accelerator else (4e-11 if self._fused else 1e-10) * self.work
        """A guess at the time of one step."""

    def _diagnostics(self, samples: Samples) -> Diagnostics:
        """Each task's energies, and the norm of its weights, which shows an overflow."""
        best, best_spins = self.kept["best_energies"], self.kept["best_spins"]
        energies = samples.energies[:, None, : self.chains.samples]
        lowest, chain = energies.min(2, keepdim=True)
        torch.where(
            lowest < best,
            self.chains.spins.gather(2, chain.expand_as(best_spins)),
            best_spins,
            out=best_spins,
        )
        torch.minimum(best, lowest, out=best)
        return energies, torch.linalg.vector_norm(self.adaptation.parameters, dim=(1, 2))

    def take_steps(self, steps: int) -> list[Tensor]:
        """On a CPU, one kernel takes all the SGD steps."""
        if not self._fused:
            return super().take_steps(steps)
        chains, adaptation, first = self.chains, self.adaptation, int(self.chains.sweeps)
        rates = torch.stack([adaptation.rates(self.step + step) for step in range(steps)])
        arguments = adaptation.parameters, chains.sizes, chains.spins, chains.keys, chains.couplings
        best, burn_in = (self.kept["best_energies"], self.kept["best_spins"]), chains.counted(0)
        with threads_for(self.work):
            energies, norms = self._fused(*arguments, rates, best, first, burn_in, chains.samples)
        chains.sweeps = first + burn_in + steps
        self.step = adaptation.step = self.step + steps
        return [energies[:, :, None, : chains.samples], norms]

    def advance(self, steps: int) -> NDArray[np.float64]:
        """The fields of Curves, stacked."""
        first, samples, diverged_at = self.step, self.chains.samples, self.kept["diverged_at"]
        earlier = self.kept["best_energies"].flatten().double()
        energies, norms = self.take_steps(steps)
        broken, step = (~norms.isfinite()).max(0)
        diverged_at.copy_(torch.where(broken & (diverged_at == 0), first + step + 1, diverged_at))
        energies = energies[:, :, 0].double()
        means, bests = energies.mean(2), energies.amin(2).cummin(0).values.minimum(earlier)
        spreads = torch.linalg.vector_norm(energies - means[:, :, None], dim=2)
        mean, spread, best = torch.stack([means, spreads, bests]).cpu().numpy()
        error = spread * np.abs(self.units) / np.sqrt(samples * (samples - 1))
        return np.stack([self.offsets + self.units * mean, error, self.offsets + self.units * best])

    def best(self) -> list[Spins]:
        states = self.kept["best_spins"][:, :, 0].to(torch.int8).cpu().numpy()
        return [state[: task.model.n + 1] for state, task in zip(states, self.chains.tasks, strict=True)]

    def finish(self) -> list[TuningResult]:
        self.chains.draw(self.adaptation.parameters, FRESH_SWEEPS)
        fresh = self.chains.spins[:, :, : self.chains.samples].to(torch.int8).cpu().numpy()
        results = []
        parts = (fresh, self.best(), self.adaptation.parameters.cpu(), self.kept["diverged_at"].tolist())
        for task, states, seen, padded, step in zip(self.chains.tasks, *parts, strict=True):
            model, samples = task.model, states[: task.model.n + 1].T
            parameters = padded[: model.n + 1, : task.hidden + 1]
            if step:
                cause = f"the weights overflowed at step {step}; lower optimizer.learning_rate"
                results.append(TuningResult(seen, samples, parameters, None, cause))
                continue
            energies = model.energies(samples)
            best = samples[energies.argmin()]
            value = model.problem.value(model.solution(best))
            # Measuring from the best sample's exact value keeps the conversion's rounding out of the mean.
            values = estimate(value + model.unit * (energies - energies.min()))
            if model.energies(seen[None])[0] < energies.min():
                best = seen
            results.append(
                TuningResult(best, samples, parameters, Variational(**dict(values), best=value), None)
            )
        return results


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
        self._driver = VmcDriver[int, ClassicalBatch](ClassicalBatch, samples, optimizer, backend)
        self._driver.add(dict(enumerate(zip(tasks, starts, strict=True))))
        self._batches = [self._driver.batch(group) for group in self._driver.groups]
        self._order = np.argsort([position for group in self._driver.groups for position in group.tasks])
        self.burst = int(np.clip(_BURST_SECONDS / sum(batch.seconds for batch in self._batches), 1, 200))
        """How many steps to take between two pauses of the job."""

    @property
    def step(self) -> int:
        return self._batches[0].step

    @torch.no_grad()
    def advance(self, steps: int) -> Curves:
        rows = dict(self._driver.advance(steps))
        return Curves(*np.stack([rows[position] for position in sorted(rows)], 2))

    def best(self) -> list[Spins]:
        """Each task's best state so far."""
        states = [state for batch in self._batches for state in batch.best()]
        return [states[position] for position in self._order]

    def finish(self) -> list[TuningResult]:
        """Measure the tuned networks on fresh samples. The chains are independent, and so are the samples."""
        results = [tuned for batch in self._batches for tuned in batch.finish()]
        return [results[position] for position in self._order]

    def run(self, steps: int) -> list[TuningResult]:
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

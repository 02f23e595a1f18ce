"""Fresh estimates from tuned networks. `QuantumChains.blurred` mixes in rare states, which are reweighted.

The chains are independent of each other, so the scatter of their means gives an error bar that allows for
any autocorrelation within them.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.backends import threads_for
from metavmc.engine.quantum.chains import QuantumChains
from metavmc.engine.quantum.observables import BUILT_IN, Observables, Observer
from metavmc.engine.runtime.budget import stop_point
from metavmc.engine.stats.running import RunningSums

ROUNDING = 3e-7
"""The share of a value that single precision leaves in doubt."""
_BURN_IN_SWEEPS = 4
_THIN = 2
"""Sweeps between two measurements of the observables, which cost more than the energy."""


@dataclass(frozen=True)
class Measurement:
    """One network. Energies are normalised."""

    energy: float
    error: float
    variance: float
    means: Reals
    """In the order of `observables`."""
    errors: Reals
    r_hat: float | None
    """The largest split R-hat of the energy and the means that are not a single site's."""
    tau: float | None
    samples: int
    pattern: Reals
    """Each working spin's mean, once every state is mirrored to agree with the others."""

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite([self.energy, self.variance, *self.errors]).all())


def _pattern(spins: NDArray[np.float32]) -> Reals:
    """From spins shaped (site, chain)."""
    pattern = spins[:, 0].astype(float)
    for _ in range(5):
        pattern = (spins * np.where((pattern[:, None] * spins).sum(0) < 0, -1, 1)).mean(1)
    return pattern


@torch.no_grad()
@np.errstate(all="ignore")  # The caller refuses what has overflowed.
def measure(
    chains: QuantumChains, parameters: Tensor, observables: Observables, sweeps: int
) -> list[Measurement]:
    """Sweep a batch's chains at fixed parameters. `sweeps` is rounded up to a multiple of 4, 8 at least."""
    observer, named = Observer(chains, parameters, observables), BUILT_IN + len(observables)
    draws, (tasks, _, width) = max(2, -(-sweeps // (2 * _THIN))), chains.spins.shape

    def draw(count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Spins, their weights, and the real and perhaps imaginary part of their local energy."""
        stop_point()
        chains.sweep(parameters, count)
        spins = chains.blurred()
        local, connected = chains.local_energies(parameters, spins)
        return spins, chains.weights(connected)[:, None], local.view(tasks, -1, width).double()

    with threads_for(sum(task.work(width) for task in chains.tasks)):
        spins, weights, local = draw(_BURN_IN_SWEEPS * (1 + chains.tasks[0].flattens))
        energies = RunningSums(local, weights, 1)
        quantities = RunningSums(observer.values(spins), weights, named)
        squares = torch.zeros_like(local)
        for half in [0] * draws + [1] * draws:
            for _ in range(_THIN):
                spins, weights, local = draw(1)
                energies.add(half, local, weights)
                squares += weights * (local - energies.origin).square()
            quantities.add(half, observer.values(spins), weights)
    energy, error, scatter, energy_r_hat = energies.statistics(ROUNDING)
    means, errors, _, r_hats = quantities.statistics(ROUNDING)
    moved, last = energy - energies.origin[:, :, 0].cpu().numpy(), chains.spins.cpu().numpy()
    variances = (squares.cpu().numpy().mean(2) / (2 * draws * _THIN) - moved**2).sum(1).clip(0)
    results, samples = [], 2 * draws * _THIN * width
    for k, task in enumerate(chains.tasks):
        own, n = np.append(r_hats[k], energy_r_hat[k]), task.model.n
        results.append(
            Measurement(
                energy=float(energy[k, 0]),
                error=float(error[k, 0]),
                variance=float(variances[k]),
                means=means[k, : named + 3 * n],
                errors=errors[k, : named + 3 * n],
                r_hat=None if np.isnan(own).all() else float(np.nanmax(own)),
                tau=None if np.isnan(own[-1]) else max(1.0, error[k, 0] ** 2 * samples / scatter[k, 0]),
                samples=samples,
                pattern=_pattern(last[k, 1 : n + 1]),
            )
        )
    return results

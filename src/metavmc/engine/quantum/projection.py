"""The bias of a tuned network, measured by projecting it towards the ground state in imaginary time.

For a Hamiltonian without signs, let chains that sample `|psi|^2` jump as `pauli_torch.evolve_with` says, and
give each path the weight `W = exp(-integral of its local energy)`. By the Feynman-Kac formula, the weighted
mean of a local value at either end is `<psi|O exp(-tH)|psi> / <psi|exp(-tH)|psi>`. Once the chains have
forgotten where they began, that is the mixed estimate, and the ground state has

    <O> = 2 mixed - variational

up to the square of the network's error (Ceperley and Kalos, 1979). For the energy, the mixed one is exact.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.kernels.backends import threads_for
from metavmc.engine.quantum.chains import QuantumChains
from metavmc.engine.quantum.measurement import Measured
from metavmc.engine.quantum.observables import Observables, Observer, Reals

RARE = 0.03
"""The paths hardly visit a state whose amplitude is this much smaller than its neighbour's."""
_TIME_STEP = 0.25
"""In the task's unit of energy."""
_SHORTEST, _LONGEST = 4, 256
"""Time steps in a path."""
_MOST_PATHS, _MOST_STEPS = 32, 4096
_MEMORY = 0.1
"""A quantity is forgotten once its correlation between the ends of a path is below this."""
_NEGLIGIBLE = 0.003
"""The part of a spin or correlation that may be remembered all the same."""
_NOISE = 0.008
"""More paths are drawn until each correction is this precise."""


@dataclass(frozen=True)
class Projection:
    corrections: Reals
    """What to add to the mean of each observable."""
    errors: Reals
    """Of the corrections, with the spread of whatever the chains still remember."""
    energy_bias: float
    energy_error: float
    forgets: bool


class _Paths:
    """Paths of one length that follow each other, for a batch of one task."""

    def __init__(
        self, chains: QuantumChains, parameters: Tensor, observables: Observables, measured: Measured
    ) -> None:
        self._chains, self._parameters, self._task = chains, parameters, chains.tasks[0]
        self._observer, self._energy = Observer(chains, parameters, observables), measured.energy
        self._pattern = torch.from_numpy(measured.pattern / self._task.model.n).to(parameters)
        self._time_step, self._rng = _TIME_STEP / self._task.unit, np.random.default_rng(self._task.key)
        self.ends, self.actions = [self._observe()], list[Reals]()

    def _excess(self) -> Tensor:
        """The local energy less its mean. A state that is far off lasts only for a part of a time step."""
        chains = self._chains
        values, _ = chains.local_values(self._parameters, chains.hamiltonians, 1, chains.spins)
        excess = values[0, 0, : chains.spins.shape[2]] - self._energy
        return excess.clamp(-1 / self._time_step, 1 / self._time_step)

    def _observe(self) -> Reals:
        """The observables, then the squared order parameter, which is often the slowest, then the energy."""
        spins = self._chains.spins
        order = (self._pattern[:, None] * spins[0, 1 : len(self._pattern) + 1]).sum(0).square()
        values = self._observer.values(spins)[0].clamp(-1 / RARE, 1 / RARE)
        rows = torch.cat([values, torch.stack([order, self._excess()])])
        return np.asarray(rows.cpu().numpy())

    def _apply_symmetries(self) -> None:
        """The ground state has the network's symmetries, so memory that they erase can hold no bias."""
        task, spins = self._task, self._chains.spins[0, : self._task.model.n + 1]
        if task.translations > 1:
            shifts = task.group[self._rng.integers(task.translations, size=spins.shape[1])]
            spins.copy_(spins.gather(0, torch.from_numpy(shifts.T).to(spins.device)))
        if task.unbiased:
            spins[1:] *= torch.from_numpy(self._rng.choice([-1.0, 1.0], spins.shape[1])).to(spins)

    def extend(self, steps: int) -> None:
        """Add a path, with its local energy integrated by the midpoint rule."""
        action = torch.zeros_like(self._chains.spins[0, 0])
        for step in range(steps):
            self._chains.evolve(self._parameters, self._time_step / (1 if step else 2))
            action += self._excess()
        self._chains.evolve(self._parameters, self._time_step / 2)
        self._apply_symmetries()
        self.actions.append(self._time_step * action.cpu().numpy())
        self.ends.append(self._observe())

    def restart(self) -> None:
        self.ends, self.actions = self.ends[-1:], []


def _over_chains(values: Reals) -> tuple[Reals, Reals]:
    """The mean and its error from values (path, quantity, chain). Only the chains are independent."""
    means = values.mean(0)
    return means.mean(1, float), means.std(1, float, ddof=1) / math.sqrt(means.shape[1])


def _projection(ends: Reals, actions: Reals) -> Projection:
    """From the values (path + 1, quantity, chain) and the integrals of the local energy (path, chain)."""
    centred, weights = ends - ends.mean((0, 2), keepdims=True), np.exp(actions.min() - actions)
    corrections, errors = _over_chains((weights / weights.mean() - 1)[:, None] * (centred[:-1] + centred[1:]))
    memory, memory_error = _over_chains(centred[:-1] * centred[1:])
    allowed = np.maximum(_MEMORY * np.square(centred).mean((0, 2)), _NEGLIGIBLE**2)
    remembered = (memory - 3.5 * memory_error > allowed)[:-1]
    spreads = np.sqrt(np.where(remembered, memory[:-1], 0))
    return Projection(
        corrections[:-2],
        np.hypot(errors[:-2], spreads[:-1]),
        float(-corrections[-1] / 2),
        float(errors[-1] / 2),
        not remembered.any(),
    )


@torch.no_grad()
def project(
    chains: QuantumChains,
    parameters: Tensor,
    observables: Observables,
    measured: Measured,
    energy_noise: float,
    out_of_time: Callable[[], bool],
) -> Projection | None:
    """Double the paths' length until they forget, and then their number until the noise is small.

    The chains hold one task, and are in equilibrium. None means that there was no time for an answer.
    """
    steps, count, found = _SHORTEST, 2, None
    with threads_for(chains.tasks[0].work(chains.samples)):
        paths = _Paths(chains, parameters, observables, measured)
        while True:
            while len(paths.actions) < count:
                if out_of_time():
                    return found if found and found.forgets else None
                paths.extend(steps)
            found = _projection(np.array(paths.ends), np.array(paths.actions))
            if not found.forgets and steps < _LONGEST:
                steps, count = 2 * steps, 2
                paths.restart()
                continue
            is_precise = found.errors.max() <= _NOISE and found.energy_error <= energy_noise
            if is_precise or not found.forgets or 2 * count > min(_MOST_PATHS, _MOST_STEPS // steps):
                return found
            count *= 2

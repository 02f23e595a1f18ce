"""The bias of a tuned network, measured by projecting it towards the ground state in imaginary time.

For a Hamiltonian without signs, let chains that sample `|psi|^2` jump as `QuantumChains.evolve` says, and
give each path the weight `W = exp(-integral of its local energy)`. By the Feynman-Kac formula, the weighted
mean of a local value at either end is `<psi|O exp(-tH)|psi> / <psi|exp(-tH)|psi>`. Once the chains have
forgotten where they began, that is the mixed estimate, and the ground state has

    <O> = 2 mixed - variational

up to the square of the network's error (Ceperley and Kalos, 1979). For the energy, the mixed one is exact.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.backends import threads_for
from metavmc.engine.quantum.chains import QuantumChains
from metavmc.engine.quantum.measurement import Measurement
from metavmc.engine.quantum.observables import Observables, Observer
from metavmc.engine.stats.estimates import mean_and_error

RARE = 0.03
"""The paths hardly visit a state whose amplitude is this much smaller than its neighbour's."""
_TIME_STEP = 0.5
"""In the task's unit of energy, like all times here. The shortest segments take finer steps."""
_SEGMENTS, _MOST_RUNS = 4, 16
_MOST_CORRELATION = 0.1
"""A quantity is forgotten once its correlation between the ends of a path is below this."""
_NEGLIGIBLE = 0.003
"""The part of a spin or correlation that may be remembered all the same."""


@dataclass(frozen=True)
class Projection:
    corrections: Reals
    """What to add to the mean of each observable."""
    errors: Reals
    """Of the corrections, with the spread of whatever the chains still remember."""
    energy_bias: float
    energy_error: float
    decorrelated: bool
    """Whether the ends of a path are independent, without which the mixed estimate does not hold."""


class _Paths:
    """The chains of one task, observed at equal intervals. Any two segments in a row make a path."""

    def __init__(
        self, chains: QuantumChains, parameters: Tensor, observables: Observables, measured: Measurement
    ) -> None:
        self._chains, self._parameters, self._task = chains, parameters, chains.tasks[0]
        self._observer, self._energy = Observer(chains, parameters, observables), measured.energy
        self._pattern = torch.from_numpy(measured.pattern / self._task.model.n).to(parameters)
        self._rng, self.interval = np.random.default_rng(self._task.key), _TIME_STEP
        self.ends, self.actions = [self._observe()], list[Reals]()

    def _excess(self) -> Tensor:
        """The local energy less its mean. A state that is far off lasts only for a part of a time step."""
        chains = self._chains
        values, _ = chains.local_energies(self._parameters, chains.spins)
        excess = values[0, 0, : chains.spins.shape[2]] - self._energy
        return excess.clamp(-(limit := 2 * self._task.flip_energy / _TIME_STEP), limit)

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
        if len(task.network.group) > 1:
            shifts = task.network.group[self._rng.integers(len(task.network.group), size=spins.shape[1])]
            spins.copy_(spins.gather(0, torch.from_numpy(shifts.T).to(spins.device)))
        if task.network.spin_flip:
            spins[1:] *= torch.from_numpy(self._rng.choice([-1.0, 1.0], spins.shape[1])).to(spins)

    def extend(self) -> None:
        """Add a segment, with its local energy integrated by the midpoint rule."""
        steps = round(self.interval / _TIME_STEP) * (2 if self.interval <= 2 * _TIME_STEP else 1)
        action, duration = (
            torch.zeros_like(self._chains.spins[0, 0]),
            self.interval / steps / self._task.flip_energy,
        )
        for step in range(steps):
            self._chains.evolve(self._parameters, duration if step else duration / 2)
            action += self._excess()
        self._chains.evolve(self._parameters, duration / 2)
        self._apply_symmetries()
        self.actions.append(duration * action.cpu().numpy())
        self.ends.append(self._observe())

    def restart(self) -> None:
        """Begin another run. Sweeps free a chain from a rare state that imaginary time is slow to leave."""
        self._chains.sweep(self._parameters, 2)
        self.ends, self.actions = [self._observe()], []

    def double_interval(self) -> None:
        self.ends, self.interval = self.ends[::2], 2 * self.interval
        self.actions = [a + b for a, b in zip(self.actions[::2], self.actions[1::2], strict=True)]


def _over_chains(values: Reals) -> tuple[Reals, Reals]:
    """The mean and its error from values (path, quantity, chain). Only the chains are independent."""
    return mean_and_error(values.mean(0), 1)


def _projection(runs: list[tuple[list[Reals], list[Reals]]]) -> Projection:
    """From each run's values (quantity, chain), and its segments' integrals of the local energy."""
    ends, segments = (np.array(each) for each in zip(*runs, strict=True))
    centred = ends - ends.mean((0, 1, 3), keepdims=True)[0]
    first, last = np.concatenate(centred[:, :-2]), np.concatenate(centred[:, 2:])
    actions = np.concatenate(segments[:, :-1] + segments[:, 1:])
    weights = np.exp(actions.min() - actions)
    corrections, errors = _over_chains((weights / weights.mean() - 1)[:, None] * (first + last))
    memory, memory_error = _over_chains(first * last)
    allowed = np.maximum(_MOST_CORRELATION * np.square(first).mean((0, 2)), _NEGLIGIBLE**2)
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
    measured: Measurement,
    duration: float,
    suffices: Callable[[Projection], bool],
    out_of_time: Callable[[], bool],
) -> Projection | None:
    """Double the paths' length until they forget, and then their number until the answer `suffices`.

    The chains hold one task, and are in equilibrium. They run for at most `duration` in imaginary time.
    None means that the clock left no time for an answer.
    """
    runs: list[tuple[list[Reals], list[Reals]]] = []
    found, wanted = None, 1
    with threads_for(chains.tasks[0].work(chains.samples)):
        paths = _Paths(chains, parameters, observables, measured)
        while True:
            while len(paths.actions) < _SEGMENTS:
                if out_of_time():
                    return found if found and found.decorrelated else None
                paths.extend()
            runs.append((paths.ends, paths.actions))
            affordable = min(_MOST_RUNS, duration / (_SEGMENTS * paths.interval))
            if len(runs) == wanted:
                found, wanted = _projection(runs), 2 * wanted
                if not found.decorrelated and affordable >= 4:
                    paths.double_interval()
                    runs, wanted = [], 1
                    continue
                if not found.decorrelated or wanted > affordable or suffices(found):
                    return found
            paths.restart()

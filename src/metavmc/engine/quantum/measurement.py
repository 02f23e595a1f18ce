"""Fresh estimates from tuned networks.

The chains are independent of each other, so the scatter of their means gives an error bar that allows for
any autocorrelation within them.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from metavmc.engine.kernels.backends import threads_for
from metavmc.engine.kernels.pauli_torch import LogPsi
from metavmc.engine.quantum.chains import QuantumChains
from metavmc.engine.quantum.gaps import Wandering
from metavmc.engine.quantum.operators import Operators, letters, stacked
from metavmc.engine.quantum.task import QuantumTask
from metavmc.errors import TooLargeError
from metavmc.spec.pauli import AXES, PauliString, PauliTerms
from metavmc.spec.terms import Terms

Reals = NDArray[np.float64]
Observables = Mapping[str, list[PauliString]]

ROUNDING = 3e-7
"""The share of a value that single precision leaves in doubt."""
_SETTLING = 4
_SPACING = 4
"""Sweeps between two measurements of the observables, which cost more than the energy."""
_MOST_PIECES = 4096


@dataclass(frozen=True)
class Means:
    """Statistics of several quantities."""

    mean: Reals
    error: Reals
    variance: Reals
    r_hat: Reals
    """Split R-hat; NaN for a quantity that does not vary."""

    @classmethod
    def of(cls, powers: Reals, draws: int) -> "Means":
        """From sums and sums of squares over `draws` draws, each shaped (half, quantity, chain)."""
        sums, squares = powers
        halves = sums / draws
        mean, within = halves.mean((0, 2)), (squares / draws - halves**2).mean((0, 2)).clip(0)
        variance, floor = within + halves.var((0, 2)), ROUNDING * np.abs(mean)
        error = np.hypot(halves.mean(0).std(1, ddof=1) / math.sqrt(sums.shape[2]), floor)
        unbiased = np.maximum(within * draws / (draws - 1), 1e-12 * variance + 1e-300)
        varies = np.sqrt(variance) > 100 * floor + 1e-6
        return cls(mean, error, variance, np.where(varies, np.sqrt(variance / unbiased), np.nan))


@dataclass(frozen=True)
class Measured:
    energy: Means
    """Normalised. Its second quantity is the imaginary part."""
    means: Means
    """The correlations XX, YY and ZZ, the magnetisations X, Y and Z, then the user's observables."""
    sites: tuple[Reals, Reals]
    """The mean and the error of the magnetisation with each index `3 * site + axis`."""
    samples: int
    unseen: float
    """How far states that are too rare to be drawn may move the energy: a floor under its error bar."""
    wandering: Wandering


def _scale(strings: list[PauliString]) -> float:
    return max(abs(value) for _, _, value in strings) or 1.0


def _operators(task: QuantumTask, observables: Observables) -> Operators:
    """Slots: the correlations, the observables' terms on one or two sites, then each site's magnetisation."""
    terms, n, axes = task.model.terms, task.model.n, np.arange(3)[:, None]
    i, k = np.divmod(np.unique((terms.rows // 3 * n + terms.cols // 3)[terms.rows != terms.cols]), n)
    matrices, slots = np.arange(3 * n), 3 + len(observables)
    groups = [
        (
            (3 * i + axes).ravel(),
            (3 * k + axes).ravel(),
            np.ones(3 * len(i)) / max(len(i), 1),
            axes.repeat(len(i)),
        ),
        (matrices, matrices, np.ones(3 * n), slots + matrices),
    ]
    for slot, strings in enumerate(observables.values(), 3):
        short = PauliTerms.of_strings([string for string in strings if 0 < len(string[0]) <= 2])
        groups.append((short.rows, short.cols, short.values / _scale(strings), np.full(len(short), slot)))
    rows, cols, values, owners = map(np.concatenate, zip(*groups, strict=True))
    operators = Operators.of(task.model.basis.frames, Terms(rows, cols, values, 3 * n), owners)
    if task.conserved:  # The state has no amplitude outside its sector.
        leaves = operators.single_flips | ((operators.relations > 0) & (task.conserved == "magnetization"))
        return operators.where(~leaves)
    return operators


def _string_values(task: QuantumTask, log_psi: LogPsi, spins: Tensor, string: PauliString) -> Tensor:
    """The local values of a Pauli string of any length: a sum over which of its sites flip."""
    keeps, flips = letters(task.model.basis.frames)
    choices = []
    for letter, site in zip(*string[:2], strict=True):
        index, spin = 3 * site + AXES.index(letter), spins[site + 1]
        both = (0, keeps[index] * spin), (site + 1, flips[index].real + 1j * flips[index].imag * spin)
        choices.append([choice for choice, size in zip(both, (keeps, flips), strict=True) if size[index]])
    if math.prod(map(len, choices)) > _MOST_PIECES:
        raise TooLargeError(
            'an observable has a string that is too long for the tilted basis; set basis to "z"'
        )
    values, current = torch.zeros_like(spins[0]), log_psi(spins)
    for pieces in product(*choices):
        other = spins.clone()
        other[[site for site, _ in pieces if site]] *= -1
        term = torch.exp(log_psi(other) - current) * math.prod(element for _, element in pieces)
        if task.conserved:
            states = other[1 : task.model.n + 1]
            kept = states.prod(0) if task.conserved == "parity" else states.sum(0)
            term = torch.where(kept.eq(task.sector or 0), term, 0)
        values += term.real
    return values


class Measurement:
    """Sweeps a batch's chains at fixed parameters. `sweeps` is rounded up to a multiple of 8, 16 at least."""

    def __init__(self, chains: QuantumChains, parameters: Tensor, observables: Observables) -> None:
        self._chains, self._parameters, self._observables = chains, parameters, observables
        self._operators = stacked([_operators(task, observables) for task in chains.tasks], parameters.device)
        self._scales = np.array([1.0] * 6 + [_scale(strings) for strings in observables.values()])
        self._sizes = torch.tensor([task.model.n for task in chains.tasks]).to(parameters)[:, None, None]

    def _observe(self) -> tuple[Tensor, Tensor]:
        chains, named = self._chains, 3 + len(self._observables)
        slots, width = named + 3 * max(task.model.n for task in chains.tasks), chains.spins.shape[2]
        values = chains.local_values(self._parameters, self._operators, slots)[:, :, :width]
        for slot, strings in enumerate(self._observables.values(), 3):
            others = [string for string in strings if not 0 < len(string[0]) <= 2]
            for (position, task), string in product(enumerate(chains.tasks), others):
                log_psi, share = chains.log_psi(self._parameters, position), string[2] / _scale(strings)
                values[position, slot] += share * _string_values(
                    task, log_psi, chains.spins[position], string
                )
        sites = values[:, named:]
        means = torch.unflatten(sites, 1, (-1, 3)).sum(1) / self._sizes
        return torch.cat([values[:, :3], means, values[:, 3:named]], 1).double(), sites

    @torch.no_grad()
    @np.errstate(all="ignore")  # The caller refuses what has overflowed.
    def run(self, sweeps: int) -> list[Measured]:
        chains, parameters = self._chains, self._parameters
        draws, (tasks, _, width) = max(2, -(-sweeps // (2 * _SPACING))), chains.spins.shape
        zero = parameters.new_zeros(())
        energies, means, sites = [[zero, zero] for _ in range(2)], [[zero, zero] for _ in range(2)], zero
        with threads_for(sum(task.work(width) for task in chains.tasks)):
            chains.sweep(parameters, _SETTLING)
            first = chains.spins.clone()
            for half, _ in product(range(2), range(draws)):
                for _ in range(_SPACING):
                    chains.sweep(parameters)
                    local = chains.local_values(parameters, chains.hamiltonians, 1)
                    _add(energies, half, local.view(tasks, -1, width).double())
                observed, profile = self._observe()
                _add(means, half, observed)
                sites = sites + profile
        ends = torch.stack([first, chains.spins]).cpu().numpy()
        profiles = (sites / (2 * draws)).cpu().numpy()
        energy_sums, mean_sums = (
            np.array([[half.cpu().numpy() for half in power] for power in each]) for each in (energies, means)
        )
        results = []
        for position, task in enumerate(chains.tasks):
            named, own = Means.of(mean_sums[:, :, position], draws), profiles[position, : 3 * task.model.n]
            errors = own.std(1, ddof=1).astype(float) / math.sqrt(width)
            results.append(
                Measured(
                    Means.of(energy_sums[:, :, position], draws * _SPACING),
                    Means(named.mean * self._scales, named.error * self._scales, named.variance, named.r_hat),
                    (own.mean(1, float), errors),
                    samples := 2 * draws * _SPACING * width,
                    2 * float(task.model.site_strengths.max()) / samples,
                    Wandering.of(*ends[:, position, 1 : task.model.n + 1]),
                )
            )
        return results


def _add(sums: list[list[Tensor]], half: int, values: Tensor) -> None:
    sums[0][half], sums[1][half] = sums[0][half] + values, sums[1][half] + values.square()

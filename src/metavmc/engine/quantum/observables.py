"""The quantities that a ground state's result reports, and their local values.

They come in one order: the correlations XX, YY and ZZ, the magnetisations X, Y and Z, the user's
observables, and each site's magnetisation at `3 * site + axis`. Each is divided by its size, which is the
sum of the sizes of its coefficients.
"""

import math
from collections.abc import Mapping
from itertools import product

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.kernels.pauli.reference import LogPsi
from metavmc.engine.problems.pauli.operators import Operators, letters
from metavmc.engine.quantum.chains import QuantumChains
from metavmc.engine.quantum.task import QuantumTask
from metavmc.errors import TooLargeError
from metavmc.spec.pauli import AXES, PauliString, PauliTerms
from metavmc.spec.terms import Terms

Observables = Mapping[str, list[PauliString]]

BUILT_IN = 6
"""The correlations and the magnetisations."""
_MOST_PIECES = 4096


def size_of(strings: list[PauliString]) -> float:
    """A constant adds no uncertainty, and so does not count."""
    return sum(abs(value) for names, _, value in strings if names) or 1.0


def constant_of(strings: list[PauliString]) -> float:
    return sum(value for names, _, value in strings if not names)


def name_of(position: int, observables: Observables) -> str:
    names = [f"the correlation {2 * axis}" for axis in AXES] + [f"the magnetization {axis}" for axis in AXES]
    names += [f"the observable {name!r}" for name in observables]
    site, axis = divmod(position - len(names), 3)
    return names[position] if site < 0 else f"{AXES[axis]} of site {site}"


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
        groups.append((short.rows, short.cols, short.values / size_of(strings), np.full(len(short), slot)))
    rows, cols, values, owners = map(np.concatenate, zip(*groups, strict=True))
    operators = Operators.of(task.model.basis.frames, Terms(rows, cols, values, 3 * n), owners)
    if task.network.spin_flip:  # Then a single spin has the mean 0.
        operators = operators.where(
            ~operators.diagonal | (np.count_nonzero(operators.entries[:, 3:5], 1) != 1)
        )
    if task.network.conserved:  # The state has no amplitude outside its sector.
        leaves = operators.single_flips | (
            (operators.relations > 0) & (task.network.conserved == "magnetization")
        )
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
        if task.network.conserved:
            states = other[1 : task.model.n + 1]
            kept = states.prod(0) if task.network.conserved == "parity" else states.sum(0)
            term = torch.where(kept.eq(task.sector or 0), term, 0)
        values += term.real
    return values


class Observer:
    """Evaluates the quantities on spins of a batch. The user's constants are left out."""

    def __init__(self, chains: QuantumChains, parameters: Tensor, observables: Observables) -> None:
        self._chains, self._parameters, self._observables = chains, parameters, observables
        slots = 3 + len(observables) + 3 * max(task.model.n for task in chains.tasks)
        self._evaluate = chains.evaluator([_operators(task, observables) for task in chains.tasks], slots)
        self._sizes = torch.tensor([task.model.n for task in chains.tasks]).to(parameters)[:, None, None]

    def values(self, spins: Tensor) -> Tensor:
        """Shaped (task, quantity, chain)."""
        chains, named = self._chains, 3 + len(self._observables)
        values = self._evaluate(self._parameters, spins)[0][:, :, : spins.shape[2]]
        for slot, strings in enumerate(self._observables.values(), 3):
            longer, size = [string for string in strings if len(string[0]) > 2], size_of(strings)
            for (position, task), string in product(enumerate(chains.tasks), longer):
                local = _string_values(
                    task, chains.log_psi(self._parameters, position), spins[position], string
                )
                values[position, slot] += string[2] / size * local
        magnetizations = torch.unflatten(values[:, named:], 1, (-1, 3)).sum(1) / self._sizes
        return torch.cat([values[:, :3], magnetizations, values[:, 3:]], 1)

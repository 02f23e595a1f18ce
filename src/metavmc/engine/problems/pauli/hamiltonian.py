"""A Pauli problem in its working basis, with what it conserves."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.problems.model import SpinModel
from metavmc.engine.problems.pauli.automorphisms import symmetry_group
from metavmc.engine.problems.pauli.basis import Basis, choose_basis
from metavmc.engine.problems.pauli.characters import Character, characters
from metavmc.engine.problems.pauli.operators import NEGLIGIBLE, Operators
from metavmc.engine.problems.pauli.symmetry import Permutations, translations
from metavmc.spec.problems import Pauli, Problem
from metavmc.spec.quantum import Conserved
from metavmc.spec.terms import Terms

_HUGE = 5
"""A term is huge past this many times the largest term of the median site."""
_STIFFEST = 100
"""The unit of energy follows a huge term only past this many times the others."""


def _capped(n: int, terms: Terms) -> NDArray[np.float64]:
    """The sizes of the terms, with the huge ones cut down."""
    sizes, largest = np.abs(terms.values), np.zeros(n)
    for ends in (terms.rows, terms.cols):
        np.maximum.at(largest, ends // 3, sizes)
    if not largest.any():
        return sizes
    return np.asarray(np.minimum(sizes, _HUGE * np.quantile(largest[largest > 0], 0.5, method="lower")))


def _diagonal(operators: Operators) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.float64]]:
    diagonal = operators.where(operators.diagonal)
    pairs = Terms.of(diagonal.entries[:, 3], diagonal.entries[:, 4], diagonal.amplitudes.real)
    return pairs.rows, pairs.cols, pairs.values


@dataclass(frozen=True, eq=False)
class Hamiltonian(SpinModel):
    """`operators` is the whole Hamiltonian, normalised as a spin model is, and `couplings` its diagonal."""

    problem: Pauli
    terms: Terms
    """The user's terms over `unit`."""
    basis: Basis
    operators: Operators

    @classmethod
    def of(cls, problem: Problem, along_z: bool = False) -> "Hamiltonian":
        assert isinstance(problem, Pauli)
        given = problem.terms
        largest = float(np.abs(given.values).max(initial=0.0)) or 1.0
        # Steps that suited a huge term would hardly move the other spins.
        sizes = np.maximum(_capped(problem.n, given), np.abs(given.values) / _STIFFEST)
        squares = np.square(sizes / largest) @ (1 + (given.rows != given.cols))
        unit = float(largest * np.sqrt(squares / problem.n)) or 1.0
        terms = Terms(given.rows, given.cols, given.values / unit, given.span)
        basis, operators = choose_basis(problem.n, terms, along_z)
        return cls(problem, *_diagonal(operators), problem.offset, unit, terms, basis, operators)

    def with_operators(self, operators: Operators) -> "Hamiltonian":
        """Only for tuning: `problem` and `terms` stay the user's."""
        rows, cols, couplings = _diagonal(operators)
        return replace(self, rows=rows, cols=cols, couplings=couplings, operators=operators)

    @cached_property
    def conserved(self) -> Conserved | None:
        """The sum of the working spins, or else their product. Classical problems conserve anything."""
        if self.operators.single_flips.any() or not self.operators.relations.any():
            return None
        return "parity" if (self.operators.relations > 0).any() else "magnetization"

    def mirror_splitting(self, pattern: NDArray[np.float64]) -> float:
        """At most half the energy between a state with these mean spins and its mirror image."""
        fields = self.rows == 0
        net = self.couplings[fields] @ pattern[self.cols[fields] - 1]
        return float(abs(net) + self._flip_breaking[~self.operators.diagonal].sum())

    @cached_property
    def weakest_breaking(self) -> float:
        """The least total of the terms that break spin flip, parity or a conserved magnetisation."""
        operators, sizes = self.operators, np.abs(self.operators.amplitudes)
        totals = [self._flip_breaking[self._flip_breaking >= NEGLIGIBLE].sum()]
        if operators.relations.any():
            singles = sizes[operators.single_flips].sum()
            totals += [singles, singles + sizes[operators.relations > 0].sum()]
        return float(min(filter(None, totals), default=np.inf))

    @cached_property
    def is_flip_symmetric(self) -> bool:
        return bool(np.all(self._flip_breaking < NEGLIGIBLE))

    @cached_property
    def _flip_breaking(self) -> NDArray[np.float64]:
        odd = (self.operators.entries[:, 3] > 0) != (self.operators.entries[:, 4] > 0)
        amplitudes = self.operators.amplitudes
        return np.asarray(np.abs(np.where(odd, amplitudes.real, amplitudes.imag)))

    @cached_property
    def translations(self) -> Permutations:
        return translations(self.n, self.operators)

    @cached_property
    def symmetries(self) -> Permutations:
        return symmetry_group(self.n, self.operators)

    @cached_property
    def characters(self) -> list[Character]:
        return characters(self.symmetries)

    @cached_property
    def sectors(self) -> list[int | None]:
        """The values of the conserved quantity among which the ground state must be, likeliest first."""
        if self.conserved != "magnetization":
            return [1, -1] if self.conserved else [None]
        rows, cols, values = self.terms.rows, self.terms.cols, self.terms.values
        has_fields = bool(np.any(rows == cols))
        counts = np.unique([rows // 3, cols // 3, values], axis=1, return_counts=True)[1]
        if not has_fields and np.all(rows % 3 == cols % 3) and np.all(counts == 3):
            return [self.n % 2]  # Total spin is conserved too, and every multiplet has a member here.
        # Without fields, time reversal gives the sectors m and -m the same energies.
        lowest = -self.n if has_fields else self.n % 2
        return [*sorted(range(lowest, self.n + 1, 2), key=abs)]


def model_of(problem: Problem) -> SpinModel:
    return Hamiltonian.of(problem) if isinstance(problem, Pauli) else SpinModel.of(problem)

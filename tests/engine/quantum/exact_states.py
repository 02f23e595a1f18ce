"""Ground states that are too large for the job's own diagonalisation, solved apart from the engine."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import lobpcg

from metavmc.spec.problems import Pauli


class Solved(NamedTuple):
    problem: Pauli
    energy: float
    mean: Callable[[str, list[int]], float]
    """Of one Pauli matrix, or of two equal ones."""

    def scaled(self, factor, offset):
        terms = [
            (letters, sites, factor * value) for letters, sites, value in self.problem.terms.to_strings()
        ]
        problem = Pauli(n=self.problem.n, terms=terms, offset=factor * self.problem.offset + offset)
        return Solved(problem, factor * self.energy + offset, self.mean)

    def energy_error(self, found):
        """Over the job's scale, or over the exact energy's own size where that is stricter."""
        return abs(found.value - self.energy) / min(found.quantum.energy_scale, abs(self.energy))

    def observables(self, quantum, named):
        """Each reported estimate, with its name and its exact value."""
        n, strings = self.problem.n, self.problem.terms.to_strings()
        pairs = {tuple(sites) for _, sites, _ in strings if len(sites) == 2}
        for axis in "XYZ":
            sites = [self.mean(axis, [site]) for site in range(n)]
            for site, exact in enumerate(sites):
                yield f"{axis}{site}", quantum.site_magnetization[axis][site], exact
            yield axis, quantum.magnetization[axis], np.mean(sites)
            yield 2 * axis, quantum.correlations[2 * axis], np.mean([self.mean(2 * axis, p) for p in pairs])
        for name, own in named.items():
            yield name, quantum.observables[name], sum(value * self.mean(*string) for *string, value in own)

    def worst_deviation(self, quantum, named=()):
        """In error bars, with the observable's name. The exact values are good to 1e-5."""
        rows = self.observables(quantum, dict(named))
        return max((abs(got.mean - exact) / (got.error + 1e-5), name) for name, got, exact in rows)


def xy_chain(along, fields, across=0.0, axes="ZYX", ends=None):
    """The open chain `-sum along AA - sum across BB - sum fields C`, for `axes` ABC, as free fermions.

    `ends` adds `-h A` on the first and the last site, as couplings to two more spins that never flip. They
    are parallel in the fermions' vacuum, so fields of opposite signs fill its lowest mode. It needs
    positive couplings, and none across.
    """
    n, (a, b, c) = len(fields), axes
    along, across = np.broadcast_to(along, n - 1), np.broadcast_to(across, n - 1)
    terms = [(c, [i], -fields[i]) for i in range(n)]
    terms += [(2 * x, [i, i + 1], -j[i]) for x, j in ((a, along), (b, across)) for i in range(n - 1) if j[i]]
    matrix = np.diag(fields) + np.diag(along, 1) + np.diag(across, -1)
    if ends:
        terms += [(a, [0], -ends[0]), (a, [n - 1], -ends[1])]
        matrix = np.diag([abs(ends[0]), *along, abs(ends[1])]) + np.diag(fields, -1)
    left, modes, right = np.linalg.svd(matrix)
    signs = np.append(np.ones(len(modes) - 1), np.sign(ends[0] * ends[1]) if ends else 1)
    majoranas = left * signs @ right
    green = majoranas[1:, :-1] if ends else majoranas

    def mean(letters, sites):
        i, k = min(sites), max(sites)
        if letters == a and ends:
            return np.sign(ends[0]) * np.linalg.det(majoranas[: i + 1, : i + 1])
        if len(letters) == 1:
            return green[i, i] * (letters == c)
        if letters == 2 * c:
            return green[i, i] * green[k, k] - green[i, k] * green[k, i]
        return np.linalg.det((green if letters == 2 * a else green.T)[i:k, i + 1 : k + 1])

    return Solved(Pauli(n=n, terms=terms), -float(signs @ modes), mean)


def _action(numbers, letters, sites):
    """A real Pauli string sends each state to `state ^ flips`, with a sign."""
    flips, signed = (
        sum(1 << site for letter, site in zip(letters, sites, strict=True) if letter in kinds)
        for kinds in ("XY", "YZ")
    )
    signs = 1 - 2 * (np.bitwise_count(numbers & signed) & 1).astype(np.int8)
    return flips, signs * round((1j ** letters.count("Y")).real)


def diagonalised(n, terms, offset=0.0):
    """By LOBPCG, which the diagonal preconditions. The matrix must be real."""
    numbers, elements = np.arange(2**n, dtype=np.int32), {0: np.zeros(2**n)}
    for letters, sites, value in terms:
        flips, signs = _action(numbers, letters, sites)
        elements[flips] = elements.get(flips, 0) + float(value) * signs
    diagonal, columns = elements[0] - elements[0].min(), numbers[:, None] ^ np.array([*elements], np.int32)
    entries = np.column_stack([diagonal, *list(elements.values())[1:]]).ravel()
    matrix = scipy.sparse.csr_array((entries, columns.ravel(), np.arange(0, columns.size + 1, len(elements))))
    matrix.eliminate_zeros()
    vector = (diagonal == 0) / np.sqrt(np.sum(diagonal == 0))
    if len(elements) > 1:
        scales = 1 / (diagonal + sum(np.abs(each).mean() for each in list(elements.values())[1:]) / 2)
        # Where the ground state is positive, a positive start keeps it from mixing with its mirror image.
        is_positive = all((each <= 0).all() for each in list(elements.values())[1:])
        start = scales * (1 if is_positive else np.random.default_rng(0).standard_normal(2**n))
        preconditioner = scipy.sparse.diags_array(scales)
        vector = lobpcg(matrix, start[:, None], M=preconditioner, largest=False, tol=1e-6, maxiter=3000)[1][
            :, 0
        ]

    def mean(letters, sites):
        flips, signs = _action(numbers, letters, sites)
        return float(vector[numbers ^ flips] @ (signs * vector))

    energy = float(vector @ (matrix @ vector) + elements[0].min() + offset)
    return Solved(Pauli(n=n, terms=terms, offset=offset), energy, mean)


def of_occupations(linear, pairs, drive):
    """The terms and the offset of `sum linear n + sum pairs n n + drive sum X`, with `n = (1 + Z) / 2`."""
    fields, offset = np.array(linear, float) / 2, float(np.sum(linear) / 2 + sum(pairs.values()) / 4)
    for pair, value in pairs.items():
        fields[list(pair)] += value / 4
    terms = [("ZZ", list(pair), value / 4) for pair, value in pairs.items()]
    terms += [("Z", [i], float(field)) for i, field in enumerate(fields)]
    return terms + [("X", [i], drive) for i in range(len(fields))], offset


def rydberg_chain(n, detuning=3.0, radius=2.4):
    pairs = {(i, k): (radius / (k - i)) ** 6 for i, k in combinations(range(n), 2)}
    return n, *of_occupations([-detuning] * n, pairs, 0.5)

"""Problems whose Boltzmann distributions are known exactly, for the calibration and the tests."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from metavmc.engine.problems.generators import lattice_bonds
from metavmc.spec.problems import Coloring, Ising
from metavmc.spec.terms import Terms


@dataclass(frozen=True)
class Solved:
    problem: object
    moments: Callable
    """Of beta: ln Z, and the energy's mean and variance."""
    order: Callable | None = None
    """Of beta: the mean modulus of the magnetisation."""

    def exact(self, beta):
        """By the names of a result's fields."""
        log_z, energy, variance = self.moments(beta)
        known = {"energy": energy, "specific_heat": beta**2 * variance / self.problem.n}
        known |= {"entropy": log_z + beta * energy} | ({"free_energy": -log_z / beta} if beta else {})
        return known | ({"abs_magnetization": self.order(beta)} if self.order else {})

    def deviations(self, temperature):
        """Of each estimate that the result has, in its error bars. The exact values are good to 1e-6."""
        pairs = (
            (name, getattr(temperature, name), value) for name, value in self.exact(temperature.beta).items()
        )
        return {name: (found.mean - value) / (found.error + 1e-6) for name, found, value in pairs if found}


def values_of(problem):
    return np.arange(problem.colors) if isinstance(problem, Coloring) else np.array(problem.variable_values)


def all_states(problem):
    """Shaped (state, variable). The last variable changes fastest."""
    values = values_of(problem).astype(np.int8)
    return values[np.indices((len(values),) * problem.n, np.int8).reshape(problem.n, -1).T]


def energies_of(problem, states):
    """From the problem's own terms, by none of the engine's code."""
    pairs, columns = problem.pairs, np.ascontiguousarray(states.reshape(-1, problem.n).T)
    combine = {"coloring": np.equal, "maxcut": np.not_equal}.get(problem.type, np.multiply)
    total = np.full(columns.shape[1], getattr(problem, "offset", 0.0))
    for row, col, value in pairs.to_list():
        total += value * combine(columns[row], columns[col])
    if getattr(problem, "fields", None):
        total += np.array(problem.fields) @ columns
    return (-total if problem.maximise else total).reshape(states.shape[:-1])


def _from_levels(problem, energies, log_counts, orders):
    def weights(beta):
        return softmax(log_counts - beta * energies)

    def moments(beta):
        mean = weights(beta) @ energies
        return logsumexp(log_counts - beta * energies), mean, weights(beta) @ (energies - mean) ** 2

    return Solved(problem, moments, lambda beta: weights(beta) @ orders)


def enumerated(problem):
    states, values = all_states(problem), values_of(problem)
    commonest = np.max([(states == value).mean(1) for value in values], 0)
    return _from_levels(
        problem, energies_of(problem, states), 0.0, (len(values) * commonest - 1) / (len(values) - 1)
    )


def curie_weiss(n, field=0.0):
    downs = np.arange(n + 1)
    totals, ways = n - 2 * downs, gammaln(n + 1) - gammaln(downs + 1) - gammaln(n - downs + 1)
    problem = Ising(n=n, couplings=Terms.of(*np.triu_indices(n, 1), -1 / n), fields=[field] * n)
    return _from_levels(problem, field * totals - (totals**2 - n) / (2 * n), ways, np.abs(totals) / n)


def _from_log_z(problem, log_z):
    def moments(beta, step=2e-3):
        values = np.array([log_z(beta + k * step) for k in range(-2, 3)])
        slope, curvature = values @ [1, -8, 0, 8, -1], values @ [-1, 16, -30, 16, -1]
        return values[2], -slope / (12 * step), curvature / (12 * step**2)

    return Solved(problem, moments)


def ferromagnet(side):
    """The periodic square lattice, by Kaufman's formula."""

    def log_z(beta):
        modes = np.arange(2 * side)
        gaps = np.arccosh(
            np.maximum(1, math.cosh(2 * beta) / math.tanh(2 * beta) - np.cos(np.pi * modes / side))
        )
        gaps[0] = 2 * beta + math.log(math.tanh(beta))
        factors = np.array(
            [2 * part(side * gaps[odd::2] / 2) for part in (np.cosh, np.sinh) for odd in (0, 1)]
        )
        total = logsumexp(np.log(np.abs(factors)).sum(1), b=np.sign(factors).prod(1))
        return side**2 / 2 * math.log(2 * math.sinh(2 * beta)) - math.log(2) + total

    return _from_log_z(Ising(n=side**2, couplings=Terms.of(*lattice_bonds([side, side], True), -1.0)), log_z)


def strip(length, width, rng):
    """A Gaussian glass with open edges, by a transfer matrix."""
    along, across = rng.standard_normal((length - 1, width)), rng.standard_normal((length, width - 1))
    bonds = Terms.of(*lattice_bonds([length, width], False), np.append(along, across))
    rows = all_states(Ising(n=width, couplings=[])).astype(float)
    inside = across @ (rows[:, 1:] * rows[:, :-1]).T

    def log_z(beta):
        logs = -beta * inside[0]
        for couplings, own in zip(along, inside[1:], strict=True):
            links = np.exp(-beta * (rows * couplings) @ rows.T)
            logs = logs.max() + np.log(np.exp(logs - logs.max()) @ links) - beta * own
        return logsumexp(logs)

    return _from_log_z(Ising(n=length * width, couplings=bonds), log_z)


def side_by_side(*parts):
    """Ising problems that share no coupling, as one."""
    problems = [part.problem for part in parts]
    firsts = np.cumsum([0] + [problem.n for problem in problems]).tolist()
    placed = zip(firsts, problems, strict=False)
    couplings = [
        (i + first, j + first, value) for first, p in placed for i, j, value in p.couplings.to_list()
    ]
    fields = [field for problem in problems for field in problem.fields or [0.0] * problem.n]
    whole = Ising(n=firsts[-1], couplings=couplings, fields=fields)
    return Solved(whole, lambda beta: np.sum([part.moments(beta) for part in parts], 0))

"""Certified bounds on a problem's optimum, in the user's units and sense."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.classical.sdp import Solver, solve_relaxation
from metavmc.engine.classical.sdp_pieces import Deadline
from metavmc.engine.entry_points import entry_point
from metavmc.engine.problems.model import SpinModel
from metavmc.spec.problems import Ising, Problem, Qubo

_EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Certificate:
    bound: float
    """No solution is better than this."""
    threshold: float
    """Only an optimal solution can have a value that is strictly better than this."""
    maximise: bool
    sdp_bound: float | None = None
    """The certified value of the SDP relaxation, unrounded."""
    notes: tuple[str, ...] = ()
    """Why `sdp_bound` is missing, loose, or rests on a randomised check."""

    def proves_optimal(self, value: float) -> bool:
        """Whether a solution with this value, as `problem.value` gives it, is certain to be the best."""
        return value > self.threshold if self.maximise else value < self.threshold

    def gap(self, value: float) -> float:
        """The distance from the value to the bound, over the larger of their sizes."""
        if self.proves_optimal(value) or value == self.bound:
            return 0.0
        return abs(self.bound - value) / max(abs(self.bound), abs(value))


def cheap_bound(model: SpinModel) -> Certificate:
    """The bound from taking every term at its best. It is tight where nothing is frustrated."""
    return _objective_of(model).certificate()


@entry_point()
def certify(
    model: SpinModel,
    should_stop: Callable[[], bool] = lambda: False,
    *,
    seconds: float | None = None,
    value: float | None = None,
    solver: Solver = "auto",
    iterations: int | None = None,
) -> Certificate:
    """The tightest bound that the SDP relaxation certifies. It is valid however early it is stopped.

    With `seconds`, the work is planned to end in that time; without, it depends on the problem alone.
    `value` is that of a known solution: if it satisfies every term, the relaxation needs no solving.
    `iterations` limits the solver's sweeps or steps.
    """
    deadline = Deadline(should_stop, seconds)
    objective = _objective_of(model)
    ceiling, notes = objective.all_satisfied, tuple[str, ...]()
    if value is None or objective.sign * value < ceiling - 2 * objective.slack:
        relaxation = solve_relaxation(model, deadline, solver, iterations)
        if relaxation.energy is None:
            return replace(objective.certificate(), notes=relaxation.notes)
        ceiling, notes = objective.ceiling(relaxation.energy), relaxation.notes
    return replace(objective.certificate(ceiling), sdp_bound=objective.sign * ceiling, notes=notes)


class _Objective:
    """The arithmetic of bounds, on the objective times `sign`, so that higher is always better."""

    def __init__(self, model: SpinModel) -> None:
        problem, self.offset, self.unit = model.problem, model.offset, model.unit
        self.sign = 1.0 if problem.maximise else -1.0
        pairs, strengths = problem.pairs, np.abs(model.couplings)
        fields = np.array((problem.fields or []) if isinstance(problem, Ising) else [])
        offset = problem.offset if isinstance(problem, Qubo | Ising) else 0.0
        size = float(np.abs(pairs.values).sum() + np.abs(fields).sum())
        # NumPy adds pairwise, but the fields of a QUBO's spin form are added one term at a time.
        additions = 64
        if isinstance(problem, Qubo):
            additions += sum(int(np.bincount(ends).max(initial=0)) for ends in (pairs.rows, pairs.cols))
        underflow = 4 * math.ulp(0.0) * (len(pairs) + len(fields))
        self.slack = _EPSILON * (additions * size + 4 * abs(offset)) + underflow if size else 0.0
        """Covers the rounding in the spin form, in a bound and in a solution's value."""
        self.lattice = _lattice(problem, fields, offset, size)
        self.all_satisfied = self.ceiling(-float(strengths.sum()))
        # The user's weakest term counts too, as a QUBO's may have been rounded away in a field.
        loss = float(np.abs(pairs.values).min(initial=np.inf))
        self.sums = [(self.all_satisfied, min(loss, 2 * abs(model.unit) * strengths.min(initial=np.inf)))]
        """Bounds with every term at its best, each with the least that is lost if one term is not."""
        if isinstance(problem, Qubo):
            best = self.sign * offset + float(np.maximum(self.sign * pairs.values, 0).sum()) + self.slack
            self.sums.append((best, loss))

    def ceiling(self, energy: float) -> float:
        """An upper bound, from a lower bound on the model's energy."""
        return self.sign * (self.offset + self.unit * energy) + self.slack

    def certificate(self, ceiling: float = math.inf) -> Certificate:
        """What follows from each term's best, and from a further upper bound if there is one."""
        bound = min(ceiling, *(best for best, _ in self.sums))
        threshold = float(min(best - loss + self.slack for best, loss in self.sums))
        if self.lattice:
            origin, step, error = self.sign * self.lattice.origin, self.lattice.step, self.lattice.error
            rounded = origin + step * math.floor((bound + self.slack - origin) / step)
            bound, threshold = min(bound, rounded + error), min(threshold, rounded - step + 2 * error)
        return Certificate(self.sign * bound + 0.0, self.sign * threshold, self.sign > 0)


_objectives: WeakKeyDictionary[SpinModel, _Objective] = WeakKeyDictionary()


def _objective_of(model: SpinModel) -> _Objective:
    """Kept while the model lives, so that a stop after `cheap_bound` need not wait for another pass."""
    if model not in _objectives:
        _objectives[model] = _Objective(model)
    return _objectives[model]


@dataclass(frozen=True)
class _Lattice:
    """Every solution's value is within `error` of `origin` plus a whole multiple of `step`."""

    origin: float
    step: float
    error: float


def _lattice(problem: Problem, fields: NDArray[np.float64], offset: float, size: float) -> _Lattice | None:
    """The values' spacing, if the coefficients are integers, halves or the like that add up exactly."""
    pairs, quantum = problem.pairs, math.ulp(4 * size + abs(offset))
    weights, linear = np.rint(pairs.values / quantum), np.rint(fields / quantum)
    if not size or np.any(weights * quantum != pairs.values) or np.any(linear * quantum != fields):
        return None
    # The spacing is the greatest common divisor of the coefficients in 0/1 variables.
    step, origin = int(np.gcd.reduce(weights.astype(np.int64), initial=0)), offset
    if not isinstance(problem, Qubo):
        degrees = np.bincount(pairs.rows, weights, problem.n) + np.bincount(pairs.cols, weights, problem.n)
        degrees = degrees + linear if len(linear) else degrees
        step = int(np.gcd.reduce(degrees.astype(np.int64), initial=2 * step))
    if isinstance(problem, Ising):
        step, origin = 2 * step, offset + float(pairs.values.sum() + fields.sum())
    return _Lattice(origin, step * quantum, 4 * quantum if offset % quantum else 0.0)

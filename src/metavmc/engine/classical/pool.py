"""Good answers to earlier problems, and how they line up with the variables of a new one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metavmc.engine.classical.recombination import State, fused, local_optimum, rated
from metavmc.engine.kernels.arrays import Spins
from metavmc.engine.problems.graph import Graph
from metavmc.engine.problems.model import SpinModel
from metavmc.spec.learned_search import POOL_SIZE
from metavmc.spec.problems import Label
from metavmc.spec.results import ProblemResult

_MOST_BYTES = 8 * 2**20
_SCREENED_EDGES, _SAMPLED_SITES = 50_000, 64
_DONORS, _FUSING_DEGREE = 7, 16
"""On a denser graph, the places where two answers differ form one region, so fusing them gains nothing."""


class Recalled(NamedTuple):
    states: list[State]
    """The pool on the new problem, best first. The first is a local optimum."""
    drift: float
    """The share of the variables whose flip improves the pool's best answer as it was stored."""


@dataclass(frozen=True)
class Pool:
    answers: Spins
    """Shaped (answer, variable), newest first. +1 stands for the value 1, and 0 for an absent variable."""
    labels: list[Label] | None = None
    """Without labels, the variables are named 0 to n - 1."""

    @classmethod
    def of_result(cls, result: ProblemResult) -> "Pool":
        assert result.solution is not None
        return cls(np.where(result.solution == 1, np.int8(1), np.int8(-1))[None], result.labels)

    @property
    def names(self) -> Sequence[Label]:
        return self.labels or range(self.answers.shape[1])

    def recall(self, model: SpinModel, most_drift: float = 1.0) -> Recalled | None:
        """None if most variables are new. Otherwise new ones suit their known neighbours.

        Past `most_drift`, no work goes into the states, and there are none.
        """
        states = np.ones((len(self.answers), model.n + 1), np.int8)
        states[:, 1:] = self._on(model.problem.labels, model.n)
        if not states.all():
            if not len(states := states[2 * np.count_nonzero(states[:, 1:], axis=1) > model.n]):
                return None
            unknown = np.flatnonzero(~states.all(0))
            suiting = np.where(model.symmetric[unknown] @ states.T > 0, -1, 1).T
            states[:, unknown] = np.where(states[:, unknown], states[:, unknown], suiting)
        graph = Graph.of_model(model)
        if graph.edges > _SCREENED_EDGES and (drift := _sampled_drift(graph, states)) > most_drift + 0.1:
            return Recalled([], drift)
        best, *rest = rated(graph, states)
        drift = np.count_nonzero((best.spins * (model.symmetric @ best.spins))[1:] > 1e-12) / model.n
        if drift > most_drift:
            return Recalled([], drift)
        if 2 * graph.edges < _FUSING_DEGREE * graph.order:
            best = fused(graph, best, [state.spins for state in rest[:_DONORS]])
        return Recalled([local_optimum(graph, best.spins), *rest], drift)

    def best_on(self, model: SpinModel, count: int) -> "Pool":
        recalled = self.recall(model)
        assert recalled
        return Pool(np.array([state.spins[1:] for state in recalled.states[:count]]), model.problem.labels)

    def _on(self, labels: list[Label] | None, n: int) -> Spins:
        if labels == self.labels and n == self.answers.shape[1]:
            return self.answers
        if labels is None and self.labels is None:
            return np.pad(self.answers[:, :n], ((0, 0), (0, max(0, n - self.answers.shape[1]))))
        return np.pad(self.answers, ((0, 0), (0, 1)))[:, places_of(labels or range(n), self.names)]

    def after(self, older: "Pool | None") -> "Pool":
        """These answers and then the older ones, without repeats, as many as there is room for."""
        answers, labels = self.answers, self.labels
        if older:
            if (older.labels, len(older.names)) != (labels, len(self.names)):
                is_new = places_of(older.names, self.names) < 0
                labels = [*self.names, *(name for name, new in zip(older.names, is_new, strict=True) if new)]
            n = len(labels or self.names)
            answers = np.vstack([self._on(labels, n), older._on(labels, n)])
        distinct = {answer.tobytes(): answer for answer in answers}
        answers = np.array([*distinct.values()][: min(POOL_SIZE, max(2, _MOST_BYTES // answers.shape[1]))])
        if labels and len(used := np.flatnonzero(answers.any(0))) < len(labels):
            return Pool(answers[:, used], [labels[place] for place in used])
        return Pool(answers, labels)


def _sampled_drift(graph: Graph, states: Spins) -> float:
    """The least drift of any state, on so few variables that a stranger is turned away at little cost."""
    sites = np.linspace(1, graph.order - 1, _SAMPLED_SITES, dtype=np.intp)
    counts = graph.starts[sites + 1] - graph.starts[sites]
    ends = counts.cumsum()
    entries = np.arange(ends[-1]) + np.repeat(graph.starts[sites] - ends + counts, counts)
    sums = np.pad((states[:, graph.neighbours[entries]] * graph.weights[entries]).cumsum(1), ((0, 0), (1, 0)))
    return float(np.mean(states[:, sites] * (sums[:, ends] - sums[:, ends - counts]) > 1e-9, axis=1).min())


def places_of(labels: Sequence[Label], among: Sequence[Label]) -> NDArray[np.intp]:
    """Where each label is, or -1. Labels are compared as text, since a file may give 7 or "7"."""
    places = {str(label): place for place, label in enumerate(among)}
    return np.array([places.get(str(label), -1) for label in labels], np.intp)

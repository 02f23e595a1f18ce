"""The part of a start that serves the search: storing it, adding answers, and recognising its family."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from metavmc.engine.classical.pool import Pool
from metavmc.engine.classical.recombination import State
from metavmc.engine.problems.model import SpinModel
from metavmc.spec.learned_search import POOL, POOL_LABELS, POOL_SIZE, SearchInfo, SearchStep
from metavmc.spec.results import ProblemResult
from metavmc.spec.starts import Start, Weights

REHEATING = [
    SearchStep(parents=1, combine="fuse", begin=0.7, sweeps=16),
    SearchStep(parents=POOL_SIZE, combine="recombine", begin=0.55, sweeps=60),
    SearchStep(parents=POOL_SIZE, begin=0.45, sweeps=200),
    SearchStep(parents=POOL_SIZE, combine="recombine", begin=0.4, sweeps=500),
    SearchStep(parents=POOL_SIZE, begin=0.3, sweeps=1500),
]
"""The plan for a pool that no plan was trained with."""

_TOLERANCES = {"size": 0.7, "degree": 0.35, "spread": 0.1, "fields": 0.15, "loops": 0.15}
_SAMPLED_WEIGHTS, _SAMPLED_SITES, _SPARSE_DEGREE = 4096, 24, 40
_MOST_DRIFT = 0.25
"""Half of the variables would flip in an answer that has nothing to do with the problem."""
_ANSWERS_PER_UPDATE = 8


def profile(model: SpinModel) -> dict[str, float]:
    """Statistics that tell families apart, whatever their units and the order of their variables."""
    fields, n = int(model.rows.searchsorted(1)), model.n
    degree = 2 * (len(model.couplings) - fields) / n
    sizes = np.abs(model.couplings[fields :: len(model.couplings) // _SAMPLED_WEIGHTS + 1])
    return {
        "size": math.log(n),
        "degree": math.log1p(degree),
        "spread": float(sizes.mean() / np.sqrt(np.square(sizes).mean())) if sizes.any() else 1.0,
        "fields": float(np.square(model.couplings[:fields]).sum() / n),
        "loops": _loops(model) if degree < _SPARSE_DEGREE else 0.0,
    }


def _loops(model: SpinModel) -> float:
    """The share of walks of up to two steps that end where another does: 0 on a tree, more on a lattice."""
    starts, neighbours, _ = model.adjacency
    walks = ends = 0
    for site in np.linspace(1, model.n, _SAMPLED_SITES, dtype=int).tolist():
        near = [other for other in neighbours[starts[site] : starts[site + 1]].tolist() if other][
            :_SPARSE_DEGREE
        ]
        reached = np.concatenate([near, *(neighbours[starts[other] : starts[other + 1]] for other in near)])
        reached = reached[(reached != site) & (reached != 0)]
        walks, ends = walks + len(reached), ends + len(np.unique(reached))
    return 1 - ends / walks if walks else 0.0


def _strays(ranges: dict[str, tuple[float, float]], statistics: dict[str, float]) -> list[str]:
    return [
        name
        for name, value in statistics.items()
        if name in ranges
        and not ranges[name][0] - _TOLERANCES[name] <= value <= ranges[name][1] + _TOLERANCES[name]
    ]


def may_fit(info: SearchInfo, model: SpinModel) -> bool:
    """A first test, which needs no tensors."""
    return bool(info.plan or info.pool) and not _strays(info.profile, {"size": math.log(model.n)})


class Guidance(NamedTuple):
    """What a learned search has for one problem."""

    reason: str
    plan: Sequence[SearchStep] = ()
    states: Sequence[State] = ()
    """The pool on this problem, best first."""


@dataclass(frozen=True)
class LearnedSearch:
    info: SearchInfo
    pool: Pool | None

    @classmethod
    def of(cls, info: SearchInfo | None, weights: Weights) -> "LearnedSearch":
        if POOL not in weights:
            return cls(info or SearchInfo(), None)
        labels = json.loads(weights[POOL_LABELS].tobytes()) if POOL_LABELS in weights else None
        return cls(info or SearchInfo(), Pool(weights[POOL], labels))

    def added_to(self, start: Start) -> Start:
        weights = {name: tensor for name, tensor in start.weights.items() if name not in (POOL, POOL_LABELS)}
        if self.pool:
            weights[POOL] = np.ascontiguousarray(self.pool.answers)
            if self.pool.labels:
                weights[POOL_LABELS] = np.frombuffer(json.dumps(self.pool.labels).encode(), np.uint8)
        info = self.info.model_copy(update={"pool": len(self.pool.answers) if self.pool else 0})
        return Start(start.name, start.info.model_copy(update={"search": info}), weights)

    def guidance(self, model: SpinModel) -> Guidance:
        """With neither a plan nor states if the problem is unlike the family."""
        info, why = self.info, "its training found nothing that shortens the search"
        if _strays(info.profile, {"size": math.log(model.n)}):
            return Guidance("the problem is unlike its family in size")
        if self.pool:
            recalled = self.pool.recall(model, min(_MOST_DRIFT, 2.5 * info.drift + 0.04))
            if recalled and recalled.states:
                reason = f"its pool fits, but for {recalled.drift:.1%} of the variables"
                return Guidance(reason, info.plan if info.plan_needs_pool else REHEATING, recalled.states)
            why = "the problem is unlike its family: " + (
                f"{recalled.drift:.0%} of the variables would change"
                if recalled
                else "most variables are new"
            )
        if info.plan and not info.plan_needs_pool:
            if not (strays := _strays(info.profile, profile(model))):
                return Guidance("its plan was learned on problems like this one", info.plan)
            why = f"the problem is unlike its family in {' and '.join(strays)}"
        return Guidance(why)

    def with_answers(self, results: Sequence[ProblemResult]) -> "LearnedSearch":
        """The last few answers join the pool, and the oldest leave it."""
        pool, sizes = self.pool, list(self.info.profile.get("size", ()))
        for result in results[-_ANSWERS_PER_UPDATE:]:
            pool = Pool.of_result(result).after(pool)
            sizes.append(math.log(result.n))
        ranges = self.info.profile | {"size": (min(sizes), max(sizes))}
        return replace(self, info=self.info.model_copy(update={"profile": ranges}), pool=pool)

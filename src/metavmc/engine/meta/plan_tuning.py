"""Choosing the next step of a search's plan: the one that gains most in a given work, on real members.

The candidates are the last step's best and random variants of them. Successive halving (Karnin, Koren and
Somekh, ICML 2013) tries all on a few members, and the better ones on more.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from metavmc.engine.classical.planned_runs import PlannedRuns
from metavmc.engine.classical.recombination import State
from metavmc.engine.kernels.threads import in_parallel
from metavmc.spec.learned_search import POOL_SIZE, SearchStep

_SURVIVORS = 3
_CHOICES: dict[str, list[Any]] = {
    "method": ["population", "single", "kicks"],
    "parents": [0, 1, 4, POOL_SIZE],
    "combine": ["resample", "fuse", "recombine"],
}


class StepRanking(NamedTuple):
    ranking: list[SearchStep]
    """The candidates, best first."""
    states: list[list[State]]
    """Each member's states after the best."""
    work: float


def first_candidates(has_pool: bool) -> list[SearchStep]:
    """Each method once, at its usual temperatures."""
    cold = [SearchStep(begin=0.05, end=0.85), SearchStep(method="single"), SearchStep(combine="recombine")]
    warm = [
        SearchStep(parents=POOL_SIZE, begin=0.5) if has_pool else SearchStep(parents=1, begin=0.15, end=0.85),
        SearchStep(method="single", parents=1, begin=0.5),
        SearchStep(parents=1, combine="fuse", begin=0.6),
        SearchStep(method="kicks", parents=1, begin=0.1, end=0.85),
        SearchStep(parents=4 if has_pool else 1, combine="recombine", begin=0.6 if has_pool else 0.15),
    ]
    if has_pool:
        warm[1:1] = [
            SearchStep(method="blocks", parents=POOL_SIZE),
            SearchStep(parents=POOL_SIZE, combine="recombine", begin=0.5),
        ]
    return warm + cold if has_pool else cold + warm


def lengthened(step: SearchStep) -> SearchStep:
    """The guess for a longer step: it can afford to forget more of its parents."""
    return step.model_copy(update={"begin": round(0.75 * step.begin, 2)}) if step.parents else step


def _variant(step: SearchStep, rng: Generator) -> SearchStep:
    change: dict[str, Any]
    name, sign = (
        rng.choice(["begin", "begin", "heat", "heat", "end", "repeats", "repeats", *_CHOICES]),
        rng.choice([-1, 1]),
    )
    if name in _CHOICES:
        change = {name: _CHOICES[name][rng.integers(len(_CHOICES[name]))]}
        if name == "parents" and bool(change[name]) != bool(step.parents):
            change["begin"] = 0.5 if change[name] else 0.05
    elif name == "repeats":
        change = {name: min(729, step.repeats * 3 if sign > 0 or step.repeats == 1 else step.repeats // 3)}
    elif name == "heat":
        change = {name: round(float(np.clip(step.heat * 1.25**sign, 0.2, 5)), 2)}
    else:
        low, high = (0.0, step.end - 0.05) if name == "begin" else (step.begin + 0.05, 1.0)
        change = {
            name: round(float(np.clip(getattr(step, name) + sign * rng.choice([0.08, 0.2]), low, high)), 2)
        }
    varied = step.model_copy(update=change)
    return varied if varied.method == "population" else varied.model_copy(update={"combine": "resample"})


def _proposals(
    ranking: Sequence[SearchStep], usual: Sequence[SearchStep], rng: Generator
) -> Iterator[SearchStep]:
    """Longer runs may favour another method, so the best of each kind stays in the running."""
    kinds: dict[tuple[str, int, bool], SearchStep] = {}
    for step in (*ranking, *usual):
        kinds.setdefault(
            (step.method, min(step.parents, 1) + step.parents // POOL_SIZE, step.combine == "recombine"), step
        )
    leaders, others = list(ranking[:_SURVIVORS] or usual), list(kinds.values())
    yield lengthened(leaders[0])
    yield leaders[0]
    for place in range(200):
        yield from others[place : place + 1]
        yield _variant(leaders[int(len(leaders) * rng.random() ** 2)], rng)
        if place % 2:
            yield _variant(_variant(leaders[0], rng), rng)


def best_step(
    members: Sequence[PlannedRuns],
    states: Sequence[list[State]],
    ranking: Sequence[SearchStep],
    usual: Sequence[SearchStep],
    work: float,
    runs: int,
    streams: Callable[..., Generator],
    should_stop: Callable[[], bool],
) -> StepRanking:
    """In about `runs` runs of this work each. `ranking` is that of the step before."""
    candidates: dict[str, SearchStep] = {}
    tried = 1 if runs < 40 else 2
    most_parents = max(step.parents for step in usual)  # Without a pool, the runners-up are only worse.
    for proposal in _proposals(ranking, usual, streams()):
        if proposal.parents > most_parents:
            continue
        if len(candidates) < max(2, runs // (2 * tried + 1)) and (step := members[0].sized(proposal, work)):
            candidates.setdefault(step.model_dump_json(), step)
    steps, found = list(candidates.values()), dict[tuple[int, int], list[State]]()

    def run(pair: tuple[int, int]) -> list[State]:
        step, member = steps[pair[0]], pair[1]
        return members[member].run(step, states[member], streams(*pair), should_stop)[0]

    def loss(candidate: int) -> float:
        return round(sum(found[candidate, k][0].energy / members[k].graph.order for k in range(tried)), 12)

    running, beaten = list(range(len(steps))), list[int]()
    while running:
        tried = min(tried, len(members))
        pairs = [pair for pair in product(running, range(tried)) if pair not in found]
        found.update(zip(pairs, in_parallel(run, pairs), strict=True))
        running.sort(key=loss)
        if tried == len(members):
            break
        kept = max(1, (len(running) + 1) // 3)
        running, beaten, tried = running[:kept], running[kept:] + beaten, 2 * tried
    after = [found[running[0], member] for member in range(len(members))] if running else list(states)
    return StepRanking([steps[candidate] for candidate in running + beaten], after, len(found) * work)

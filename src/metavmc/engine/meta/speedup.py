"""How much sooner a learned search reaches the untrained one's answers, in counted work."""

import math
from collections.abc import Callable, Iterator

from metavmc.engine.classical.search import Search, SearchState
from metavmc.engine.kernels.threads import in_parallel
from metavmc.engine.meta.learned_search import Guidance
from metavmc.engine.problems.graph import Graph

LONG_SOLVE = 3e9
"""About a second on two cores. Answers are compared after this work, and after a tenth of it."""
_PATIENCE = 2


def rounds(
    search: Search,
    state: SearchState,
    most: float,
    should_stop: Callable[[], bool],
    target: float | None = None,
) -> Iterator[tuple[float, SearchState]]:
    """The work so far and the state after each round, until the runs agree. The last is cut to fit `most`."""
    work = 0.0
    while not (search.is_exhausted or state.agrees() or should_stop()) and work < 0.9 * most:
        fits = (most - work) / (cost := search.round_cost(state))
        stretch = 1.0 if fits > 2 else fits
        state, work = (
            search.advance(state, should_stop, target, in_parallel, None, stretch),
            work + stretch * cost,
        )
        yield work, state


def _job_work(graph: Graph, searches: bool) -> float:
    """What a job does beside its rounds, on one of its two threads: admission, set-up and the result."""
    return 2 * (
        1.2e6 + 45 * graph.edges + 250 * graph.order + searches * (3e5 + 35 * graph.edges + 300 * graph.order)
    )


def log_speedups(
    search: Search, guidance: Guidance, most: float, should_stop: Callable[[], bool]
) -> tuple[list[float], float]:
    """For a short and a long solve of one problem, and the work that this took."""
    untrained = [
        (work, search.energy(state)) for work, state in rounds(search, search.start(), most, should_stop)
    ]
    if not untrained:
        return [], 0.0
    goals = [
        min(energy for work, energy in untrained if work <= max(limit, untrained[0][0]))
        for limit in (most / 7, math.inf)
    ]
    goals = [goal + 1e-11 * abs(goal) for goal in goals]
    trained = [(0.0, guidance.states[0].energy if guidance.states else math.inf)]
    state = search.with_plan(search.start(), guidance.plan, guidance.states)
    for work, after in rounds(
        search, state, _PATIENCE * untrained[-1][0] * (trained[0][1] > goals[1]), should_stop, goals[1]
    ):
        trained.append((work, search.energy(after)))
        if trained[-1][1] <= goals[1]:
            break

    def work_to(goal: float, curve: list[tuple[float, float]]) -> float:
        """A search that gave up would have needed at least as much again."""
        work = next((work for work, energy in curve if energy <= goal), 2 * curve[-1][0])
        return work + _job_work(search.graph, work > 0)

    ratios = [math.log(work_to(goal, untrained) / work_to(goal, trained)) for goal in goals]
    return ratios, untrained[-1][0] + trained[-1][0]

"""Checkpoints of the first release, brought into today's form. All of their work carries over."""

from typing import Any

import numpy as np

from metavmc.engine.classical.bound import Certificate
from metavmc.engine.classical.color_search import ColorState
from metavmc.engine.classical.recombination import State
from metavmc.engine.classical.search import SearchState
from metavmc.engine.jobs.fine_tune.batch import BatchState
from metavmc.engine.jobs.fine_tune.colorings import ColoringBatchState
from metavmc.engine.jobs.fine_tune.results import FinishedProblems
from metavmc.engine.jobs.fine_tune.spin_problem import Answer, NetworkRun, SpinState
from metavmc.engine.jobs.fine_tune.spins import SpinBatchState
from metavmc.engine.jobs.fine_tune.variational import VariationalState
from metavmc.engine.runtime.checkpoints import Arrays, Checkpoint, to_checkpoint, within
from metavmc.errors import Failure
from metavmc.spec.results import ProblemResult, StartChoice, Variational


def finished_problems(state: dict[str, Any], arrays: Arrays) -> FinishedProblems:
    results = {int(number): ProblemResult(**fields) for number, fields in state["results"].items()}
    curves = [(list(results), own)] if (own := within("curves", arrays)) else []
    return FinishedProblems(results, set(state["reasons"]), curves=curves, weights=within("weights", arrays))


def running_batch(saved: Checkpoint) -> tuple[BatchState, Checkpoint]:
    """The batch, and the checkpoint of its solver. That of `pauli` problems is left to theirs."""
    state, inner, arrays = saved.state, saved.state["wave"], within("wave", saved.arrays)
    batch = BatchState(state["first"], state["end"], state["row"], None, state["window"], state["fraction"])
    batch.curves = within("curves", saved.arrays)
    if "attempts" in inner:
        scratch = within("scratch", arrays)
        variational = VariationalState(is_cut_short=inner["out_of_time"], tuning=within("tuning", scratch))
        if scratch:
            variational.positions, variational.is_open = scratch["positions"].tolist(), scratch["open"]
        spins = [_spin_state(own, within(str(k), arrays)) for k, own in enumerate(inner["attempts"])]
        return batch, to_checkpoint(SpinBatchState(inner["stage"], spins, variational))
    if "0/walker" in arrays:
        searches = (within(str(k), arrays) for k in range(sum(name.endswith("/walker") for name in arrays)))
        colors = [
            ColorState([*own["found"]], own["walker"], own["lanes"], *own["counters"]) for own in searches
        ]
        return batch, to_checkpoint(ColoringBatchState(colors))
    return batch, Checkpoint(inner, arrays)


def _spin_state(state: dict[str, Any], arrays: Arrays) -> SpinState:
    def rows(name: str) -> list[Any]:
        return [*arrays.get(name, np.zeros(0))]

    if search := state.get("standing"):
        search = search | {name: list(map(State, search[name], rows(name))) for name in ("elite", "warm")}
        search = SearchState(**{name: search[name] for name in search.keys() & SearchState.__annotations__})
    start = state["start"] and StartChoice(**state["start"])
    variational = state["variational"] and Variational(**state["variational"])
    return SpinState(
        answers=list(map(Answer, state["values"], rows("answers"))),
        found_by=state["found_by"],
        stage_values=state["stage_values"],
        network=NetworkRun(start, state["steps"], variational, within("weights", arrays)),
        search=search,
        warm=rows("waiting"),
        certificate=state["certificate"] and Certificate(**state["certificate"]),
        has_tried_sdp=state["certified"],
        is_enumerated=state["enumerated"],
        is_proven=state["proven"],
        notes=tuple(state["notes"]),
        failure=state["error"] and Failure(state["error"]),
    )

"""Reading the checkpoints of the first release, in which each part of a run saved itself in its own way."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from metavmc.engine.mcmc.replicas import ExchangeCounts, Replicas
from metavmc.engine.runtime.checkpoints import Arrays, Checkpoint, from_checkpoint, within
from metavmc.engine.sampling.averages import FinishedRun
from metavmc.engine.sampling.free_energy import BennettSums
from metavmc.engine.sampling.neural.moves import move_name
from metavmc.engine.sampling.neural.population import PopulationState
from metavmc.engine.sampling.neural.trainer import TrainedNetwork, TrainerState
from metavmc.engine.sampling.neural.training import TrainingState
from metavmc.engine.sampling.planning import ChainHistory
from metavmc.engine.sampling.recording import OBSERVABLES, RecordedDraws
from metavmc.engine.sampling.run import LOCAL_STREAM, NEURAL_STREAM, TEMPERING_STREAM, RunState
from metavmc.spec.neural import NetworkReport
from metavmc.spec.sampling import SampledProblem

REDONE = "An earlier version began this job. The population annealing for `reference_entropy` began again."


def finished_problems(saved: Checkpoint) -> dict[int, FinishedRun]:
    return {
        int(index): FinishedRun(
            SampledProblem(**problem | {"index": int(index)}),
            {name: saved.arrays[f"{name} {index}"] for name in names},
        )
        for index, (problem, names) in saved.state["finished"].items()
    }


def run_state(
    saved: Checkpoint, stream: Callable[[int], Generator], keeps_states: bool, device: torch.device
) -> RunState:
    """All of a run carries over but its population annealing, which begins again if a beta still needs it."""
    arrays = {name: array.copy() for name, array in saved.arrays.items()}
    course = saved.state.get("course", {"tempering": False})
    history = from_checkpoint(ChainHistory, Checkpoint(course, {}))
    state = RunState(history, tried_network=saved.state["tried"], updates=course.get("updates", 0))
    if "trainer" in saved.state:
        state.trainer = _trainer(saved.state["trainer"], within("trainer", arrays), device)
    if sampler := within("sampler", arrays):
        use = (
            NEURAL_STREAM if "tallies" in sampler else TEMPERING_STREAM if history.tempering else LOCAL_STREAM
        )
        state.replicas = _replicas(
            sampler, arrays["betas"], int(stream(use).integers(2**63)), history.tempering
        )
        state.draws = _draws(within("recording", arrays), arrays["betas"], *saved.state["stretch"])
        if not (keeps_states and history.drawing):
            state.draws.states = None
    return state


def loses_annealing(saved: Checkpoint) -> bool:
    """Whether the run is still training, and its population annealing had begun."""
    old = within("trainer/annealing", saved.arrays)
    return bool(old and (old["beta"][0] or old["rung"][0])) and "sampler/tallies" not in saved.arrays


def _replicas(old: Arrays, betas: np.ndarray, key: int, tempering: bool) -> Replicas:
    replicas = Replicas(old["states"][None], betas, [key], int(old["clocks"][0]))
    if "tallies" in old:
        replicas.counts[move_name(old["tallies"].shape[2])] = old["tallies"][[1, 0, 2, 3], None]
    elif "counts" in old:
        replicas.counts["local"] = old["counts"][:2, None]
    if tempering:
        swaps, arrivals = old["counts"][2:, None]
        replicas.exchange = ExchangeCounts(old["depths"][None], swaps, arrivals, int(old["clocks"][1]))
    return replicas


def _draws(old: Arrays, betas: np.ndarray, count: int, thin: int, lead: int) -> RecordedDraws:
    bennett = None
    if "pivots" in old:
        bennett = BennettSums(np.diff(betas), count, old["pivots"], old["bridged"], old["bridges"])
    return RecordedDraws(
        count,
        thin,
        lead,
        traces={name: old[name] for name in OBSERVABLES},
        states=old["kept"],
        correlations=old["correlation"],
        bennett=bennett,
        swept=int(old["swept"][0]),
        **{name: old[name] for name in ("references", "beginning", "moved", "origin", "origins")},
    )


def _trainer(saved: dict[str, Any], arrays: Arrays, device: torch.device) -> TrainerState:
    own, progress = saved["own"], dict(saved["population"])
    tensors = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
    replicas = Replicas(arrays["population/states"], np.zeros(1), [], progress.pop("rounds"))
    population = PopulationState(
        replicas, arrays["population/past"], tensors["population/samples"], **progress
    )
    state = TrainerState(
        population, None, own["stage"], tensors.get("own/parameters"), own["beta"], own["steps"]
    )
    state.rate_factors, state.second = tensors.get("own/factors"), tensors.get("own/second")
    state.trained = [
        TrainedNetwork(tensors[f"own/parameters {k}"], NetworkReport(**report))
        for k, report in enumerate(own["reports"])
    ]
    if "training/step" in arrays:
        moments = {name: tensors[f"training/{name}"] for name in ("mean", "square")}
        step, best = int(arrays["training/step"][0]), tensors.get("training/best")
        best_loss = arrays["training/best_loss"].item() if best is not None else np.inf
        state.training = TrainingState(moments, tensors["training/key"][0], step, best, best_loss)
    return state

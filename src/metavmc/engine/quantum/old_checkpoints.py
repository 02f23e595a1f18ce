"""Checkpoints of the first release, whose networks were chosen by other rules and so have other places."""

import json
from collections.abc import Mapping
from itertools import count

import numpy as np
import torch

from metavmc.engine.kernels.pauli.reference import joined
from metavmc.engine.quantum.candidates import CandidatePool
from metavmc.engine.quantum.solver import GroundState, GroundStatesState
from metavmc.engine.quantum.stopping import Trend
from metavmc.engine.quantum.task import QuantumTask
from metavmc.engine.runtime.checkpoints import Arrays, within


def carried_over(arrays: Arrays, pools: Mapping[int, CandidatePool]) -> GroundStatesState:
    ended = json.loads(arrays["ended"].tobytes())
    found = {
        int(key): GroundState(fields, within(f"weights/{key}", arrays), arrays[f"curves/{key}"])
        for key, fields in ended["fields"].items()
    }
    errors = {int(key): message for key, message in ended["errors"].items()}
    return GroundStatesState(found, _best_networks(arrays, pools), errors=errors)


def _best_networks(state: Arrays, pools: Mapping[int, CandidatePool]) -> dict[int, Arrays]:
    """Each open problem's lowest network, as a stored state. One that took no step has none."""
    lowest: dict[int, float] = {}
    networks: dict[int, Arrays] = {}
    for number in count():
        if not (group := within(f"groups/{number}", state)):
            break
        for column, position in enumerate(group["seats"][:, 0].tolist()):
            energy = Trend.of(group["history"][:, :, column], 1).energy
            if energy < lowest.get(position, np.inf):
                lowest[position], task = energy, pools[position].candidates[0].task
                networks[position] = _stored(task, group["average"][column], group["spins"][column, :, 0])
    return networks


def _stored(task: QuantumTask, parameters: np.ndarray, padded_spins: np.ndarray) -> Arrays:
    """The padding of the weights is zero, and a chain's spins tell the sector."""
    n, matrix = task.model.n, joined(torch.tensor(parameters), task.network.parts, 1)
    hidden, spins = int(matrix.abs().sum(0).nonzero().max()), padded_spins[1 : n + 1].astype(int)
    sector = (
        None
        if task.sector is None
        else int(spins.prod() if task.network.conserved == "parity" else spins.sum())
    )
    return task.with_form(sector=sector).stored(matrix[: n + 1, : hidden + 1])

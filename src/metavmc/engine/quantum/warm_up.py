"""First stages of tuning, in which a network has fewer free parameters."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from metavmc.engine.networks.pauli_rbm import Rbm
from metavmc.engine.problems.pauli.symmetry import averaged, lattice_translations
from metavmc.engine.quantum.stopping import next_milestone
from metavmc.engine.quantum.task import QuantumTask

_LAYERS_PER_BOND = 8
"""Hidden units for each bond."""
_MOST_WEIGHTS = 2**16
_MOST_STEPS = 640
_LAST_LAYER_STEPS = 20


class WarmUp(NamedTuple):
    task: QuantumTask
    steps: int
    may_suffice: bool = False
    """Whether tuning may end within it."""


def last_layer_first(task: QuantumTask) -> WarmUp | None:
    """A trained network adapts its last layer first. Fewer parameters bring less noise from each step."""
    if task.network.last_layer == slice(0, task.network.size):
        return None
    return WarmUp(replace(task, last_layer_only=True), _LAST_LAYER_STEPS, may_suffice=True)


def with_warm_up(task: QuantumTask, hidden: int | None) -> tuple[QuantumTask, WarmUp | None]:
    """An untrained RBM's task, wider unless the user chose `hidden`, and its first stage if it needs one.

    A magnet with exchange, on a lattice with disorder or open edges, needs far more weights than a step has
    samples. From random weights, SR's noise spreads each hidden unit over the lattice, and tuning stalls.
    Shared weights make the units local. So the network is first tuned on the Hamiltonian's average over the
    lattice's translations, where it has the same energy, and is then set free.
    """
    network, model, n = task.network, task.model, task.model.n
    if (
        not isinstance(network, Rbm)
        or not network.symmetric
        or task.flip_energy < 1
        or len(network.group) > 1
        or network.size <= task.default_samples
    ):
        return task, None
    if len(group := lattice_translations(n, model.operators)) < max(2, n // 2):
        return task, None
    bonds = len(np.unique(model.operators.moves[:, :2], axis=0))
    layers = min(round(_LAYERS_PER_BOND * bonds / n), 16, _MOST_WEIGHTS // n**2)
    wider = task.with_form(hidden=hidden or n * max(1, layers))
    shared = wider.with_form(model=model.with_operators(averaged(model.operators, group)))
    if len(shared.network.group) == 1:
        return task, None
    return wider, WarmUp(shared, next_milestone(min(wider.hidden // 2, _MOST_STEPS) - 1))

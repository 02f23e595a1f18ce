"""A first stage of tuning for magnets with exchange terms, on lattices with disorder or open edges.

Such a magnet needs a wide network, which has far more weights than a step has samples. From random weights,
the noise of SR then spreads each hidden unit over the whole lattice, and tuning stalls in a poor minimum.
With weights shared between translations, the units become local. So the network is first tuned on the
Hamiltonian's average over the lattice's translations, where it has the same energy, and is then set free.
"""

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


class WarmUp(NamedTuple):
    task: QuantumTask
    steps: int


def with_warm_up(task: QuantumTask, hidden: int | None) -> tuple[QuantumTask, WarmUp | None]:
    """The task, wider unless the user chose `hidden`, and its first stage. It may need or allow none."""
    network, model, n = task.network, task.model, task.model.n
    if (
        not isinstance(network, Rbm)
        or not network.symmetric
        or task.unit < 1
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

"""Starts for Pauli problems: the default network of each, and the weights that it begins with."""

from collections.abc import Sequence
from typing import cast

from numpy.random import Generator
from torch import Tensor

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.kernels.pauli.reference import joined
from metavmc.engine.networks import rbm
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.quantum.chains import QuantumChains
from metavmc.engine.quantum.guesses import tree_phases
from metavmc.engine.quantum.task import QuantumTask
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.vmc.chains import Task
from metavmc.engine.vmc.fixed_start import FixedStart
from metavmc.engine.vmc.start import Starter
from metavmc.spec.optimizers import Optimizer, StochasticReconfiguration


def default_hidden(model: Hamiltonian, symmetric: bool) -> int:
    """Exchange and signs need wider networks than Ising couplings do, and shared weights make width cheap."""
    hard = model.operators.relations.any() or not model.operators.is_sign_free
    layers, most_weights = (4 if hard else 1), 2**12
    if symmetric and len(model.translations) > 1:
        layers, most_weights = (8 if hard else 4), 2**15
    return model.n * max(1, min(layers, most_weights // model.n**2))


class QuantumStart(Starter):
    optimizer: Optimizer = StochasticReconfiguration()
    equivariant = True
    is_untrained = False
    """Whether this is the default, which a job may replace by a better guess of its own."""
    layers = 0
    """The least number of hidden units for each spin, unless the user says otherwise."""

    def hidden(self, n: int, requested: int | None) -> int:
        """0 leaves the choice to the Hamiltonian."""
        return requested or 0

    def task(
        self, model: SpinModel, hidden: int | None, rng: Generator, symmetric: bool = True
    ) -> QuantumTask:
        """In the likeliest sector."""
        assert isinstance(model, Hamiltonian)
        units = self.hidden(model.n, hidden) or max(self.layers * model.n, default_hidden(model, symmetric))
        parts, phases = (1, None) if model.operators.is_sign_free else (2, tree_phases(model))
        key = int(rng.integers(2**63))
        return QuantumTask(
            model, units, rng, key, model.sectors[0], parts, symmetric, self.equivariant, phases
        )

    def weights_for(self, task: Task) -> Arrays:
        assert isinstance(task, QuantumTask)
        return task.stored(joined(task.shaped(self.parameters(task)), task.parts, 0)[0])

    def chains(self, tasks: Sequence[Task], samples: int, backend: Backend) -> QuantumChains:
        return QuantumChains(cast(Sequence[QuantumTask], tasks), samples, backend)


class RandomQuantumStart(QuantumStart):
    def parameters(self, task: Task) -> Tensor:
        return rbm.random_parameters(task.model.n, task.hidden, task.rng)


class FixedQuantumStart(FixedStart, QuantumStart):
    """One set of amplitudes. Signs come from each problem's own basis."""

    equivariant = False

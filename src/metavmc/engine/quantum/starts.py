"""Starts for Pauli problems: the default network of each, and the weights that it begins with."""

from functools import cache

from numpy.random import Generator
from torch import Tensor

from metavmc.engine.kernels.backends import NUMBA
from metavmc.engine.networks.pauli_rbm import Rbm
from metavmc.engine.networks.wavefunction import Wavefunction
from metavmc.engine.networks.wavefunctions import WAVEFUNCTIONS
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.quantum.guesses import tree_phases
from metavmc.engine.quantum.task import QuantumTask
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.vmc.fixed_start import FixedStart
from metavmc.engine.vmc.start import Starter
from metavmc.engine.vmc.task import Task
from metavmc.spec.optimizers import Optimizer, StochasticReconfiguration


class QuantumStart(Starter):
    optimizer: Optimizer = StochasticReconfiguration()
    network: type[Wavefunction] = Rbm
    is_untrained = False
    """Whether this is the default, which a job may replace by a better guess of its own."""
    layers = 0
    """The least number of hidden units for each spin, unless the user says otherwise."""

    @property
    def is_whole(self) -> bool:
        """Whether it may give the ground state as it is, and so is measured before any step."""
        return self.network is not Rbm

    def hidden(self, n: int, requested: int | None) -> int:
        """0 leaves the choice to the Hamiltonian."""
        return requested or 0

    def task(
        self, model: SpinModel, hidden: int | None, rng: Generator, symmetric: bool = True
    ) -> QuantumTask:
        """In the likeliest sector."""
        assert isinstance(model, Hamiltonian)
        usual = max(self.layers * model.n, self.network.default_hidden(model, symmetric))
        parts, phases = (1, None) if model.operators.is_sign_free else (2, tree_phases(model))
        form = self.hidden(model.n, hidden) or usual, model.sectors[0], parts, symmetric, phases
        return QuantumTask(self.network(model, *form), rng, int(rng.integers(2**63)))

    def weights_for(self, task: Task) -> Arrays:
        assert isinstance(task, QuantumTask)
        chains = task.chains([task], 1, NUMBA)
        return chains.stored(chains.stack([self.parameters(task)]), 0)


class RandomQuantumStart(QuantumStart):
    def __init__(self, network: type[Wavefunction] = Rbm) -> None:
        self.network = network

    @property
    def is_whole(self) -> bool:
        return False

    def parameters(self, task: Task) -> Tensor:
        assert isinstance(task, QuantumTask)
        return task.network.initial(task.rng)


@cache
def untrained(network: str) -> RandomQuantumStart:
    """Tasks share a batch only if they share a start."""
    return RandomQuantumStart(WAVEFUNCTIONS[network])


class FixedQuantumStart(FixedStart, QuantumStart):
    """One set of amplitudes. Signs come from each problem's own basis."""

    def task(
        self, model: SpinModel, hidden: int | None, rng: Generator, symmetric: bool = True
    ) -> QuantumTask:
        return super().task(model, hidden, rng, symmetric).with_form(equivariant=False)

"""The paper's setting: a real RBM on a diagonal Hamiltonian, which has one basis and one sector."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from numpy.random import Generator
from torch import Tensor

from metavmc.engine.kernels.backends import Backend
from metavmc.engine.kernels.rbm.layout import padded_shape
from metavmc.engine.networks import rbm
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.vmc.chains import Chains
from metavmc.engine.vmc.estimators import RbmSamples
from metavmc.engine.vmc.optimizers import learning_rate
from metavmc.spec.optimizers import Optimizer
from metavmc.spec.tuning import CLASSICAL_SAMPLES


@dataclass(frozen=True)
class ClassicalTask:
    """See `Task`."""

    model: SpinModel
    hidden: int
    rng: Generator
    key: int

    @classmethod
    def of(cls, model: SpinModel, hidden: int, rng: Generator) -> Self:
        return cls(model, hidden, rng, int(rng.integers(2**63)))

    @property
    def kind(self) -> tuple[int, int]:
        return padded_shape(self.model.n, self.hidden)

    @property
    def default_samples(self) -> int:
        return CLASSICAL_SAMPLES

    def rate(self, optimizer: Optimizer) -> float:
        return learning_rate(optimizer, self.model.n)

    def work(self, samples: int) -> int:
        sites, units = self.kind
        return samples * (sites * (units + 16) + len(self.model.couplings) // 4)

    def memory(self, samples: int) -> int:
        sites, units = self.kind
        return 4 * (6 * sites * units + 2 * (sites + units) * samples + 10 * len(self.model.couplings))

    def chains(self, batch: Sequence[Self], samples: int, backend: Backend) -> "ClassicalChains":
        return ClassicalChains(batch, samples, backend)


class ClassicalChains(Chains):
    def stack(self, parameters: Sequence[Tensor]) -> Tensor:
        return rbm.padded(parameters).to(self.backend.device)

    def draw(self, parameters: Tensor, sweeps: int = 1) -> RbmSamples:
        kernels, sweeps = self.backend.rbm, self.counted(sweeps)
        features = kernels.sweep(parameters, self.sizes, self.spins, self.keys, self.sweeps, sweeps)
        self.sweeps += sweeps
        energies = kernels.energies(*self.couplings, self.spins)
        return RbmSamples(self.backend, energies, self.probabilities, self.sizes, self.spins, features)

"""Tuned states as they are stored, and as later jobs and other programs read them.

An RBM has the tensors of `rbm`, with `_imag` ones where it is complex. Another network's begin with its name
and a dot. A spin is the user's Z unless the tensor `axes` (site, user's axis, network's axis) says otherwise.
`magnetization` or `parity`, if there, is the sector outside which the state is zero.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import safetensors.numpy
from torch import Tensor

from metavmc.engine.kernels.arrays import Reals
from metavmc.engine.kernels.backends import NUMBA, Backend
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.networks.pauli_rbm import Rbm
from metavmc.engine.networks.wavefunctions import WAVEFUNCTIONS
from metavmc.engine.problems.pauli.exact import matrix_of
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.quantum.chains import QuantumChains
from metavmc.engine.quantum.starts import QuantumStart
from metavmc.engine.quantum.task import QuantumTask
from metavmc.engine.quantum.vectors import state_vector
from metavmc.engine.runtime.checkpoints import Arrays, within
from metavmc.engine.runtime.context import Context
from metavmc.engine.vmc.task import Task
from metavmc.errors import InvalidInputError, NotFoundError
from metavmc.spec.problems import Ising, Pauli, unpack_problem
from metavmc.spec.quantum import AUTO_EXACT_SPINS
from metavmc.spec.terms import Terms

_MOST_ROTATED_SPINS = 20
_RARE = 1e-4


def load_states(context: Context, job_id: str, field: str) -> Arrays:
    try:
        return safetensors.numpy.load(context.load_artifact(job_id, "weights.safetensors"))
    except NotFoundError as error:
        raise InvalidInputError(
            f"{field}.job_id: name a finished fine_tune job with weights; {error}"
        ) from None


@dataclass(eq=False)
class TunedStart(QuantumStart):
    """The state that an earlier job left."""

    tensors: Arrays

    def __post_init__(self) -> None:
        prefixes = {name.partition(".")[0] for name in self.tensors}
        self.network = next((WAVEFUNCTIONS[name] for name in WAVEFUNCTIONS if name in prefixes), Rbm)

    @classmethod
    def of(cls, states: Arrays, index: int) -> "TunedStart":
        tensors = within(str(index), states)
        if "problem" not in tensors or not isinstance(unpack_problem(tensors["problem"].tobytes()), Pauli):
            raise InvalidInputError(f"quantum.state: the job kept no network for a pauli problem {index}")
        return cls(tensors)

    def parameters(self, task: Task) -> Tensor:
        assert isinstance(task, QuantumTask)
        return task.network.restored(self.tensors, task.model, task.sector)[1]

    def fitted(self, default: QuantumTask) -> QuantumTask:
        """The task that holds this very state."""
        model, axes = default.model, self.tensors.get("axes", np.eye(3))
        conserved = "magnetization" if model.operators.diagonal.all() else default.network.conserved
        sector = self.tensors.get(conserved or "", [default.sector])[0]
        if self._size != model.n or not np.allclose(axes, model.basis.axes):
            raise InvalidInputError("quantum.state: that network is for another size or another basis")
        network = self.network.restored(self.tensors, model, None if sector is None else int(sector))[0]
        return replace(default, network=network)

    @property
    def _size(self) -> int:
        return len(self.tensors.get(f"{self.network.name}.angles", self.tensors.get("visible_bias", ())))


class StoredState:
    """A tuned state to draw from."""

    def __init__(self, tensors: Arrays) -> None:
        problem = unpack_problem(tensors["problem"].tobytes())
        assert isinstance(problem, Pauli)
        self._tensors, self._problem, self.is_rotated = tensors, problem, "axes" in tensors

    @property
    def diagonal(self) -> Ising:
        """The Hamiltonian's Z and ZZ terms, which give each drawn state an energy."""
        problem, terms = self._problem, self._problem.pairs
        along_z, paired = (terms.rows % 3 == 2) & (terms.cols % 3 == 2), terms.rows != terms.cols
        fields = np.bincount(terms.rows // 3, terms.values * (along_z & ~paired), problem.n)
        couplings = Terms.of(terms.rows // 3, terms.cols // 3, terms.values * (along_z & paired))
        shared = problem.model_dump(include={"n", "labels", "offset"})
        return Ising(**shared, couplings=couplings, fields=fields.tolist())

    @cached_property
    def probabilities(self) -> Reals | None:
        """Of each of the user's Z states, numbered as in `matrix_of`. None for a large system."""
        if self._problem.n > (_MOST_ROTATED_SPINS if self.is_rotated else AUTO_EXACT_SPINS):
            if self.is_rotated:
                raise InvalidInputError(
                    f"state: its spins point along another axis than Z, which can be sampled for at most "
                    f'{_MOST_ROTATED_SPINS} spins; tune it with quantum.basis set to "z"'
                )
            return None
        return np.abs(state_vector(*self.chains(LANES, 0, NUMBA), 0)) ** 2

    @property
    def has_one_energy(self) -> bool:
        """Whether the state is known to fix its diagonal energy, so that equal energies are no fault."""
        if self.probabilities is None:
            return False
        strings = [string for string in self._problem.terms.to_strings() if set(string[0]) == {"Z"}]
        energies = matrix_of(self._problem.n, strings).diagonal()
        others = np.abs(energies - energies[self.probabilities.argmax()]) > 1e-12 * np.abs(energies).max()
        return bool(self.probabilities[others].sum() < _RARE)

    def chains(self, count: int, key: int, backend: Backend) -> tuple[QuantumChains, Tensor]:
        """Chains of the network's spins that begin in its sector, and the parameters to sweep them with."""
        start, model = TunedStart(self._tensors), Hamiltonian.of(self._problem, along_z=not self.is_rotated)
        task = start.fitted(QuantumTask(Rbm(model, 1, model.sectors[0]), np.random.default_rng(key), key))
        chains = task.chains([task], count, backend)
        return chains, chains.stack([start.parameters(task)])

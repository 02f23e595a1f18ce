"""Tuned states as they are stored, and as later jobs and other programs read them.

The tensors are those of an RBM, with `_imag` ones where it is complex. Rotations about z are folded into
the visible bias, so a spin is the user's Z unless the tensor `axes` (site, user's axis, network's axis) says
otherwise. `magnetization` or `parity`, if there, is the sector outside which the state is zero.
"""

from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from metavmc.engine.checkpoints import Arrays, within
from metavmc.engine.context import Context
from metavmc.engine.kernels.backends import Backend
from metavmc.engine.quantum.chains import QuantumChains
from metavmc.engine.quantum.hamiltonian import Hamiltonian
from metavmc.engine.quantum.starts import QuantumStart
from metavmc.engine.quantum.task import QuantumTask
from metavmc.engine.vmc import rbm
from metavmc.engine.vmc.chains import Task
from metavmc.errors import InvalidInputError, NotFoundError
from metavmc.spec.problems import Ising, Pauli, unpack_problem
from metavmc.spec.terms import Terms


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

    @classmethod
    def of(cls, states: Arrays, index: int) -> "TunedStart":
        tensors = within(str(index), states)
        if "problem" not in tensors or not isinstance(unpack_problem(tensors["problem"].tobytes()), Pauli):
            raise InvalidInputError(f"quantum.state: the job kept no network for a pauli problem {index}")
        return cls(tensors)

    def hidden(self, n: int, requested: int | None) -> int:
        return len(self.tensors["hidden_bias"])

    def parameters(self, task: Task) -> Tensor:
        matrix = rbm.from_weights(self.tensors)
        if matrix.is_complex():
            matrix.imag[1:, 0] = 0  # These are the task's `phases`.
        return matrix if matrix.is_complex() and matrix.imag.any() else matrix.real

    def fitted(self, default: QuantumTask) -> QuantumTask:
        """The task that holds this very state, with as much of the default's symmetry as the state has."""
        model: Hamiltonian = default.model
        axes = self.tensors.get("axes", np.eye(3))
        if len(self.tensors["visible_bias"]) != model.n or not np.allclose(axes, model.basis.axes):
            raise InvalidInputError("quantum.state: that network is for another size or another basis")
        conserved = "magnetization" if model.operators.diagonal.all() else default.conserved
        sector = self.tensors.get(conserved or "", [default.sector])[0]
        task = replace(default, hidden=self.hidden(model.n, None), phases=None, pattern=None)
        task, matrix = replace(task, sector=sector if sector is None else int(sector)), self.parameters(task)
        if matrix.is_complex() or task.parts == 2:
            task = replace(task, parts=2)
        for option in (task, replace(task, equivariant=False), replace(task, symmetric=False)):
            shaped = option.shaped(matrix + 0j)
            if torch.allclose(
                shaped, torch.stack([matrix.real, (matrix + 0j).imag])[: task.parts], atol=1e-5
            ):
                break
        if task.parts == 1:
            return option
        return replace(option, phases=self.tensors.get("visible_bias_imag", 0) + model.basis.angles / 2)


class StoredState:
    """A tuned state to draw from."""

    def __init__(self, tensors: Arrays) -> None:
        self._tensors, self._problem = tensors, unpack_problem(tensors["problem"].tobytes())

    @property
    def diagonal(self) -> Ising:
        """The Hamiltonian's Z and ZZ terms, which give each drawn state an energy."""
        problem, terms = self._problem, self._problem.pairs
        along_z, paired = (terms.rows % 3 == 2) & (terms.cols % 3 == 2), terms.rows != terms.cols
        fields = np.bincount(terms.rows // 3, terms.values * (along_z & ~paired), problem.n)
        couplings = Terms.of(terms.rows // 3, terms.cols // 3, terms.values * (along_z & paired))
        shared = problem.model_dump(include={"n", "labels", "offset"})
        return Ising(**shared, couplings=couplings, fields=fields.tolist())

    def chains(self, count: int, key: int, backend: Backend) -> tuple[QuantumChains, Tensor]:
        """Chains of the user's Z that begin in the state's sector, and the parameters to sweep them with."""
        if "axes" in self._tensors:
            raise InvalidInputError(
                'state: its spins point along another axis than Z; tune it with quantum.basis set to "z"'
            )
        start, model = TunedStart(self._tensors), Hamiltonian.of(self._problem, along_z=True)
        task = start.fitted(replace(start.task(model, None, np.random.default_rng(key)), key=key))
        chains = start.chains([task], count, backend)
        return chains, chains.stack([start.parameters(task)])

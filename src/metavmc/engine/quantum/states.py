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
from metavmc.engine.quantum.chains import QuantumTask
from metavmc.engine.quantum.hamiltonian import Hamiltonian
from metavmc.engine.quantum.starts import QuantumStart
from metavmc.engine.vmc import rbm
from metavmc.engine.vmc.chains import Task
from metavmc.errors import InvalidInputError, NotFoundError
from metavmc.spec.problems import Pauli, unpack_problem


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
        sector = self.tensors.get(default.conserved or "", [default.sector])[0]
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

"""Any torch module as a wavefunction, on the reference kernels and autograd."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, cast

import torch
from numpy.random import Generator
from torch import Tensor, nn

from metavmc.engine.entry_points import entry_point
from metavmc.engine.kernels.backends import Backend, select_backend
from metavmc.engine.kernels.pauli import reference as pauli_reference
from metavmc.engine.kernels.simd import WIDE
from metavmc.engine.kernels.streams import substream
from metavmc.engine.local_store import LocalStore
from metavmc.engine.problems.member import Member
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.problems.resolver import Resolver
from metavmc.engine.quantum.candidates import CandidatePool, hamiltonian_for
from metavmc.engine.quantum.chains import QuantumChains
from metavmc.engine.quantum.reconfiguration import Reconfigurable
from metavmc.engine.quantum.solver import GroundStates
from metavmc.engine.quantum.starts import QuantumStart
from metavmc.engine.quantum.task import QuantumTask
from metavmc.engine.randomness import Purpose, stream
from metavmc.engine.runtime.checkpoints import Arrays
from metavmc.engine.vmc.chains import Task
from metavmc.errors import InvalidInputError
from metavmc.formats.objects import coerce_problems
from metavmc.spec.admission import admit
from metavmc.spec.base import parse
from metavmc.spec.jobs import JOB_SPEC, FineTune
from metavmc.spec.quantum import Network
from metavmc.spec.results import ProblemResult

_SETTINGS = {"steps", "samples", "optimizer", "seed", "target", "quantum"}


class _Flat:
    """A module as a function of one vector of real numbers."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.named = {name: tensor for name, tensor in module.named_parameters() if tensor.requires_grad}
        if not self.named:
            raise InvalidInputError("module: it has no parameters to tune")
        self.like = next(iter(self.named.values())).real
        pieces = [
            pauli_reference.side_by_side(tensor.detach().flatten(), 0) for tensor in self.named.values()
        ]
        self.sizes, self.first = [len(piece) for piece in pieces], torch.cat(pieces).float()

    def tensors(self, vector: Tensor) -> dict[str, Tensor]:
        pieces = torch.split(vector[: len(self.first)], self.sizes)
        return {
            name: pauli_reference.joined(piece, 1 + like.is_complex(), 0).view_as(like).to(like.dtype)
            for (name, like), piece in zip(self.named.items(), pieces, strict=True)
        }

    def __call__(self, tensors: Mapping[str, Tensor], states: Tensor) -> Tensor:
        values: Tensor = torch.func.functional_call(self.module, dict(tensors), states.to(self.like.dtype))
        if values.numel() != len(states):
            raise InvalidInputError("module: for spins shaped (batch, n), it must give one log psi for each")
        return values.flatten().to(torch.complex64 if values.is_complex() else torch.float32)

    def derivatives(self, vector: Tensor, states: Tensor) -> Tensor:
        """Shaped (parameter, parts * state)."""

        def one(vector: Tensor, state: Tensor) -> Tensor:
            return pauli_reference.side_by_side(self(self.tensors(vector), state[None]), 0)

        rows: Tensor = torch.func.vmap(torch.func.jacrev(one), (None, 0))(vector, states)
        return rows.permute(2, 1, 0).flatten(1)


@dataclass(frozen=True, kw_only=True)
class _ModuleTask(QuantumTask):
    flat: _Flat

    @property
    def free(self) -> int:
        return len(self.flat.first)

    def memory(self, samples: int) -> int:
        return super().memory(samples) + 16 * self.free * self.parts * samples

    def network(self) -> Network:
        return super().network().model_copy(update={"type": "module", "hidden": None})


@dataclass(frozen=True)
class _ModuleSamples(Reconfigurable):
    """`features` holds the derivatives O themselves, and a task's parameters are one row."""

    def along(self, direction: Tensor) -> Tensor:
        return self.centred((direction @ self.features)[:, 0])

    def weighted_derivatives(self, weights: Tensor) -> Tensor:
        return weights[:, None] @ self.features.mT

    def fitted(self, changes: Tensor, shift: float) -> Tensor:
        return self.dense_fit(self.features.clone(), changes, shift)[:, None]


class _ModuleChains(QuantumChains):
    tasks: Sequence[_ModuleTask]
    replayable = False

    def stack(self, matrices: Sequence[Tensor]) -> Tensor:
        return nn.functional.pad(torch.stack(list(matrices)), (0, -len(matrices[0]) % WIDE))[:, None]

    def log_psi(self, parameters: Tensor, position: int) -> pauli_reference.LogPsi:
        task = self.tasks[position]
        tensors, sites = task.flat.tensors(parameters[position, 0]), slice(1, task.model.n + 1)
        return lambda spins: task.flat(tensors, spins[sites].T)

    def _sweep(self, parameters: Tensor, sweeps: int) -> None:
        for position, task in enumerate(self.tasks):
            own = self.rules[position], self.partners[position], self.spins[position]
            for index in range(sweeps):
                key = substream(self.keys[position], self.sweeps + index)
                pauli_reference.sweep_with(self.log_psi(parameters, position), task.model.n + 1, *own, key)

    def evolve(self, parameters: Tensor, duration: float) -> None:
        starts, entries, amplitudes = self.hamiltonians
        for position, (first, end) in enumerate(pairwise(starts.tolist())):
            own = entries[first:end], amplitudes[first:end], self.spins[position]
            key = substream(self.keys[position], self.sweeps)
            pauli_reference.evolve_with(self.log_psi(parameters, position), *own, key, duration)
        self.sweeps += 1

    def local_values(
        self, parameters: Tensor, operators: tuple[Tensor, Tensor, Tensor], slots: int, spins: Tensor
    ) -> tuple[Tensor, Tensor]:
        log_psis = [self.log_psi(parameters, position) for position in range(len(self.tasks))]
        return pauli_reference.local_values(log_psis, *operators, slots, spins)

    def samples_at(self, parameters: Tensor, probabilities: Tensor, states: Tensor) -> Reconfigurable:
        flat, n = self.tasks[0].flat, self.tasks[0].model.n
        rows = [
            flat.derivatives(row[0], spins[1 : n + 1].T)
            for row, spins in zip(parameters, states, strict=True)
        ]
        values, connected = self.local_values(parameters, self.hamiltonians, 1, states)
        shares = probabilities.repeat(1, self.parts)
        fields = self.backend, self.sizes, states, torch.stack(rows).contiguous(), values[:, 0], shares
        return _ModuleSamples(*fields, parts=self.parts, connected=connected)

    def is_sound(self, parameters: Tensor) -> Tensor:
        return parameters.isfinite().all(2)[:, 0]

    def stored(self, parameters: Tensor, position: int) -> Arrays:
        return {"vector": parameters[position, 0].cpu().numpy()}


@dataclass(eq=False)
class _ModuleStart(QuantumStart):
    flat: _Flat

    def parameters(self, task: Task) -> Tensor:
        return self.flat.first

    def task(
        self, model: SpinModel, hidden: int | None, rng: Generator, symmetric: bool = True
    ) -> QuantumTask:
        task = super().task(model, 1, rng, symmetric=False)
        parts = 1 + self.flat(self.flat.named, self.flat.like.new_ones(2, model.n)).is_complex()
        if parts < task.parts:
            raise InvalidInputError("module: no local rotation removed the signs, so log psi must be complex")
        return _ModuleTask(**vars(replace(task, parts=parts)), flat=self.flat)

    def chains(self, tasks: Sequence[Task], samples: int, backend: Backend) -> QuantumChains:
        return _ModuleChains(cast(Sequence[QuantumTask], tasks), samples, backend)


@entry_point()
def tune_module(problem: object, module: nn.Module, **settings: Any) -> ProblemResult:
    """Tune `module`, in place, to the ground state of a `pauli` problem.

    It maps spins of -1 and +1, shaped (batch, n), to log psi, which may be complex, and must work under
    `torch.func.vmap`. Its spins are in the working basis, whose Z is the user's if `quantum.basis` is "z".
    `settings` are those of a fine-tuning job: steps, samples, optimizer, seed, target and quantum.
    """

    if unknown := settings.keys() - _SETTINGS:
        raise InvalidInputError(f"{min(unknown)}: a module takes only {', '.join(sorted(_SETTINGS))}")
    body, store = coerce_problems({"kind": "fine_tune", "problems": [problem], **settings}), LocalStore()
    spec = cast(FineTune, admit(parse(JOB_SPEC, body), store).spec)
    member = Member(0, None, Resolver(store.load_problem).one(spec.problems[0], spec.seed))
    if member.problem.type != "pauli" or spec.quantum.state or spec.quantum.wavefunction != "auto":
        raise InvalidInputError(
            "a module needs a pauli problem, and takes the place of wavefunction and state"
        )
    flat, training = _Flat(module), module.training
    options = spec.quantum.model_copy(update={"restarts": 1})
    pool = CandidatePool(
        hamiltonian_for(member.problem, options), options, partial(stream, spec.seed, Purpose.TUNING, 0)
    )
    try:
        module.eval()
        pool.enter(_ModuleStart(flat), None)
        solver = GroundStates({0: pool}, spec, select_backend(flat.like.device.type, str(flat.like.device)))
        while not solver.done:
            solver.advance()
    finally:
        module.train(training)
    if solver.errors:
        raise solver.errors[0]
    with torch.no_grad():
        for name, tensor in flat.tensors(torch.from_numpy(solver.weights[0]["vector"])).items():
            flat.named[name].copy_(tensor)
    return member.result(**solver.fields[0])

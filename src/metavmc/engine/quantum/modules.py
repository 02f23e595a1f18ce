"""Tuning a user's torch module, in their own process."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import torch
from numpy.random import Generator
from torch import nn

from metavmc.engine.entry_points import entry_point
from metavmc.engine.kernels.backends import select_backend
from metavmc.engine.local_store import LocalStore
from metavmc.engine.networks.module import TorchModule, tunable
from metavmc.engine.problems.member import Member
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.problems.resolver import Resolver
from metavmc.engine.quantum.candidates import CandidatePool, hamiltonian_for
from metavmc.engine.quantum.solver import GroundStates
from metavmc.engine.quantum.starts import RandomQuantumStart
from metavmc.engine.quantum.task import QuantumTask
from metavmc.engine.randomness import Purpose, stream
from metavmc.errors import InvalidInputError
from metavmc.formats.objects import coerce_problems
from metavmc.spec.admission import admit
from metavmc.spec.base import parse
from metavmc.spec.jobs import JOB_SPEC, FineTune
from metavmc.spec.results import ProblemResult

_SETTINGS = {"steps", "samples", "optimizer", "seed", "target", "quantum"}


@dataclass(eq=False)
class _ModuleStart(RandomQuantumStart):
    module: nn.Module

    def task(
        self, model: SpinModel, hidden: int | None, rng: Generator, symmetric: bool = True
    ) -> QuantumTask:
        assert isinstance(model, Hamiltonian)
        network = TorchModule(model, 0, module=self.module)
        first = network.initial(rng)
        parts = 1 + network.log_psi(first, first.new_ones(2, model.n)).is_complex()
        if parts == 1 and not model.operators.is_sign_free:
            raise InvalidInputError("module: no local rotation removed the signs, so log psi must be complex")
        return QuantumTask(replace(network, parts=parts), rng, int(rng.integers(2**63)))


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
    if (
        member.problem.type != "pauli"
        or spec.quantum.state
        or {spec.quantum.wavefunction, spec.quantum.network} != {"auto"}
    ):
        raise InvalidInputError(
            "a module needs a pauli problem, and takes the place of network, wavefunction and state"
        )
    if not (weights := tunable(module)):
        raise InvalidInputError("module: it has no parameters to tune")
    device, training = next(iter(weights.values())).device, module.training
    options = spec.quantum.model_copy(update={"restarts": 1})
    pool = CandidatePool(
        hamiltonian_for(member.problem, options), options, partial(stream, spec.seed, Purpose.TUNING, 0)
    )
    try:
        module.eval()
        pool.add_candidates(_ModuleStart(module), None)
        solver = GroundStates({0: pool}, spec, select_backend(device.type, str(device)))
        while not solver.done:
            solver.advance()
    finally:
        module.train(training)
    if solver.errors:
        raise solver.errors[0]
    with torch.no_grad():
        for name, weight in weights.items():
            tuned = torch.from_numpy(solver.found[0].weights[f"module.{name}"])
            weight.copy_(torch.view_as_complex(tuned) if weight.is_complex() else tuned)
    return member.result(**solver.found[0].fields)

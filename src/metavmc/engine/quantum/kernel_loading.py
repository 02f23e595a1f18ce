"""Compiling or loading a ground state's kernels, which a time limit should not pay for."""

from dataclasses import replace
from functools import cache, partial

from metavmc.engine.classical import warm_up
from metavmc.engine.kernels.backends import Backend
from metavmc.engine.networks.wavefunction import Wavefunction
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.quantum.batches import QuantumBatch
from metavmc.engine.quantum.product_states import ProductStates
from metavmc.engine.quantum.starts import untrained
from metavmc.engine.randomness import Purpose, stream
from metavmc.spec.problems import Pauli


def _two_spins() -> Hamiltonian:
    terms = [["X", [0], -1], ["X", [1], -1], ["ZZ", [0, 1], -1]]
    return Hamiltonian.of(Pauli.model_validate({"n": 2, "terms": terms}))


@cache
def load_annealer() -> None:
    warm_up.load_kernels()
    ProductStates.of(_two_spins(), partial(stream, 0, Purpose.TUNING))


def load_kernels(network: Wavefunction, backend: Backend) -> None:
    hidden = network.hidden
    if network.name == "rbm":  # A GPU has kernels for each power of two of its hidden units.
        hidden = 2 ** hidden.bit_length() - 1 if backend.compiles_for_each_size else 1
    _load(network.name, hidden, network.parts, backend)


@cache
def _load(name: str, hidden: int, parts: int, backend: Backend) -> None:
    start = untrained(name)
    task = start.task(_two_spins(), hidden, stream(0, Purpose.TUNING), symmetric=False).with_form(parts=parts)
    batch = QuantumBatch.of(start, [replace(task, blurs=True)], 2, None, backend)
    batch.advance(2)
    batch.chains.evolve(batch.average, 1.0)
    # The sweep within a sector, and SR in the space of the parameters.
    QuantumBatch.of(start, [task.with_form(sector=0)], 8 * hidden, None, backend).advance(1)

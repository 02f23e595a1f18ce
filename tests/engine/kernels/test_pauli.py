"""Triton's programs against the float64 reference."""

import numpy as np
import pytest
import torch
from tests.engine.dense_paulis import generic, ring
from tests.engine.exact_rbm import BACKENDS, TORCH, tuned_backends

from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.quantum.starts import RandomQuantumStart

pytest.importorskip("triton")


@pytest.mark.parametrize(
    ("problems", "parts", "spread"),
    [
        ([ring(3, ZZ=-1, X=-1), ring(2, ZZ=1, X=-1, Z=0.5)], 1, 0.3),
        ([ring(4, XX=-1, YY=-1, ZZ=1), ring(3, XX=-1, YY=-0.5, Z=1)], 1, 0.3),
        ([generic(3, 0), ring(3, XX=1, YY=1, ZZ=1)], 2, 0.15),
    ],
)
def test_two_tasks_in_several_programs_move_and_measure_as_the_reference(
    problems, parts, spread, monkeypatch
):
    monkeypatch.setattr(BACKENDS[-1].rbm, "TILE", 512 * parts**2)
    start, rng = RandomQuantumStart(), np.random.default_rng(0)
    tasks = [start.task(Hamiltonian.of(each), 19, rng, False).with_form(parts=parts) for each in problems]
    shapes = [(each.n + 1, 20, 2) for each in problems]
    matrices = [torch.view_as_complex(torch.tensor(rng.normal(0, spread, shape)).float()) for shape in shapes]
    both = [tasks[0].chains(tasks, 32, backend) for backend in (BACKENDS[-1], TORCH)]
    for chains in both:
        chains.sweeps = torch.tensor(5, device=chains.backend.device)  # As in a replayed step.
    fast, reference = (chains.draw(chains.stack(matrices), 2) for chains in both)
    assert torch.equal(fast.spins.cpu(), reference.spins)
    torch.testing.assert_close(fast.features.cpu(), reference.features, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(fast.energies.cpu(), reference.energies, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(fast.connected.cpu(), reference.connected, atol=1e-4, rtol=1e-4)


@tuned_backends
@pytest.mark.parametrize("parts", [1, 2])
def test_chains_jump_in_imaginary_time_as_the_reference(backend, parts):
    problems = [ring(4, XX=-1, YY=-0.5, ZZ=1), ring(3, ZZ=-1, X=-1, XZ=0.3, ZX=-0.2)]
    start, rng = RandomQuantumStart(), np.random.default_rng(0)
    models = [Hamiltonian.of(each, along_z=True) for each in problems]
    tasks = [start.task(model, 5, rng, False).with_form(parts=parts) for model in models]
    shapes = [(each.n + 1, 6, 2) for each in problems]
    matrices = [torch.view_as_complex(torch.tensor(rng.normal(0, 0.2, shape)).float()) for shape in shapes]
    both = [tasks[0].chains(tasks, 32, each) for each in (backend, TORCH)]
    first = both[1].spins.clone()
    for chains in both:
        chains.evolve(chains.stack(matrices), 0.5)
    assert torch.equal(both[0].spins.cpu(), both[1].spins)
    assert 0.05 < (both[1].spins != first)[:, 1:4].float().mean() < 0.6

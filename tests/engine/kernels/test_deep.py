"""The deep wavefunction's kernels against their reference, for several Hamiltonians in one call."""

import numpy as np
import pytest
import torch
from tests.engine.dense_paulis import chain, drawn, generic

from metavmc.engine.kernels.deep import cpu, reference
from metavmc.engine.kernels.deep.layout import Graphs, padded
from metavmc.engine.kernels.threads import set_thread_count, thread_count
from metavmc.engine.networks.deep import Deep
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian

CHAINS = 11


@pytest.fixture(scope="module", params=[(16, 1), (32, 2)], ids=["real", "wide and complex"])
def batch(request):
    """Three sizes. A move reaches only a part of the long chain, whose sites need two words of bits."""
    rng = np.random.default_rng(0)
    lattice = {"type": "heisenberg", "shape": [3, 4], "coupling": [0.5, 1.5]}
    networks = []
    for problem in (generic(5, 0), *drawn(lattice), *drawn(chain(70))):
        phases, pattern = rng.uniform(-1, 1, (2, problem.n))
        guesses = {"pattern": pattern, "phases": phases if request.param[1] == 2 else None}
        networks.append(Deep(Hamiltonian.of(problem), request.param[0], parts=request.param[1], **guesses))
    parameters = torch.stack([network.initial(rng) for network in networks])
    parameters += 0.1 * torch.from_numpy(rng.standard_normal(parameters.shape, np.float32))
    spins = torch.from_numpy(rng.choice([-1, 1], (3, CHAINS, 70))).float()
    moves = padded([torch.from_numpy(each.model.operators.moves[::-3].copy())[None] for each in networks])
    return parameters, networks[0].form, Graphs.stacked([each.graph for each in networks]), spins, moves


def test_sizes_and_ratios_agree(batch):
    torch.testing.assert_close(cpu.log_sizes(*batch[:4]), reference.log_sizes(*batch[:4]))
    torch.testing.assert_close(cpu.ratios(*batch), reference.ratios(*batch), rtol=2e-4, atol=1e-6)


@pytest.mark.parametrize("last_layer", [False, True])
def test_derivatives_agree(batch, last_layer):
    parameters, form, graphs, spins, _ = batch
    expected = reference.derivatives(parameters, form, graphs, spins, last_layer)
    found = cpu.derivatives(parameters, form, graphs, spins, last_layer)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5 * float(expected.abs().max()))


@pytest.mark.parametrize("timed", [False, True])
def test_walks_agree(batch, timed):
    parameters, form, graphs, spins, moves = batch
    random = torch.Generator().manual_seed(0)
    uniforms = torch.rand(*moves.shape[:2], CHAINS, generator=random)
    rates = torch.rand(*moves.shape[:2], 71, generator=random) / 200 * graphs.sites[:, None, :1, 0]
    rates[:, :, 0], rates[:, :, 6:] = 0.5, 0
    found, expected = spins.clone(), spins.clone()
    cpu.walk(parameters, form, graphs, found, moves, uniforms, rates if timed else None)
    reference.walk(parameters, form, graphs, expected, moves, uniforms, rates if timed else None)
    assert torch.equal(found, expected)
    assert not torch.equal(found, spins)


def test_neither_threads_nor_company_change_a_bit(batch):
    parameters, form, graphs, spins, moves = batch
    threads, together = thread_count(), cpu.ratios(parameters[1:2], form, graphs, spins, moves)
    set_thread_count(1)
    try:
        alone = cpu.ratios(
            parameters[1:2], form, Graphs(*(each[1:2] for each in graphs)), spins[1:2], moves[1:2]
        )
    finally:
        set_thread_count(threads)
    assert torch.equal(alone[0], together[1])

"""The deep wavefunction: what it keeps the same, and its estimates against exact sums."""

import numpy as np
import pytest
import torch
from tests.engine.dense_paulis import dense, drawn, generic, ring, states, tune

from metavmc.engine.kernels.backends import NUMBA, TORCH
from metavmc.engine.networks.deep import Deep
from metavmc.engine.networks.wavefunction import Wavefunction
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.quantum.deep_start import deep_task
from metavmc.engine.quantum.ensemble_chains import EnsembleChains, SharedSamples
from metavmc.engine.quantum.guesses import best_phases
from metavmc.spec.problems import Pauli

RANDOM_BONDS = {"type": "heisenberg", "shape": [4, 4], "coupling": [0.5, 1.5]}


def network_of(problem, **options):
    model = Hamiltonian.of(problem, along_z=True)
    network = deep_task(model, 16, 2 - model.operators.is_sign_free, np.random.default_rng(0))
    network = network.with_form(**options).network
    weights = network.initial(rng := np.random.default_rng(0))
    return network, weights + 0.05 * torch.from_numpy(rng.standard_normal(network.size, np.float32))


def random_spins(n):
    return torch.from_numpy(np.random.default_rng(1).choice([-1, 1], (12, n))).float()


@pytest.mark.parametrize(
    "problem", [*drawn(RANDOM_BONDS), *drawn({"type": "quantum_sk", "n": 24}), generic(6, 0)]
)
def test_numbering_and_units_change_nothing(problem):
    order = np.random.default_rng(0).permutation(problem.n)
    terms = [
        [name, order[list(sites)].tolist(), 40 * value] for name, sites, value in problem.terms.to_strings()
    ]
    (network, weights), spins = network_of(problem, phases=None), random_spins(problem.n)
    renumbered = network_of(Pauli(n=problem.n, terms=terms), phases=None)[0]
    expected = network.log_psi(weights, spins)
    assert expected.real.std() > 0.05
    torch.testing.assert_close(renumbered.log_psi(weights, spins[:, order.argsort()]), expected)


def test_it_has_the_symmetries_that_it_claims():
    (problem,) = drawn({"type": "j1_j2", "shape": [4, 4], "j2": 0.7})
    (network, weights), spins = network_of(problem), random_spins(16)
    sizes = network.log_psi(weights, spins).real
    assert network.spin_flip
    assert len(network.group) == 16
    for image in (-spins, *(spins[:, shift[1:] - 1] for shift in network.group)):
        torch.testing.assert_close(network.log_psi(weights, image).real, sizes)
    ordered = network_of(problem, pattern=np.tile([1.0, -1.0], 8))[0]
    assert (ordered.spin_flip, len(ordered.group)) == (False, 8)
    assert not network_of(ring(6, ZZ=-1, X=-1, Z=0.1))[0].spin_flip


def test_dense_graphs_keep_amplitudes_and_work_in_bounds():
    n = 60
    ordered = Pauli(n=n, terms=[["ZZ", [i, k], -1] for i in range(n) for k in range(i)] + [["X", [0], -1]])
    for problem in ordered, *drawn({"type": "quantum_sk", "n": n}):
        network, weights = network_of(problem)
        sizes = network.log_psi(weights, torch.cat([torch.ones(1, n), random_spins(n)]))
        assert sizes.max() - sizes.min() < n
        assert network.graph.neighbours.shape[2] <= 17


@pytest.mark.parametrize(("j2", "frustrated"), [(0.3, 32), (0.5, 32), (0.55, 32), (0.6, 16), (0.9, 16)])
def test_the_guess_goes_from_marshalls_signs_to_stripes(j2, frustrated):
    model = Hamiltonian.of(drawn({"type": "j1_j2", "shape": [4, 4], "j2": j2})[0])
    phases, pulls = np.append(0, best_phases(model)), model.operators.pulls
    elements = pulls.amplitudes * np.exp(-2j * (phases[pulls.entries[:, 0]] - phases[pulls.entries[:, 1]]))
    assert np.abs(elements.imag).max() < 1e-9
    assert np.count_nonzero(elements.real > 0) == frustrated


@pytest.mark.parametrize("backend", [NUMBA, TORCH], ids=["numba", "torch"])
def test_energies_and_the_shared_gradient_equal_exact_sums(backend):
    problems, rng = [generic(4, seed) for seed in (0, 1)], np.random.default_rng(0)
    tasks = [deep_task(Hamiltonian.of(problem, along_z=True), 16, 2, rng) for problem in problems]
    spins, weights = torch.from_numpy(states(4)).float(), tasks[0].network.initial(rng).requires_grad_()
    samples = EnsembleChains(tasks, [spins] * 2, backend).samples(weights.detach()[None])
    total, shares = 0, []
    for task, problem, found in zip(tasks, problems, samples.energies, strict=True):
        psi = task.network.log_psi(weights.double(), spins).exp()
        applied = torch.from_numpy(dense(4, problem.terms.to_strings()) / task.model.unit) @ psi
        np.testing.assert_allclose(torch.complex(*found.chunk(2)), (applied / psi).detach(), atol=1e-4)
        total = total + (psi.conj() @ applied).real / psi.abs().square().sum() / 2
        shares.append((psi.abs().square() / psi.abs().square().sum()).detach().float().repeat(2))
    samples.probabilities.copy_(torch.stack(shares))
    total.backward()
    torch.testing.assert_close(SharedSamples.of(samples).gradient()[0, 0], weights.grad, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("power", [2, 1.2])
def test_chains_draw_each_hamiltonians_own_distribution(power):
    rng, count = np.random.default_rng(0), 2000
    tasks = [
        deep_task(Hamiltonian.of(each), 16, 1, rng)
        for each in (ring(4, ZZ=-1, X=-1, Z=1), ring(5, XX=-1, YY=-1))
    ]
    weights = tasks[0].network.initial(rng)
    weights[tasks[0].network.last_layer] *= 2
    chains = EnsembleChains(tasks, [task.network.random_states(count, rng) for task in tasks], NUMBA, power)
    chains.sweep(weights[None], rng, [12, 12])
    for task, found in zip(tasks, chains.states, strict=True):
        spins = torch.from_numpy(states(task.model.n)).float()
        spins = spins if task.sector is None else spins[spins.sum(1) == task.sector]
        expected = count * (power * task.network.log_psi(weights, spins)).softmax(0)
        counts = (found[:, None] == spins).all(2).sum(0)
        assert counts.sum() == count
        assert ((counts - expected).abs() < 4 * expected.sqrt() + 1).all()


def test_the_last_layers_derivatives_are_a_part_of_all():
    (network, weights), spins = network_of(generic(5, 0)), random_spins(5)
    expected = Wavefunction.derivatives(network, weights, spins, TORCH)[:, network.last_layer]
    assert expected.shape[1] == network.named(weights)["head"].numel() + 32
    torch.testing.assert_close(
        network.last_layer_derivatives(weights, spins, NUMBA), expected, atol=1e-4, rtol=1e-3
    )


def test_a_job_tunes_it():
    problem = drawn({"type": "heisenberg", "shape": [8], "coupling": [0.5, 1.5]})[0]
    found = tune(problem, quantum={"network": "deep", "tolerance": 1e-3}).problems[0].quantum
    assert (found.network.name, found.network.parameters) == (Deep.name, 3008)
    assert found.converged
    assert found.relative_error < 5e-4

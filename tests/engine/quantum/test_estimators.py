"""The kernels and estimators against exact sums over all states."""

import numpy as np
import pytest
import torch
from scipy.stats import chi2
from tests.engine.dense_paulis import dense, generic, rbm_vector, ring, states
from tests.engine.exact_rbm import compiled_backends, every_backend, finite_differences

from metavmc.engine.kernels.pauli.reference import joined
from metavmc.engine.meta.gradients import meta_gradient
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.quantum.starts import RandomQuantumStart
from metavmc.engine.vmc.adaptation import Adaptation
from metavmc.spec.optimizers import Sgd

ISING, COMPLEX = ring(5, ZZ=-1, X=-0.8, Z=0.3), generic(5, 0)


class Network:
    """A random RBM on a problem that is already in its working basis."""

    def __init__(self, problem, backend, samples, hidden=3, symmetric=False, spread=0.3, **changes):
        start, rng = RandomQuantumStart(), np.random.default_rng(1)
        self.model = Hamiltonian.of(problem, along_z=True)
        self.task = start.task(self.model, hidden, rng, symmetric).with_form(phases=None, **changes)
        self.chains = self.task.chains([self.task], samples, backend)
        real, imaginary = spread * rng.standard_normal((2, problem.n + 1, hidden + 1))
        matrix = torch.tensor(real + 1j * imaginary, dtype=torch.complex64)
        self.parameters = self.chains.stack([matrix])
        self.hamiltonian = dense(problem.n, problem.terms.to_strings()) / self.model.unit

    def unpadded(self, stacked):
        """Shaped (part, n + 1, hidden + 1)."""
        parts = np.stack(np.split(stacked[0].cpu().double().numpy(), self.task.network.parts, 1))
        return parts[:, : self.model.n + 1, : self.task.hidden + 1]

    def vector(self, parts):
        matrix = parts[0] + 1j * parts[1:].sum(0)
        return rbm_vector(matrix, self.task.sector, self.task.network.conserved)

    def energy(self, parts):
        vector = self.vector(parts)
        return (vector.conj() @ self.hamiltonian @ vector).real

    def enumerated(self, parameters):
        self.chains.spins[0, 1 : self.model.n + 1] = torch.from_numpy(states(self.model.n).T)
        shares = np.abs(self.vector(self.unpadded(parameters))) ** 2
        return self.chains.samples_at(
            parameters, torch.tensor(shares[None]).to(parameters), self.chains.spins
        )


@compiled_backends
@pytest.mark.parametrize(
    ("problem", "changes"),
    [
        (ISING, {}),
        (COMPLEX, {}),
        (ring(6, XX=-1, YY=-1, ZZ=1), {}),
        (ring(5, XX=1, YY=1, ZZ=1), {"sector": 1}),
        (ring(6, XX=-1, YY=-0.5, Z=1), {"sector": -1}),
    ],
)
def test_chains_sample_psi_squared_within_the_sector(backend, problem, changes):
    network = Network(problem, backend, 8192, spread=0.2, **changes)
    network.chains.sweep(network.parameters, 8)
    down = (network.chains.spins[0, 1 : problem.n + 1] < 0).cpu().numpy()
    counts = np.bincount(2 ** np.arange(problem.n)[::-1] @ down, minlength=2**problem.n)
    expected = 8192 * np.abs(network.vector(network.unpadded(network.parameters))) ** 2
    assert not counts[expected == 0].any()
    likely = expected > 5
    assert np.sum((counts - expected)[likely] ** 2 / expected[likely]) < chi2.isf(1e-4, likely.sum())


@every_backend
@pytest.mark.parametrize("problem", [ISING, COMPLEX])
def test_energy_gradient_and_hessian_match_finite_differences(backend, problem):
    network = Network(problem, backend, 32)
    point, samples = network.unpadded(network.parameters), network.enumerated(network.parameters)
    assert (samples.energies * samples.probabilities)[0, :32].sum() == pytest.approx(
        network.energy(point), abs=1e-5
    )
    np.testing.assert_allclose(
        network.unpadded(samples.gradient()), finite_differences(network.energy, point), atol=2e-4
    )
    direction = network.parameters.roll(1, 1) * (network.parameters != 0)
    step = 1e-4 * network.unpadded(direction)
    ahead, behind = (finite_differences(network.energy, point + sign * step, 1e-4) for sign in (1, -1))
    product = network.unpadded(samples.hessian_product(direction, full=True))
    np.testing.assert_allclose(product, (ahead - behind) / 2e-4, atol=3e-3 * np.abs(product).max())


@every_backend
@pytest.mark.parametrize("problem", [ISING, COMPLEX])
def test_full_maml_matches_finite_differences(backend, problem):
    network, rate = Network(problem, backend, 32, hidden=1), 0.03

    def adapted_energy(parts):
        for _ in range(2):
            parts = parts - rate * finite_differences(network.energy, parts, 1e-4)
        return network.energy(parts)

    def gradient(full):
        rates = torch.full((1, 1, 1), rate, device=backend.device)
        adaptation = Adaptation(network.enumerated, network.parameters.clone(), Sgd(), rates)
        found = meta_gradient(adaptation, "maml", 2, full_hessian=full, growth_limit=100)
        return network.unpadded(found.by_start)

    expected = finite_differences(adapted_energy, network.unpadded(network.parameters), 1e-4)
    np.testing.assert_allclose(gradient(True), expected, atol=2e-3)
    assert np.abs(gradient(False) - expected).max() > 0.02


@every_backend
@pytest.mark.parametrize(
    ("problem", "hidden", "symmetric", "samples"),
    [
        (ISING, 20, False, 90),
        (ISING, 2, False, 90),
        (COMPLEX, 20, False, 40),
        (COMPLEX, 2, False, 64),
        (ring(5, ZZ=-1, X=-1), 10, True, 64),
        (ring(5, ZZ=-1, X=-1), 21, True, 64),
        (ring(5, ZZ=-1, X=-1, Z=1), 40, True, 32),
    ],
)
def test_sr_solves_the_same_system_in_either_space(backend, problem, hidden, symmetric, samples):
    network = Network(problem, backend, samples, hidden, symmetric, spread=0.1)
    network.chains.burn_in = 0
    drawn, task = network.chains.draw(network.parameters), network.task
    spins = network.chains.spins[0, : problem.n + 1, :samples].cpu().double().numpy()
    point = network.unpadded(network.parameters)
    tanh = np.tanh((point[0] + 1j * point[1:].sum(0)).T @ spins)
    tanh[0] = 1
    basis = (task.network.orbits.ravel() == np.arange(task.network.orbits.max() + 1)[:, None]).astype(float)
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    rows = basis @ (spins[:, None] * tanh).reshape(-1, samples)
    rows = (rows - rows.mean(1, keepdims=True)).conj()
    energies = joined(drawn.energies, task.network.parts, 1)[0, :samples].cpu().numpy()
    tensor = rows @ rows.conj().T / samples + 0.01 * np.eye(len(rows))
    expected = (np.linalg.solve(tensor, 2 * rows @ energies / samples) @ basis).reshape(point.shape[1:])
    found = network.unpadded(drawn.natural_gradient(0.01))
    np.testing.assert_allclose(found[0] + 1j * found[1:].sum(0), expected, atol=2e-3 * np.abs(expected).max())

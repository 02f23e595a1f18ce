from functools import partial

import numpy as np
import pytest
import torch
from tests.engine.exact_rbm import (
    Enumeration,
    all_states,
    chains_for,
    compiled_backends,
    every_backend,
    finite_differences,
    glass,
    mean_energy,
    probabilities,
)

MODEL = glass(5, 0)
MATRIX, DIRECTION = np.random.default_rng(1).normal(0, 0.3, (2, 6, 4))


def exact_gradient(matrix):
    return finite_differences(partial(mean_energy, MODEL), matrix, 1e-4)


def log_derivatives(matrix):
    """grad log psi, shaped (state, parameter)."""
    states = all_states(5)
    features = np.tanh(states @ matrix)
    features[:, 0] = 1
    return (states[:, :, None] * features[:, None]).reshape(32, -1)


def along_direction(function):
    return (function(MATRIX + 1e-4 * DIRECTION) - function(MATRIX - 1e-4 * DIRECTION)) / 2e-4


@pytest.fixture
def exact(backend):
    return Enumeration([MODEL], 3, backend)


@every_backend
def test_the_gradient_matches_finite_differences(exact):
    gradient = exact(exact.stack(MATRIX)).gradient()
    assert exact.unpadded(gradient)[0] == pytest.approx(exact_gradient(MATRIX), abs=2e-5)
    assert not gradient[0, 6:].any()
    assert not gradient[0, :, 4:].any()


@every_backend
def test_the_full_hessian_matches_finite_differences(exact):
    product = exact(exact.stack(MATRIX)).hessian_product(exact.stack(DIRECTION), full=True)
    assert exact.unpadded(product)[0] == pytest.approx(along_direction(exact_gradient), abs=1e-4)


@every_backend
def test_the_fixed_sample_hessian_is_the_derivative_of_the_surrogate_gradient(exact):
    forces = 2 * probabilities(MATRIX) * (MODEL.energies(all_states(5)) - mean_energy(MODEL, MATRIX))
    expected = along_direction(lambda matrix: forces @ log_derivatives(matrix))
    product = exact(exact.stack(MATRIX)).hessian_product(exact.stack(DIRECTION), full=False)
    assert exact.unpadded(product).ravel() == pytest.approx(expected, abs=1e-4)


@every_backend
def test_reconfiguration_in_sample_space_solves_the_parameter_space_system(exact):
    metric = np.cov(log_derivatives(MATRIX).T, aweights=probabilities(MATRIX), bias=True)
    expected = np.linalg.solve(metric + 0.05 * np.eye(24), exact_gradient(MATRIX).ravel())
    direction = exact(exact.stack(MATRIX)).natural_gradient(0.05)
    assert exact.unpadded(direction).ravel() == pytest.approx(expected, abs=2e-4)


@compiled_backends
def test_the_sampled_gradient_agrees_within_its_error(backend):
    """50 samples do not fill the SIMD vectors, and the chains that do must not count."""
    chains = chains_for([MODEL] * 200, 3, 50, backend)
    parameters = chains.stack([torch.tensor(MATRIX, dtype=torch.float32)] * 200)
    gradients = chains.draw(parameters, sweeps=10).gradient()[:, :6, :4].cpu().numpy() * 50 / 49
    errors = gradients.std(0, ddof=1) / np.sqrt(200) + 1e-6
    assert np.all(np.abs(gradients.mean(0) - exact_gradient(MATRIX)) < 4.5 * errors)

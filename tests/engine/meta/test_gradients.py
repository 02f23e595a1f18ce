from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from tests.engine.exact_rbm import Enumeration, chains_for, every_backend, finite_differences, mean_energy

from metavmc.engine.kernels.backends import NUMBA
from metavmc.engine.meta.gradients import meta_gradient
from metavmc.engine.meta.learner import OuterDescent
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.problems.resolver import Resolver
from metavmc.engine.vmc.adaptation import Adaptation
from metavmc.spec.ensembles import Draws, ErdosRenyi, SherringtonKirkpatrick
from metavmc.spec.optimizers import Sgd


def models_of(ensemble, count):
    entries = Resolver({}.get).entries([Draws(ensemble=ensemble, count=count, seed=0)])
    return [SpinModel.of(entry.load()) for entry in entries]


def sgd(measure, parameters, rate):
    return Adaptation(measure, parameters.clone(), Sgd(), torch.full_like(parameters[:, :1, :1], rate))


GRAPHS = models_of(ErdosRenyi(n=6), 4)
MATRIX = np.random.default_rng(0).normal(0, 0.3, (7, 3))


def adapted(model, matrix, rates):
    for rate in rates:
        matrix = matrix - rate * finite_differences(lambda point: mean_energy(model, point), matrix, 1e-4)
    return matrix


@pytest.fixture(scope="module")
def exact_meta_gradients():
    """Of the energy after two steps: by the start, and by the logs of the two rates."""

    def after(model, matrix, log_rates):
        return mean_energy(model, adapted(model, matrix, np.exp(log_rates)))

    logs = np.log([0.1, 0.1])
    by_start = [finite_differences(lambda m, g=graph: after(g, m, logs), MATRIX, 1e-4) for graph in GRAPHS]
    return np.array(by_start), finite_differences(
        lambda r: sum(after(g, MATRIX, r) for g in GRAPHS), logs, 1e-4
    )


@every_backend
def test_full_maml_matches_finite_differences_and_the_shortcuts_do_not(backend, exact_meta_gradients):
    exact, (by_start, by_step_size) = Enumeration(GRAPHS, 2, backend), exact_meta_gradients

    def found(algorithm, **options):
        adaptation = sgd(exact, exact.stack(MATRIX), 0.1)
        return meta_gradient(adaptation, algorithm, 2, growth_limit=np.inf, **options)

    full = found("maml", full_hessian=True)
    assert exact.unpadded(full.by_start) == pytest.approx(by_start, abs=1e-4)
    assert full.by_step_size.numpy() == pytest.approx(by_step_size, abs=1e-4)
    shortcuts = [exact.unpadded(found(algorithm).by_start) for algorithm in ("maml", "fomaml", "reptile")]
    for shortcut in shortcuts:
        assert np.abs(shortcut - by_start).max() > 0.05
    ends = np.array([adapted(graph, MATRIX, [0.1, 0.1]) for graph in GRAPHS])
    final = [
        finite_differences(lambda m, g=graph: mean_energy(g, m), end)
        for graph, end in zip(GRAPHS, ends, strict=True)
    ]
    assert shortcuts[1] == pytest.approx(np.array(final), abs=1e-4)
    assert shortcuts[2] == pytest.approx((MATRIX - ends) / 0.2, abs=1e-4)


def test_on_spin_glasses_the_multitask_gradient_vanishes_and_the_meta_gradient_does_not():
    """Eq. 2 of the paper, with sampled gradients."""
    models = models_of(SherringtonKirkpatrick(n=8), 2000)
    matrix = 0.15 * torch.randn(9, 5, generator=torch.Generator().manual_seed(0))

    def standard_scores(algorithm):
        chains = chains_for(models, 4, 64, NUMBA)

        def measure(parameters):
            return replace(chains.draw(parameters), spins=chains.spins.clone())

        adaptation = sgd(measure, chains.stack([matrix] * len(models)), 0.05)
        gradients = meta_gradient(adaptation, algorithm, 3, full_hessian=True).by_start[:, 1:9, 1:5]
        return (gradients.mean(0) / gradients.std(0) * len(models) ** 0.5).abs()

    assert standard_scores("multitask").max() < 4
    assert standard_scores("maml").max() > 10
    assert standard_scores("fomaml").max() > 10


@dataclass
class Quadratic:
    """Eq. 4 of the paper, at one point for each task."""

    curvatures: torch.Tensor
    pulls: torch.Tensor
    point: torch.Tensor

    def gradient(self):
        return self.curvatures @ self.point - self.pulls

    def hessian_product(self, direction, full):
        return self.curvatures @ direction


@pytest.mark.parametrize(("algorithm", "rate"), [("maml", 0.2), ("multitask", 0.0)])
def test_on_quadratics_the_learner_converges_to_the_closed_form(algorithm, rate):
    """Eq. 5 of the paper, and its multi-task limit."""
    rng = np.random.default_rng(0)
    roots, pulls = torch.tensor(rng.normal(0, 0.6, (50, 3, 3))), torch.tensor(rng.normal(1, 1, (50, 3, 1)))
    curvatures = roots @ roots.mT + 0.3 * torch.eye(3)
    outer = OuterDescent(torch.zeros(3, 1).double(), Sgd(), 0.5)
    for step in range(300):
        inner = sgd(lambda point: Quadratic(curvatures, pulls, point), outer.tensor.expand(50, 3, 1), 0.2)
        outer.update(meta_gradient(inner, algorithm, 1).by_start.mean(0), step, step / 300)
    shrink = torch.linalg.matrix_power(torch.eye(3) - rate * curvatures, 2)
    expected = torch.linalg.solve((curvatures @ shrink).mean(0), (shrink @ pulls).mean(0))
    assert torch.allclose(outer.tensor, expected, atol=1e-6)

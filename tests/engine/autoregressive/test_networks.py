import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from tests.engine.autoregressive.small import CASES, PROBLEMS, all_values, network_for
from tests.engine.sampling.boltzmann import curie_weiss, energies_of

from metavmc.engine.autoregressive import training
from metavmc.engine.autoregressive.conditioned import conditioned_parameters, first_map
from metavmc.engine.autoregressive.mean_field import CurieWeiss
from metavmc.engine.autoregressive.sites import Sites
from metavmc.engine.autoregressive.twobo import TwoBo
from metavmc.engine.kernels.backends import TORCH
from metavmc.engine.sampling.systems import system_of
from metavmc.spec.problems import Ising

BETA = 0.7


def assert_consistent(network, parameters):
    """Draws, scores one by one and in a batch, and the differentiable pass all agree, and sum to 1."""
    frozen, everything = network.frozen(parameters, BETA), all_values(network)
    values, logs = frozen.draw(1000, np.random.default_rng(0))
    np.testing.assert_allclose(frozen.score(values), logs, atol=1e-5)
    np.testing.assert_allclose([frozen.score(state[None])[0] for state in values[:40]], logs[:40], atol=1e-5)
    np.testing.assert_allclose(network.log_probabilities(parameters, BETA, values), logs, atol=1e-5)
    assert np.exp(frozen.score(everything)).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(("form", "problem"), CASES)
def test_a_network_is_normalised_and_scores_its_draws_alike_before_and_after_training(form, problem):
    (network, parameters), rng = network_for(form, problem), np.random.default_rng(0)
    assert_consistent(network, parameters)
    if network.size:
        system, before = system_of(PROBLEMS[problem]), parameters.clone()
        descent = training.adaptation(
            lambda now: training.variational(system, network, now, BETA, 256, rng), parameters, network.rate
        )
        losses = [descent.advance()[0].q.mean() for _ in range(30)]
        assert np.mean(losses[-5:]) < np.mean(losses[:5])
        assert not torch.equal(parameters, before)
        assert_consistent(network, parameters)


@pytest.mark.parametrize(("form", "problem"), CASES)
def test_a_logit_depends_on_earlier_sites_alone(form, problem):
    network, parameters = network_for(form, problem)
    weights, inputs = network.weights(parameters, BETA), network.inputs(all_values(network))
    logits = network.logits(weights, inputs)
    for site in range(network.n):
        changed = torch.cat([inputs[:site], inputs[site:].roll(7, 2) * -1])
        torch.testing.assert_close(network.logits(weights, changed)[: site + 1], logits[: site + 1])
    assert logits[-1].std(1).max() > 0


@pytest.mark.parametrize(("form", "problem"), CASES)
def test_draws_follow_the_probabilities(form, problem):
    network, parameters = network_for(form, problem)
    frozen, shape = network.frozen(parameters / 2, BETA), (network.sites.colors or 2,) * network.n
    codes = np.ravel_multi_index(frozen.draw(20_000, np.random.default_rng(1))[0].T, shape)
    expected = np.exp(frozen.score(all_values(network)))
    assert (
        chisquare(np.bincount(codes, minlength=len(expected)), 20_000 * expected / expected.sum()).pvalue
        > 1e-4
    )


@pytest.mark.parametrize(("form", "problem"), [case for case in CASES if case[0] != "curie_weiss"])
def test_the_gradient_is_that_of_the_log_probabilities(form, problem):
    network, parameters = network_for(form, problem)
    values = all_values(network)[3:]
    factors, leaf = np.random.default_rng(0).normal(size=len(values)), parameters.clone().requires_grad_()
    (network.log_probabilities(leaf, BETA, values) @ torch.tensor(factors)).backward()
    network.piece = 40
    torch.testing.assert_close(
        network.gradient(parameters, BETA, values, factors), leaf.grad, atol=2e-4, rtol=1e-3
    )


@pytest.mark.parametrize(
    ("form", "problem"), [case for case in CASES if case[0].endswith(("made", "shared", "twobo"))]
)
def test_the_kernels_match_their_references(form, problem):
    (network, parameters), found = network_for(form, problem), []
    values = all_values(network)[:45]
    for kernels in (network.kernels, TORCH.autoregressive):
        network.kernels = kernels
        proposed = network.frozen(parameters, BETA).propose(values, np.random.default_rng(2))
        found.append((*proposed, network.gradient(parameters, BETA, values, np.linspace(-1, 1, 45))))
    for own, reference in zip(*found, strict=True):
        np.testing.assert_allclose(own, reference, atol=1e-4)


@pytest.mark.parametrize("form", ["deep made", "twobo", "transformer"])
def test_the_full_hessian_is_that_of_the_exact_free_energy(form):
    network, parameters = network_for(form, "glass in a field")
    values, direction = all_values(network), torch.linspace(-1, 1, network.size)
    energies = torch.tensor(BETA * energies_of(PROBLEMS["glass in a field"], 1 - 2 * values))

    def free_energy(own):
        logs = network.log_probabilities(own, BETA, values)
        return logs.exp() @ (energies + logs)

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        exact = torch.autograd.functional.vhp(free_energy, parameters, direction)[1]
    system, rng = system_of(PROBLEMS["glass in a field"]), np.random.default_rng(0)
    drawn = training.variational(system, network, parameters[None, None], BETA, 20_000, rng)
    assert (drawn.hessian_product(direction[None, None], True)[0, 0] - exact).norm() < 0.15 * exact.norm()


@pytest.mark.parametrize("field", [0, 0.05])
def test_the_curie_weiss_form_is_exact(field):
    solved = curie_weiss(100, field)
    system = system_of(solved.problem)
    network = CurieWeiss(Sites.of(system))
    q = training.variational(system, network, torch.zeros(1, 1, 0), 2.0, 200, np.random.default_rng(0)).q
    np.testing.assert_allclose(q + 2.0 * system.offset, -solved.moments(2.0)[0], atol=1e-4)


def test_a_map_gives_the_same_distribution_when_spins_are_flipped_with_their_couplings():
    signs, rng, found = np.array([1, -1, -1, 1, -1, 1]), np.random.default_rng(0), []
    couplings, fields = PROBLEMS["glass in a field"].couplings.to_list(), PROBLEMS["glass in a field"].fields
    learned = None
    for flips in (np.ones(6, int), signs):
        flipped = [(i, j, value * flips[i] * flips[j]) for i, j, value in couplings]
        network = TwoBo(Sites.of(system_of(Ising(n=6, couplings=flipped, fields=(fields * flips).tolist()))))
        if learned is None:
            learned = first_map(network, rng)
            learned += torch.tensor(rng.normal(0, 0.3, len(learned))).float()
        parameters = conditioned_parameters(learned, network, BETA)
        found.append(network.frozen(parameters, BETA).score(all_values(network) ^ (flips < 0)))
    np.testing.assert_allclose(*found, atol=1e-4)
    assert (
        np.abs(found[1] - network.frozen(0 * parameters, BETA).score(all_values(network) ^ (signs < 0))).max()
        > 0.05
    )


def test_acceptances_are_the_mean_of_the_metropolis_rule():
    starts, proposed = np.random.default_rng(0).normal(0, 3, (2, 50))
    expected = np.exp(starts[:, None] - proposed).clip(max=1).mean(1)
    np.testing.assert_allclose(training.acceptances(starts, proposed), expected)

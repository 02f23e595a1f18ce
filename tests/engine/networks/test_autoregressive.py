import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from tests.engine.networks.small_networks import CASES, PROBLEMS, all_values, assert_consistent, network_for
from tests.engine.sampling.boltzmann import curie_weiss, energies_of

from metavmc.engine.kernels.backends import NUMBA
from metavmc.engine.mcmc.systems import system_of
from metavmc.engine.networks.autoregressive.conditioned import conditioned_parameters, first_map
from metavmc.engine.networks.autoregressive.mean_field import CurieWeissNetwork
from metavmc.engine.networks.autoregressive.network import exclusive_cumsum
from metavmc.engine.networks.autoregressive.proposal import Proposal
from metavmc.engine.networks.autoregressive.sites import Sites
from metavmc.engine.networks.autoregressive.stream import DeviceStream
from metavmc.engine.networks.autoregressive.twobo import TwoBo
from metavmc.engine.sampling.neural.faults import acceptances
from metavmc.engine.sampling.neural.objectives import variational
from metavmc.engine.sampling.neural.training import TrainingSchedule, VariationalTraining
from metavmc.spec.neural import Neural
from metavmc.spec.problems import Ising

BETA = 0.7


@pytest.mark.parametrize(("form", "problem"), CASES)
def test_a_network_is_normalised_and_scores_its_draws_alike_before_and_after_training(form, problem):
    network, parameters = network_for(form, problem)
    assert_consistent(network, parameters, BETA)
    if network.size:
        initial, schedule = parameters.clone(), TrainingSchedule(BETA, 40, network.rate, key=0)
        assert VariationalTraining(network, parameters, schedule, Neural(annealing=0), BETA).advance(1e30)
        first, last = (
            variational(network, own[None, None], BETA, 1000, DeviceStream(NUMBA, 1)).q
            for own in (initial, parameters)
        )
        assert last.mean() < first.mean() or first.std() < 0.01  # One begins at its optimum.
        assert_consistent(network, parameters, BETA)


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
    proposal, shape = Proposal(network, parameters / 2, BETA), (network.states,) * network.n
    codes = np.ravel_multi_index(proposal.draw(20_000, DeviceStream(NUMBA, 1))[0].numpy().T, shape)
    expected = proposal.score(all_values(network)).exp().numpy()
    assert (
        chisquare(np.bincount(codes, minlength=len(expected)), 20_000 * expected / expected.sum()).pvalue
        > 1e-4
    )


@pytest.mark.parametrize(("form", "problem"), [case for case in CASES if case[0] != "curie_weiss"])
def test_the_gradient_is_that_of_the_log_probabilities(form, problem):
    network, parameters = network_for(form, problem)
    values = all_values(network)[3:]
    factors, leaf = (
        torch.tensor(np.random.default_rng(0).normal(size=len(values))),
        parameters.clone().requires_grad_(),
    )
    (network.log_probabilities(leaf, BETA, values) @ factors).backward()
    network.gradient_batch = 40
    torch.testing.assert_close(
        network.gradient(parameters, BETA, values, factors), leaf.grad, atol=2e-4, rtol=1e-3
    )


@pytest.mark.parametrize("problem", PROBLEMS)
def test_the_sites_give_their_systems_energies(problem):
    network, _ = network_for("made", problem)
    system, values = system_of(PROBLEMS[problem]), all_values(network)[:45]
    exact = energies_of(PROBLEMS[problem], system.values[values])
    np.testing.assert_allclose(network.sites.energies(values) + system.offset, exact, atol=1e-12)


@pytest.mark.parametrize("form", ["deep made", "twobo", "transformer"])
def test_the_full_hessian_is_that_of_the_exact_free_energy(form):
    network, parameters = network_for(form, "glass in a field")
    values, direction = all_values(network), torch.linspace(-1, 1, network.size)
    energies = torch.tensor(BETA * energies_of(PROBLEMS["glass in a field"], 1 - 2 * values.numpy()))

    def free_energy(own):
        logs = network.log_probabilities(own, BETA, values)
        return logs.exp() @ (energies + logs)

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        exact = torch.autograd.functional.vhp(free_energy, parameters, direction)[1]
    drawn = variational(network, parameters[None, None], BETA, 20_000, DeviceStream(NUMBA, 0))
    assert (drawn.hessian_product(direction[None, None], True)[0, 0] - exact).norm() < 0.15 * exact.norm()


@pytest.mark.parametrize("field", [0, 0.05])
def test_the_curie_weiss_form_is_exact(field):
    solved = curie_weiss(100, field)
    system = system_of(solved.problem)
    network = CurieWeissNetwork(Sites.of(system))
    q = variational(network, torch.zeros(1, 1, 0), 2.0, 200, DeviceStream(NUMBA, 0)).q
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
        found.append(Proposal(network, parameters, BETA).score(all_values(network) ^ torch.tensor(flips < 0)))
    np.testing.assert_allclose(*found, atol=1e-4)
    assert (
        abs(
            found[1]
            - Proposal(network, 0 * parameters, BETA).score(all_values(network) ^ torch.tensor(signs < 0))
        ).max()
        > 0.05
    )


@pytest.mark.parametrize("n", [1, 16, 300])
def test_sums_before_each_site(n):
    terms = torch.randint(9, (n, 2, 3)).float()
    assert torch.equal(exclusive_cumsum(terms), terms.cumsum(0) - terms)


def test_acceptances_are_the_mean_of_the_metropolis_rule():
    starts, proposed = np.random.default_rng(0).normal(0, 3, (2, 50))
    expected = np.exp(starts[:, None] - proposed).clip(max=1).mean(1)
    np.testing.assert_allclose(acceptances(starts, proposed), expected)

import math

import numpy as np
import pytest
import torch
from scipy.special import softmax
from tests.engine.mcmc.samplers import neural
from tests.engine.networks.small_networks import CASES, PROBLEMS, network_for
from tests.engine.sampling.boltzmann import all_states, energies_of, enumerated
from tests.engine.sampling.draws import assert_boltzmann, sample

from metavmc.engine.kernels.backends import NUMBA
from metavmc.engine.mcmc.systems import system_of
from metavmc.engine.networks.autoregressive.made import Made
from metavmc.engine.networks.autoregressive.proposal import Proposal
from metavmc.engine.networks.autoregressive.sites import Sites
from metavmc.engine.networks.autoregressive.stream import DeviceStream
from metavmc.engine.networks.autoregressive.twobo import TwoBo
from metavmc.spec.problems import Ising, MaxCut, Qubo

CHAINS = 4096


def variables_of(system, states):
    return system.values[Sites.of(system).read(torch.from_numpy(states))]


def run_chains(problem, betas, proposals, sweeps, local_sweeps=0):
    """The last states, in the user's values, of many chains that all began in one state."""
    system = system_of(problem)
    first = system.states(np.full((CHAINS, system.n), system.values[0]))
    chains = neural(system, betas, first, proposals, local_sweeps)
    chains.advance(sweeps)
    return chains.replicas, [variables_of(system, states) for states in chains.replicas.states[0]]


@pytest.mark.parametrize(("form", "problem"), [case for case in CASES if case[1] != "glass"])
def test_global_moves_from_any_network_give_the_boltzmann_distribution(form, problem):
    network, parameters = network_for(form, problem)
    chains, (states,) = run_chains(PROBLEMS[problem], [0.5], [[Proposal(network, parameters / 4, 0.3)]], 40)
    assert_boltzmann(PROBLEMS[problem], 0.5, states)
    assert 0.05 < chains.acceptance()["global"][0, 0] < 0.99


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("local_sweeps", [0, 2])
def test_block_moves_give_the_boltzmann_distribution(problem, local_sweeps):
    blocks = Sites.of(system_of(PROBLEMS[problem])).blocks(3)
    assert sorted(np.concatenate([block.variables[block.given :] for block in blocks])) == list(
        range(PROBLEMS[problem].n)
    )
    proposals = [
        Proposal(network := Made(block, 2, 2), network.initial(np.random.default_rng(0)), 1)
        for block in blocks
    ]
    (states,) = run_chains(PROBLEMS[problem], [0.8], [proposals], 150, local_sweeps=local_sweeps)[1]
    assert_boltzmann(PROBLEMS[problem], 0.8, states)


@pytest.mark.parametrize("problem", PROBLEMS)
def test_the_exact_conditional_of_a_block_is_always_accepted(problem):
    networks = map(TwoBo, Sites.of(system_of(PROBLEMS[problem])).blocks(1))
    proposals = [Proposal(network, torch.zeros(network.size), 1.3) for network in networks]
    assert run_chains(PROBLEMS[problem], [1.3], [proposals], 5)[0].acceptance()["block"][0, 0] > 0.9999


def test_beta_does_not_scale_the_ratio_of_a_lopsided_proposal():
    ring, betas = Ising(n=6, couplings=[(k, (k + 1) % 6, -1) for k in range(6)]), [0.2, 0.5, 1.0]
    sites = Sites.of(system_of(ring))
    network = Made(Sites(**vars(sites) | {"symmetric": False}))
    parameters = torch.zeros(network.size)
    network.weights(parameters, 1)["biases"][:] = math.log(0.8 / 0.2)
    lopsided = Proposal(network, parameters, 1)
    assert (lopsided.draw(4000, DeviceStream(NUMBA, 0))[0] == 0).float().mean() == pytest.approx(
        0.8, abs=0.01
    )
    # All down is proposed once in 15,625 moves, so the chains start in equilibrium and must stay there.
    system, rng, everything = system_of(ring), np.random.default_rng(0), all_states(ring)
    weights = [softmax(-beta * energies_of(ring, everything)) for beta in betas]
    first = np.stack([system.states(rng.choice(everything, CHAINS, p=own)) for own in weights])
    chains = neural(system, betas, first, [[lopsided]] * 3, 0)
    chains.advance(300)
    states = [variables_of(system, own) for own in chains.replicas.states[0]]
    for beta, own in zip(betas, states, strict=True):
        assert_boltzmann(ring, beta, own)
    assert (chains.replicas.states[0] != first).any(2).mean() > 0.5
    for values, exact in ((energies_of(ring, states[2]), -5.110), (states[2].mean(1), 0)):
        assert abs(values.mean() - exact) < 4 * values.std() / CHAINS**0.5


JOBS = {
    "alone": {"method": "neural", "neural": {"sweeps": 0}},
    "mixed": {"method": "neural", "neural": {"network": "made", "training": "likelihood", "dropout": 0.1}},
    "sequential": {"method": "sequential_tempering", "neural": {"sweeps": 0, "stages": 3}},
    "blocks": {"neural": {"block_size": 2, "sweeps": 0}},
}
SUBJECTS = PROBLEMS | {
    "cut": MaxCut(n=5, edges=[(0, 1, 2), (1, 2), (2, 3), (3, 0), (0, 2), (3, 4, -1)]),
    "qubo": Qubo(n=4, terms=[(0, 0, -1), (0, 1, 2), (1, 2, -1), (3, 3, 0.5)], offset=30, sense="max"),
}


@pytest.mark.parametrize(
    ("job", "problem"),
    [(job, problem) for job in JOBS for problem in ("glass in a field", "colouring")]
    + [("alone", "cut"), ("alone", "qubo")],
)
def test_a_neural_job_matches_enumeration(job, problem):
    problem, betas, settings = SUBJECTS[problem], [1.0, 0.4], JOBS[job]
    settings = settings | {"neural": settings["neural"] | {"steps": 120, "samples": 4096}}
    result, samples = sample(
        problem=problem, betas=betas, draws=200, chains=32, thin=4, burn_in=20, **settings
    )
    for beta, found, states in zip(betas, result.temperatures, samples["states"], strict=True):
        exact, network = enumerated(problem).exact(beta), found.network
        assert found.converged, found.reasons
        assert not network.faults
        assert_boltzmann(problem, beta, states[:, ::2])
        if job != "blocks":
            bound, weighted = network.free_energy, network.importance_free_energy
            assert -4 * bound.error < bound.mean - exact["free_energy"] < 0.25 / beta
            assert abs(weighted.mean - exact["free_energy"]) < 4 * weighted.error + 1e-5
            assert network.energy.mean - network.entropy.mean / beta == pytest.approx(bound.mean)
            assert (
                abs(network.reference_entropy.mean - exact["entropy"]) < 4 * network.reference_entropy.error
            )

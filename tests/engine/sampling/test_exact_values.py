"""Every sampler against enumeration and closed forms."""

import numpy as np
import pytest
from tests.engine.sampling.boltzmann import all_states, curie_weiss, energies_of, enumerated, ferromagnet
from tests.engine.sampling.draws import assert_boltzmann, sample

from metavmc.spec.problems import Coloring, Ising, MaxCut, Qubo

CRITICAL = 0.4406868
PROBLEMS = [
    Ising(
        n=5,
        couplings=[(0, 1, -1), (1, 2, 0.7), (2, 3, -0.4), (0, 3, 0.9), (3, 4, 0.3)],
        fields=[0.5, 0, -0.2, 0, 0.1],
        offset=3,
    ),
    MaxCut(n=6, edges=[(0, 1), (1, 2, 2), (2, 0), (2, 3, -1), (4, 5)]),
    Qubo(n=4, terms=[(0, 0, -1), (0, 1, 2), (1, 2, -1.5), (3, 3, 0.5), (2, 3, 1)], offset=-2, sense="max"),
    Coloring(n=4, colors=3, edges=[(0, 1), (1, 2), (2, 0), (2, 3), (3, 2)]),
    Coloring(n=2, colors=17, edges=[(0, 1)]),
]


def assert_within_errors(solved, temperature):
    assert temperature.converged, temperature.reasons
    deviations = solved.deviations(temperature)
    assert max(map(abs, deviations.values())) < 4.5, deviations


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: f"{problem.type}-{problem.n}")
@pytest.mark.parametrize("method", ["local", "parallel_tempering"])
@pytest.mark.parametrize("update", ["auto", "heat_bath", "metropolis"])
def test_draws_follow_the_enumerated_distribution(problem, method, update):
    betas = [0.8, 0.0, 0.3]
    result, samples = sample(
        problem=problem, betas=betas, method=method, update=update, chains=20, draws=300, thin=40
    )
    assert samples["states"].shape == (3, 20, 300, problem.n)
    assert samples["betas"].tolist() == [temperature.beta for temperature in result.temperatures] == betas
    np.testing.assert_allclose(samples["energies"], energies_of(problem, samples["states"]), atol=1e-12)
    for temperature, states, energies in zip(
        result.temperatures, samples["states"], samples["energies"], strict=True
    ):
        assert_boltzmann(problem, temperature.beta, states)
        assert_within_errors(enumerated(problem), temperature)
        assert temperature.energy.mean == pytest.approx(energies.mean())
        assert (temperature.entropy is not None) == (method == "parallel_tempering")


@pytest.mark.parametrize("problem", PROBLEMS[:2], ids=["field", "symmetric"])
def test_overlaps_and_binder_ratios_match_enumeration(problem):
    states = all_states(problem)
    weights = np.exp(-0.7 * energies_of(problem, states))
    weights, spins = weights / weights.sum(), np.where(states == 1, 1.0, -1.0)
    overlaps, pairs = spins @ spins.T / problem.n, np.outer(weights, weights)
    if problem.type == "maxcut":
        overlaps = np.abs(overlaps)
    found = sample(problem=problem, betas=[0.7], draws=4000)[0].temperatures[0]

    def binder(values, weights):
        return 1 - (weights * values**4).sum() / (3 * (weights * values**2).sum() ** 2)

    for estimate, exact in [
        (found.magnetization, weights @ spins.mean(1)),
        (found.overlap, (pairs * overlaps).sum()),
        (found.binder, binder(spins.mean(1), weights)),
        (found.overlap_binder, binder(overlaps, pairs)),
    ]:
        assert abs(estimate.mean - exact) <= 4.5 * estimate.error + 1e-12
    histogram = found.overlap_distribution
    exact = np.histogram(overlaps, histogram.edges, weights=pairs)[0]
    np.testing.assert_allclose(histogram.probabilities, exact, atol=0.012)
    assert found.time_correlation.overlaps[-1] == pytest.approx(found.overlap.mean, abs=0.2)


@pytest.mark.parametrize("method", ["auto", "local"])
@pytest.mark.parametrize(
    ("ensemble", "solved", "energies"),
    [
        (
            {"type": "ferromagnet", "shape": [16, 16]},
            ferromagnet(16),
            {0.3: -0.70453267, CRITICAL: -1.45306490, 0.6: -1.90908617},
        ),
        (
            {"type": "curie_weiss", "n": 100},
            curie_weiss(100),
            {0.5: -0.00480872, 1: -0.05224052, 2: -0.45164720},
        ),
    ],
    ids=["ferromagnet", "curie_weiss"],
)
def test_closed_forms_are_met_with_default_settings(ensemble, solved, energies, method):
    result, _ = sample(problem={"ensemble": ensemble}, betas=list(energies), method=method)
    for temperature in result.temperatures:
        exact = solved.exact(temperature.beta)["energy"] / solved.problem.n
        assert exact == pytest.approx(energies[temperature.beta], abs=1e-6)
        assert_within_errors(solved, temperature)
        assert (temperature.free_energy is not None) == (method == "auto")


@pytest.mark.parametrize(("temperature", "energy"), [(0.5, 0.33715), (0.3, 0.09202), (0.2, 0.01756)])
def test_planted_colourings_have_the_annealed_energy(temperature, energy):
    graphs = {"ensemble": {"type": "planted_coloring", "beta": 1 / temperature}, "count": 24}
    settings = {"initial_states": "planted", "method": "local", "burn_in": 0, "thin": 8, "draws": 20}
    found = sample(problems=[graphs], betas=[1 / temperature], **settings)[0].temperatures[0]
    assert abs(found.energy.mean / 250 - energy) < 4 * found.energy.error / 250 < 0.012
    assert not found.converged


def test_planted_colourings_have_the_annealed_entropy_where_they_melt():
    graphs = {"ensemble": {"type": "planted_coloring", "beta": 2}, "count": 10}
    settings = {"method": "parallel_tempering", "burn_in": 60, "thin": 1, "draws": 100}
    found = sample(problems=[graphs], betas=[2], **settings)[0].temperatures[0]
    assert abs(found.entropy.mean / 250 - 1.06956) < 4 * found.entropy.error / 250 < 0.015

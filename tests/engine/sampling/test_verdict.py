import arviz_stats.base
import numpy as np
import pytest
from benchmarks import calibration
from scipy.signal import lfilter
from tests.engine.sampling.boltzmann import curie_weiss, ferromagnet, side_by_side
from tests.engine.sampling.draws import sample

from metavmc.engine.stats.series import measure_mixing, r_hat

RING = {"ensemble": {"type": "ferromagnet", "shape": [16]}}
EASY = {"problem": {"ensemble": {"type": "sk", "n": 12}}, "betas": [0.5]}


def verdict(**fields):
    return sample(**fields)[0].temperatures[0]


def assert_fails_with(words, temperature):
    assert not temperature.converged
    assert any(words in reason for reason in temperature.reasons), temperature.reasons


def test_chains_that_never_move_have_no_effective_samples():
    starts = [[1] * 16] * 2 + [[-1] * 16] * 2
    found = verdict(
        problem=RING,
        betas=[50],
        method="local",
        chains=4,
        draws=2000,
        thin=1,
        burn_in=0,
        initial_states=starts,
    )
    assert found.energy.mean == -16
    assert found.ess is found.tau is found.r_hat is None
    assert_fails_with("frozen", found)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"chains": 3}, "Too few chains"),
        ({"draws": 99}, "Too few draws"),
        ({"chains": 1, "draws": 2}, "Too few draws"),
        ({"chains": 40, "draws": 1}, "Too few draws"),
        ({"initial_states": [[1] * 12] * 16}, "given states"),
    ],
)
def test_checks_without_power_do_not_pass(settings, words):
    assert verdict(**EASY).converged
    assert_fails_with(words, verdict(**EASY, **settings))


def test_wells_of_equal_energy_are_told_apart_by_their_overlaps():
    part = curie_weiss(40)
    found = verdict(problem=side_by_side(part, part).problem, betas=[2.5], method="local", thin=2)
    assert found.observables["energy"].r_hat < 1.01
    assert_fails_with("although their energies agree", found)
    assert "parallel_tempering" in found.reasons[0]
    assert found.ess < 100


def test_three_stuck_spins_are_found_among_thousands():
    whole = side_by_side(ferromagnet(48), calibration.latch(np.random.default_rng(0)))
    found = verdict(problem=whole.problem, betas=[0.2], method="local", thin=1, draws=400)
    assert found.r_hat < 1.01
    assert_fails_with("never moved", found)


def test_chains_beyond_the_request_expose_a_trap_that_all_others_share():
    found = verdict(
        problem=curie_weiss(60, 0.05).problem,
        betas=[2],
        method="local",
        thin=3,
        chains=4,
        initial_states=[[1] * 60] * 4,
    )
    assert found.observables["energy"].r_hat < 1.01
    assert_fails_with("disagree", found)


def test_a_ladder_with_a_gap_fails_for_want_of_round_trips():
    problem = {"ensemble": {"type": "edwards_anderson", "shape": [12, 12]}}
    assert_fails_with(
        "round trips",
        verdict(problem=problem, betas=[2, 0.1], method="parallel_tempering", ladder="betas", thin=1),
    )


def test_a_few_rare_excitations_give_no_error_bar():
    assert_fails_with("rare excursions", verdict(problem=ferromagnet(4).problem, betas=[1.2], thin=4))


def test_couplings_beyond_single_precision_are_named():
    problem = {"type": "ising", "n": 3, "couplings": [[0, 1, 1e9], [1, 2, 1]]}
    assert_fails_with("rounding", verdict(problem=problem, betas=[1], thin=1))


def test_a_problem_without_terms_converges_with_its_exact_entropy():
    found = verdict(problem={"type": "ising", "n": 5, "couplings": [], "offset": 2}, betas=[1.5])
    assert found.converged
    assert (found.energy.mean, found.energy.error) == (2, 0)
    assert found.entropy.mean == pytest.approx(5 * np.log(2))


@pytest.mark.parametrize("family", calibration.RIGGED)
def test_no_rigged_run_is_both_converged_and_wrong(family):
    outcomes = [calibration.trial(calibration.RIGGED[family], seed) for seed in range(3)]
    assert all(outcome.worst < calibration.WRONG for outcome in outcomes if outcome.converged)


@pytest.mark.parametrize("memory", [0.0, 0.5, 0.9])
@pytest.mark.parametrize("whole", [False, True])
def test_diagnostics_agree_with_theory_and_with_arviz(memory, whole):
    series = 2 * lfilter([1], [1, -memory], np.random.default_rng(1).standard_normal((8, 4001)))
    series = np.rint(series).astype(np.int32) if whole else series
    found, theirs = measure_mixing(series), arviz_stats.base.array_stats
    assert found.tau == pytest.approx((1 + memory) / (1 - memory), rel=0.15)
    assert found.ess == pytest.approx(theirs.ess(series, method="mean"), rel=0.05)
    series[:3] += 1
    assert r_hat(series) == pytest.approx(theirs.rhat(series, method="z_scale"), abs=1e-4)


def test_an_observable_that_never_changed_still_has_an_error_bar():
    solved = calibration.one_hot(np.random.default_rng(0), penalty=15)
    found = verdict(problem=solved.problem, betas=[1])
    assert found.converged
    assert found.abs_magnetization.mean == 0.5
    assert 1e-5 < found.abs_magnetization.error < 1e-3


def test_the_free_energy_has_no_bias_across_a_transition():
    solved = curie_weiss(60, 0.01)
    job = {"problem": solved.problem, "betas": [1.5], "method": "parallel_tempering", "thin": 1}
    found = [verdict(**job, seed=seed) for seed in range(40)]
    deviations = [solved.deviations(temperature)["free_energy"] for temperature in found]
    assert abs(np.mean(deviations)) < 0.5
    assert 0.6 < np.std(deviations) < 1.35


@pytest.mark.parametrize(
    ("family", "seed"),
    [("cold glass, local", 800), ("cold glass, local", 700118), ("on the edge of mixing", 911)],
)
def test_a_side_valley_that_no_draw_visits_is_not_overlooked(family, seed):
    # Each glass has weight in a side valley that random starts miss, or leave during the burn-in.
    assert not calibration.trial(calibration.RIGGED[family], seed).converged

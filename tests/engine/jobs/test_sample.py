import re
import tracemalloc

import numpy as np
import pytest
from tests.engine.hosts import Host
from tests.engine.sampling.draws import sample

import metavmc
from metavmc.engine.door import set_threads
from metavmc.engine.kernels.threads import thread_count
from metavmc.engine.mcmc import local_sweep, sampler
from metavmc.engine.sampling import run
from metavmc.errors import InvalidInputError, TooLargeError
from metavmc.spec.admission import admit
from metavmc.spec.jobs import JOB_SPEC

GLASS = {"ensemble": {"type": "sk", "n": 12}, "seed": 1}
GRAPH = {"ensemble": {"type": "random_coloring", "n": 12, "c": 4, "colors": 3}}
JOBS = {
    "local": {"problem": GLASS, "betas": [1.0], "method": "local", "burn_in": 0, "thin": 1, "draws": 1000},
    "auto": {"problem": GLASS, "betas": [3.0, 0.5], "draws": 200, "chains": 17},
    "burn_in": {"problem": GRAPH, "betas": [2.0], "burn_in": 1100, "draws": 50},
    "disorder": {"problems": [GLASS | {"count": 2}, GRAPH], "betas": [1.0], "draws": 100, "thin": 3},
}


def assert_same(first, second):
    assert first[0].model_dump(exclude={"timing"}) == second[0].model_dump(exclude={"timing"})
    assert first[1].keys() == second[1].keys()
    for name, array in first[1].items():
        np.testing.assert_array_equal(array, second[1][name])


@pytest.fixture
def short_steps(monkeypatch):
    monkeypatch.setattr(run, "_ADVANCE_WORK", 4e5)


@pytest.mark.parametrize("job", JOBS)
def test_a_resumed_job_gives_the_same_samples(job, short_steps):
    host = Host("yield", period=3)
    assert_same(sample(host, **JOBS[job]), sample(**JOBS[job]))
    assert host.yields >= 3


def test_a_cancel_half_way_keeps_the_draws_so_far_and_can_be_resumed(short_steps):
    whole, stopped, resumed = sample(**JOBS["local"]), Host("cancel", period=7), Host()
    result, samples = sample(stopped, **JOBS["local"])
    draws = result.problems[0].plan.draws
    assert result.stop_reason == "cancelled"
    assert 400 < draws < 700
    np.testing.assert_array_equal(samples["energies"], whole[1]["energies"][:, :, :draws])
    resumed.checkpoint = stopped.checkpoint
    assert_same(sample(resumed, **JOBS["local"]), whole)


def test_a_cancel_before_the_draws_gives_an_empty_result():
    result, samples = sample(Host("cancel", period=2), **JOBS["auto"])
    assert (result.stop_reason, result.converged, result.temperatures, samples) == (
        "cancelled",
        False,
        [],
        {},
    )


@pytest.mark.parametrize("job", ["auto", "disorder"])
def test_threads_change_nothing(job, monkeypatch):
    monkeypatch.setattr(local_sweep, "_THREAD_COST", 1000.0)
    before, outcomes = thread_count(), []
    for count in (1, 2):
        set_threads(count)
        outcomes.append(sample(**JOBS[job]))
    set_threads(before)
    assert_same(*outcomes)


@pytest.mark.parametrize("job", ["local", "auto"])
def test_the_compiled_loop_draws_what_single_calls_do(job, monkeypatch):
    compiled = sample(**JOBS[job])
    monkeypatch.setattr(sampler, "_SHORT_CALL", 0)
    assert_same(compiled, sample(**JOBS[job]))


def test_a_given_burn_in_is_run_exactly():
    plan = sample(**JOBS["burn_in"])[0].problems[0].plan
    assert (plan.burn_in, plan.draws) == (1100, 50)


def test_the_ladder_tunes_itself_to_even_swap_rates():
    problem = {"ensemble": {"type": "ferromagnet", "shape": [20, 20]}}
    plan = (
        sample(problem=problem, betas=[0.5], method="parallel_tempering", draws=200, thin=1)[0]
        .problems[0]
        .plan
    )
    assert (plan.ladder[0], plan.ladder[-1]) == (0, 0.5)
    assert 0.3 < min(plan.swap_acceptance) < max(plan.swap_acceptance) < 0.7


@pytest.mark.parametrize(("beta", "method"), [(0.3, "local"), (2.5, "parallel_tempering")])
def test_auto_pays_for_a_long_ladder_only_where_local_moves_fail(beta, method):
    problem = {"ensemble": {"type": "edwards_anderson", "shape": [16, 16]}}
    result, _ = sample(problem=problem, betas=[beta], effort=0.04 if beta > 1 else 0.01, draws=100)
    assert result.problems[0].plan.method == method


def test_a_disorder_average_has_each_problem_each_group_and_the_whole():
    groups = [
        {"ensemble": {"type": "sk", "n": 10}, "count": 5},
        {"ensemble": {"type": "erdos_renyi", "n": 10}, "count": 3},
    ]
    result, samples = sample(problems=groups, betas=[0.5, 0.2], draws=200)
    energies = np.array([problem.temperatures[1].energy.mean for problem in result.problems])
    assert samples["states"].shape == (8, 2, 16, 200, 10)
    assert [set(np.unique(states)) for states in samples["states"][4:6]] == [{-1, 1}, {0, 1}]
    np.testing.assert_allclose(samples["energies"][:, 1].mean((1, 2)), energies)
    assert [(group.first, group.count) for group in result.groups] == [(0, 5), (5, 3)]
    for found, part in ((result.temperatures[1], energies), (result.groups[1].temperatures[1], energies[5:])):
        assert found.energy.mean == pytest.approx(part.mean())
        assert found.energy.error == pytest.approx(part.std(ddof=1) / len(part) ** 0.5)
        assert found.converged
        assert found.overlap_binder.error > 0
        assert sum(found.overlap_distribution.probabilities) == pytest.approx(1)


def test_one_failed_problem_fails_the_average_and_is_named():
    frozen = {"type": "ising", "n": 2, "couplings": [[0, 1, 100]]}
    result, samples = sample(problems=[GLASS, frozen], betas=[0.5], thin=2)
    assert not result.converged
    assert result.temperatures[0].reasons[0] == "1 of 2 problems did not converge: 1."
    assert "states" not in samples


def test_too_many_samples_are_refused_at_admission_with_a_size_that_fits():
    job = {"kind": "sample", "problem": {"ensemble": {"type": "sk", "n": 1000}}, "betas": [1, 2]}

    def admitted(**fields):
        return admit(JOB_SPEC.validate_python(job | fields), metavmc.LocalStore())

    for keep in ("states", "nothing"):
        with pytest.raises(TooLargeError, match=r"at most \d+ draws would fit") as refusal:
            admitted(draws=10**12, keep=keep)
        most = int(re.search(r"at most (\d+)", str(refusal.value))[1])
        admitted(draws=most, keep=keep)
        with pytest.raises(TooLargeError):
            admitted(draws=most + 1, keep=keep)


def test_memory_does_not_grow_with_the_sweeps():
    peaks = []
    for sweeps in (10, 10, 2000):
        tracemalloc.start()
        sample(problem=GLASS, betas=[1.0], method="local", draws=200, thin=sweeps, burn_in=200 * sweeps)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@pytest.mark.parametrize("scale", [1e-30, 1e90])
def test_the_users_units_do_not_matter(scale):
    def energy(unit):
        problem = {"type": "ising", "n": 3, "couplings": [[0, 1, unit], [1, 2, -2 * unit]]}
        found = sample(problem=problem, betas=[0.5 / unit])[0].temperatures[0]
        assert found.converged
        return found.energy

    plain = energy(1.0)
    assert energy(scale).mean / scale == pytest.approx(plain.mean, abs=6 * plain.error)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"betas": [1]}, "one of problem, problems and state"),
        ({"problem": GLASS}, "betas is needed"),
        ({"problem": GLASS, "betas": [1, 1]}, "twice"),
        ({"problem": GLASS, "betas": [-1]}, "betas.0"),
        ({"problem": GLASS, "betas": [1], "initial_states": [[0] * 12]}, "must be -1 or 1"),
        ({"problem": GRAPH, "betas": [1], "initial_states": [[3] * 12]}, "from 0 to 2"),
        ({"problem": GRAPH, "betas": [1], "initial_states": "planted"}, "no planted state"),
        ({"state": {"job_id": "gone"}, "betas": [1]}, "no temperature"),
        ({"state": {"job_id": "gone"}}, "state.job_id"),
        ({"kind": "meta_train", "ensemble": GRAPH["ensemble"]}, "a colouring has none"),
        ({"kind": "study", "ensemble": GRAPH["ensemble"]}, "a colouring has none"),
        ({"kind": "match", "problem": GRAPH}, "a colouring has none"),
    ],
)
def test_a_request_that_makes_no_sense_is_refused_with_the_reason(fields, words):
    with pytest.raises(InvalidInputError, match=words):
        metavmc.run({"kind": "sample"} | fields)


def test_a_subnormal_beta_gives_a_finite_ladder():
    result, _ = sample(problem=GLASS, betas=[1e-320, 1], method="parallel_tempering", draws=100)
    assert np.isfinite(result.problems[0].plan.ladder).all()

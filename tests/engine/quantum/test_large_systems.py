"""Results beyond the job's own diagonalisation, beside free fermions and an outside solver."""

import numpy as np
import pytest
from benchmarks.quantum_calibration import GAPPED
from tests.engine.dense_paulis import dense, drawn, tune
from tests.engine.hosts import Host
from tests.engine.quantum.exact_states import diagonalised, of_occupations, rydberg_chain, xy_chain

from metavmc.spec.problems import Pauli


def atoms(n):
    n, terms, offset = rydberg_chain(n)
    return Pauli(n=n, terms=terms, offset=offset)


def solve(solved, named=(), **settings):
    quantum = {"observables": dict(named)} | settings.pop("quantum", {})
    return tune(solved.problem, quantum=quantum, **settings).problems[0]


@pytest.mark.parametrize(
    "solved",
    [
        xy_chain([0.7, 1.2, 0.4, 1, 0.9], [0.5, 1.1, 0.8, 0.3, 1.4, 0.6], ends=(1, -0.7)),
        xy_chain(1.0, [0.5, -1.1, 0.8, 2.3, -1.4, 0.6], 0.4, "XYZ"),
    ],
)
def test_the_references_agree_with_dense_matrices(solved):
    strings = solved.problem.terms.to_strings()
    levels, vectors = np.linalg.eigh(dense(6, strings))
    for reference in (solved, diagonalised(6, strings)):
        assert reference.energy == pytest.approx(levels[0])
        for letters, sites in [pair for a in "XYZ" for pair in ((a, [2]), (2 * a, [1, 4]))]:
            exact = vectors[:, 0].conj() @ dense(6, [(letters, sites, 1)]) @ vectors[:, 0]
            assert reference.mean(letters, sites) == pytest.approx(exact.real, abs=1e-5)


def test_a_blockaded_chain_finds_its_order():
    (found,) = tune(atoms(19)).problems
    assert found.quantum.converged
    assert found.value == pytest.approx(-20.132, abs=0.003)
    excited = [estimate.mean > 0 for estimate in found.quantum.site_magnetization["Z"]]
    assert excited == [site % 3 == 0 for site in range(19)]


def test_huge_terms_do_not_make_a_miss_look_small():
    (found,) = tune(atoms(13), steps=8, quantum={"restarts": 1}).problems
    quantum = found.quantum
    assert quantum.energy_scale == pytest.approx(-quantum.exact, rel=0.15)
    assert quantum.relative_error == pytest.approx(1 - found.value / quantum.exact, rel=0.15)
    assert quantum.relative_error > 0.02


def test_an_offset_changes_nothing_but_the_energy():
    solved = xy_chain(1.0, np.full(20, 2.0))
    plain, shifted = (solve(each).quantum for each in (solved, solved.scaled(1, -1e6)))
    assert (plain.converged, plain.v_score) == (True, shifted.v_score)
    assert plain.energy_scale == pytest.approx(-solved.energy, rel=1e-3)


def test_a_state_above_a_classical_one_is_not_converged():
    (found,) = tune(atoms(19), steps=10, initialization="random", quantum={"restarts": 1}).problems
    assert "an unentangled state is lower" in " ".join(found.quantum.reasons)


def test_a_domain_wall_that_has_not_settled_has_wide_error_bars():
    solved = xy_chain(1.0, np.full(40, 0.3), ends=(1, -1))
    assert solved.mean("Z", [15]) == pytest.approx(0.404, abs=5e-4)
    quantum = solve(solved, steps=320).quantum
    assert not quantum.converged
    assert solved.worst_deviation(quantum)[0] < 5


def test_a_far_correlation_near_the_critical_point_is_corrected_for_the_networks_bias():
    solved, named = xy_chain(1.0, np.full(64, 0.95)), {"far": [("ZZ", [16, 48], 1)]}
    assert solved.mean("ZZ", [16, 48]) == pytest.approx(0.478, abs=5e-4)
    quantum = solve(solved, named, steps=480).quantum
    assert quantum.observables["far"].mean == pytest.approx(0.478, abs=0.04)  # The network has 0.38.
    assert solved.worst_deviation(quantum, named)[0] < 5


def test_tuning_goes_on_past_a_loose_tolerance_until_the_checks_pass():
    solved, named = xy_chain(1.0, np.full(20, 1.0)), {"far": [("ZZ", [5, 15], 2), ("", [], 7)]}
    found = solve(solved, named, quantum={"tolerance": 1})
    far = found.quantum.observables["far"]
    assert found.quantum.converged
    assert solved.energy_error(found) < 1e-3
    assert far.mean == pytest.approx(7 + 2 * solved.mean("ZZ", [5, 15]), abs=4 * far.error)
    assert far.error < 2 * 0.02


@pytest.mark.parametrize(
    "solved",
    [
        xy_chain(1.0, np.full(24, 0.1)),
        xy_chain(1.0, np.full(24, 0.5), ends=(300, 2)),
        xy_chain(1.0, np.full(18, 2.5), 0.5, "XYZ"),
        diagonalised(
            17,
            [("ZZ", [i, (3 * i + 1) % 17], np.cos(i)) for i in range(8)]
            + [("Z", [i], 0.3 + np.sin(i) / 9) for i in range(17)],
        ),
    ],
    ids=["ordered", "pinned", "pair creation", "classical"],
)
def test_states_that_are_seldom_drawn_leave_a_gapped_result_right(solved):
    found = solve(solved)
    assert found.quantum.converged
    assert solved.energy_error(found) < 1e-3
    assert solved.worst_deviation(found.quantum)[0] < 5


def test_a_random_bond_lattice_does_as_well_as_the_clean_one():
    (found,) = tune({"ensemble": {"type": "heisenberg", "shape": [6, 6], "coupling": [0.5, 1.5]}}).problems
    assert found.quantum.v_score <= 0.01


def test_a_yield_during_or_after_the_warm_up_changes_nothing():
    problems = drawn({"type": "heisenberg", "shape": [14], "coupling": [0.5, 1.5]}, 2)
    job = {"kind": "fine_tune", "problems": problems, "seed": 0, "steps": 160, "samples": 128}
    job["quantum"] = {"exact": False}
    whole, resumed = Host().finish(job), Host("yield", 2).finish(job)
    assert resumed.artifacts == whole.artifacts
    assert whole.result.problems[0].quantum.network.translations == 1


def test_two_sectors_of_nearly_one_energy_never_give_the_wrong_one_as_converged():
    rng = np.random.default_rng(7)
    solved = xy_chain(1.0, rng.normal(0, rng.uniform(1, 4), 18), 1.0, "XYZ")
    quantum = solve(solved, seed=7, steps=640).quantum
    assert solved.worst_deviation(quantum)[0] < 5


def test_a_state_behind_a_high_barrier_widens_the_error_bars():
    """Each pair has two feasible states. In the first pair they are close, and mix by tunnelling."""
    linear = np.tile([0.0, 2.0], 9) - 20
    linear[1] = linear[0] + 0.2
    solved = diagonalised(18, *of_occupations(linear, {(i, i + 1): 40 for i in range(0, 18, 2)}, -0.5))
    assert -0.99 < solved.mean("Z", [1]) < -0.9
    assert solved.worst_deviation(solve(solved).quantum)[0] < 5


def test_tuning_goes_on_if_the_measurement_finds_the_tolerance_missed():
    # At step 80, the samples of this run miss the rare states that hold most of its variance.
    solved = GAPPED["blockade, below the order"](np.random.default_rng(211))
    found = solve(solved, seed=211)
    assert found.quantum.v_score < 3e-4
    assert found.value == pytest.approx(solved.energy, rel=2e-4)

"""Hamiltonians on which a good energy, or a small error bar, proves little."""

import csv
import io

import numpy as np
import pytest
from tests.engine.dense_paulis import chain, dense, drawn, generic, lowest, ring, stored_vector, tune

import metavmc
from metavmc.spec.problems import Pauli

UNCHECKED = {"exact": False}


def ising(n, field, *more):
    bonds = [["ZZ", [i, i + 1], -1] for i in range(n - 1)]
    return Pauli(n=n, terms=[*bonds, *(["X", [i], -field] for i in range(n)), *more])


def ground_state(problem):
    return np.linalg.eigh(dense(problem.n, problem.terms.to_strings()))[1][:, 0]


def mean(n, strings, vector):
    return (vector.conj() @ dense(n, strings) @ vector).real


LOPSIDED = Pauli(n=2, terms=[["X", [0], -1000], ["Z", [1], 0.5]])
TILTED = ising(8, 0.5, *(["Z", [i], 0.001] for i in range(8)))
CANCELLING = ising(8, 0.3, ["Z", [1], 0.1], ["Z", [6], -0.0999])
WEAK_LINK = ising(10, 0.25, ["ZZ", [4, 5], 0.999])
IDLE_SPIN = Pauli(
    n=7, terms=[*ising(6, 1, ["Z", [0], 1]).terms.to_strings(), ["X", [6], -1e-4], ["Z", [6], 1e-3]]
)
DIMERS = Pauli(
    n=6,
    terms=[[2 * a, [i, i + 1], j] for i, j in enumerate([0.05, 10, 0.05, 10, 0.05]) for a in "XYZ"],
)


@pytest.mark.parametrize(
    "problem",
    [
        LOPSIDED,
        Pauli(n=2, terms=[["Y", [0], -1000], ["Z", [1], 0.5], ["XY", [0, 1], 0.3], ["ZX", [0, 1], 0.2]]),
        ising(6, 1, ["Z", [0], -300]),
        TILTED,
    ],
)
def test_a_huge_term_or_a_tiny_gap_leaves_the_observables_right(problem):
    (found,), vector, n = tune(problem, seed=1).problems, ground_state(problem), problem.n
    assert found.quantum.converged
    assert found.value == pytest.approx(lowest(problem), abs=0.01 + 3 * found.variational.error)
    for axis, estimate in found.quantum.magnetization.items():
        exact = mean(n, [[axis, [site], 1 / n] for site in range(n)], vector)
        assert estimate.mean == pytest.approx(exact, abs=0.02 + 3 * estimate.error)


def test_the_refined_state_is_the_one_that_is_stored():
    result = tune(TILTED, seed=1, store=(store := metavmc.LocalStore()))
    assert "exact sums tuned it further" in result.problems[0].notes[0]
    assert abs(ground_state(TILTED).conj() @ stored_vector(store, result)) > 0.9999


def test_a_pinned_chain_needs_no_exact_sums():
    (found,) = tune(ising(6, 1, ["Z", [0], -300]), seed=1, quantum=UNCHECKED).problems
    assert found.quantum.magnetization["Z"].mean == pytest.approx(0.70, abs=0.03)


@pytest.mark.parametrize(
    ("problem", "settings", "reason"),
    [
        (LOPSIDED, {"steps": 20}, "from the exact one"),
        (LOPSIDED, {"quantum": UNCHECKED}, "an unentangled state is lower"),
        (TILTED, {"steps": 300}, "ground level"),
        (TILTED, {"quantum": UNCHECKED}, "weak terms"),
        (CANCELLING, {"quantum": UNCHECKED}, "nearly cancel"),
        (WEAK_LINK, {"quantum": UNCHECKED}, "a level lies too close"),
        (IDLE_SPIN, {"quantum": UNCHECKED}, "V-score"),
    ],
)
def test_a_state_that_a_good_energy_hides_is_not_converged(problem, settings, reason):
    found = tune(problem, seed=1, **settings).problems[0].quantum
    assert not found.converged
    assert reason in " ".join(found.reasons)


@pytest.mark.parametrize("settings", [{}, UNCHECKED])
def test_rare_states_leave_the_error_bar_honest(settings):
    problems = [
        DIMERS,
        *drawn({"type": "heisenberg", "shape": [6], "periodic": False, "coupling": [0, 1]}, 24),
    ]
    for problem, found in zip(problems, tune(*problems, seed=1, quantum=settings).problems, strict=True):
        assert found.value > lowest(problem) - 4 * found.variational.error
        bonds = [value for _, _, value in problem.terms.to_strings()]
        loose_end = settings and min(bonds[0], bonds[-1]) < 0.02 * max(bonds)  # Its gap is tiny.
        assert found.quantum.converged or loose_end


@pytest.mark.parametrize("problem", [ring(5, XX=1, YY=1, ZZ=1), ring(6, ZZ=-1, X=-0.1), ring(7, ZZ=-1)])
def test_any_state_of_a_degenerate_level_is_converged(problem):
    assert tune(problem).problems[0].quantum.converged


def sample(problem):
    store = metavmc.LocalStore()
    job = {"kind": "sample", "state": {"job_id": tune(problem, store=store).job_id}, "seed": 0}
    result = metavmc.run(job, store=store)
    return result, np.load(io.BytesIO(store.artifact(result.job_id, "samples.npz")))["states"]


@pytest.mark.parametrize(
    "problem",
    [
        ring(6, XX=-1, Z=1),
        ring(4, XX=1, YY=1, ZZ=1, X=2, Y=2, Z=1.5),
        generic(3, 0),
        Pauli(n=2, terms=[[2 * axis, [0, 1], 1] for axis in "XYZ"]),
    ],
)
def test_a_small_state_is_sampled_along_z_whatever_its_axes(problem):
    (result, spins), n = sample(problem), problem.n
    counts = np.bincount((spins.reshape(-1, n) < 0) @ 2 ** np.arange(n)[::-1], minlength=2**n)
    np.testing.assert_allclose(counts / counts.sum(), np.abs(ground_state(problem)) ** 2, atol=0.02)
    assert "frozen" not in result.model_dump_json()


def test_a_match_says_when_the_plain_formula_does_not_hold():
    def reason(problem):
        return metavmc.run({"kind": "match", "problem": problem}, store=metavmc.LocalStore()).reason

    assert "magnetization, visible_bias_imag" in reason(ring(4, XX=1, YY=1, ZZ=1)).replace(
        "hidden_bias_imag, ", ""
    )
    assert "formula" not in reason(ring(4, ZZ=-1, X=-1))


def test_one_draw_has_a_group_a_row_and_a_note_on_what_was_ignored():
    store = metavmc.LocalStore()
    result = tune({"ensemble": chain(4), "count": 1}, keep=3, store=store)
    (found,), (group,) = result.problems, result.groups
    assert (group.value.mean, group.variational.error) == (found.value, found.variational.error)
    assert group.quantum.magnetization == found.quantum.magnetization
    assert "`keep` is ignored" in found.notes[-1]
    assert "solutions.csv" not in result.artifacts
    (row,) = csv.DictReader(io.StringIO(store.artifact(result.job_id, "energies.csv").decode()))
    assert (float(row["energy"]), row["converged"]) == (found.value, "True")


def test_sectors_that_time_leaves_untried_keep_the_result_from_converging(monkeypatch):
    monkeypatch.setattr("metavmc.engine.jobs.fine_tune.pauli._FIRST_STEP_SHARE", 0)
    (found,) = tune(ring(6, XX=-1, YY=-1, ZZ=-3), seed=1, time_limit=1000, quantum=UNCHECKED).problems
    assert list(found.quantum.sector.energies) == [0]
    assert "may lie in the sector" in " ".join(found.quantum.reasons)

import csv
import math
import subprocess
import sys
from itertools import count

import numpy as np
import pytest
from hypothesis import given, settings
from tests.engine.small_problems import KINDS, all_solutions, draw_problem, exact_score, problems
from threadpoolctl import threadpool_limits

from metavmc.engine.classical import sdp, sdp_cholesky
from metavmc.engine.classical.bound import certify, cheap_bound
from metavmc.engine.problems.exact import best_states
from metavmc.engine.problems.model import SpinModel
from metavmc.formats.files import read_problem
from metavmc.spec.problems import Ising, MaxCut, Qubo
from metavmc.spec.terms import Terms

SOLVERS = ["auto", "low_rank", "interior_point", "cvxpy"]
PENTAGON_SDP = 2.5 * (1 + math.cos(math.pi / 5))


def cycles(length, copies=1, weight=1.0, isolated=0):
    first = np.arange(length * copies)
    edges = Terms.of(first, first // length * length + (first + 1) % length, weight)
    return SpinModel.of(MaxCut(n=length * copies + isolated, edges=edges))


def choose_ten(penalty, n=30):
    """Random costs, with a penalty on any number of ones but ten."""
    matrix = np.random.default_rng(0).normal(size=(n, n)) + penalty * (1 - 20 * np.eye(n))
    rows, cols = np.nonzero(matrix)
    return SpinModel.of(Qubo(n=n, terms=Terms.of(rows, cols, matrix[rows, cols]), offset=100 * penalty))


def reference_sdp(model):
    """The primal program, straight from cvxpy."""
    import cvxpy

    gram = cvxpy.Variable((model.n + 1, model.n + 1), PSD=True)
    energy = cvxpy.sum(cvxpy.multiply(model.upper.toarray(), gram))
    program = cvxpy.Problem(cvxpy.Minimize(energy), [cvxpy.diag(gram) == 1])
    return model.offset + model.unit * program.solve(cvxpy.CLARABEL)


@settings(max_examples=300)
@given(problems(7))
def test_no_solution_beats_a_bound_and_only_the_best_are_proven(problem):
    model, sign = SpinModel.of(problem), 1 if problem.maximise else -1
    solutions = all_solutions(problem)
    scores, values = [exact_score(problem, x) for x in solutions], [problem.value(x) for x in solutions]
    best = max(scores)
    for certificate in cheap_bound(model), certify(model), certify(model, solver="low_rank", iterations=1):
        assert sign * certificate.bound >= max(best, *(sign * value for value in values))
        assert certificate.sdp_bound is None or sign * certificate.sdp_bound >= sign * certificate.bound
        for score, value in zip(scores, values, strict=True):
            assert 0 <= certificate.gap(value) <= 2
            assert not certificate.proves_optimal(value) or float(score) == pytest.approx(best, 1e-14, 0)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_pentagon_solved_fully_and_cut_short(solver):
    full, short = (certify(cycles(5), solver=solver, iterations=steps) for steps in (None, 5))
    assert PENTAGON_SDP <= full.sdp_bound <= PENTAGON_SDP * (1 + 2e-6)
    assert (full.bound, full.notes, full.gap(4.0), full.gap(2.0)) == (4, (), 0, 0.5)
    assert full.proves_optimal(4.0)
    assert short.bound >= 4
    assert short.notes if short.sdp_bound is None else short.sdp_bound >= PENTAGON_SDP


@pytest.mark.parametrize("solver", SOLVERS[1:])
@pytest.mark.parametrize("kind", KINDS)
def test_each_solver_matches_the_reference(kind, solver):
    model = SpinModel.of(draw_problem(kind, 16, 0.5, "normal", seed=1, offset=3.0))
    assert certify(model, solver=solver).sdp_bound == pytest.approx(reference_sdp(model), rel=1e-5)


@pytest.mark.parametrize("penalty", [10.0, 1000.0])
def test_penalty_terms_do_not_blur_the_bound(penalty):
    model = choose_ten(penalty)
    certificate = certify(model)
    assert certificate.sdp_bound == pytest.approx(reference_sdp(model), rel=1e-4)
    assert certificate.bound <= model.problem.value(model.solution(best_states(model)[0][0]))
    assert not certificate.notes


def test_cvxpy_takes_over_where_the_other_solvers_leave_a_gap(monkeypatch):
    monkeypatch.setattr(sdp, "interior_point", lambda couplings, *_: (np.abs(couplings).sum(1), 0.0))
    model = choose_ten(100.0, n=20)
    assert certify(model).sdp_bound == pytest.approx(reference_sdp(model), rel=1e-4)


@pytest.mark.parametrize("error", [0.0, 0.5, 0.999])
def test_a_solver_that_claims_too_much_is_corrected(monkeypatch, error):
    monkeypatch.setattr(sdp, "by_cvxpy", lambda *_: (np.full(5, error + 1e-3), 0.0))
    assert PENTAGON_SDP <= certify(cycles(5), solver="cvxpy").sdp_bound <= PENTAGON_SDP * (1 + 1e-6)


@pytest.mark.parametrize("weight", [1e-280, 1e-9, 1.0, 1e95])
@pytest.mark.parametrize("copies", [3, 300])
def test_components_add_up_at_any_scale(copies, weight):
    ratio = certify(cycles(5, copies, weight, isolated=40)).sdp_bound / (copies * weight * PENTAGON_SDP)
    assert 1 <= ratio <= 1 + 2e-5


def test_a_field_on_every_spin_makes_a_hub():
    # Each pair and spin 0 form a frustrated triangle, whose vectors settle 120 degrees apart.
    pairs = 20_000
    first = 2 * np.arange(pairs)
    problem = Ising(n=2 * pairs, couplings=Terms.of(first, first + 1), fields=[1.0] * (2 * pairs))
    certificate = certify(SpinModel.of(problem))
    assert 1 <= certificate.sdp_bound / (-1.5 * pairs) <= 1 + 2e-5
    assert not certificate.notes


def test_the_random_test_stands_in_for_a_factorisation_and_says_so(monkeypatch):
    model = SpinModel.of(draw_problem("maxcut", 700, 0.02, "signs"))
    proved = certify(model)
    monkeypatch.setattr(sdp_cholesky, "MAX_FLOPS", 0)
    tested = certify(model)
    assert tested.sdp_bound == pytest.approx(proved.sdp_bound, rel=3e-5)
    assert not proved.notes
    assert tested.notes == ("The SDP bound was checked by a random test with a risk below 1e-20.",)


@pytest.mark.parametrize(
    ("problem", "bound", "runner_up"),
    [
        (cycles(5, weight=6.0).problem, 24, 12),
        (cycles(5, weight=0.25).problem, 1, 0.5),
        (cycles(7).problem, 6, 4),
        (Ising(n=3, couplings=[(0, 1), (1, 2), (0, 2)], offset=10), 7 + 2, 7 + 6),
        (Qubo(n=2, terms=[(0, 0, 3), (1, 1, 6), (0, 1, 9)]), 0, 3),
    ],
)
def test_the_cheap_bound_is_rounded_by_divisor_and_parity(problem, bound, runner_up):
    certificate = cheap_bound(SpinModel.of(problem))
    assert (certificate.bound, certificate.sdp_bound) == (bound, None)
    assert certificate.proves_optimal(bound)
    assert not certificate.proves_optimal(runner_up)


def test_a_bipartite_graph_with_real_weights_needs_no_solver():
    weights = np.random.default_rng(0).uniform(0.01, 1, 1000)
    model = cycles(1000, weight=weights)
    best = model.problem.value(np.arange(1000) % 2)
    assert cheap_bound(model).proves_optimal(best)
    assert not cheap_bound(model).proves_optimal(best - weights.min())
    assert certify(model, lambda: True, value=best).sdp_bound == pytest.approx(best, rel=1e-12)


def test_a_term_lost_to_rounding_blocks_the_proof():
    terms = [(0, 0, 1e20), (1, 1, 1e20), (0, 1, -2e20), (2, 2, 1e20), (1, 2, -1e20), (0, 2, -1.0)]
    assert not certify(SpinModel.of(Qubo(n=3, terms=terms))).proves_optimal(0.0)


@pytest.mark.parametrize("model", [cycles(5, 120), choose_ten(100.0)], ids=["tiles", "dense"])
def test_a_bound_is_valid_wherever_it_is_stopped(model):
    sign, looks = 1 if model.problem.maximise else -1, count()
    full = certify(model, lambda: next(looks) < 0)
    for last in np.linspace(0, next(looks) - 1, 25).astype(int):
        looks = count()
        short = certify(model, lambda looks=looks, last=last: next(looks) >= last)
        assert next(looks) <= last + 3
        assert sign * short.bound >= sign * full.bound - 2e-5 * abs(full.bound)
        assert short.sdp_bound is not None or "no SDP bound" in short.notes[0]


def test_no_time_gives_the_cheap_bound_and_a_reason():
    certificate = certify(cycles(5, 3), seconds=0.0)
    assert (certificate.bound, certificate.sdp_bound) == (14, None)
    assert "no SDP bound" in certificate.notes[0]


def test_the_result_does_not_depend_on_threads():
    model, certificates = choose_ten(100.0, n=200), []
    for threads in (1, 2):
        with threadpool_limits(threads):
            certificates.append(certify(model))
    assert certificates[0] == certificates[1]


def test_cvxpy_is_not_loaded_until_it_is_needed():
    script = "import sys, metavmc.engine.classical.bound; sys.exit('cvxpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize(
    ("file", "expected"),
    {
        "biqmac/rudy/g05_60.0": 550.05,
        "biqmac/rudy/g05_100.0": 1463.52,
        "gset/G1": 12083.20,
        "gset/G11": 629.16,
        "gset/G14": 3191.57,
        "gset/G22": 14135.95,
        "gset/G32": 1567.64,
        "gset/G43": 7032.22,
    }.items(),
)
def test_known_relaxations(instances, file, expected):
    certificate = certify(SpinModel.of(read_problem((instances / file).read_bytes(), format="rudy")))
    assert expected - 0.005 <= certificate.sdp_bound <= expected * (1 + 2e-5)
    assert not certificate.notes


def test_no_bound_excludes_a_published_value(instances):
    with (instances / "index.csv").open() as index:
        rows = [row for row in csv.DictReader(index) if row["reference_value"]]
    # The one file left out is cut off.
    rows = [row for row in rows if row["problem"] != "colouring" and row["file"] != "dimod/coo_qubo.qubo"]
    assert len(rows) > 60
    for row in rows:
        file, _, number = row["file"].partition("#")
        problem = read_problem(
            (instances / file).read_bytes(),
            format=row["format"],
            sense=row["sense"] if row["problem"] == "qubo" else None,
            index=int(number) if number else None,
        )
        certificate, listed = certify(SpinModel.of(problem)), float(row["reference_value"])
        assert certificate.sdp_bound is not None, row["file"]
        assert certificate.bound >= listed if problem.maximise else certificate.bound <= listed, row["file"]

"""The two checks of a dual solution, against dense eigenvalues."""

import numpy as np
import pytest
import scipy.sparse

from metavmc.engine.classical import sdp_cholesky, sdp_pieces
from metavmc.engine.classical.sdp_cholesky import Cholesky
from metavmc.engine.classical.sdp_lanczos import eigenvalue_floor
from metavmc.engine.classical.sdp_low_rank import UnitVectors
from metavmc.engine.classical.sdp_peeling import eliminate, plan_rounds
from metavmc.engine.classical.sdp_pieces import Deadline


@pytest.fixture(scope="module", params=["small", "band", "random", "hub", "dense"])
def case(request):
    """A matrix, a positive diagonal d, and the least x for which `matrix + x diag(d)` is semidefinite."""
    random = np.random.default_rng(0)
    order = 40 if request.param == "small" else 777
    pattern = random.random((order, order)) < {"dense": 1, "random": 0.004, "small": 0.3}.get(
        request.param, 0
    )
    pattern |= np.eye(order, k=1, dtype=bool) | np.eye(order, k=20, dtype=bool)
    pattern[0] |= request.param == "hub"
    upper = np.triu(pattern * random.normal(size=(order, order)), 1)
    shuffle = random.permutation(order)
    dense = (upper + upper.T)[shuffle][:, shuffle]
    diagonal = np.linalg.norm(dense, axis=1) * random.uniform(1, 2, order)
    least = -np.linalg.eigvalsh(dense / np.sqrt(np.outer(diagonal, diagonal)))[0]
    return scipy.sparse.csr_array(dense), diagonal, least


@pytest.mark.parametrize("peeled", [False, True])
def test_cholesky_tells_definite_from_indefinite(case, peeled, monkeypatch):
    matrix, diagonal, least = case
    if peeled:
        monkeypatch.setattr(sdp_cholesky, "_FLOPS_PER_ENTRY", 0)
    cholesky, edge = Cholesky(matrix, Deadline()), least * diagonal
    assert edge.sum() < cholesky.certified_trace(edge * (1 + 1e-10), Deadline()) < edge.sum() * (1 + 1e-9)
    assert cholesky.certified_trace(edge * (1 - 1e-10), Deadline()) == np.inf
    assert cholesky.certified_trace(np.append(2 * edge[1:], np.nan), Deadline()) == np.inf


def test_peeling_leaves_the_schur_complement_within_its_planned_pattern(case):
    matrix, diagonal, least = case
    rounds, pattern = plan_rounds(matrix, 10, 10**6, Deadline())
    assert bool(rounds) == (matrix.nnz < 100_000)
    full, core = matrix + scipy.sparse.diags_array(2 * least * diagonal), np.arange(len(diagonal))
    for going in rounds:
        core = core[~going]
    found = eliminate(full.tocsr(), rounds, Deadline()).toarray()
    assert np.allclose(found @ np.linalg.inv(full.toarray())[core][:, core], np.eye(len(core)))
    assert not found[~pattern.toarray()].any()
    assert not rounds or eliminate(-full.tocsr(), rounds, Deadline()) is None


def test_a_factorisation_that_was_not_planned_proves_nothing(case, monkeypatch):
    matrix, diagonal, least = case
    monkeypatch.setattr(sdp_cholesky, "MAX_FLOPS", 0)
    assert Cholesky(matrix, Deadline()).certified_trace(0.999 * least * diagonal, Deadline()) == np.inf


@pytest.mark.parametrize("steps", [1, 2, 3, 10, 30, 1000])
def test_lanczos_stays_below_the_least_eigenvalue(case, steps):
    matrix, diagonal, least = case
    floor = eigenvalue_floor(matrix, least * diagonal, steps, 1e-7, Deadline())
    assert floor <= -1
    assert floor >= {30: -1.2, 1000: -1 - 1e-6}.get(steps, -np.inf)


@pytest.mark.parametrize("steps", [5, 20, 60, 400])
def test_lanczos_allows_for_one_eigenvalue_that_it_has_not_seen(steps):
    # Separate pairs have the eigenvalues -w and w. One pair lies just outside a dense band.
    weights = np.append(np.linspace(0.01, 0.999, 20_000), 1.0)
    matrix = scipy.sparse.kron(scipy.sparse.diags_array(weights), [[0, 1], [1, 0]], "csr")
    assert -np.inf < eigenvalue_floor(matrix, np.ones(matrix.shape[0]), steps, 1e-9, Deadline()) <= -1


def test_work_in_pieces_gives_the_same_result(case, monkeypatch):
    def results(matrix, diagonal, least):
        vectors = UnitVectors(matrix, Deadline())
        vectors.relax(10, 0.0)
        return *vectors.measure()[0], eigenvalue_floor(matrix, diagonal, 20, 0.0, Deadline())

    whole = results(*case)
    monkeypatch.setattr(sdp_pieces, "PIECE", case[0].nnz // 7)
    assert results(*case) == pytest.approx(whole, rel=1e-6)

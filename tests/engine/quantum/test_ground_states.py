import io

import numpy as np
import pytest
import torch
from tests.engine.dense_paulis import (
    chain,
    chain_energy,
    dense,
    drawn,
    generic,
    lowest,
    ring,
    stored_vector,
    tune,
)
from tests.engine.hosts import Host

import metavmc
from metavmc.engine.kernels.backends import set_threads
from metavmc.errors import DivergedError, InvalidInputError
from metavmc.spec.problems import Pauli

UNCHECKED = {"exact": False}


@pytest.mark.parametrize(
    ("ensemble", "exact", "tolerance"),
    [
        ({"type": "transverse_ising", "shape": [10]}, -12.784906443, 1e-4),
        ({"type": "transverse_ising", "shape": [20]}, -25.490989686, 1e-4),
        ({"type": "transverse_ising", "shape": [4, 4], "field": 3}, -51.448129133, 1e-4),
        ({"type": "heisenberg", "shape": [10]}, -18.061785418, 1e-3),
        ({"type": "heisenberg", "shape": [4, 4]}, -44.913932834, 1e-3),
    ],
)
def test_clean_magnets_reach_their_exact_energies(ensemble, exact, tolerance):
    (found,) = tune({"ensemble": ensemble}, quantum=UNCHECKED).problems
    assert found.value == pytest.approx(exact, rel=tolerance)
    assert found.quantum.converged
    assert found.quantum.network.translations == found.n


@pytest.mark.parametrize("n", [20, 40])
def test_disordered_chains_reach_their_exact_energies(n):
    problems = drawn(chain(n), 3)
    errors = [
        1 - found.value / chain_energy(p) for p, found in zip(problems, tune(*problems).problems, strict=True)
    ]
    assert np.median(np.abs(errors)) < 1e-4


@pytest.mark.parametrize(
    "problem",
    [
        generic(5, 0),
        *drawn({"type": "j1_j2", "shape": [10], "j2": 0.8}),
        ring(5, XX=1, YY=1, ZZ=1, XY=0.5, YX=-0.5),
    ],
)
def test_frustrated_and_complex_hamiltonians_come_within_one_percent(problem):
    (found,) = tune(problem).problems
    assert found.quantum.exact == pytest.approx(lowest(problem))
    assert found.value == pytest.approx(found.quantum.exact, rel=0.01)
    assert found.quantum.network.type == "complex"


def test_a_short_side_has_one_bond_for_each_pair():
    (found,) = tune({"ensemble": {"type": "transverse_ising", "shape": [2, 3], "field": 0}}).problems
    assert found.quantum.exact == -9
    assert found.value == pytest.approx(-9, abs=1e-3)


def test_a_held_magnetisation_uses_moves_that_keep_it():
    observables = {"square": [["ZZ", [i, k], 2] for i in range(4) for k in range(i)] + [["", [], 4]]}
    settings = {"magnetization": 0, "observables": observables}
    (found,) = tune(ring(4, XX=1, YY=1, ZZ=1), quantum=settings).problems
    assert (found.quantum.network.moves, found.quantum.sector.value) == (["mirror", "exchange"], 0)
    assert found.quantum.observables["square"].mean == pytest.approx(0, abs=1e-6)
    assert found.value == pytest.approx(-8, rel=1e-3)
    with pytest.raises(InvalidInputError, match=r"quantum\.moves"):
        tune(ring(4, XX=1, YY=1, ZZ=1), quantum={"moves": ["flip"]})


def test_the_final_energy_is_a_fresh_estimate_with_an_honest_error_bar():
    problem, deviations = ring(8, ZZ=-1, X=-1), []
    for seed in range(10):
        store = metavmc.LocalStore()
        result = tune(problem, samples=256, steps=100, seed=seed, store=store)
        energy, vector = result.problems[0].variational, stored_vector(store, result)
        curve = np.load(io.BytesIO(store.artifact(result.job_id, "curves.npz")))["mean"][:, 0]
        assert curve[-1] == energy.mean > curve.min()
        assert energy.mean > -10.251661791 - 4 * energy.error
        deviations.append(
            (energy.mean - (vector.conj() @ dense(8, problem.terms.to_strings()) @ vector).real)
            / energy.error
        )
    assert 0.4 < np.sqrt(np.mean(np.square(deviations))) < 1.8


@pytest.mark.parametrize(
    ("problem", "sector"),
    [
        (ring(8, XX=1, YY=1, ZZ=1, Z=-2.2), 2),
        (ring(8, XX=1, YY=1, ZZ=1, Z=3.9), -6),
        (ring(8, XX=1, YY=1, ZZ=-1.2), 8),
        (ring(8, XX=1, YY=1, ZZ=1, X=-2.2), 2),
        (ring(7, XX=-1, YY=-0.5, Z=1.5), -1),
    ],
)
def test_the_ground_state_is_found_in_whichever_sector_it_lies(problem, sector):
    (found,) = tune(problem, quantum=UNCHECKED).problems
    assert found.quantum.sector.value == sector
    assert found.value == pytest.approx(lowest(problem), rel=1e-3)


@pytest.mark.parametrize(
    "problem",
    [
        ring(6, ZZ=1, X=0.6, Y=0.5, Z=0.2),
        ring(6, XX=-1, Z=1.2, X=0.1),
        ring(6, XX=1, YY=1, ZZ=1, X=1, Y=2, Z=1.5),
        ring(6, XX=1, YY=0.4, Z=1.3),
        generic(4, 2),
    ],
)
def test_observables_are_in_the_users_basis(problem):
    observables = {
        "mixed": [["XY", [0, 2], 2.0], ["Y", [1], -1.0], ["", [], 0.5]],
        "long": [["XXYY", [0, 1, 2, 3], 300.0], ["ZXZ", [0, 1, 2], 100.0]],
    }
    found = tune(problem, steps=200, quantum={"observables": observables}).problems[0].quantum
    n, vector = problem.n, np.linalg.eigh(dense(problem.n, problem.terms.to_strings()))[1][:, 0]

    def check(estimate, strings):
        scale = max(abs(value) for *_, value in strings)
        exact = (vector.conj() @ dense(n, strings) @ vector).real
        assert estimate.mean == pytest.approx(exact, abs=4 * estimate.error + 0.02 * scale)

    for axis in "XYZ":
        check(found.magnetization[axis], [[axis, [site], 1 / n] for site in range(n)])
        check(found.site_magnetization[axis][1], [[axis, [1], 1]])
        check(found.correlations[2 * axis], [[2 * axis, [i, (i + 1) % n], 1 / n] for i in range(n)])
    for name, strings in observables.items():
        check(found.observables[name], strings)


@pytest.mark.parametrize(
    ("problem", "settings", "reason"),
    [
        (drawn(chain(20))[0], {"steps": 2, "initialization": "random"}, "V-score"),
        (ring(8, ZZ=-1, X=-1), {"steps": 2, "initialization": "random"}, "from the exact one"),
        (ring(18, XX=1, YY=1, ZZ=1, Z=1), {"steps": 3}, "may lie in the sector"),
        (ring(5, XX=1, YY=1, ZZ=1), {"quantum": UNCHECKED}, "has signs"),
        (
            drawn({"type": "quantum_sk", "n": 40, "field": 0.02})[0],
            {"quantum": {"restarts": 1}, "steps": 60},
            "restarts",
        ),
    ],
)
def test_a_doubtful_energy_says_so(problem, settings, reason):
    (found,) = tune(problem, **settings).problems
    assert not found.quantum.converged
    assert reason in " ".join(found.quantum.reasons)
    assert "only an upper bound" in found.notes[0]


def test_glassy_problems_get_restarts_that_find_the_right_valley():
    for found in tune(
        {"ensemble": {"type": "quantum_sk", "n": 14, "field": 0.1}, "count": 4}, steps=80
    ).problems:
        assert abs(found.quantum.relative_error) < 1e-3


@pytest.mark.parametrize(
    ("terms", "n"),
    [
        ([], 3),
        ([["X", [0], 2]], 1),
        ([["Z", [1], 1e-80]], 2),
        ([["XX", [0, 1], 1e80], ["YY", [0, 1], 1e80]], 4),
    ],
)
def test_the_smallest_problems_in_any_units(terms, n):
    problem = Pauli(n=n, terms=terms)
    (found,) = tune(problem).problems
    assert found.value == pytest.approx(lowest(problem), rel=1e-3, abs=0)
    assert found.quantum.converged


@pytest.mark.parametrize(
    ("problem", "settings", "message"),
    [
        (ring(5, XX=1, YY=1, ZZ=1), {"quantum": {"wavefunction": "real"}}, "cannot hold"),
        (ring(4, ZZ=1, X=1), {"quantum": {"magnetization": 0}}, "does not conserve"),
        (ring(4, XX=1, YY=1), {"quantum": {"magnetization": 1}}, "one of -n"),
        (ring(4, X=1), {"quantum": {"observables": {"a": [["Z", [4], 1]]}}}, "site 4"),
        (ring(23, X=1), {"quantum": {"exact": True}}, "more than 22"),
        (ring(4, X=1), {"initialization": "builtin"}, "trained on classical"),
        (ring(4, X=1), {"samples": 10_000}, "sr takes at most"),
        ({"type": "maxcut", "n": 2, "edges": []}, {"quantum": UNCHECKED}, "the job has none"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(problem, settings, message):
    with pytest.raises(InvalidInputError, match=message):
        tune(problem, **settings)


def test_a_rate_that_overflows_fails():
    with pytest.raises(DivergedError, match="learning_rate"):
        tune(ring(6, ZZ=-1, X=-1), steps=10, optimizer={"type": "sgd", "learning_rate": 1e6})


def test_a_sweep_gives_the_disorder_average_of_each_group():
    groups = [{"ensemble": chain(8) | {"field": field}, "count": 4} for field in ([0.2, 0.6], [2, 3])]
    result = tune(*groups, {"type": "maxcut", "n": 2, "edges": [[0, 1]]}, steps=60)
    ordered, disordered = (group.quantum for group in result.groups)
    assert ordered.correlations["ZZ"].mean > 0.8 > 0.4 > disordered.correlations["ZZ"].mean
    assert result.groups[1].value.mean == pytest.approx(disordered.exact.mean, rel=1e-3)
    energies = [problem.value / 8 for problem in result.problems[:4]]
    assert ordered.energy_per_spin.error == pytest.approx(np.std(energies, ddof=1) / 2)
    assert (disordered.converged, result.problems[-1].value) == (4, 1)


MIXED = [{"ensemble": chain(9), "count": 3}, ring(6, XX=1, YY=1, ZZ=1, Z=1), ring(5, XX=1, YY=1, ZZ=1)]


def test_yields_threads_and_company_change_no_result():
    job = {"kind": "fine_tune", "problems": MIXED, "seed": 3, "quantum": {"tolerance": 2e-3}, "samples": 128}
    whole, host, threads = Host().finish(job), Host("yield", 3), torch.get_num_threads()
    set_threads(1 + (threads == 1))
    try:
        resumed = host.finish(job)
    finally:
        set_threads(threads)
    assert host.yields > 1
    assert resumed.artifacts == whole.artifacts
    assert [p.quantum for p in resumed.result.problems] == [p.quantum for p in whole.result.problems]
    alone = Host().finish(job | {"problems": [MIXED[0] | {"count": 1}]})
    assert alone.result.problems[0].quantum == whole.result.problems[0].quantum


def test_a_cancel_a_time_limit_and_a_target_give_what_there_is():
    job = {"kind": "fine_tune", "problems": [{"ensemble": chain(12)}], "steps": 100_000, "seed": 0}
    results = {
        "cancelled": Host("cancel", 4).finish(job).result,
        "time_limit": Host().finish(job | {"time_limit": 0.2}).result,
        "target": Host().finish(job | {"target": -13}).result,
    }
    for reason, result in results.items():
        assert result.stop_reason == reason
        assert result.problems[0].steps < 100_000
        assert result.problems[0].value < -13


@pytest.mark.parametrize("problem", [ring(6, ZZ=1, Y=1), ring(6, XX=1, YY=1, ZZ=1, Z=3), generic(5, 1)])
def test_a_stored_state_is_the_one_that_was_measured_and_can_be_taken_up(problem):
    store = metavmc.LocalStore()
    first = tune(problem, steps=60, store=store)
    second = tune(problem, steps=0, store=store, quantum={"state": {"job_id": first.job_id}})
    vector, energy = stored_vector(store, first), first.problems[0].variational
    exact = (vector.conj() @ dense(problem.n, problem.terms.to_strings()) @ vector).real
    assert energy.mean == pytest.approx(exact, abs=4 * energy.error)
    assert abs(vector.conj() @ stored_vector(store, second)) == pytest.approx(1, abs=1e-5)


def test_a_stored_state_is_sampled_in_the_users_basis():
    store = metavmc.LocalStore()
    tuned = tune(ring(6, XX=1, YY=1, ZZ=1, Z=3), ring(21, XX=-1, Z=1), steps=60, store=store)
    job = {"kind": "sample", "state": {"job_id": tuned.job_id}, "seed": 0}
    spins = np.load(io.BytesIO(store.artifact(metavmc.run(job, store=store).job_id, "samples.npz")))["states"]
    shares = np.bincount((spins.reshape(-1, 6) < 0) @ 2 ** np.arange(6)[::-1], minlength=64) / (
        spins.size / 6
    )
    np.testing.assert_allclose(shares, np.abs(stored_vector(store, tuned)) ** 2, atol=0.02)
    assert set(spins.sum(-1).ravel()) == {tuned.problems[0].quantum.sector.value}
    with pytest.raises(InvalidInputError, match=r"quantum\.basis"):
        metavmc.run(job | {"state": {"job_id": tuned.job_id, "index": 1}}, store=store)
    with pytest.raises(InvalidInputError, match="no Boltzmann weight"):
        metavmc.run({"kind": "sample", "problem": ring(4, X=1), "betas": [1]})


class Perceptron(torch.nn.Module):
    def __init__(self, n, dtype):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(n, 2 * n, dtype=dtype)

    def forward(self, spins):
        return torch.log(torch.cosh(self.layer(spins.to(self.layer.weight.dtype)) / 2)).sum(1)


@pytest.mark.parametrize(
    ("problem", "dtype"), [(ring(4, XX=1, YY=1, ZZ=1), torch.float64), (generic(3, 0), torch.complex64)]
)
def test_any_module_is_tuned_in_place(problem, dtype):
    module = Perceptron(problem.n, dtype)
    found = metavmc.tune_module(problem, module, steps=80, samples=128, seed=0)
    again = metavmc.tune_module(problem, module, steps=0, seed=1)
    assert found.quantum.network.type == "module"
    assert [found.value, again.value] == pytest.approx([lowest(problem)] * 2, rel=0.01)


def test_a_real_module_is_refused_where_signs_stay():
    with pytest.raises(InvalidInputError, match="must be complex"):
        metavmc.tune_module(generic(3, 0), Perceptron(3, torch.float32))


def test_the_default_rate_of_sgd_suits_a_long_ring():
    ring = {"ensemble": {"type": "transverse_ising", "shape": [100]}}
    job = {"kind": "fine_tune", "problems": [ring], "initialization": "random", "optimizer": "sgd", "seed": 1}
    job |= {"hidden": 100, "samples": 512, "steps": 100, "quantum": {"symmetry": False, "final_sweeps": 8}}
    # The exact energy is -4 / pi a site, and random weights give -1.
    assert -1.28 < metavmc.run(job).problems[0].value / 100 < -1.15

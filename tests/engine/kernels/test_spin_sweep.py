import numpy as np
import pytest
from scipy import stats
from tests.engine.kernels.placed import EVERYWHERE, TORCH, TRITON, call, on
from tests.engine.small_problems import all_solutions, draw_problem

from metavmc.engine.kernels import gpu_sweeps
from metavmc.engine.kernels.backends import NUMBA
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.kernels.spin import gpu_bits as spin_gpu_bits
from metavmc.engine.problems.graph import Graph
from metavmc.engine.problems.model import SpinModel
from metavmc.spec.problems import Ising


def layout_of(model):
    layout = Graph.of_model(model).layout()
    return layout._replace(weights=layout.weights.astype(np.float32))


def all_up(model, blocks):
    return np.ones((blocks, model.n + 1, LANES), np.int8), np.arange(blocks)


RULES = pytest.mark.parametrize("heat_bath", [False, True], ids=["metropolis", "heat bath"])


@on(NUMBA, TORCH)
@RULES
@pytest.mark.parametrize(
    "problem",
    [
        draw_problem("ising", 5, 0.8, "normal", seed=1),
        Ising(n=4, couplings=[(0, 1, -1), (1, 2, -1), (2, 3, -1), (0, 3, -1)]),
        Ising(n=3, couplings=[]),
    ],
    ids=["glass", "ring with free flips", "flat"],
)
def test_each_lane_samples_its_own_temperature(backend, heat_bath, problem):
    model, blocks = SpinModel.of(problem), 400
    spins, keys = all_up(model, blocks)
    temperatures = np.tile(np.float32([1.0, 3.0]), (blocks, 120, LANES // 2))
    call(backend, "spin.sweep", *layout_of(model), spins, temperatures, keys, 0, heat_bath)
    energies = model.energies(model.spins(all_solutions(problem)))
    codes = np.einsum("bil,i->bl", spins[:, 1:] > 0, 2 ** np.arange(problem.n)[::-1])
    for lane, temperature in enumerate((1.0, 3.0)):
        counts = np.bincount(codes[:, lane::2].ravel(), minlength=len(energies))
        weights = np.exp(-energies / temperature)
        assert stats.chisquare(counts, weights / weights.sum() * counts.sum()).pvalue > 1e-3


@on(NUMBA, TRITON)
@RULES
@pytest.mark.parametrize(("n", "density"), [(150, 0.01), (24, 0.15), (6, 1.0)])
def test_backends_agree_however_a_run_is_cut(backend, heat_bath, n, density):
    model = SpinModel.of(draw_problem("ising", n, density, "normal", seed=2))
    (whole, keys), (pieces, _) = all_up(model, 2), all_up(model, 2)
    temperatures = np.random.default_rng(0).uniform(0.1, 2, (2, 3, LANES)).astype(np.float32)
    call(TORCH, "spin.sweep", *layout_of(model), whole, temperatures, keys, 0, heat_bath)
    for first, end in ((0, 1), (1, 3)):
        piece = temperatures[:, first:end].copy()
        call(backend, "spin.sweep", *layout_of(model), pieces, piece, keys, first, heat_bath)
    assert np.array_equal(whole, pieces)
    assert np.all(whole[:, 0] == 1)
    assert np.any(whole == -1)


@EVERYWHERE
def test_integer_sweeps_accept_at_the_metropolis_rate(backend, monkeypatch):
    monkeypatch.setattr(spin_gpu_bits, "_ROWS", 64 if backend.device.type == "cuda" else 1024)
    n, field, temperatures = 2000, 100, np.linspace(100, 400, 32).astype(np.int16)
    layout = Graph.of(n + 1, np.zeros(n, np.int32), np.arange(1, n + 1, dtype=np.int32), -np.ones(n)).layout()
    layout = layout._replace(weights=(field * layout.weights).astype(np.int16))
    spins = np.ones((1, n + 1, 32), np.int8)
    call(backend, "spin.sweep", *layout, spins, 8 * temperatures[None, None], np.array([5]), 0, False)
    flips = spins[0, 1:] < 0
    rates = np.exp(-2 * field / temperatures) * (31 / 32 if backend is TORCH else 1)
    assert flips.mean(0) == pytest.approx(rates, abs=4 * 0.5 / np.sqrt(n))
    # Replicas that flipped together would never part.
    assert np.abs(np.corrcoef(flips.T) - np.eye(32)).max() < 5 / np.sqrt(n)


@pytest.mark.filterwarnings("ignore:overflow encountered in exp2")
@pytest.mark.parametrize(
    ("dtype", "largest", "blocks", "split"), [(np.int8, 12, 5, False), (np.int16, 3000, 1, True)]
)
def test_packed_replicas_descend_as_the_cpu_lanes_do(dtype, largest, blocks, split, monkeypatch):
    monkeypatch.setattr(gpu_sweeps, "TILES_PER_LAUNCH", 0 if split else 24)
    rng, model = np.random.default_rng(3), SpinModel.of(draw_problem("ising", 150, 0.015, "normal", seed=2))
    layout = Graph.of_model(model).layout()
    weights = np.rint(layout.weights * (largest / np.abs(layout.weights).max())).astype(np.int16)
    spins = rng.choice(np.int8([1, -1]), (blocks, 151, 32))
    expected, rest = spins.copy(), (np.zeros((blocks, 1, 32), np.int16), np.arange(blocks), 0, False)
    call(NUMBA, "spin.sweep", *layout[:4], weights, expected, *rest)
    call(TRITON, "spin.sweep", *layout[:4], weights.astype(dtype), spins, *rest)
    assert np.array_equal(spins, expected)


@EVERYWHERE
@pytest.mark.parametrize("dtype", [np.int16, np.float64])
def test_dense_sweeps_keep_their_fields_and_descend_in_order(backend, dtype):
    rng, matrix = np.random.default_rng(4), np.zeros((12, 32), dtype)
    upper = np.triu(rng.integers(-900, 900, (12, 12)), 1)
    matrix[:, :12] = upper + upper.T
    spins = rng.choice(np.int8([1, -1]), (2, 12))
    fields = (spins @ matrix).astype(dtype if backend is NUMBA else np.promote_types(dtype, np.float32))
    expected, temperatures = spins[0].copy(), np.array([[0.0, 0.0], [1e3, 1e3]])
    call(backend, "spin.dense_sweep", matrix, fields, spins, temperatures, 2**62)
    for site in [*range(1, 12)] * 2:
        expected[site] *= -1 if expected[site] * (matrix[site, :12] @ expected) >= 0 else 1
    assert np.array_equal(spins[0], expected)
    assert np.array_equal(fields, spins @ matrix)


def test_hot_dense_sweeps_follow_their_reference():
    rng, matrix = np.random.default_rng(5), np.zeros((9, 32))
    upper = np.triu(rng.normal(size=(9, 9)), 1)
    matrix[:, :9] = upper + upper.T
    first, second = np.ones((2, 2, 9), np.int8)
    for backend, spins in ((TORCH, first), (TRITON, second)):
        call(backend, "spin.dense_sweep", matrix, spins @ matrix, spins, np.full((2, 3), 4.0), 7)
    assert np.array_equal(first, second)
    assert not np.array_equal(*first)


def test_colour_classes_hold_no_coupled_pair():
    model = SpinModel.of(draw_problem("qubo_min", 60, 0.15, "normal"))
    layout = layout_of(model)
    assert sorted(layout.sites) == list(range(1, 61))
    assert (layout.classes[0], layout.classes[-1]) == (0, 60)
    for members in np.split(layout.sites, layout.classes[1:-1]):
        assert model.symmetric[members][:, members].nnz == 0

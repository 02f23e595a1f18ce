import numpy as np
import pytest
import torch
from scipy import stats
from tests.engine.small_problems import all_solutions, draw_problem

from metavmc.engine.classical.graph import Graph
from metavmc.engine.kernels import spin_numba, spin_torch
from metavmc.engine.kernels.simd import LANES
from metavmc.engine.problems.model import SpinModel
from metavmc.spec.problems import Ising


def torch_sweep(*arguments):
    spin_torch.sweep(*(torch.from_numpy(a) if isinstance(a, np.ndarray) else a for a in arguments))


def layout_of(model):
    layout = Graph.of_model(model).layout()
    return layout._replace(weights=layout.weights.astype(np.float32))


def all_up(model, blocks):
    return np.ones((blocks, model.n + 1, LANES), np.int8), np.arange(blocks)


BACKENDS = pytest.mark.parametrize("sweep", [spin_numba.sweep, torch_sweep], ids=["numba", "torch"])
RULES = pytest.mark.parametrize("heat_bath", [False, True], ids=["metropolis", "heat bath"])


@BACKENDS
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
def test_each_lane_samples_its_own_temperature(sweep, heat_bath, problem):
    model, blocks = SpinModel.of(problem), 400
    spins, keys = all_up(model, blocks)
    temperatures = np.tile(np.float32([1.0, 3.0]), (blocks, 120, LANES // 2))
    sweep(*layout_of(model), spins, temperatures, keys, 0, heat_bath)
    energies = model.energies(model.spins(all_solutions(problem)))
    codes = np.einsum("bil,i->bl", spins[:, 1:] > 0, 2 ** np.arange(problem.n)[::-1])
    for lane, temperature in enumerate((1.0, 3.0)):
        counts = np.bincount(codes[:, lane::2].ravel(), minlength=len(energies))
        weights = np.exp(-energies / temperature)
        assert stats.chisquare(counts, weights / weights.sum() * counts.sum()).pvalue > 1e-3


@RULES
def test_backends_agree_however_a_run_is_cut(heat_bath):
    model = SpinModel.of(draw_problem("ising", 40, 0.2, "normal", seed=2))
    (whole, keys), (pieces, _) = all_up(model, 2), all_up(model, 2)
    temperatures = np.random.default_rng(0).uniform(0.1, 2, (2, 6, LANES)).astype(np.float32)
    torch_sweep(*layout_of(model), whole, temperatures, keys, 0, heat_bath)
    for first, end in ((0, 2), (2, 6)):
        spin_numba.sweep(*layout_of(model), pieces, temperatures[:, first:end].copy(), keys, first, heat_bath)
    assert np.array_equal(whole, pieces)
    assert np.all(whole[:, 0] == 1)
    assert np.any(whole == -1)


def test_table_thresholds_accept_at_the_metropolis_rate():
    n, field, temperature = 2000, 100, 125.0
    layout = Graph.of(n + 1, np.zeros(n, np.int32), np.arange(1, n + 1, dtype=np.int32), -np.ones(n)).layout()
    layout = layout._replace(weights=(field * layout.weights).astype(np.int16))
    spins, temperatures = np.ones((1, n + 1, 32), np.int8), np.full((1, 1, 32), 8 * temperature, np.int16)
    spin_numba.sweep(*layout, spins, temperatures, np.array([5]), 0, False)
    # Windows overlap, so count each as one draw.
    assert np.mean(spins[0, 1:] < 0) == pytest.approx(np.exp(-2 * field / temperature), abs=0.4 / np.sqrt(n))


def test_colour_classes_hold_no_coupled_pair():
    model = SpinModel.of(draw_problem("qubo_min", 60, 0.15, "normal"))
    layout = layout_of(model)
    assert sorted(layout.sites) == list(range(1, 61))
    assert (layout.classes[0], layout.classes[-1]) == (0, 60)
    for members in np.split(layout.sites, layout.classes[1:-1]):
        assert model.symmetric[members][:, members].nnz == 0

"""Ground states from the projected network, beside exact diagonalisation. The sites are shuffled."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import safetensors.torch
import torch
from tests.engine.dense_paulis import drawn, ring, states, tune
from tests.engine.magnets import heisenberg, j1_j2_ring, torus
from tests.engine.stand_in_device import FUSED, jobs_on_device
from tests.examples.manual import scripts_of

from metavmc.engine.kernels.backends import NUMBA
from metavmc.engine.networks.projected import ProjectedRbm
from metavmc.engine.problems.pauli.exact import ground_energy, matrix_of
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.quantum.guesses import annealed_vectors, phases_of, tree_phases
from metavmc.engine.quantum.starts import untrained
from metavmc.engine.quantum.stopping import Trend, contenders


@pytest.mark.parametrize(
    ("problem", "kind", "elements"),
    [
        pytest.param(ring(10, ZZ=-1, X=-1), "real", 20, id="no exchange"),
        pytest.param(heisenberg(torus(3, 4)), "complex", 48, id="a frustrated lattice"),
        pytest.param(heisenberg(nx.cycle_graph(9)), "complex", 9, id="a momentum that no reflection keeps"),
    ],
)
def test_it_finds_the_ground_state(problem, kind, elements):
    quantum = {"network": "projected", "final_sweeps": 8}
    found = tune(problem, steps=60, hidden=16, samples=128, quantum=quantum).problems[0].quantum
    assert (found.network.name, found.network.type, found.network.translations) == (
        "projected",
        kind,
        elements,
    )
    assert abs(found.relative_error) < 2e-4


def test_a_real_network_can_be_asked_for():
    quantum = {"network": "projected", "wavefunction": "real"}
    found = tune(heisenberg(nx.cycle_graph(6)), steps=1, samples=32, quantum=quantum).problems[0]
    assert found.quantum.network.type == "real"


def test_a_device_takes_the_steps_of_the_kernels():
    settings = {"steps": 2, "hidden": 4, "samples": 32}
    settings["quantum"] = {"network": "projected", "restarts": 1, "final_sweeps": 8, "exact": False}
    problem = heisenberg(j1_j2_ring(6, 0.3))
    with jobs_on_device(FUSED):
        on_device = tune(problem, **settings)
    assert on_device.backend == "torch"
    assert on_device.problems[0].value == pytest.approx(tune(problem, **settings).problems[0].value, rel=1e-2)


def test_the_guess_of_an_ordered_magnet_names_its_sector():
    square, triangular = (Hamiltonian.of(heisenberg(torus(6, 6, each))) for each in [(0.5, 0.5), (1, 0)])
    spiral = phases_of(annealed_vectors(triangular, np.random.default_rng(0), planar=True)[0])
    for model, phases in (square, tree_phases(square)), (triangular, spiral):
        (network,) = ProjectedRbm(model, 8, 0, 2, True, phases).variants()
        assert network.symmetry.flip == 1
        assert np.allclose(network.symmetry.character.values, np.ones(len(model.symmetries)))


def test_no_variant_lies_in_a_sector_without_states():
    model = Hamiltonian.of(heisenberg(nx.cycle_graph(7)))
    counts = [len(ProjectedRbm(model, 8, sector, 2, True).variants()) for sector in (7, 5, 1)]
    assert counts == [1, 4, 5]  # The momenta k and -k are one sector.


def test_flattened_samples_are_weighted_back_to_the_state():
    model = Hamiltonian.of(heisenberg(j1_j2_ring(8, 0.5)))
    task = untrained("projected").task(model, 8, np.random.default_rng(0))
    network, chains = task.network, task.chains([task], 8192, NUMBA)
    parameters = 2 * replace(network, phases=None).initial(task.rng)
    shares = chains.draw(chains.stack([parameters])).probabilities[0, :8192].double()
    spins = torch.tensor(states(8)[states(8).sum(1) == 0]).float()
    exact = (2 * network.log_psi(parameters, spins).real).softmax(0)
    drawn = (spins @ chains.spins[0, 1:9] == 8).double()
    errors = (drawn @ shares.square()).sqrt() + 1e-4
    assert ((drawn @ shares - exact).abs() < 4 * errors).all()
    assert ((drawn.mean(1) - exact).abs() > 4 * errors).any()


def test_costly_networks_are_thinned_to_one_for_each_likely_sector():
    trends = {k: Trend(40, energy, 1e-3, 0.2) for k, energy in enumerate([-10, -9.99, -9.98, -9.5])}
    sectors = dict(enumerate("aabc"))
    assert contenders(trends, sectors, 1) == [0, 2]
    assert contenders({k: replace(trend, steps=20) for k, trend in trends.items()}, sectors, 1) == [0, 1, 2]


def test_the_manual_page_runs_and_its_formula_gives_the_ground_state():
    names = {}
    exec("\n".join(code for language, code in scripts_of("docs/networks.md") if language == "python"), names)
    (frustrated,), spins = drawn(names["ring"]["ensemble"]), torch.tensor(states(10))
    rotated = heisenberg(nx.cycle_graph(10))
    vectors = [names["psi"](spins)]
    result = tune(
        rotated, store=names["store"], steps=40, hidden=16, samples=128, quantum={"network": "projected"}
    )
    names["tensors"] = safetensors.torch.load(names["store"].artifact(result.job_id, "weights.safetensors"))
    for problem, vector in zip((frustrated, rotated), [*vectors, names["psi"](spins)], strict=True):
        vector, matrix = (vector * (spins.sum(1) == 0)).numpy(), matrix_of(10, problem.terms.to_strings())
        vector = vector.reshape((2,) * 10).T.ravel()  # `matrix_of` numbers the sites from the lowest bit.
        energy = np.vdot(vector, matrix @ vector).real / np.vdot(vector, vector).real
        assert energy == pytest.approx(ground_energy(problem), rel=3e-4)

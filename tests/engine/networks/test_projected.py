"""The projected RBM's kernels against its formula, autograd and the default methods."""

from dataclasses import dataclass, replace

import networkx as nx
import numpy as np
import pytest
import torch
from tests.engine.dense_paulis import states
from tests.engine.magnets import heisenberg, j1_j2_ring, torus

from metavmc.engine.kernels.backends import NUMBA, TORCH
from metavmc.engine.kernels.threads import set_thread_count, thread_count
from metavmc.engine.networks.projected import ProjectedRbm
from metavmc.engine.networks.wavefunction import Offers, Wavefunction
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.quantum.dense import DenseSamples
from metavmc.engine.quantum.guesses import tree_phases

SQUARE = Hamiltonian.of(heisenberg(torus(4, 4)))
RING = Hamiltonian.of(heisenberg(j1_j2_ring(10, 0.3)))
ODD_RING = Hamiltonian.of(heisenberg(nx.cycle_graph(11)))
NETWORKS = {
    "real": ProjectedRbm(SQUARE, 19, 0, 1, True),
    "real with biases": ProjectedRbm(SQUARE, 5, 2, 1, True),
    "odd": ProjectedRbm(RING, 17, 0, 2, True, tree_phases(RING)),
    "momentum": ProjectedRbm(ODD_RING, 8, 1, 2, True).variants()[3],
    "plain": ProjectedRbm(RING, 3, 0, 2, False),
}


@dataclass(frozen=True, eq=False)
class Formula(Wavefunction):
    """The same state in double precision, with the default methods."""

    of: ProjectedRbm | None = None
    shapes = initial = None

    def log_psi(self, parameters, spins):
        matrix, group, characters = self.of.projection(parameters.double())
        inputs = torch.nn.functional.pad(spins, (1, 0), value=1).to(matrix.dtype)[:, group] @ matrix
        return (
            (characters * inputs[..., 0].exp() * inputs[..., 1:].cosh().prod(2) * 2**self.hidden).sum(1).log()
        )


def case(name, scale=0.15, count=24):
    """The network, its formula, parameters, and states that are not on a node."""
    network, generator = NETWORKS[name], torch.Generator().manual_seed(0)
    n, formula = network.model.n, Formula(network.model, network.hidden, of=network)
    spins = torch.where(
        2 * torch.rand(2 * count, n, generator=generator).argsort(1) < n + network.sector, 1.0, -1.0
    )
    parameters = scale * torch.randn(network.size, generator=generator)
    return network, formula, parameters, spins[formula.log_psi(parameters, spins).real.argsort()[count:]]


def some_moves(n, count):
    """Of every kind."""
    rng = np.random.default_rng(0)
    sites, relations = 1 + rng.random((count, n)).argsort(1), rng.integers(-1, 2, count)
    return torch.tensor(
        np.stack([sites[:, 0], sites[:, 1] * (relations != 0), relations], 1), dtype=torch.int32
    )


@pytest.mark.parametrize("backend", [NUMBA, TORCH], ids=["numba", "torch"])
@pytest.mark.parametrize("name", NETWORKS)
def test_amplitudes_and_derivatives_are_those_of_the_formula(name, backend):
    network, formula, parameters, spins = case(name)
    found = backend.projected.log_psi(network.projection(parameters), spins)
    assert ((found - formula.log_psi(parameters, spins)).exp() - 1).abs().max() < 1e-4
    expected = formula.derivatives(parameters, spins, backend)[: len(spins)]
    assert torch.allclose(network.derivatives(parameters, spins, backend), expected.float(), atol=1e-3)


@pytest.mark.parametrize("name", NETWORKS)
def test_ratios_are_those_of_the_formula(name):
    network, formula, parameters, spins = case(name)
    moves = some_moves(network.model.n, 30)
    found, expected = (each.ratios(parameters, spins, moves, NUMBA) for each in (network, formula))
    assert torch.allclose(found, expected.to(found.dtype), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_chains_take_the_same_steps_as_the_formula(name, timed):
    network, formula, parameters, spins = case(name, count=8)
    generator, n, expected = torch.Generator().manual_seed(1), network.model.n, spins.clone()
    rates = torch.nn.functional.pad(torch.rand(200, n, generator=generator) / n, (1, 0), value=1)
    offers = Offers(some_moves(n, 200), torch.rand(200, 8, generator=generator), rates if timed else None)
    network.walk(parameters, spins, offers, NUMBA)
    formula.walk(parameters, expected, offers, NUMBA)
    assert torch.equal(spins, expected)


@pytest.mark.parametrize("name", ["real", "odd"])
def test_weights_that_overflow_the_kernels_still_give_the_right_state(name):
    network, formula, parameters, spins = case(name, count=8)
    parameters[: network.hidden] += 12
    parameters[: network.hidden * network.model.n : network.hidden] += torch.linspace(
        -12, 12, network.model.n
    )
    moves, expected = torch.from_numpy(network.model.operators.moves[:12]), spins.clone()
    assert (
        (network.log_psi(parameters, spins) - formula.log_psi(parameters, spins)).exp() - 1
    ).abs().max() < 1e-2
    found, ratios = (each.ratios(parameters, spins, moves, NUMBA) for each in (network, formula))
    assert torch.allclose(found, ratios.to(found.dtype), rtol=1e-2, atol=1e-4)
    assert network.derivatives(parameters, spins, NUMBA).isfinite().all()
    offers = Offers(moves, torch.full((12, 8), 0.5))
    network.walk(parameters, spins, offers, NUMBA)
    formula.walk(parameters, expected, offers, NUMBA)
    assert torch.equal(spins, expected)


def test_every_variant_has_its_symmetry():
    parameters, spins = case("odd")[2], torch.tensor(states(10)[states(10).sum(1) == 0]).float()
    for network in replace(NETWORKS["odd"], phases=None).variants():
        (character, flip), own = network.symmetry, network.log_psi(parameters, spins).exp()
        images = [network.log_psi(parameters, spins[:, element[1:] - 1]).exp() for element in character.group]
        assert np.allclose(
            torch.stack(images).T.numpy() * character.values, own[:, None], atol=1e-4 * own.abs().max()
        )
        assert np.allclose(network.log_psi(parameters, -spins).exp(), flip * own, atol=1e-4 * own.abs().max())


def test_the_rows_of_the_real_parts_stand_for_all():
    _, formula, parameters, spins = case("odd")
    energies, shares = torch.linspace(-1, 1, 48)[None].square(), torch.full((1, 48), 1 / 24)
    full = DenseSamples(
        NUMBA,
        energies,
        shares,
        formula.derivatives(parameters, spins, NUMBA)[None],
        parts=2,
        connected=shares,
    )
    half = replace(full, derivatives=full.derivatives[:, :24].clone())
    assert torch.allclose(half.gradient(), full.gradient(), atol=1e-5)
    assert torch.allclose(half.along(parameters[None, None]), full.along(parameters[None, None]), atol=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_stored_network_is_restored(name):
    network, _, parameters, spins = case(name)
    restored, weights = ProjectedRbm.restored(network.tensors(parameters), network.model, network.sector)
    assert torch.equal(restored.log_psi(weights, spins), network.log_psi(parameters, spins))


def test_the_threads_change_no_bit():
    network, _, parameters, spins = case("odd")
    threads, moves, found = thread_count(), some_moves(10, 30), []
    for count in 1, threads:
        set_thread_count(count)
        found.append(
            [network.ratios(parameters, spins, moves, NUMBA), network.derivatives(parameters, spins, NUMBA)]
        )
    assert all(map(torch.equal, *found))

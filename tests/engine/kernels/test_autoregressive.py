"""Every backend's drawing kernels against the networks' differentiable pass, which sums to 1."""

import numpy as np
import pytest
import torch
from tests.engine.kernels.compiled import compiled
from tests.engine.networks.small_networks import CASES, network_for

from metavmc.engine.kernels.backends import NUMBA, TORCH, Backend
from metavmc.engine.mcmc.systems import system_of
from metavmc.engine.networks.autoregressive.architectures import NETWORKS
from metavmc.engine.networks.autoregressive.proposal import Proposal
from metavmc.engine.networks.autoregressive.sites import Sites
from metavmc.engine.networks.autoregressive.stream import DeviceStream
from metavmc.spec.problems import Coloring, Ising

TRITON = Backend("triton", torch.device("cuda" if torch.cuda.is_available() else "cpu"))
BETA = 0.7


def assert_backends_agree(build, states):
    """One call scores the first state, and draws the others from the same stream on every backend."""
    drawn = []
    for backend in (NUMBA, TORCH, TRITON):
        network, parameters = build(backend)
        given = np.random.default_rng(0).integers(network.states, size=(states, network.n))
        values = network.sites.tensor(given, torch.int8)
        logs = Proposal(network, parameters, BETA).redraw(values, 1, DeviceStream(backend, -5))
        exact = network.log_probabilities(parameters, BETA, values)
        torch.testing.assert_close(logs, exact, atol=1e-5 * network.n, rtol=0)
        drawn.append(values.cpu().numpy())
        boundary = network.sites.given
        np.testing.assert_array_equal(drawn[-1][0], given[0])
        np.testing.assert_array_equal(drawn[-1][:, :boundary], given[:, :boundary])
        np.testing.assert_array_equal(drawn[-1], drawn[0])


@pytest.mark.parametrize(("form", "problem"), [case for case in CASES if case[1] != "glass"])
def test_kernels_score_exactly_and_draw_alike(form, problem):
    assert_backends_agree(lambda backend: network_for(form, problem, backend), 3)


def dense(n, colors=None):
    rng, pairs = np.random.default_rng(0), [(i, j) for j in range(n) for i in range(j) if (i * j + j) % 7]
    if colors:
        return Coloring(n=n, colors=colors, edges=pairs)
    return Ising(n=n, couplings=[(i, j, rng.normal()) for i, j in pairs])


@pytest.mark.parametrize(
    ("name", "depth", "width", "problem"),
    [
        ("made", 2, 70, dense(4, 5)),
        ("twobo", 2, 9, dense(12, 33)),
        ("gade", 2, 17, dense(19)),
        ("transformer", 1, 24, dense(6)),
        ("transformer", 1, 3, dense(4, 5)),
    ],
)
def test_kernels_handle_a_boundary_and_sizes_beyond_one_tile(name, depth, width, problem):
    def build(backend):
        network = NETWORKS[name](Sites.of(system_of(problem, backend)).blocks(problem.n - 2)[0], depth, width)
        noise = 0.1 * torch.randn(network.size, generator=torch.Generator().manual_seed(1))
        return network, network.initial(np.random.default_rng(0)) + noise.to(backend.device)

    assert_backends_agree(build, 2)


@pytest.mark.parametrize("backend", [TORCH, TRITON], ids=["torch", "triton"])
def test_uniforms_are_the_same_everywhere(backend):
    numbers = DeviceStream(backend, 3).uniforms(1500).cpu()
    assert torch.equal(numbers, DeviceStream(NUMBA, 3).uniforms(1500))
    assert abs(numbers.mean() - 0.5) < 4 * (12 * 1500) ** -0.5


def launches():
    backend = Backend("triton", torch.device("cpu"))
    spins, colors = (Sites.of(system_of(problem, backend)) for problem in (dense(100), dense(50, 10)))
    networks = [NETWORKS[name](spins) for name in ("twobo", "nade", "transformer", "curie_weiss", "sk")]
    for network in [
        *networks,
        NETWORKS["made"](spins, 3),
        *(NETWORKS[name](colors) for name in ("shared", "gade")),
    ]:
        Proposal(network, torch.zeros(network.size), BETA).draw(256, DeviceStream(backend, 0))


def test_kernels_compile_for_a_gpu_and_fit_its_registers():
    kernels = compiled(launches)
    assert len({kernel.name for kernel in kernels}) == 8
    assert all(kernel.spilled <= 64 for kernel in kernels)

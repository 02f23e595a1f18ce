"""Small systems and networks whose every state can be listed."""

from itertools import combinations

import numpy as np
import pytest
import torch

from metavmc.engine.kernels.backends import NUMBA
from metavmc.engine.mcmc.systems import system_of
from metavmc.engine.networks.autoregressive.architectures import NETWORKS
from metavmc.engine.networks.autoregressive.proposal import Proposal
from metavmc.engine.networks.autoregressive.sites import Sites
from metavmc.engine.networks.autoregressive.stream import DeviceStream
from metavmc.spec.neural import SPIN_NETWORKS
from metavmc.spec.problems import Coloring, Ising

_RNG = np.random.default_rng(0)
_COUPLINGS = [(i, j, _RNG.normal() / 2) for i, j in combinations(range(6), 2) if (i + j) % 4]
PROBLEMS = {
    "glass": Ising(n=6, couplings=_COUPLINGS),
    "glass in a field": Ising(n=6, couplings=_COUPLINGS, fields=_RNG.normal(0, 0.4, 6).tolist()),
    "colouring": Coloring(n=4, colors=3, edges=[(0, 1), (1, 2), (2, 3), (0, 2)]),
}
FORMS = {name: (name, None, None) for name in NETWORKS} | {
    "deep made": ("made", 3, 2),
    "affine twobo": ("twobo", 1, None),
    "nade": ("nade", 1, 5),
}
CASES = [
    (form, problem)
    for form, (name, _, _) in FORMS.items()
    for problem in PROBLEMS
    if not (problem == "colouring" and name in SPIN_NETWORKS)
]


def network_for(form, problem, backend=NUMBA):
    """With random weights everywhere, also where a mask should hide them."""
    name, depth, width = FORMS[form]
    network = NETWORKS[name](Sites.of(system_of(PROBLEMS[problem], backend)), depth, width)
    spread = 0.15 if name in ("gade", "transformer") else 0.5
    parameters = spread * torch.randn(network.size, generator=torch.Generator().manual_seed(1))
    return network, parameters.to(backend.device)


def all_values(network):
    values = np.indices((network.states,) * network.n).reshape(network.n, -1).T
    return network.sites.tensor(values, torch.int8)


def assert_consistent(network, parameters, beta):
    """Draws, scores one by one and in a batch, and the differentiable pass all agree, and sum to 1."""
    proposal = Proposal(network, parameters, beta)
    values, logs = proposal.draw(1000, DeviceStream(NUMBA, 0))
    np.testing.assert_allclose(proposal.score(values), logs, atol=1e-5)
    np.testing.assert_allclose(
        torch.cat([proposal.score(one[None]) for one in values[:40]]), logs[:40], atol=1e-5
    )
    np.testing.assert_allclose(network.log_probabilities(parameters, beta, values), logs, atol=1e-5)
    assert proposal.score(all_values(network)).exp().sum() == pytest.approx(1, abs=1e-5)

"""Small systems and networks whose every state can be listed."""

from itertools import combinations

import numpy as np
import torch

from metavmc.engine.autoregressive.networks import NETWORKS
from metavmc.engine.autoregressive.sites import Sites
from metavmc.engine.sampling.systems import system_of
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


def network_for(form, problem):
    """With random weights everywhere, also where a mask should hide them."""
    name, depth, width = FORMS[form]
    network = NETWORKS[name](Sites.of(system_of(PROBLEMS[problem])), depth, width)
    spread = 0.15 if name in ("gade", "transformer") else 0.5
    return network, spread * torch.randn(network.size, generator=torch.Generator().manual_seed(1))


def all_values(network):
    count = network.sites.colors or 2
    return np.indices((count,) * network.n, np.int8).reshape(network.n, -1).T.copy()

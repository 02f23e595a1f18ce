"""Running sampling jobs, and comparing their draws with exact distributions."""

import io

import numpy as np
from scipy.special import softmax
from scipy.stats import chisquare
from tests.engine.hosts import Host
from tests.engine.sampling.boltzmann import all_states, energies_of, values_of


def sample(host=None, **fields):
    """The result, and the arrays of its samples."""
    outcome = (host or Host()).finish({"kind": "sample", "seed": 7} | fields)
    content = outcome.artifacts.get("samples.npz")
    return outcome.result, dict(np.load(io.BytesIO(content))) if content else {}


def assert_drawn_from(probabilities, problem, states):
    """A chi-square test, for independent states. Rare states are pooled."""
    values = values_of(problem)
    codes = np.ravel_multi_index(
        values.searchsorted(states.reshape(-1, problem.n)).T, (len(values),) * problem.n
    )
    seen, expected = np.bincount(codes, minlength=len(probabilities)), probabilities * len(codes)
    order = np.argsort(expected)
    pools = np.unique(np.maximum(expected[order].cumsum(), 20) // 20, return_inverse=True)[1]
    assert chisquare(np.bincount(pools, seen[order]), np.bincount(pools, expected[order])).pvalue > 1e-4


def assert_boltzmann(problem, beta, states):
    assert_drawn_from(softmax(-beta * energies_of(problem, all_states(problem))), problem, states)

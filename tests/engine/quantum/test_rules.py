"""The scale, the stopping rule and the checks, as functions of numbers."""

from dataclasses import replace

import numpy as np
import pytest

from metavmc.engine.quantum.scale import energy_scale
from metavmc.engine.quantum.stopping import Trend, progress, survivors
from metavmc.engine.quantum.verdict import BiasEvidence, Evidence, bias_doubts, doubts


@pytest.mark.parametrize(
    ("energy", "costs", "scale"),
    [(-10, [4] * 10, 10), (-900, [3, 200, 200] * 4, 12), (-5, [0, 0, 2, 2], 4), (0, [0, 0], 0)],
)
def test_frozen_and_free_spins_add_nothing_to_the_scale(energy, costs, scale):
    assert energy_scale(energy, np.array(costs, float)) == scale


@pytest.mark.parametrize(
    ("steps", "variance", "earlier", "expected"),
    [
        (40, 5e-4, 1e-3, "tolerance"),
        (40, 5e-4, 1e-1, "tuning"),
        (40, 1e-2, 1e-2, "tuning"),
        (320, 9e-3, 1e-2, "plateau"),
        (320, 0.09, 0.1, "tuning"),
        (320, 0.1, 0.1, "plateau"),
    ],
)
def test_tuning_stops_at_the_tolerance_or_on_a_plateau(steps, variance, earlier, expected):
    trend = Trend(steps, -10, 0, variance, 0, earlier)
    assert progress([trend], n=10, scale=10, unit=1, tolerance=1e-4, signed=False) == expected


def test_a_network_survives_while_its_variance_leaves_it_a_chance():
    trends = [Trend(80, -10), Trend(80, -9.5, variance=0.01), Trend(80, -9, variance=1)]
    assert survivors(trends, [0, 2, 4], most=2) == [0, 2]
    assert survivors(trends, [0, 2, 0], most=1) == [0]


GOOD = Evidence(n=20, unit=1, scale=20, energy=-20, error=1e-3, variance=1e-3, product_energy=-19)


@pytest.mark.parametrize(
    ("changes", "reason", "permanent"),
    [
        ({"product_energy": -20.01}, "unentangled", False),
        ({"variance": 0.3}, "V-score", False),
        ({"untried": ((-18.9, 0.3),)}, "no network began", True),
        ({"mirror_splitting": 0.1}, "mirror image", False),
        ({"weakest_breaking": 0.001}, "weak terms", True),
        ({"exact": -20.03}, "from the exact one", False),
        ({"tunnelling": 0.05}, "high barrier", True),
        ({"signed": True}, "signs", True),
    ],
)
def test_each_check_alone_raises_its_doubt(changes, reason, permanent):
    assert not list(doubts(GOOD))
    (doubt,) = doubts(replace(GOOD, **changes))
    assert (reason in doubt.reason, doubt.permanent) == (True, permanent)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"decorrelated": False}, "too close"),
        ({"energy_bias": 0.03}, "too high by 0.06"),
        ({"rival_spread": 0.03}, "another state"),
        ({"observable_error": 0.02}, "X of site 3"),
    ],
)
def test_a_bias_that_is_large_or_unknown_raises_a_doubt(changes, reason):
    small = BiasEvidence(
        energy_bias=0.01,
        decorrelated=True,
        rival_spread=0,
        least_certain="X of site 3",
        observable_error=0.01,
    )
    assert not list(bias_doubts(small, scale=20, unit=2))
    (doubt,) = bias_doubts(replace(small, **changes), scale=20, unit=2)
    assert reason in doubt.reason

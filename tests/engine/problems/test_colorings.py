from collections import Counter
from itertools import combinations, product

import numpy as np
import pytest
from scipy.stats import chisquare

from metavmc.engine.problems.colorings import planted_coloring, random_coloring
from metavmc.errors import InvalidInputError
from metavmc.spec.base import parse
from metavmc.spec.ensembles import PlantedColoring, RandomColoring
from metavmc.spec.problems import PROBLEM, pack_problem, unpack_problem


def test_planting_draws_graph_and_colouring_with_the_boltzmann_weight():
    ensemble, rng = PlantedColoring(n=4, colors=2, c=1, beta=1.0), np.random.default_rng(0)
    drawn = (planted_coloring(ensemble, rng) for _ in range(3000))
    seen = Counter((tuple(edge[:2] for edge in p.edges.to_list()), tuple(p.planted)) for p in drawn)
    cases = list(product(combinations(combinations(range(4), 2), 2), product(range(2), repeat=4)))
    weights = np.exp([-sum(colors[i] == colors[j] for i, j in edges) for edges, colors in cases])
    assert chisquare([seen[case] for case in cases], 3000 * weights / weights.sum()).pvalue > 1e-3


@pytest.mark.parametrize(("temperature", "energy"), [(0.5, 0.33715), (0.3, 0.09202), (0.2, 0.01756)])
def test_planted_colourings_have_the_annealed_energy_of_their_size(temperature, energy):
    ensemble, rng = PlantedColoring(beta=1 / temperature), np.random.default_rng(1)
    energies = [(problem := planted_coloring(ensemble, rng)).value(problem.planted) / 250 for _ in range(300)]
    assert abs(np.mean(energies) - energy) < 4 * np.std(energies) / 300**0.5


@pytest.mark.parametrize(
    ("n", "c", "colors"), [(1, 0, 2), (5, 4, 10), (300, 10, 4000), (40, 38, 3), (20_000, 4, 3)]
)
def test_graphs_are_simple_and_have_the_stated_edges(n, c, colors):
    rng = np.random.default_rng(2)
    plain = random_coloring(RandomColoring(n=n, c=c, colors=colors), rng)
    planted = planted_coloring(PlantedColoring(n=n, c=c, colors=colors, beta=50), rng)
    assert len(plain.edges) == len(planted.edges) == c * n / 2
    assert unpack_problem(pack_problem(planted)) == planted


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"edges": [[1, 1]]}, "to itself"),
        ({"edges": [[0, 1, 0.5]]}, "whole and positive"),
        ({"planted": [0, 3]}, "below 3"),
    ],
)
def test_a_faulty_colouring_problem_is_refused(fields, words):
    with pytest.raises(InvalidInputError, match=words):
        parse(PROBLEM, {"type": "coloring", "n": 2, "colors": 3, "edges": []} | fields)

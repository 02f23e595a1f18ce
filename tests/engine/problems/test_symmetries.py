"""A Hamiltonian's whole symmetry group, and its sectors."""

import networkx as nx
import numpy as np
import pytest
from tests.engine.dense_paulis import dense, states
from tests.engine.magnets import heisenberg, torus

from metavmc.engine.problems.pauli.automorphisms import LARGEST_GROUP
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.problems.pauli.symmetry import averaged
from metavmc.spec.problems import Pauli

RING = [[pair, [i, (i + 1) % 6], 1] for i in range(6) for pair in ("XX", "YY", "ZZ")]
TWIST = [[pair, [i, (i + 1) % 6], value] for i in range(6) for pair, value in (("XY", 0.3), ("YX", -0.3))]
SECOND = [[pair, [i, (i + 2) % 6], 0.4] for i in range(6) for pair in ("XX", "YY", "ZZ")]


def checked_group(problem):
    model = Hamiltonian.of(problem)
    group, mean = model.symmetries, averaged(model.operators, model.symmetries[:50])
    assert np.array_equal(mean.entries, model.operators.entries)
    assert np.allclose(mean.amplitudes, model.operators.amplitudes)
    elements = {row.tobytes() for row in group}
    assert len(elements) == len(group)
    assert np.array_equal(group[0], np.arange(problem.n + 1))
    assert {row.tobytes() for row in group[:, group[-1]]} == elements
    return group


@pytest.mark.parametrize(
    ("problem", "order"),
    [
        (heisenberg(torus(10, 10)), 800),
        (heisenberg(torus(4, 4)), 384),  # It is a hypercube.
        (heisenberg(torus(6, 6, diagonals=(0.5, 0.5))), 288),
        (heisenberg(torus(6, 6, diagonals=(1, 0))), 432),
        (heisenberg(torus(6, 6, diagonals=(0.9, 0))), 144),
        (heisenberg(nx.grid_2d_graph(3, 5)), 4),
        (heisenberg(nx.frucht_graph()), 1),
        (heisenberg(nx.disjoint_union(nx.cycle_graph(6), nx.disjoint_union(*[nx.cycle_graph(3)] * 2))), 864),
        (Pauli(n=6, terms=[*RING, ["Z", [2], 0.1]]), 2),
        (Pauli(n=6, terms=RING + SECOND + TWIST), 6),
        (
            Pauli(
                n=4, terms=[["XZ", [i, (i + 1) % 4], 1] for i in range(4)] + [["Y", [i], 1] for i in range(4)]
            ),
            4,
        ),
        (Pauli(n=1, terms=[]), 1),
    ],
)
def test_the_whole_group_is_found_in_any_numbering(problem, order):
    assert len(checked_group(problem)) == order


@pytest.mark.parametrize("graph", [nx.complete_graph(14), nx.hypercube_graph(5), nx.star_graph(12)])
def test_a_huge_group_gives_a_subgroup(graph):
    assert len(graph) - 1 <= len(checked_group(heisenberg(graph))) <= LARGEST_GROUP


@pytest.mark.parametrize(
    "problem",
    [
        heisenberg(nx.cycle_graph(7)),
        heisenberg(nx.hypercube_graph(3)),
        heisenberg(nx.complete_graph(5)),
        Pauli(n=6, terms=RING + SECOND + TWIST),
    ],
)
def test_the_characters_hold_every_level(problem):
    model, matrix, found = Hamiltonian.of(problem), dense(problem.n, problem.terms.to_strings()), []
    downs, places = (1 - states(problem.n)) // 2, 2 ** np.arange(problem.n)[::-1]
    for character in model.characters:
        projector = np.zeros_like(matrix)
        for element, value in zip(character.group, character.values, strict=True):
            projector[downs @ places, downs[:, element[1:] - 1] @ places] += value / len(character.group)
        assert np.allclose(projector @ projector, projector)
        found += list(np.linalg.eigvalsh(projector @ matrix + 100 * projector) - 100)
    assert np.abs(np.linalg.eigvalsh(matrix)[:, None] - found).min(1).max() < 1e-9
    assert np.allclose(model.characters[0].values, 1)

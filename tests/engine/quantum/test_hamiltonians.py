import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from tests.engine.dense_paulis import dense, drawn, generic, lowest, ring, states

from metavmc.engine.problems.pauli.exact import ground_energy
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.errors import InvalidInputError
from metavmc.formats.objects import to_problem
from metavmc.spec.base import parse
from metavmc.spec.problems import PROBLEM, Pauli, pack_problem, unpack_problem


def working_matrix(model):
    spins = np.column_stack([np.ones(2**model.n, int), states(model.n)])
    matrix, rows = np.zeros((len(spins), len(spins)), complex), np.arange(len(spins))
    for entry, amplitude in zip(model.operators.entries, model.operators.amplitudes, strict=True):
        first, second, relation, one, other, _ = entry
        columns = rows ^ sum(1 << (model.n - site) for site in (first, second) if site)
        applies = (relation == 0) | (spins[:, first] * spins[:, second] == relation)
        element = amplitude.real + 1j * amplitude.imag * spins[:, first]
        matrix[rows, columns] += applies * element * spins[:, one] * spins[:, other]
    return model.unit * matrix


def rotated(problem, rotations):
    terms = []
    for letters, sites, value in problem.terms.to_strings():
        vectors = [
            rotations[site][:, "XYZ".index(letter)] for letter, site in zip(letters, sites, strict=True)
        ]
        for axes in np.ndindex((3,) * len(sites)):
            weight = np.prod([vector[axis] for vector, axis in zip(vectors, axes, strict=True)])
            terms.append(["".join("XYZ"[axis] for axis in axes), sites, value * weight])
    return Pauli(n=problem.n, terms=terms)


TURNS = Rotation.random(6, np.random.default_rng(0)).as_matrix()
HEISENBERG = {"XX": 1, "YY": 1, "ZZ": 1}


@pytest.mark.parametrize(
    ("problem", "sign_free", "conserved"),
    [
        (ring(5, ZZ=1, X=0.7), True, None),
        (ring(5, ZZ=-1, Y=0.7), True, None),
        (ring(5, XX=-1, Z=0.7), True, None),
        (ring(5, ZZ=-1, X=0.7, Y=0.2, Z=0.3), True, None),
        (rotated(ring(6, ZZ=-1, X=0.7), TURNS), True, None),
        (ring(6, **HEISENBERG), True, "magnetization"),
        (ring(6, **HEISENBERG, X=0.4), True, "magnetization"),
        (rotated(ring(6, XX=1, YY=1, ZZ=0.3, Z=0.2), TURNS[[0] * 6]), True, "magnetization"),
        (ring(4, XY=1, YX=-1, ZZ=0.5), True, "magnetization"),
        (ring(6, XX=1, YY=0.5, Z=0.3), True, "parity"),
        (ring(6, XX=0.5, YY=1, Z=0.3), True, "parity"),
        (ring(5, **HEISENBERG), False, "magnetization"),
        (generic(4, 0), False, None),
    ],
)
def test_the_working_basis_keeps_the_spectrum_and_removes_what_signs_it_can(problem, sign_free, conserved):
    model = Hamiltonian.of(problem)
    matrix = working_matrix(model)
    spectrum = np.linalg.eigvalsh(dense(problem.n, problem.terms.to_strings()))
    np.testing.assert_allclose(matrix, matrix.conj().T, atol=1e-9)
    np.testing.assert_allclose(np.linalg.eigvalsh(matrix), spectrum, atol=1e-7)
    np.fill_diagonal(matrix, 0)
    assert (np.abs(matrix + np.abs(matrix)).max() < 1e-7) == model.operators.is_sign_free == sign_free
    assert model.conserved == conserved


@pytest.mark.parametrize(
    ("ensemble", "size"),
    [
        ({"type": "transverse_ising", "shape": [12]}, 12),
        ({"type": "transverse_ising", "shape": [3, 4]}, 12),
        ({"type": "transverse_ising", "shape": [3, 3, 3]}, 27),
        ({"type": "heisenberg", "shape": [4, 4]}, 16),
        ({"type": "j1_j2", "shape": [3, 3]}, 9),
        ({"type": "transverse_ising", "shape": [12], "periodic": False}, 1),
        ({"type": "transverse_ising", "shape": [12], "field": [0.99, 1.01]}, 1),
    ],
)
def test_translations_are_found_where_there_are_any(ensemble, size):
    group = Hamiltonian.of(drawn(ensemble)[0]).translations
    assert len(group) == len(np.unique(group, axis=0)) == size
    assert {tuple(row) for row in group[:, group[-1]]} == {tuple(row) for row in group}


@pytest.mark.parametrize(
    ("ensemble", "energy"),
    [
        ({"type": "transverse_ising", "shape": [10]}, -12.784906443),
        ({"type": "transverse_ising", "shape": [4, 4], "field": 3}, -51.448129133),
        ({"type": "heisenberg", "shape": [10]}, -18.061785418),
        ({"type": "j1_j2", "shape": [12]}, -18.0),  # Majumdar and Ghosh: a singlet on every other bond.
        ({"type": "transverse_ising", "shape": [2, 3], "field": 0}, -9.0),
        ({"type": "transverse_ising", "shape": [1, 3], "field": 0}, -3.0),
    ],
)
def test_diagonalisation_gives_the_known_energies(ensemble, energy):
    assert ground_energy(drawn(ensemble)[0]) == pytest.approx(energy, abs=1e-8)


def test_diagonalisation_agrees_with_dense_matrices():
    problem = generic(8, 1).model_copy(update={"offset": 2.0})
    assert ground_energy(problem) == pytest.approx(lowest(problem))
    assert ground_energy(ring(10, XX=1, YY=1, ZZ=1), magnetization=10) == 10


def test_ensembles_have_their_bonds():
    def count(letters, **ensemble):
        return sum(term[0] == letters for term in drawn(ensemble)[0].terms.to_strings())

    assert count("XX", type="j1_j2", shape=[4, 4]) == 64
    assert count("XX", type="j1_j2", shape=[3, 3], periodic=False) == 12 + 8
    assert count("XX", type="j1_j2", shape=[4]) == 6
    assert count("ZZ", type="quantum_sk", n=7) == 21
    assert count("ZZ", type="xxz", graph={"type": "random_regular", "n": 8}, anisotropy=[0.1, 1]) == 12
    own = {"type": "transverse_ising", "graph": {"type": "edges", "n": 3, "edges": [[0, 2, 2.5]]}, "field": 0}
    assert drawn(own)[0].terms.to_strings() == [("ZZ", [0, 2], -2.5)]
    (noisy,) = drawn({"type": "perturbed_weights", "base": ring(4, ZZ=1, X=1)})
    assert len(noisy.terms.to_strings()) == 8


def test_terms_have_one_stored_form():
    terms = [["zx", [1, 0], -1 + 0j], ["XZ", [0, 1], 3], ["IY", [0, 1], 0.5], ["", [], 2], ["I", [0], 1]]
    problem = parse(PROBLEM, {"type": "pauli", "n": 2, "terms": terms})
    assert (problem.terms.to_strings(), problem.offset) == ([("XZ", [0, 1], 2.0), ("Y", [1], 0.5)], 3)
    assert (
        unpack_problem(pack_problem(problem)) == problem == parse(PROBLEM, problem.model_dump_json().encode())
    )


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (["ZZ", [0, 0], 1], "no site twice"),
        (["ZZ", [0], 1], "one site for each letter"),
        (["ZZZ", [0, 1, 2], 1], "one or two sites"),
        (["Q", [0], 1], "terms.0.0"),
        (["X", [3], 1], "indices run from 0 to 2"),
        (["X", [0], 1j], "not Hermitian"),
        (["X", [0], float("nan")], "terms.0.2"),
        ("X0", "terms.0"),
    ],
)
def test_a_bad_term_is_named(term, message):
    with pytest.raises(InvalidInputError, match=message):
        parse(PROBLEM, {"type": "pauli", "n": 3, "terms": [term]})


def test_a_qiskit_operator_keeps_its_qubits():
    operators = pytest.importorskip("qiskit.quantum_info")
    operator = operators.SparsePauliOp(["IXZ", "YII", "III"], [1.5, -0.5, 2])
    problem = to_problem(operator)
    assert (problem.terms.to_strings(), problem.offset) == ([("ZX", [0, 1], 1.5), ("Y", [2], -0.5)], 2)
    assert Pauli(n=3, terms=operator.to_sparse_list()).terms == problem.terms

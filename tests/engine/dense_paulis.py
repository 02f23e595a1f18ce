"""Dense Pauli matrices and state vectors, written apart from the engine to check it."""

import itertools
from functools import reduce

import numpy as np
import safetensors.numpy

import metavmc
from metavmc.engine.problems.resolver import Resolver
from metavmc.spec.ensembles import Draws
from metavmc.spec.problems import Pauli

PAULIS = {"X": np.array([[0, 1], [1, 0]]), "Y": np.array([[0, -1j], [1j, 0]]), "Z": np.diag([1, -1])}


def dense(n, strings):
    total = np.zeros((2**n, 2**n), complex)
    for letters, sites, value in strings:
        factors = dict(zip(sites, (PAULIS[letter] for letter in letters), strict=True))
        total += value * reduce(np.kron, [factors.get(site, np.eye(2)) for site in range(n)])
    return total


def lowest(problem):
    return problem.offset + np.linalg.eigvalsh(dense(problem.n, problem.terms.to_strings()))[0]


def states(n):
    """In the order of `dense`."""
    return np.array(list(itertools.product((1, -1), repeat=n)))


def rbm_vector(matrix, sector=None, conserved=None):
    spins = states(len(matrix) - 1)
    inputs = matrix[0] + spins @ matrix[1:]
    vector = np.exp(inputs[:, 0]) * np.cosh(inputs[:, 1:]).prod(1)
    if conserved:
        vector = vector * ((spins.prod(1) if conserved == "parity" else spins.sum(1)) == sector)
    return vector / np.linalg.norm(vector)


def stored_vector(store, result, index=0):
    """The state in a job's artifact, read as the docs describe it."""
    tensors = safetensors.numpy.load(store.artifact(result.job_id, "weights.safetensors"))
    weight, visible, hidden = (
        tensors[f"{index}/{name}"] + 1j * tensors.get(f"{index}/{name}_imag", 0.0)
        for name in ("weight", "visible_bias", "hidden_bias")
    )
    matrix = np.block([[np.zeros((1, 1)), hidden[None]], [visible[:, None], weight]])
    conserved = next((name for name in ("magnetization", "parity") if f"{index}/{name}" in tensors), None)
    return rbm_vector(matrix, tensors.get(f"{index}/{conserved}"), conserved)


def generic(n, seed):
    """A ring with all twelve kinds of term."""
    rng = np.random.default_rng(seed)
    bonds = [[a + b, [i, (i + 1) % n], rng.normal()] for i in range(n) for a in "XYZ" for b in "XYZ"]
    return Pauli(n=n, terms=bonds + [[a, [i], rng.normal()] for i in range(n) for a in "XYZ"])


def ring(n, **strengths):
    terms = [
        [name, [(i + k) % n for k in range(len(name))], value]
        for name, value in strengths.items()
        for i in range(n)
    ]
    return Pauli(n=n, terms=terms)


def drawn(ensemble, count=1, seed=0):
    entries = Resolver({}.get).entries([Draws(ensemble=ensemble, count=count, seed=seed)])
    return [entry.load() for entry in entries]


def chain(n):
    return {
        "type": "transverse_ising",
        "shape": [n],
        "periodic": False,
        "coupling": [0.5, 1.5],
        "field": [0.5, 1.5],
    }


def chain_energy(problem):
    """An open Ising chain is a system of free fermions."""
    matrix = np.zeros((problem.n, problem.n))
    for _, sites, value in problem.terms.to_strings():
        matrix[sites[0], sites[-1]] = value
    return -np.linalg.svd(matrix, compute_uv=False).sum()


def tune(*problems, store=None, **settings):
    job = {"kind": "fine_tune", "problems": list(problems), "seed": 0} | settings
    return metavmc.run(job, store=store or metavmc.LocalStore())

"""Relative errors of ground energies with default settings, against exact values."""

import numpy as np


def chain(n):
    strengths = {"coupling": [0.5, 1.5], "field": [0.5, 1.5]}
    return {"type": "transverse_ising", "shape": [n], "periodic": False} | strengths


def drawn(ensemble, count):
    from metavmc.engine.problems.resolver import Resolver
    from metavmc.spec.ensembles import Draws

    entries = Resolver({}.get).entries([Draws(ensemble=ensemble, count=count, seed=2024)])
    return [entry.load() for entry in entries]


def chain_terms(problem):
    """An open Ising chain's coefficients of ZZ and of X."""
    strings = problem.terms.to_strings()
    return tuple(
        np.array([value for letters, _, value in strings if letters == kind]) for kind in ("ZZ", "X")
    )


def chain_energy(problem):
    """The chain is a system of free fermions."""
    couplings, fields = chain_terms(problem)
    return -np.linalg.svd(np.diag(fields) + np.diag(couplings, 1), compute_uv=False).sum()


def generic(n, seed):
    rng = np.random.default_rng(seed)
    bonds = [[a + b, [i, (i + 1) % n], rng.normal()] for i in range(n) for a in "XYZ" for b in "XYZ"]
    return {
        "type": "pauli",
        "n": n,
        "terms": bonds + [[a, [i], rng.normal()] for i in range(n) for a in "XYZ"],
    }


def triangular(rows, columns):
    sites = np.arange(rows * columns).reshape(rows, columns)
    shifted = (np.roll(sites, shift, (0, 1)).ravel().tolist() for shift in ((0, 1), (1, 0), (1, 1)))
    edges = [edge for partners in shifted for edge in enumerate(partners)]
    return {"type": "heisenberg", "graph": {"type": "edges", "n": sites.size, "edges": edges}}


def systems():
    """Each one's problems, and their exact energy where diagonalisation does not give it by default."""
    ising, heisenberg = {"type": "transverse_ising"}, {"type": "heisenberg"}
    random_bonds = heisenberg | {"shape": [14], "coupling": [0.5, 1.5]}
    return {
        "Ising ring, n = 10, g = 1": (drawn(ising | {"shape": [10]}, 1), None),
        "Ising ring, n = 20, g = 1": (drawn(ising | {"shape": [20]}, 1), lambda _: -25.490989686),
        "Ising 4 x 4, g = 3": (drawn(ising | {"shape": [4, 4], "field": 3}, 1), None),
        **{f"Disordered Ising chains, n = {n}": (drawn(chain(n), 9), chain_energy) for n in (20, 30, 40)},
        "Quantum SK, n = 14, g = 1": (drawn({"type": "quantum_sk", "n": 14}, 3), None),
        "Heisenberg ring, n = 10": (drawn(heisenberg | {"shape": [10]}, 1), None),
        "Heisenberg 4 x 4": (drawn(heisenberg | {"shape": [4, 4]}, 1), None),
        "Heisenberg rings, random bonds and fields, n = 14": (
            drawn(random_bonds | {"field": [-2, 2]}, 3),
            None,
        ),
        "J1-J2 ring, n = 12, J2 = 0.5": (drawn({"type": "j1_j2", "shape": [12]}, 1), None),
        "J1-J2 ring, n = 10, J2 = 0.8": (drawn({"type": "j1_j2", "shape": [10], "j2": 0.8}, 1), None),
        "J1-J2 4 x 4, J2 = 0.5": (drawn({"type": "j1_j2", "shape": [4, 4]}, 1), None),
        "Triangular Heisenberg 3 x 4": (drawn(triangular(3, 4), 1), None),
        "Rings with all twelve kinds of term, n = 8": ([generic(8, seed) for seed in range(3)], None),
    }


def main():
    import metavmc

    print("| System | Problems | Median error | Worst | Steps | Seconds each |\n|---|---|---|---|---|---|")
    for name, (problems, exact) in systems().items():
        result = metavmc.run({"kind": "fine_tune", "problems": problems, "seed": 0})
        errors = [
            abs(1 - found.value / (exact(problem) if exact else found.quantum.exact))
            for problem, found in zip(problems, result.problems, strict=True)
        ]
        steps, seconds = np.median([found.steps for found in result.problems]), result.timing.compute_seconds
        print(
            f"| {name} | {len(errors)} | {np.median(errors):.1e} | {max(errors):.1e} | {steps:.0f} | "
            f"{seconds / len(errors):.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()

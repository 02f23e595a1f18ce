import runpy
from functools import reduce
from operator import matmul
from pathlib import Path

import numpy as np
import pytest
from tests.engine.dense_paulis import generic, ring, tune

import metavmc


@pytest.mark.parametrize("problem", [ring(6, XX=1, YY=1, ZZ=1, Z=3), generic(5, 1)])
def test_netket_gets_the_same_energy_from_the_recipe(problem):
    nk = pytest.importorskip("netket")
    to_netket = runpy.run_path(str(Path(__file__).parents[3] / "examples/netket_state.py"))["to_netket"]
    store = metavmc.LocalStore()
    result = tune(problem, steps=40, store=store, quantum={"basis": "z"})
    state, hamiltonian = to_netket(store.artifact(result.job_id, "weights.safetensors")), 0
    for letters, sites, value in problem.terms.to_strings():
        makers = (getattr(nk.operator.spin, f"sigma{letter.lower()}") for letter in letters)
        factors = (make(state.hilbert, site, dtype=complex) for make, site in zip(makers, sites, strict=True))
        hamiltonian = hamiltonian + value * reduce(matmul, factors)
    vector, energy = np.asarray(state.to_array()), result.problems[0].variational
    assert (vector.conj() @ (hamiltonian.to_sparse() @ vector)).real == pytest.approx(
        energy.mean, abs=4 * energy.error
    )

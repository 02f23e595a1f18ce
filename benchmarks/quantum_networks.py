"""The projected network on lattices with exact energies, and the time of its step beside Quantax's.

python -m benchmarks.quantum_networks [--seconds S] [--hidden M] [NAME ...]

All times are CPU seconds of the whole process, the time limit too, so other programs do not change them.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

SQUARE = [(0, 0, (0, 1), 1), (0, 0, (1, 0), 1)]
"""Bonds as the site in a cell, the site in another, the step to that cell, and the coupling."""
KAGOME = [(0, 1, (0, 0), 1), (0, 2, (0, 0), 1), (1, 2, (0, 0), 1)]
KAGOME += [(1, 0, (1, 0), 1), (2, 0, (0, 1), 1), (1, 2, (1, -1), 1)]
LATTICES = {
    "j1_j2": ((6, 6), [*SQUARE, (0, 0, (1, 1), 0.5), (0, 0, (1, -1), 0.5)], -72.548590),
    "heisenberg": ((6, 6), SQUARE, -97.757590),
    "kagome": ((2, 3), KAGOME, -32.193083),
    "triangular": ((6, 6), [*SQUARE, (0, 0, (1, 1), 1)], -80.693769),
}
"""Cells, bonds and the exact energy, from VarBench."""
HIDDEN, SAMPLES = 16, 1024
"""Of the step that both programs take."""


def lattice(name):
    """Periodic, with the sites in a random order."""
    cells, bonds, _ = LATTICES[name]
    shape = (*cells, 1 + max(bond[1] for bond in bonds))
    sites, terms = np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape), []
    for (own, other, step, coupling), letters in product(bonds, ("XX", "YY", "ZZ")):
        partners = np.roll(sites[:, :, other], np.negative(step), (0, 1))
        pairs = np.stack([sites[:, :, own], partners], 2).reshape(-1, 2).tolist()
        terms += [[letters, pair, coupling] for pair in pairs]
    return {"type": "pauli", "n": sites.size, "terms": terms}


def megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def accuracy(name, seconds, hidden):
    import metavmc

    job = {"kind": "fine_tune", "problems": [lattice(name)], "quantum": {"network": "projected"}, "seed": 0}
    began, exact = time.process_time(), LATTICES[name][2]
    with mock.patch("metavmc.engine.runtime.budget.time", SimpleNamespace(perf_counter=time.process_time)):
        found = metavmc.run(job | {"time_limit": seconds, "hidden": hidden}).problems[0]
    print(
        f"{name}: error {1 - found.value / exact:.2e} +- {found.variational.error / -exact:.0e}, "
        f"V-score {found.quantum.v_score:.1e}, {found.steps} steps, {time.process_time() - began:.0f} s, "
        f"{found.quantum.network.translations} symmetries, {megabytes()} MB",
        flush=True,
    )


def step_seconds(step, count):
    """After a step that compiles and burns in."""
    step()
    began = time.process_time()
    for _ in range(count):
        step()
    return (time.process_time() - began) / count


def own_step(hidden, samples):
    from metavmc.engine.kernels.backends import NUMBA
    from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
    from metavmc.engine.quantum.batches import QuantumBatch
    from metavmc.engine.quantum.starts import untrained
    from metavmc.spec.problems import Pauli

    start = untrained("projected")
    task = start.task(Hamiltonian.of(Pauli(**lattice("j1_j2"))), hidden, np.random.default_rng(0))
    batch = QuantumBatch.of(start, [task], samples, None, NUMBA)
    return step_seconds(lambda: batch.advance(1), 10)


def quantax_step():
    """The same network, with as many proposals between two samples."""
    import jax.numpy as jnp
    import quantax as qtx

    qtx.set_default_dtype(jnp.complex64)
    qtx.sites.Square(6, Nparticles=(18, 18))
    hamiltonian = qtx.operator.Heisenberg(J=[1, 0.5], n_neighbor=[1, 2], msr=True)
    model = qtx.model.RBM_Dense(HIDDEN, use_bias=False, dtype=jnp.complex64)
    state = qtx.state.Variational(model, symm=qtx.symmetry.TransND() @ qtx.symmetry.C4v(), max_parallel=8192)
    sampler = qtx.sampler.SpinExchange(state, SAMPLES, thermal_steps=18, sweep_steps=18, n_neighbor=[1, 2])
    optimizer = qtx.optimizer.SPRING(state, hamiltonian)

    def step():
        move = optimizer.get_step(sampler.sweep())
        state.update(move * min(0.01, 0.1 / float(jnp.linalg.norm(move))))

    return step_seconds(step, 2)


def steps():
    """Quantax runs in the Python that QUANTAX_PYTHON names, or else in this one, if it is installed."""
    own = own_step(HIDDEN, SAMPLES)
    print(f"A step of {HIDDEN} units and {SAMPLES} samples: {own:.3f} s, {megabytes()} MB")
    print(f"A step of 48 units and 512 samples: {own_step(48, 512):.3f} s, {megabytes()} MB", flush=True)
    code = f"import runpy; print(runpy.run_path({str(Path(__file__))!r})['quantax_step']())"
    python = os.environ.get("QUANTAX_PYTHON", sys.executable)
    peer = subprocess.run([python, "-c", code], capture_output=True, text=True)
    if peer.returncode:
        print(f"Quantax did not run: {peer.stderr.strip().splitlines()[-1]}")
        return
    seconds = float(peer.stdout.split()[-1])
    print(f"Quantax's step of {HIDDEN} units: {seconds:.1f} s, {seconds / own:.0f} times as long")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(["step", *LATTICES]))
    parser.add_argument("--seconds", type=float, default=600, help="five minutes of two cores by default")
    parser.add_argument("--hidden", type=int)
    options = parser.parse_args()
    for name in options.names or ["step", *LATTICES]:
        if name == "step":
            steps()
        else:
            accuracy(name, options.seconds, options.hidden or "auto")


if __name__ == "__main__":
    main()

"""SR steps until unseen problems reach a median relative error of 1e-3, from each kind of start.

Training and tuning have their default settings, but for one network a problem. The steps are read from the
learning curves, as the first at which the median is below the goal.
"""

import io

import numpy as np
from benchmarks.quantum_accuracy import chain, chain_energy, drawn

import metavmc
from metavmc.engine.problems.pauli.exact import ground_energy

GOAL = 1e-3
LATTICE = {"type": "transverse_ising", "shape": [4, 4], "coupling": [0.5, 1.5], "field": [2, 4]}
GLASS = {"type": "quantum_sk", "n": 14}
CASES = {
    "Chains, n = 20": (chain(20), chain(20), chain_energy, 32, 50),
    "Chains, n = 32": (chain(32), chain(32), chain_energy, 32, 70),
    "Chains, trained at n = 20, used at n = 80": (chain(20), chain(80), chain_energy, 4, 480),
    "4 x 4 lattices, J in 0.5 to 1.5, g in 2 to 4": (LATTICE, LATTICE, ground_energy, 16, 50),
    "Quantum SK, n = 14, g = 1": (GLASS, GLASS, ground_energy, 16, 60),
}


def median_errors(store, problems, exact, start, steps):
    job = {"kind": "fine_tune", "problems": problems, "initialization": start, "steps": steps, "seed": 1}
    result = metavmc.run(job | {"quantum": {"restarts": 1, "exact": False}}, store=store)
    energies = np.load(io.BytesIO(store.artifact(result.job_id, "curves.npz")))["mean"]
    return np.median(1 - energies / exact, 1)


def main():
    print("| Ensemble | Random | Untrained | Learned | Learned start's error | Seconds of training |")
    print("|---|---|---|---|---|---|")
    stores = {}
    for name, (training, test, solve, count, steps) in CASES.items():
        if str(training) not in stores:
            store = metavmc.LocalStore()
            stores[str(training)] = (
                store,
                metavmc.run({"kind": "meta_train", "ensemble": training, "seed": 0}, store=store),
            )
        (store, trained), problems = stores[str(training)], drawn(test, count)
        exact = np.array([solve(problem) for problem in problems])
        starts = (store, "random"), (metavmc.LocalStore(), "auto"), (store, "default")
        curves = [median_errors(own, problems, exact, start, steps) for own, start in starts]
        needed = [str(np.argmax(curve < GOAL)) if min(curve) < GOAL else f"over {steps}" for curve in curves]
        print(
            f"| {name} | {' | '.join(needed)} | {curves[2][0]:.1e} | {trained.timing.compute_seconds:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()

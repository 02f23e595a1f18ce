"""One deep network for a family of Hamiltonians: what training costs, and what it saves.

python -m benchmarks.quantum_families [STUDY ...] [--steps N] [--count N] [--starts FOLDER]

Steps are counted and times are CPU seconds, so other work on the machine changes little. Trained starts are
kept in `--starts`, and are used again from there.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from benchmarks.quantum_accuracy import drawn

import metavmc
from metavmc.engine.kernels.backends import NUMBA
from metavmc.engine.problems.pauli.hamiltonian import Hamiltonian
from metavmc.engine.quantum.batches import QuantumBatch
from metavmc.engine.quantum.deep_start import deep_task
from metavmc.engine.quantum.kernel_loading import load_kernels
from metavmc.engine.quantum.starts import RandomQuantumStart

J1_J2 = {0.3: -80.994163, 0.4: -76.283281, 0.5: -72.548590, 0.6: -71.026357, 0.7: -76.320177}
"""The exact energies of the 6 x 6 lattice, from VarBench."""


def random_bonds(side):
    return {"type": "heisenberg", "shape": [side, side], "coupling": [0.5, 1.5]}


def frustrated(j2):
    return {"type": "j1_j2", "shape": [6, 6], "j2": j2}


def timed(job, store):
    began = time.process_time()
    return metavmc.run({"seed": 0} | job, store=store), time.process_time() - began


def trained(options, name, ensemble, steps, **settings):
    store, steps = metavmc.LocalStore(), options.steps or steps
    file = options.starts and options.starts / f"{name}-{steps}.safetensors"
    if file and file.exists():
        store.import_initialization(file.read_bytes())
        return store
    job = {"kind": "meta_train", "network": "deep", "ensemble": ensemble, "outer_steps": steps}
    result, seconds = timed(job | {"validation_tasks": 8} | settings, store)
    print(f"{name}: {steps} steps in {seconds:.0f} s, the best at {result.best_step}", flush=True)
    if file:
        file.write_bytes(store.export_initialization("default"))
    return store


def solve(label, store, problems, **settings):
    result, seconds = timed({"kind": "fine_tune", "problems": problems} | settings, store)
    found = [problem.quantum for problem in result.problems]
    scores, errors = [each.v_score for each in found], [each.relative_error for each in found if each.exact]
    print(
        f"{label}: {seconds / len(found):.1f} s each, {sum(each.converged for each in found)}",
        f"of {len(found)} converged, {sum(problem.steps == 0 for problem in result.problems)} with no step,",
        f"at most {max(problem.steps for problem in result.problems)} steps,",
        f"V-score {np.mean(scores):.2e} (worst {max(scores):.2e})",
        f"error {np.mean(errors):.1e} (worst {max(errors):.1e})" if errors else "",
        *{reason for each in found for reason in each.reasons},
        flush=True,
    )
    return result


def disorder(options):
    store, problems = (
        trained(options, "bonds-6", random_bonds(6), 1500),
        drawn(random_bonds(6), options.count),
    )
    solve("6 x 6", store, problems, initialization="default", quantum={"tolerance": 0.002})


def untrained(options):
    for network, samples in ("deep", "auto"), ("deep", 64), ("rbm", "auto"):
        for problem in drawn(random_bonds(6), options.count):
            settings = {"samples": samples, "quantum": {"tolerance": 0.002, "network": network}}
            solve(
                f"6 x 6, untrained {network}, {samples} samples", metavmc.LocalStore(), [problem], **settings
            )


def small(options):
    store, problems = (
        trained(options, "bonds-4", random_bonds(4), 1500),
        drawn(random_bonds(4), options.count),
    )
    solve("4 x 4", store, problems, initialization="default", steps=0, quantum={"final_sweeps": 128})


def transfer(options):
    store, problems = (
        trained(options, "bonds-6", random_bonds(6), 1500),
        drawn(random_bonds(10), options.count),
    )
    settings = {"steps": options.tuning, "quantum": {"final_sweeps": 8}} if options.tuning else {}
    solve(
        "10 x 10", store, problems, initialization="default", **{"quantum": {"tolerance": 0.003}} | settings
    )


def sweep(options):
    points = [{"ensemble": frustrated(float(j2))} for j2 in np.linspace(0.3, 0.7, 41)]
    store = trained(options, "j1-j2", {"type": "problems", "problems": points}, 1500)
    for j2, exact in J1_J2.items():
        quantum = {"final_sweeps": 16, "restarts": 1}
        settings = {"initialization": "default", "steps": options.tuning or 0, "quantum": quantum}
        energy = solve(f"J2 = {j2}", store, drawn(frustrated(j2), 1), **settings).problems[0].variational
        print(f"  error {1 - energy.mean / exact:.1e} +- {-energy.error / exact:.0e}", flush=True)


def maml(options):
    """An outer step of fomaml draws four times the samples, so it gets a quarter of the steps."""
    problems = drawn(random_bonds(4), options.count)
    for algorithm, steps, inner in ("multitask", 240, 0), ("fomaml", 60, 3), ("reptile", 60, 3):
        store = trained(options, algorithm, random_bonds(4), steps, algorithm=algorithm, inner_steps=inner)
        for tuning in 0, 3:
            settings = {
                "initialization": "default",
                "steps": tuning,
                "quantum": {"exact": False, "final_sweeps": 8},
            }
            solve(f"  after {tuning} steps", store, problems, **settings)


def peak():
    """Multiplications a second in a large matrix product."""
    matrix, rates = np.ones((1024, 1024), np.float32), []
    for _ in range(5):
        began = time.process_time()
        np.matmul(matrix, matrix + 1)
        rates.append(len(matrix) ** 3 / (time.process_time() - began))
    return max(rates)


def step(_):
    """The multiplications of a move are those of the layers' products and messages, on the sites in reach."""
    limit = peak()
    print(f"A matrix product makes {limit:.1e} multiplications a second")
    cases = [(random_bonds(6), 16, 256), (random_bonds(10), 16, 256), (frustrated(0.5), 16, 256)]
    for ensemble, width, samples in cases:
        model, rng = Hamiltonian.of(drawn(ensemble, 1)[0]), np.random.default_rng(0)
        task = deep_task(model, width, 2 - model.operators.is_sign_free, rng)
        load_kernels(network := task.network, NUMBA)
        batch = QuantumBatch.of(RandomQuantumStart(type(network)), [task], samples, None, NUMBA)
        batch.advance(1)
        began = time.process_time()
        batch.advance(3)
        whole = (time.process_time() - began) / 3
        spins, moves = batch.chains.spins[0, 1 : model.n + 1].T.contiguous(), model.operators.moves
        began = time.process_time()
        ratios = network.ratios(batch.average[0, 0], spins, torch.tensor(moves), NUMBA)
        each = (time.process_time() - began) / int(ratios.count_nonzero())
        reach = network.graph.reach[0].numpy()
        sites = np.bitwise_count(reach[moves[:, 0] - 1] | reach[moves[:, 1] - 1]).sum(2).mean(0)
        messages = network.graph.neighbours.shape[2]
        work = width * (16 * sites[0] + width * sites[:-1].sum() + (width + messages) * sites[1:].sum())
        work += network.parts * width**2 * sites[-1]
        print(
            f"{ensemble['type']}, n = {model.n}, {network.size} weights, {samples} samples: a step takes",
            f"{whole:.3f} s, and a move {1e6 * each:.1f} us, at {work / each / limit:.0%} of that rate",
        )

    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "network.npz"), **network.tensors(batch.average[0, 0]))
        quantax_steps(file)


def quantax_steps(file):
    """In the Python that QUANTAX_PYTHON names, or else in this one, if it is installed."""
    command = [
        os.environ.get("QUANTAX_PYTHON", sys.executable),
        "-P",
        Path(__file__).with_name("_quantax_deep.py"),
    ]
    run = subprocess.run([*command, file], capture_output=True, text=True)
    print("Quantax:", f"did not run: {run.stderr.splitlines()[-1]}" if run.returncode else run.stdout)


STUDIES = {study.__name__: study for study in (step, disorder, untrained, small, transfer, maml, sweep)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--steps", type=int, help="outer steps of training")
    parser.add_argument("--tuning", type=int, help="fixed steps for transfer and sweep")
    parser.add_argument("--count", type=int, default=8, help="unseen problems")
    parser.add_argument("--starts", type=Path, help="a folder for the trained starts")
    options = parser.parse_args()
    for name in options.studies or STUDIES:
        STUDIES[name](options)


if __name__ == "__main__":
    main()

"""Each network's set-up and variational step, on several kinds of problem at three sizes.

A cell gives the milliseconds of the set-up and of a step of 256 samples, and then the step's nanoseconds for
each thousand of its multiplications. That last figure is level where time grows as the work does. A dash is a
network that the size rules out, or whose step would take over a second.

    python -m benchmarks.neural_networks [--device cuda] [NETWORK ...]
"""

import argparse
import time
from itertools import product

import numpy as np

from metavmc.engine.kernels.backends import select_backend
from metavmc.engine.mcmc.systems import system_of
from metavmc.engine.networks.autoregressive.architectures import NETWORKS
from metavmc.engine.networks.autoregressive.sites import Sites
from metavmc.engine.sampling.neural.training import TrainingSchedule, VariationalTraining
from metavmc.errors import TooLargeError
from metavmc.spec.neural import SPIN_NETWORKS, Neural
from metavmc.spec.problems import Coloring, Ising

SIZES, BATCH = (25, 100, 1024), 256


def lattice(n, rng):
    side = round(n**0.5)
    return [(k, later) for k in range(n) for later in (k - k % side + (k + 1) % side, (k + side) % n)]


def sparse(n, rng):
    return sorted(
        {(min(pair), max(pair)) for pair in rng.integers(n, size=(2 * n, 2)).tolist() if len(set(pair)) > 1}
    )


GRAPHS = {
    "lattice": lattice,
    "sparse": sparse,
    "dense": lambda n, rng: [(i, j) for j in range(n) for i in range(j)],
    "disconnected": lambda n, rng: [(i, j) for j in range(n) for i in range(j - j % 5, j)],
    "star": lambda n, rng: [(i, n - 1) for i in range(n - 1)],
}


def problem(kind, n):
    """Spin problems have normal couplings and fields."""
    rng = np.random.default_rng(n)
    if kind == "colouring":
        return Coloring(n=n, colors=5, edges=sparse(n, rng))
    couplings = [(i, j, rng.normal()) for i, j in GRAPHS[kind](n, rng)]
    return Ising(n=n, couplings=couplings, fields=rng.normal(size=n).tolist())


def cell(name, system):
    began = time.perf_counter()
    try:
        network = NETWORKS[name](Sites.of(system))
        if (cost := network.step_cost(BATCH)) > 1e9:
            return "-"
        parameters = network.initial(np.random.default_rng(0))
        network.layers(network.weights(parameters, 1.0))
    except TooLargeError:
        return "-"
    setup = time.perf_counter() - began
    training = VariationalTraining(
        network, parameters, TrainingSchedule(1.0, 10**6, 1e-3, 0), Neural(batch=BATCH), 0.0
    )
    training.advance(0 if network.on_host else 3 * cost)
    began, first = time.perf_counter(), training.state.step
    training.advance(1e7)
    step = (time.perf_counter() - began) / (training.state.step - first)
    return f"{setup * 1e3:.0f}, {step * 1e3:.1f}, {step * 1e12 / (BATCH * network.products):.0f}"


def main():
    trained = [name for name in NETWORKS if name != "curie_weiss"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("networks", nargs="*", default=trained)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    backend = select_backend(arguments.device)
    print(f"| Problem | Network | {' | '.join(f'n = {n}' for n in SIZES)} |\n|{'---|' * (2 + len(SIZES))}")
    kinds = [*GRAPHS, "colouring"]
    systems = {kind: [system_of(problem(kind, n), backend) for n in SIZES] for kind in kinds}
    for name, kind in product(arguments.networks, kinds):
        if not (kind == "colouring" and name in SPIN_NETWORKS):
            print(
                f"| {kind} | {name} | {' | '.join(cell(name, each) for each in systems[kind])} |", flush=True
            )


if __name__ == "__main__":
    main()
